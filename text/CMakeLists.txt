find_package(Iconv REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
find_library(CAIRNN_SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_library(CAIRNN_SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)

cairnn_module(text
  src/corpus.cpp
  src/corpus_loader.cpp
  src/decoder.cpp
  src/detokenizer.cpp
  src/encoding.cpp
  src/json_text.cpp
  src/lines.cpp
  src/packed_codes.cpp
  src/sniff.cpp
  src/subword_training.cpp
  src/subwords.cpp
  src/text_reader.cpp
  src/unicode.cpp
  src/values.cpp
  src/vocabulary.cpp)
target_include_directories(cairnn_text SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(cairnn_text
  PUBLIC cairnn::core
  PRIVATE cairnn::ckpt fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json
    ${CAIRNN_SENTENCEPIECE_TRAIN_LIBRARY} ${CAIRNN_SENTENCEPIECE_LIBRARY})
