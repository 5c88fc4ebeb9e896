cairnn_test(text_test
  SOURCES corpus_test.cpp text_reader_test.cpp vocabulary_test.cpp
  LIBRARIES cairnn_text)
