# The settings that every target of the project shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# The CUDA and MPI plug-ins link the static libraries.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# -O3 doubles the build time, and the hot loops are unrolled by hand.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# GCC 12 reports -Wrestrict inside std::string, and designated initializers omit fields on purpose.
# A switch that leaves out a case, such as a new cell, never compiles.
set(warnings -Wall -Wextra -Wshadow -Werror=switch -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND warnings -Wno-restrict)
endif()
if(CAIRNN_WERROR)
  list(APPEND warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

if(CAIRNN_SANITIZE)
  set(sanitize -fsanitize=${CAIRNN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize}>")
  add_link_options(-fsanitize=${CAIRNN_SANITIZE})
endif()

# A target sees the modules' internal/ headers only in a folder that has this property. The commands
# and the examples turn it off, so they compile against just what is installed.
define_property(TARGET PROPERTY CAIRNN_INTERNAL INHERITED BRIEF_DOCS "Sees private headers"
  FULL_DOCS "Whether a target sees the headers that cairnn does not install")
define_property(DIRECTORY PROPERTY CAIRNN_INTERNAL INHERITED BRIEF_DOCS "For its targets"
  FULL_DOCS "The value of the property for the targets in a folder and below it")
set_property(DIRECTORY PROPERTY CAIRNN_INTERNAL ON)
set(if_internal "$<BOOL:$<TARGET_PROPERTY:CAIRNN_INTERNAL>>")

# cairnn_module(<name> <source>...) makes cairnn::<name>, with public headers in include/, those for
# other modules in internal/, and private ones in src/.
function(cairnn_module name)
  add_library(cairnn_${name} STATIC ${ARGN})
  add_library(cairnn::${name} ALIAS cairnn_${name})
  target_compile_features(cairnn_${name} PUBLIC cxx_std_20)
  target_include_directories(cairnn_${name}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<BUILD_INTERFACE:$<${if_internal}:${CMAKE_CURRENT_SOURCE_DIR}/internal>>
    PRIVATE src)
endfunction()
