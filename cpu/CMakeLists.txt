find_package(hwy REQUIRED)

cairnn_module(cpu
  src/device.cpp src/dispatch.cpp src/kernels.cpp src/base/pool.cpp src/gemm/gemm.cpp
  src/gemm/gradients.cpp src/loss/linear_loss.cpp
  src/rnn/arguments.cpp src/rnn/backward.cpp src/rnn/division.cpp src/rnn/forward.cpp
  src/rnn/layer.cpp src/rnn/plan.cpp src/rnn/schedule.cpp src/rnn/shard_pass.cpp
  src/rnn/single_call.cpp src/strided/strided.cpp src/threads/cores.cpp src/threads/homes.cpp
  src/threads/team.cpp)
target_link_libraries(cairnn_cpu PUBLIC cairnn::core PRIVATE hwy::hwy Threads::Threads)
set(simd_options "$<$<NOT:$<CONFIG:Debug>>:-O2>")
if(CAIRNN_SANITIZE)
  # Its unrolled loops take minutes to instrument in full, and what they risk is a wrong address.
  set(simd_options -O1 -fno-sanitize=undefined)
endif()
# Highway includes this file once for each instruction set.
set_source_files_properties(src/dispatch.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "${simd_options}")
