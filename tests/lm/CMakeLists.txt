add_subdirectory(import)

cairnn_test(lm_test
  SOURCES use/sampler_test.cpp
  LIBRARIES cairnn::lm
  PRIVATE_HEADERS lm)
