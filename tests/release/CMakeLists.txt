# What release 0.1 promised, checked on an install of this build. A sanitizer's libraries would not
# link into the user's project.
if(CAIRNN_SANITIZE OR NOT CAIRNN_INSTALL)
  return()
endif()
find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "No check of what was released: found no Python 3.11")
  return()
endif()

add_test(NAME release
  COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${PROJECT_BINARY_DIR})
set_tests_properties(release PROPERTIES TIMEOUT 600 LABELS release PROCESSORS 2)
