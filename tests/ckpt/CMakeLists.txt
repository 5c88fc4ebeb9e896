# The crash tests spend their time in this file system, so it is optimised, unlike the tests.
add_library(cairnn_memory_files STATIC memory_files.cpp)
target_link_libraries(cairnn_memory_files PUBLIC cairnn::ckpt)

cairnn_test(ckpt_test
  SOURCES crash_test.cpp faults_test.cpp graph_test.cpp interleaving_test.cpp leftovers_test.cpp
    reading_test.cpp restore_test.cpp run_files_test.cpp
  LIBRARIES cairnn_memory_files
  PRIVATE_HEADERS ckpt)

cairnn_test(ckpt_writer_test
  SOURCES holding_test.cpp manager_test.cpp writer_test.cpp
  LIBRARIES cairnn_memory_files
  LABELS threads)

if(TARGET save_state)
  add_test(NAME save_state_example COMMAND ${CMAKE_COMMAND}
    -DPROGRAM=$<TARGET_FILE:save_state> -P ${CMAKE_CURRENT_SOURCE_DIR}/example_test.cmake)
endif()
