# Run by cpack. The DEB depends on what the program needs; CPack's own search would add the
# plug-ins' libraries, and so force CUDA and MPI on everyone.

set(program ${CPACK_CAIRNN_BUILD_DIR}/bin/cairnn)
if(NOT CPACK_GENERATOR STREQUAL "DEB" OR NOT EXISTS ${program})
  return()
endif()

set(folder ${CPACK_CAIRNN_BUILD_DIR}/deb-depends)
file(WRITE ${folder}/debian/control "")
execute_process(COMMAND dpkg-shlibdeps -O ${program}
  WORKING_DIRECTORY ${folder}
  RESULT_VARIABLE status OUTPUT_VARIABLE depends ERROR_VARIABLE errors
  OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "A DEB needs dpkg-shlibdeps (Debian: dpkg-dev), which gave: ${status} ${errors}")
endif()
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${depends}")
