# Checks what nvcc made of the kernels, which the simulator cannot see.
#   cmake -DBINARY=<a file with uncompressed PTX> -P compiled_kernels.cmake
# No instruction may be atomic, since its order would change the bits of a sum. Each resident kernel
# must declare its block's size, which makes ptxas keep it within a multiprocessor's registers. It
# may have no static shared memory, since it asks for all that a block can have as dynamic.

# A shared variable that several kernels use is declared outside them, so it is found by its name.
set(static_shared "^[ \t]+\\.shared ")
file(STRINGS ${BINARY} declarations REGEX "^(\\.(weak|visible) )?\\.shared ")
foreach(declaration IN LISTS declarations)
  string(REGEX MATCH "([A-Za-z0-9_]+)(\\[[0-9]+\\])?;" name "${declaration}")
  string(APPEND static_shared "|^\t.*${CMAKE_MATCH_1}")
endforeach()

file(STRINGS ${BINARY} lines
  REGEX "^(\\.visible )?\\.entry |^\\.maxntid |(^|[ \t{])(atom|red)\\.[a-z]|${static_shared}")
set(resident_name "resident_(forward|backward)_kernel")
set(resident 0)
set(bounded 0)
foreach(line IN LISTS lines)
  if(line MATCHES "\\.entry ")
    set(kernel ${line})
    if(kernel MATCHES ${resident_name})
      math(EXPR resident "${resident} + 1")
    endif()
  elseif(line MATCHES "^\\.maxntid ")
    if(kernel MATCHES ${resident_name} AND line MATCHES " 256(,|$)")
      math(EXPR bounded "${bounded} + 1")
    endif()
  elseif(line MATCHES "(^|[ \t{])(atom|red)\\.[a-z]")
    message(SEND_ERROR "An atomic instruction: ${line}, in ${kernel}")
  elseif(kernel MATCHES ${resident_name})
    message(SEND_ERROR "Static shared memory in ${kernel} ${line}")
  endif()
endforeach()
if(resident EQUAL 0)
  message(FATAL_ERROR "${BINARY} has no PTX of a resident kernel")
elseif(NOT bounded EQUAL resident)
  message(FATAL_ERROR "Only ${bounded} of ${resident} resident kernels are bounded to 256 threads")
endif()
