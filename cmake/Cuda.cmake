# Finds what the CUDA back end needs. It sets
#   CAIRNN_CUDA_LIBRARIES_FOUND  the toolkit, cuDNN 9 and NCCL are there, as the simulator needs
#   CAIRNN_CUDA_ENABLED          so is nvcc, and CAIRNN_WITH_CUDA is on
# CUDNN_ROOT, NCCL_ROOT and, if the toolkit lacks cuBLAS, CUBLAS_ROOT name folders with include/ and
# lib/, or the nvidia/ folder of pip's packages.

set(CAIRNN_CUDA_LIBRARIES_FOUND OFF)
set(CAIRNN_CUDA_ENABLED OFF)

# pip's packages hold only the versioned file, in a folder of their own or in one that they share.
function(cairnn_find_nvidia_library name soname)
  string(TOUPPER ${name} prefix)
  set(hints "")
  foreach(folder IN LISTS ${prefix}_ROOT ITEMS $ENV{${prefix}_ROOT})
    list(APPEND hints ${folder} ${folder}/${name} ${folder}/cu${CUDAToolkit_VERSION_MAJOR})
  endforeach()
  find_library(${prefix}_LIBRARY NAMES ${soname} ${name} NAMES_PER_DIR
    HINTS ${hints} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  if(NOT ${prefix}_LIBRARY)
    return()
  endif()
  # The packages for two CUDA versions may both be installed: take the library's own headers.
  cmake_path(GET ${prefix}_LIBRARY PARENT_PATH folder)
  cmake_path(GET folder PARENT_PATH folder)
  find_path(${prefix}_INCLUDE_DIR ${name}.h
    HINTS ${folder} ${hints} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  if(${prefix}_INCLUDE_DIR)
    add_library(nvidia::${name} UNKNOWN IMPORTED)
    set_target_properties(nvidia::${name} PROPERTIES
      IMPORTED_LOCATION ${${prefix}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${${prefix}_INCLUDE_DIR})
  endif()
endfunction()

# Makes CUDA::cublas, for a toolkit that was installed without it.
function(cairnn_find_separate_cublas)
  cairnn_find_nvidia_library(cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR})
  if(NOT TARGET nvidia::cublas)
    return()
  endif()
  # pip keeps a part of the runtime's headers beside these, which must not hide the toolkit's.
  set(folder ${PROJECT_BINARY_DIR}/cublas/include)
  file(GLOB headers ${CUBLAS_INCLUDE_DIR}/cublas*.h)
  file(COPY ${headers} DESTINATION ${folder} FOLLOW_SYMLINK_CHAIN)
  set_target_properties(nvidia::cublas PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${folder})
  add_library(CUDA::cublas ALIAS nvidia::cublas)
  set(CUDAToolkit_INCLUDE_DIRS ${CUDAToolkit_INCLUDE_DIRS} ${folder} PARENT_SCOPE)
endfunction()

if(NOT CAIRNN_WITH_CUDA AND NOT CAIRNN_BUILD_TESTS)
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA back end: found no CUDA toolkit of version 12 or later")
  return()
endif()
if(NOT TARGET CUDA::cublas)
  cairnn_find_separate_cublas()
endif()
if(NOT TARGET CUDA::cublas)
  message(STATUS
    "No CUDA back end: found no cuBLAS for CUDA ${CUDAToolkit_VERSION_MAJOR} (set CUBLAS_ROOT)")
  return()
endif()
cairnn_find_nvidia_library(cudnn libcudnn.so.9)
cairnn_find_nvidia_library(nccl libnccl.so.2)
# cuDNN 8 has no header of this name.
if(NOT TARGET nvidia::cudnn OR NOT EXISTS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h)
  message(STATUS "No CUDA back end: found no cuDNN 9 (set CUDNN_ROOT)")
  return()
endif()
if(NOT TARGET nvidia::nccl)
  message(STATUS "No CUDA back end: found no NCCL (set NCCL_ROOT)")
  return()
endif()
set(CAIRNN_CUDA_LIBRARIES_FOUND ON)

if(NOT CAIRNN_WITH_CUDA)
  return()
endif()
if(NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No CUDA back end: the toolkit has no nvcc")
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # sm_86 and sm_89 run the code for sm_80, and later chips compile the PTX for sm_90.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "CUDA architectures")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
set(CAIRNN_CUDA_ENABLED ON)

# CMake before 3.25.2 does not know that nvcc has C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
set(CMAKE_CUDA_STANDARD 20)

set(nvcc_options -Xcompiler=-Wall,-Wextra -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(CAIRNN_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings -Xptxas=--warning-as-error)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
