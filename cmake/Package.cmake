# What `cmake --install` and `cpack` hold. Folders are fixed, not those of GNUInstallDirs, since
# programs look for the plug-ins in ../lib/cairnn.

if(NOT CAIRNN_INSTALL)
  return()
endif()

include(CMakePackageConfigHelpers)
set(config_dir lib/cmake/cairnn)

# cairnn_export(<set> <name>...) installs the targets cairnn_<name> as cairnn::<name>.
function(cairnn_export set)
  foreach(name IN LISTS ARGN)
    set_target_properties(cairnn_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS cairnn_${name} EXPORT ${set} ARCHIVE DESTINATION lib INCLUDES DESTINATION include)
    get_target_property(folder cairnn_${name} SOURCE_DIR)
    if(EXISTS ${folder}/include)
      install(DIRECTORY ${folder}/include/ DESTINATION include)
    endif()
  endforeach()
  install(EXPORT ${set} NAMESPACE cairnn:: DESTINATION ${config_dir})
endfunction()

cairnn_export(cairnn-ckpt-targets ckpt)
if(CAIRNN_CKPT_ONLY)
  install(FILES core/include/cairnn/core/error.h DESTINATION include/cairnn/core)
else()
  cairnn_export(cairnn-targets core cpu backends text logs nn lm bench)
  if(TARGET cairnn_cuda_launch)
    cairnn_export(cairnn-cuda-targets cuda_launch)
  endif()
  foreach(plugin IN ITEMS cairnn_cuda cairnn_mpi)
    if(TARGET ${plugin})
      install(TARGETS ${plugin} LIBRARY DESTINATION lib/cairnn)
    endif()
  endforeach()
endif()
if(TARGET cairnn)
  install(TARGETS cairnn RUNTIME DESTINATION bin)
endif()

write_basic_package_version_file(${PROJECT_BINARY_DIR}/cairnn-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES cmake/cairnn-config.cmake ${PROJECT_BINARY_DIR}/cairnn-config-version.cmake
  DESTINATION ${config_dir})
# These keep their places in the checkout, so that the links between them work.
install(FILES README.md CONTRIBUTING.md LICENSE DESTINATION share/doc/cairnn OPTIONAL)
install(DIRECTORY docs examples DESTINATION share/doc/cairnn PATTERN CMakeLists.txt EXCLUDE)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains recurrent models fast, and never loses a run")
set(CPACK_PACKAGE_CONTACT "The cairnn project" CACHE STRING "The Maintainer field of the DEB")
set(CPACK_PACKAGE_FILE_NAME cairnn-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# For replicas, and for linking the static libraries.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
  "openmpi-bin, libfmt-dev, libhwy-dev, libisal-dev, libsentencepiece-dev, libsnappy-dev, \
libzip-dev, nlohmann-json3-dev")
# For mirrors in object stores.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS rclone)
set(CPACK_CAIRNN_BUILD_DIR ${PROJECT_BINARY_DIR})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/DebDepends.cmake)
include(CPack)
