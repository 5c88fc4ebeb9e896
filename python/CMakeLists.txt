# The extension, and the program and plug-ins that the package carries. pip runs this as a part of
# the whole project. With `-C cmake.source-dir=python` it is a project of its own, which compiles
# only the extension and takes the rest from an installed cairnn.

cmake_minimum_required(VERSION 3.22)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  project(cairnn_python LANGUAGES CXX)
  include(../cmake/Targets.cmake)
  find_package(cairnn ${SKBUILD_PROJECT_VERSION} EXACT REQUIRED)
  install(PROGRAMS ${cairnn_PLUGIN_DIR}/../../bin/cairnn DESTINATION cairnn/bin)
  file(GLOB plugins ${cairnn_PLUGIN_DIR}/*.so)
  install(PROGRAMS ${plugins} DESTINATION cairnn/lib)
else()
  install(TARGETS cairnn RUNTIME DESTINATION cairnn/bin)
  foreach(plugin IN ITEMS cairnn_cuda cairnn_mpi)
    if(TARGET ${plugin})
      install(TARGETS ${plugin} LIBRARY DESTINATION cairnn/lib)
    endif()
  endforeach()
endif()
set_property(DIRECTORY PROPERTY CAIRNN_INTERNAL OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN cairnn
  src/checkpoint_reader.cpp
  src/errors.cpp
  src/language_model.cpp
  src/load.cpp
  src/long_call.cpp
  src/module.cpp
  src/rnn.cpp
  src/rnn_tensors.cpp
  src/saver.cpp
  src/saving.cpp)
# nanobind's own sources are not written to our warnings.
get_target_property(nanobind_library _core LINK_LIBRARIES)
target_compile_options(${nanobind_library} PRIVATE -w)
target_compile_definitions(_core PRIVATE CAIRNN_VERSION="${cairnn_VERSION}")
target_link_libraries(_core PRIVATE cairnn::ckpt cairnn::cpu cairnn::lm)
# A RUNPATH, unlike an RPATH, would hide the interpreter's own path. Under conda, the system's
# libstdc++ would then be loaded, and a PyTorch imported later would find it too old.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map")
install(TARGETS _core LIBRARY DESTINATION cairnn)
