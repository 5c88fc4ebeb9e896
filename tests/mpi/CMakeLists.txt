cairnn_test(backends_test SOURCES launcher_test.cpp LIBRARIES cairnn::backends cairnn_plugin_api)

if(NOT TARGET cairnn_mpi)
  return()
endif()

add_executable(collective_worker collective_worker.cpp)
target_link_libraries(collective_worker PRIVATE cairnn::backends GTest::gmock GTest::gtest)
target_compile_options(collective_worker PRIVATE -O0)
set_target_properties(collective_worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(collective_worker cairnn_mpi)
