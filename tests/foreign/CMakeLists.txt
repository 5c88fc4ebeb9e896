cairnn_test(foreign_tests
  SOURCES
    bad_files_test.cpp
    folders_test.cpp
    fuzz/targets.cpp
    pickle_test.cpp
    readers_test.cpp
  LIBRARIES cairnn::ckpt nlohmann_json::nlohmann_json
  PRIVATE_HEADERS ckpt)

cairnn_test(migration_tests
  SOURCES
    layouts_test.cpp
    pytorch_models_test.cpp
    tensorflow_runs_test.cpp
  LIBRARIES cairnn::ckpt nlohmann_json::nlohmann_json)
add_dependencies(migration_tests cairnn)
