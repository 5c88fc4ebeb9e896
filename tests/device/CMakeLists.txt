# The tests that every device must pass. An executable links them and defines devices_under_test().
add_library(cairnn_device_suite OBJECT
  adam_test.cpp device_suite.cpp kernels_test.cpp linear_loss_test.cpp locked_dropout_test.cpp
  metrics_test.cpp operations_test.cpp pytorch_run_test.cpp pytorch_test.cpp rnn_options_test.cpp
  rnn_test.cpp sequences_test.cpp session_test.cpp stream_test.cpp tape_test.cpp trainer_test.cpp)
target_compile_options(cairnn_device_suite PRIVATE -O0)
target_include_directories(cairnn_device_suite PRIVATE ../../nn/src ../../lm/src)

# Unlike the tests, the references are worth optimising.
add_library(cairnn_device_reference STATIC reference.cpp)
target_link_libraries(cairnn_device_reference PUBLIC cairnn::core)

target_link_libraries(cairnn_device_suite
  PUBLIC cairnn::lm cairnn_device_reference cairnn_test_support)
