add_subdirectory(import)

cairnn_test(lm_test
  SOURCES use/sampler_test.cpp
  LIBRARIES cairnn::lm cairnn_logs)
