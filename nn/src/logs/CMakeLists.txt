find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

add_library(cairnn_logs STATIC
  append_file.cpp
  console.cpp
  event_log.cpp
  metric_log.cpp
  progress.cpp
)
target_include_directories(cairnn_logs PRIVATE ..)
target_include_directories(cairnn_logs SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(cairnn_logs PUBLIC cairnn::ckpt PRIVATE cairnn::text fmt::fmt
  nlohmann_json::nlohmann_json ${ISAL_LIBRARY})
