if(NOT CAIRNN_CUDA_LIBRARIES_FOUND)
  return()
endif()

add_library(cairnn_gpu_paths OBJECT gpu_paths_test.cpp)
target_link_libraries(cairnn_gpu_paths PUBLIC cairnn_device_suite cairnn::backends)
target_compile_options(cairnn_gpu_paths PRIVATE -O0)

if(TARGET cairnn_cuda)
  cairnn_test(gpu_test
    SOURCES real_devices.cpp rnn/full_size_test.cpp
    LIBRARIES cairnn_device_suite cairnn_gpu_paths cairnn_plugin_api)
  add_dependencies(gpu_test cairnn_cuda)

  # An architecture without a suffix has PTX, which can be read in the plug-in unless it is packed.
  set(with_ptx ${CMAKE_CUDA_ARCHITECTURES})
  list(FILTER with_ptx INCLUDE REGEX "^[0-9]+$")
  if(with_ptx)
    target_compile_options(cairnn_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress>)
    set(check_kernels -P ${CMAKE_CURRENT_SOURCE_DIR}/compiled_kernels.cmake)
    add_test(NAME CompiledKernels.HaveNoAtomicsAndBoundTheirRegisters
      COMMAND ${CMAKE_COMMAND} -DBINARY=$<TARGET_FILE:cairnn_cuda> ${check_kernels})

    # The build's own options must find a spill. PTX is made first, so it is there though they do.
    set(nvcc ${CMAKE_CUDA_COMPILER} ${nvcc_options} ${CMAKE_CURRENT_SOURCE_DIR}/planted_kernels.cu)
    add_test(NAME PlantedFault.spill COMMAND ${nvcc} --cubin --keep)
    add_test(NAME PlantedFault.atomic
      COMMAND ${CMAKE_COMMAND} -DBINARY=planted_kernels.ptx ${check_kernels})
    set_tests_properties(PlantedFault.spill PROPERTIES
      PASS_REGULAR_EXPRESSION "Local memory used|spilled to local memory"
      FIXTURES_SETUP planted_ptx)
    set_tests_properties(PlantedFault.atomic PROPERTIES
      PASS_REGULAR_EXPRESSION "An atomic instruction" FIXTURES_REQUIRED planted_ptx)
    foreach(kind own common)
      add_test(NAME PlantedFault.${kind}_static_shared
        COMMAND ${CMAKE_COMMAND} -DBINARY=planted_kernels.ptx ${check_kernels})
      set_tests_properties(PlantedFault.${kind}_static_shared PROPERTIES
        PASS_REGULAR_EXPRESSION "Static shared memory in [a-z. \n]*${kind}_resident"
        FIXTURES_REQUIRED planted_ptx)
    endforeach()
  endif()
endif()

if(NOT TARGET cairnn_simulator)
  return()
endif()

add_library(cairnn_simulated_devices OBJECT simulated_devices.cpp)
target_link_libraries(cairnn_simulated_devices PUBLIC cairnn_device_suite cairnn_plugin_api)
target_compile_options(cairnn_simulated_devices PRIVATE -O0)
set(simulated_suite cairnn_device_suite cairnn_gpu_paths cairnn_simulated_devices cairnn_simulator)

cairnn_simulate_kernels(simulator_test.cu)
cairnn_test(sim_test
  SOURCES runtime/backoff_test.cpp runtime/limited_gpu_test.cpp rnn/planner_test.cpp
    rnn/resident_test.cpp simulator_test.cu
  LIBRARIES ${simulated_suite})
target_include_directories(sim_test PRIVATE ${PROJECT_SOURCE_DIR}/cuda/src)
cairnn_test(sim_nccl_test SOURCES replicas/nccl_test.cpp LIBRARIES cairnn_simulator LABELS threads)
cairnn_test(sim_program_test
  SOURCES program_test.cpp
  LIBRARIES cairnn::ckpt nlohmann_json::nlohmann_json)
add_dependencies(sim_program_test cairnn cairnn-sim)

set(example ${PROJECT_SOURCE_DIR}/examples)
cairnn_simulate_kernels(${example}/softsign.cu)
add_executable(residual-sim ${example}/residual.cpp ${example}/softsign.cu)
target_compile_definitions(residual-sim PRIVATE WITH_SOFTSIGN_CU)
target_link_libraries(residual-sim PRIVATE cairnn::nn cairnn::backends cairnn_simulator)
add_dependencies(sim_program_test residual-sim)

# Under a sanitizer they would only run the same code again.
if(NOT CAIRNN_SANITIZE)
  include(planted_faults.cmake)
endif()
