# Built only on request, and only where its two libraries are installed.
find_package(benchmark QUIET)
find_library(DNNL_LIBRARY dnnl)
if(benchmark_FOUND AND DNNL_LIBRARY)
  add_executable(cpu_benchmark EXCLUDE_FROM_ALL cpu_benchmark.cpp)
  target_link_libraries(cpu_benchmark PRIVATE cairnn::cpu benchmark::benchmark_main ${DNNL_LIBRARY})
endif()
