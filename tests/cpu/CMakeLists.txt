find_package(hwy REQUIRED)

cairnn_test(cpu_test
  SOURCES threads/cores_test.cpp cpu_devices.cpp cpu_shapes_test.cpp division_test.cpp
    gradients_test.cpp pool_test.cpp single_call_test.cpp threads/homes_test.cpp
    threads/team_test.cpp
  LIBRARIES cairnn_device_suite cairnn::cpu hwy::hwy
  PRIVATE_HEADERS cpu
  LABELS threads)
