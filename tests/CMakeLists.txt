find_package(GTest REQUIRED)

add_library(cairnn_test_support STATIC
  support/files.cpp support/process.cpp support/process_tree.cpp)
target_include_directories(cairnn_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(cairnn_test_support PRIVATE
  CAIRNN_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  CAIRNN_PROGRAM_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_link_libraries(cairnn_test_support PUBLIC GTest::gmock GTest::gtest)

include(GoogleTest)

# The tests labelled "threads", which are all that a ThreadSanitizer build needs.
add_custom_target(cairnn_thread_tests)

# cairnn_test(<name> SOURCES <file>... [LIBRARIES <target>...] [PRIVATE_HEADERS <module>...]
#             [LABELS <label>...]) makes build/tests/bin/<name> and registers its cases with CTest.
function(cairnn_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;PRIVATE_HEADERS;LABELS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} cairnn_test_support GTest::gtest_main)
  foreach(module IN LISTS ARG_PRIVATE_HEADERS)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/${module}/src)
  endforeach()
  # Optimising GoogleTest's macros costs far more time than it saves.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  if(threads IN_LIST ARG_LABELS)
    add_dependencies(cairnn_thread_tests ${name})
  endif()
  list(JOIN ARG_LABELS "," labels)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 600 LABELS "${name},${labels}")
endfunction()

add_subdirectory(ckpt)
add_subdirectory(sim)
add_subdirectory(device)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(mpi)
add_subdirectory(backends)
add_subdirectory(text)
add_subdirectory(nn)
add_subdirectory(lm)
add_subdirectory(bench)
add_subdirectory(cli)
add_subdirectory(examples)
add_subdirectory(onnx)
add_subdirectory(gpu_check)
add_subdirectory(release)
