# find_package(cairnn) gives cairnn::<module>: nn, lm, bench, backends, text, core and ckpt.
# find_package(cairnn COMPONENTS ckpt) gives cairnn::ckpt alone, and needs fewer other packages.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(nlohmann_json)
include(${CMAKE_CURRENT_LIST_DIR}/cairnn-ckpt-targets.cmake)

if(NOT "${cairnn_FIND_COMPONENTS}" STREQUAL "ckpt" AND NOT TARGET cairnn::backends
   AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/cairnn-targets.cmake)
  find_dependency(hwy)
  find_dependency(Iconv)
  include(${CMAKE_CURRENT_LIST_DIR}/cairnn-targets.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/cairnn-cuda-targets.cmake OPTIONAL)
  # The dynamic loader finds the plug-ins for a program that is not installed beside them.
  get_filename_component(cairnn_PLUGIN_DIR ${CMAKE_CURRENT_LIST_DIR}/../../cairnn ABSOLUTE)
  target_link_options(cairnn::backends INTERFACE "LINKER:-rpath,${cairnn_PLUGIN_DIR}")
endif()

foreach(cairnn_component IN LISTS cairnn_FIND_COMPONENTS)
  if(NOT TARGET cairnn::${cairnn_component} AND cairnn_FIND_REQUIRED_${cairnn_component})
    set(cairnn_FOUND FALSE)
    set(cairnn_NOT_FOUND_MESSAGE "This installation has no cairnn::${cairnn_component}")
  endif()
endforeach()
