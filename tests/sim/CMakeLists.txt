# The simulated GPU: the sources of cuda/, unchanged, over stand-ins for NVIDIA's libraries. In a
# program that links cairnn_simulator, the device "cuda" is that GPU.
if(NOT CAIRNN_CUDA_LIBRARIES_FOUND)
  return()
endif()
find_package(Boost QUIET COMPONENTS context)
if(NOT TARGET Boost::context)
  message(STATUS "No GPU simulator: found no Boost.Context")
  return()
endif()

add_library(cairnn_sim_runtime STATIC
  block_limits.cpp
  capture.cpp
  cublas.cpp
  cudnn.cpp
  dense.cpp
  machine.cpp
  mailboxes.cpp
  memory.cpp
  nccl.cpp
  rnn_layer.cpp
  rnn_layout.cpp
  runtime_device.cpp
  runtime_streams.cpp
  settings.cpp
  threads.cpp)
target_include_directories(cairnn_sim_runtime PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(cairnn_sim_runtime SYSTEM PUBLIC
  ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cairnn_sim_runtime
  PUBLIC cairnn::cuda_launch
  PRIVATE Boost::context nvidia::cudnn Threads::Threads)
set_source_files_properties(dense.cpp PROPERTIES COMPILE_OPTIONS -O3)
# ThreadSanitizer loses track of a fiber that moves between threads. Kernels run under one lock.
set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

# cairnn_simulate_kernels(<file.cu>...) has this directory's targets compile them for the host.
function(cairnn_simulate_kernels)
  set(options -xc++ -include ${PROJECT_SOURCE_DIR}/tests/sim/kernel_shim.cuh -fno-strict-aliasing
    -fno-sanitize=thread)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
endfunction()

# One object a file, even in a unity build, so that a test can put a faulty copy in its place.
add_library(cairnn_sim_backend STATIC ${CAIRNN_CUDA_SOURCES})
set_target_properties(cairnn_sim_backend PROPERTIES UNITY_BUILD OFF)
target_include_directories(cairnn_sim_backend PRIVATE ${PROJECT_SOURCE_DIR}/cuda/src)
target_link_libraries(cairnn_sim_backend PUBLIC cairnn_sim_runtime cairnn_plugin_api fmt::fmt)
set(kernels ${CAIRNN_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
cairnn_simulate_kernels(${kernels})

add_library(cairnn_simulator INTERFACE)
target_link_libraries(cairnn_simulator INTERFACE cairnn_linked_cuda cairnn_sim_backend)

add_executable(cairnn-sim ${PROJECT_SOURCE_DIR}/tools/cli/main.cpp)
target_link_libraries(cairnn-sim PRIVATE cairnn_cli cairnn_simulator)
