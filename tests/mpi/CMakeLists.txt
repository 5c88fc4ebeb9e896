cairnn_test(replicas_test SOURCES launcher_test.cpp LIBRARIES cairnn::backends cairnn_plugin_api)

if(NOT TARGET cairnn_mpi)
  return()
endif()

add_executable(replica_worker worker.cpp worker_collectives.cpp worker_drift.cpp
  worker_metrics.cpp worker_sequences.cpp)
target_include_directories(replica_worker PRIVATE ..)
target_link_libraries(replica_worker
  PRIVATE cairnn::nn cairnn::backends cairnn::cpu GTest::gmock GTest::gtest)
target_compile_options(replica_worker PRIVATE -O0)
target_link_options(replica_worker PRIVATE LINKER:--export-dynamic-symbol=MPI_Test)
set_target_properties(replica_worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(replica_worker cairnn_mpi)

target_sources(replicas_test PRIVATE
  control_test.cpp failure_test.cpp mpirun.cpp restart_test.cpp restore_test.cpp training.cpp)
target_link_libraries(replicas_test PRIVATE cairnn::lm nlohmann_json::nlohmann_json)
target_compile_definitions(replicas_test PRIVATE
  CAIRNN_REPLICA_WORKER="$<TARGET_FILE:replica_worker>")
add_dependencies(replicas_test cairnn replica_worker)
if(TARGET cairnn-sim)
  target_compile_definitions(replicas_test PRIVATE CAIRNN_HAS_SIMULATOR)
  add_dependencies(replicas_test cairnn-sim)
endif()
if(TARGET residual)
  target_compile_definitions(replicas_test PRIVATE CAIRNN_RESIDUAL_EXAMPLE="$<TARGET_FILE:residual>")
  add_dependencies(replicas_test residual)
endif()
