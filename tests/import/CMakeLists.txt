cairnn_test(migration_tests
  SOURCES
    layouts_test.cpp
    pytorch_models_test.cpp
    tensorflow_runs_test.cpp
  LIBRARIES cairnn::ckpt nlohmann_json::nlohmann_json)
add_dependencies(migration_tests cairnn)
