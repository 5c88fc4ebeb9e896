add_subdirectory(import)

cairnn_test(lm_test
  SOURCES data/examples_test.cpp use/batches_test.cpp use/sampler_test.cpp
  LIBRARIES cairnn::lm nlohmann_json::nlohmann_json
  PRIVATE_HEADERS nn lm)
