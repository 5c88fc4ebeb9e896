add_library(cairnn_text STATIC
  unicode.cpp
)
target_include_directories(cairnn_text PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/nn/src>)
target_link_libraries(cairnn_text PUBLIC cairnn::core PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
