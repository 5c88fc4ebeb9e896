# Runs the library's example twice in one folder: the second run must go on from the first.
file(REMOVE_RECURSE simulation)
foreach(expected "step 1000: 270 degrees\n" "step 2000: 520 degrees\n")
  execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output STREQUAL expected)
    message(FATAL_ERROR "expected ${expected}but got ${output}")
  endif()
endforeach()
file(REMOVE_RECURSE simulation)
