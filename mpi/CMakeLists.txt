if(NOT CAIRNN_WITH_MPI)
  return()
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "No MPI found: building without replicas")
  return()
endif()

cairnn_plugin(mpi src/host_collective.cpp src/watchdog.cpp src/world.cpp)
target_link_libraries(cairnn_mpi PRIVATE MPI::MPI_CXX fmt::fmt Threads::Threads)
# The sums must be vectorised.
target_compile_options(cairnn_mpi PRIVATE -ftree-vectorize)
