# A project written for release 0.1. <module>/<name>.cpp includes the header <module>/<name>.h and
# no other of ours, and uses each name that the release had there. Those files are compiled and
# linked, never run. If one stops compiling, so does a user's program: mend the header.
cmake_minimum_required(VERSION 3.22)
project(cairnn_user LANGUAGES CXX)

set(examples ${PROJECT_SOURCE_DIR}/../../fixtures/release_0.1/examples)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# This comes first, so that it sees no target but those of its own find_package.
add_subdirectory(ckpt)

find_package(cairnn 0.1 REQUIRED)
foreach(name IN ITEMS backends ckpt core cpu logs nn text)
  if(NOT TARGET cairnn::${name})
    message(SEND_ERROR "The released target cairnn::${name} is gone")
  endif()
endforeach()

file(GLOB sources backends/*.cpp core/*.cpp nn/*.cpp)
add_executable(names main.cpp ${sources})
target_link_libraries(names PRIVATE cairnn::nn cairnn::backends)

add_executable(residual ${examples}/residual.cpp)
target_link_libraries(residual PRIVATE cairnn::nn cairnn::backends)

# softsign.cu also stands for cairnn/cuda/launch.cuh.
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  # CMake before 3.25.2 does not know that nvcc has C++20.
  if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
  endif()
  set_target_properties(residual PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES 75-virtual)
  target_sources(residual PRIVATE ${examples}/softsign.cu)
  target_compile_definitions(residual PRIVATE WITH_SOFTSIGN_CU)
  target_link_libraries(residual PRIVATE cairnn::cuda_launch)
endif()
