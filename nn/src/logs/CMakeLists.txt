find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

add_library(cairnn_logs STATIC
  append_file.cpp
  console.cpp
  event_log.cpp
  metric_log.cpp
  progress.cpp
)
target_include_directories(cairnn_logs PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/nn/src>)
target_include_directories(cairnn_logs SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(cairnn_logs PUBLIC cairnn::ckpt PRIVATE cairnn_text fmt::fmt ${ISAL_LIBRARY})
