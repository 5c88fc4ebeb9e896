add_subdirectory(logs)

cairnn_test(nn_test
  SOURCES
    data/text_batches_test.cpp
    train/allocation_test.cpp
    train/schedule_test.cpp
  LIBRARIES cairnn::lm cairnn::cpu cairnn_logs)
