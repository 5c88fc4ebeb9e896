if(NOT CAIRNN_CUDA_LIBRARIES_FOUND)
  return()
endif()

# cairnn/cuda/launch.cuh, for the kernels of this back end and of users' own operations.
add_library(cairnn_cuda_launch INTERFACE)
add_library(cairnn::cuda_launch ALIAS cairnn_cuda_launch)
target_include_directories(cairnn_cuda_launch
  INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(cairnn_cuda_launch INTERFACE cairnn::core)

set(sources
  src/device.cpp
  src/kernels/copies.cu src/kernels/lookup.cu src/kernels/pointwise.cu src/kernels/reductions.cu
  src/kernels/rows.cu src/kernels/sequences.cu src/kernels/softmax_loss.cu src/kernels/strided.cu
  src/replicas/nccl_collective.cpp
  src/rnn/cells/gru.cu src/rnn/cells/gru_reset_before.cu src/rnn/cells/layer_norm_lstm.cu
  src/rnn/cells/lstm.cu src/rnn/cells/rnn.cu
  src/rnn/cudnn_rnn.cpp src/rnn/cudnn_stack.cpp src/rnn/layer_by_layer.cpp src/rnn/own_rnn.cpp
  src/rnn/planner.cpp src/rnn/resident/layout.cpp src/rnn/resident/loop.cu src/rnn/stepwise.cpp
  src/rnn/trial.cpp
  src/runtime/context.cpp src/runtime/gpu.cpp src/runtime/status.cpp src/runtime/stream.cpp)
# The tests compile the same files for their simulator.
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE CAIRNN_CUDA_SOURCES)
set(CAIRNN_CUDA_SOURCES ${CAIRNN_CUDA_SOURCES} PARENT_SCOPE)

if(CAIRNN_CUDA_ENABLED)
  if(CMAKE_UNITY_BUILD AND CMAKE_VERSION VERSION_LESS 3.31)
    # Most of nvcc's time goes into the headers, and only a later CMake joins CUDA sources itself.
    set(kernels ${sources})
    list(FILTER kernels INCLUDE REGEX "\\.cu$")
    list(REMOVE_ITEM sources ${kernels})
    list(TRANSFORM kernels REPLACE "^src/(.*)" "#include \"\\1\"\n")
    list(JOIN kernels "" unit)
    file(CONFIGURE OUTPUT all_kernels.cu CONTENT "${unit}")
    list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/all_kernels.cu)
  endif()
  cairnn_plugin(cuda ${sources})
  target_include_directories(cairnn_cuda PRIVATE src)
  target_link_libraries(cairnn_cuda PRIVATE
    cairnn::cuda_launch CUDA::cudart CUDA::cublas nvidia::cudnn nvidia::nccl fmt::fmt
    Threads::Threads)
  set_target_properties(cairnn_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
