# The logic of tools/gpu_check.sh and what it calls, with stand-ins for the compilers and the GPU.
find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "No tests of the GPU check: found no Python 3.11")
  return()
endif()

foreach(name IN ITEMS jobs libraries script stages)
  add_test(NAME gpu_check_${name}
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(gpu_check_${name} PROPERTIES
    TIMEOUT 600 LABELS gpu_check ENVIRONMENT CMAKE=${CMAKE_COMMAND})
endforeach()
