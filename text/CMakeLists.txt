find_package(Iconv REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

cairnn_module(text
  src/corpus.cpp
  src/decoder.cpp
  src/encoding.cpp
  src/json_text.cpp
  src/lines.cpp
  src/packed_codes.cpp
  src/sniff.cpp
  src/text_reader.cpp
  src/unicode.cpp
  src/values.cpp
  src/vocabulary.cpp)
target_include_directories(cairnn_text SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(cairnn_text
  PUBLIC cairnn::core
  PRIVATE cairnn::ckpt fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json)
