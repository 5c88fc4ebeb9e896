find_package(Iconv REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(cairnn_text STATIC
  corpus.cpp
  decoder.cpp
  encoding.cpp
  json_text.cpp
  packed_codes.cpp
  sniff.cpp
  some_names.cpp
  text_reader.cpp
  unicode.cpp
  vocabulary.cpp
)
target_include_directories(cairnn_text PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/nn/src>)
target_include_directories(cairnn_text SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(cairnn_text
  PUBLIC cairnn::core
  PRIVATE cairnn::ckpt fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json)
