cairnn_test(foreign_tests
  SOURCES
    ckpt_commands_test.cpp
    folders_test.cpp
  LIBRARIES cairnn::ckpt nlohmann_json::nlohmann_json
  PRIVATE_HEADERS ckpt)
add_dependencies(foreign_tests cairnn)

add_subdirectory(formats)
