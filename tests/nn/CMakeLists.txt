cairnn_test(nn_test
  SOURCES
    allocation_test.cpp
    sampler_test.cpp
    schedule_test.cpp
    text_batches_test.cpp
  LIBRARIES cairnn::nn cairnn::cpu cairnn_logs cairnn_text)
