# The crash tests spend their time in this file system, so it is optimised, unlike the tests.
add_library(cairnn_memory_files STATIC memory_files.cpp)
target_link_libraries(cairnn_memory_files PUBLIC cairnn::ckpt)

cairnn_test(ckpt_test
  SOURCES
    graph/graph_test.cpp
    read/interleaving_test.cpp
    read/reading_test.cpp
    read/restore_test.cpp
    run/crash_test.cpp
    run/faults_test.cpp
    run/leftovers_test.cpp
    run/run_files_test.cpp
  LIBRARIES cairnn_memory_files
  PRIVATE_HEADERS ckpt)

cairnn_test(ckpt_writer_test
  SOURCES
    mirror/mirror_test.cpp
    mirror/outages_test.cpp
    read/threads_test.cpp
    run/holding_test.cpp
    run/manager_test.cpp
    write/keyed_test.cpp
    write/writer_test.cpp
    write/zip_test.cpp
  LIBRARIES cairnn_memory_files fmt::fmt
  LABELS threads)

cairnn_test(format_tests
  SOURCES
    foreign/formats/bad_files_test.cpp
    foreign/formats/left_out_test.cpp
    foreign/formats/pickle_test.cpp
    foreign/formats/readers_test.cpp
    foreign/formats/refusals_test.cpp
    foreign/fuzz/targets.cpp
  LIBRARIES cairnn::ckpt cairnn::lm nlohmann_json::nlohmann_json
  PRIVATE_HEADERS ckpt lm)

cairnn_test(foreign_tests
  SOURCES
    commands_test.cpp
    foreign/folders/folder_order_test.cpp
    foreign/folders/folder_parts_test.cpp
    foreign/folders/folders_test.cpp
    foreign/folders/whole_answers_test.cpp
  LIBRARIES cairnn::ckpt fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE_HEADERS ckpt)
add_dependencies(foreign_tests cairnn)

if(TARGET save_state)
  add_test(NAME save_state_example COMMAND ${CMAKE_COMMAND}
    -DPROGRAM=$<TARGET_FILE:save_state> -P ${CMAKE_CURRENT_SOURCE_DIR}/example_test.cmake)
endif()
