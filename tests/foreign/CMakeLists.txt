cairnn_test(foreign_tests
  SOURCES
    ckpt_commands_test.cpp
    folder_order_test.cpp
    folder_parts_test.cpp
    folders_test.cpp
    whole_answers_test.cpp
  LIBRARIES cairnn::ckpt fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE_HEADERS ckpt)
add_dependencies(foreign_tests cairnn)

add_subdirectory(formats)
