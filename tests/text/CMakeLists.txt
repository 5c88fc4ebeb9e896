cairnn_test(text_test
  SOURCES corpus_test.cpp encoding_test.cpp subwords_test.cpp text_reader_test.cpp unicode_test.cpp
    vocabulary_test.cpp
  LIBRARIES cairnn_text nlohmann_json::nlohmann_json)
target_include_directories(text_test SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
