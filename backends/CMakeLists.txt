cairnn_module(backends
  src/join_replicas.cpp src/launch_replicas.cpp src/launcher_environment.cpp src/mpirun.cpp
  src/open_device.cpp src/plugin_loader.cpp src/processes.cpp src/restarts.cpp src/self_check.cpp
  src/supervisor.cpp)
target_link_libraries(cairnn_backends
  PUBLIC cairnn::core
  PRIVATE $<BUILD_INTERFACE:cairnn_plugin_api> cairnn::cpu fmt::fmt Threads::Threads
    ${CMAKE_DL_LIBS})
target_compile_definitions(cairnn_backends PRIVATE
  CAIRNN_HAS_CUDA=$<TARGET_EXISTS:cairnn_cuda>
  CAIRNN_HAS_MPI=$<TARGET_EXISTS:cairnn_mpi>)

# A program that links cairnn_linked_cuda, and code that defines cairnn_cuda_plugin(), uses that
# code in place of libcairnn_cuda.so. The loader's weak reference takes nothing from an archive.
add_library(cairnn_linked_cuda INTERFACE)
target_link_options(cairnn_linked_cuda INTERFACE LINKER:--undefined=cairnn_cuda_plugin)
target_link_libraries(cairnn_linked_cuda INTERFACE cairnn::backends cairnn_plugin_api)

# Another project's programs are not beside the plug-ins, so the dynamic loader finds them.
if(NOT PROJECT_IS_TOP_LEVEL)
  target_link_options(cairnn_backends INTERFACE
    "$<BUILD_INTERFACE:LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY}>")
  add_dependencies(cairnn_backends cairnn_plugins)
endif()

# Plug-ins are found in ../lib from the program, and test programs are in tests/bin.
if(CAIRNN_BUILD_TESTS)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  file(CREATE_LINK ../lib ${PROJECT_BINARY_DIR}/tests/lib SYMBOLIC)
endif()
