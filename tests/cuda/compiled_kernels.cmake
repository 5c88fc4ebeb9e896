# Checks what nvcc made of the kernels, which the simulator cannot see.
#   cmake -DBINARY=<a file with uncompressed PTX> -P compiled_kernels.cmake
# No instruction may be atomic, since its order would change the bits of a sum. Each resident kernel
# must declare its block's size, which makes ptxas keep it within a multiprocessor's registers.

file(STRINGS ${BINARY} lines
  REGEX "^(\\.visible )?\\.entry |^\\.maxntid |(^|[ \t{])(atom|red)\\.[a-z]")
set(resident 0)
set(bounded 0)
foreach(line IN LISTS lines)
  if(line MATCHES "\\.entry ")
    set(kernel ${line})
    if(kernel MATCHES "resident_(forward|backward)_kernel")
      math(EXPR resident "${resident} + 1")
    endif()
  elseif(NOT line MATCHES "^\\.maxntid ")
    message(FATAL_ERROR "An atomic instruction: ${line}, in ${kernel}")
  elseif(kernel MATCHES "resident_(forward|backward)_kernel" AND line MATCHES " 256(,|$)")
    math(EXPR bounded "${bounded} + 1")
  endif()
endforeach()
if(resident EQUAL 0)
  message(FATAL_ERROR "${BINARY} has no PTX of a resident kernel")
elseif(NOT bounded EQUAL resident)
  message(FATAL_ERROR "Only ${bounded} of ${resident} resident kernels are bounded to 256 threads")
endif()
