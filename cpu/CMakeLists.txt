find_package(hwy REQUIRED)

cairnn_module(cpu
  src/adam.cpp src/buffer.cpp src/cores.cpp src/device.cpp src/kernels.cpp src/products.cpp
  src/rnn_backward.cpp src/rnn_layer.cpp src/rnn_plan.cpp src/seats.cpp
  src/simd/dispatch.cpp src/team.cpp)
target_link_libraries(cairnn_cpu PUBLIC cairnn::core PRIVATE hwy::hwy Threads::Threads)
set(simd_options "$<$<NOT:$<CONFIG:Debug>>:-O2>")
if(CAIRNN_SANITIZE)
  # Its unrolled loops take minutes to instrument in full, and what they risk is a wrong address.
  set(simd_options -O1 -fno-sanitize=undefined)
endif()
# Highway includes this file once for each instruction set.
set_source_files_properties(src/simd/dispatch.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "${simd_options}")
