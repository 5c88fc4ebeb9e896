add_subdirectory(logs)

cairnn_test(nn_test
  SOURCES
    data/dataset_test.cpp
    data/text_batches_test.cpp
    train/allocation_test.cpp
    train/host_test.cpp
    train/save_timer_test.cpp
    train/schedule_test.cpp
  LIBRARIES cairnn::lm cairnn::cpu
  PRIVATE_HEADERS nn lm)
