cairnn_test(logs_test
  SOURCES console_test.cpp metric_log_test.cpp
  LIBRARIES cairnn_logs
  PRIVATE_HEADERS nn)
