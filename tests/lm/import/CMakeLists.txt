cairnn_test(migration_tests
  SOURCES
    init_model_test.cpp
    layouts_test.cpp
    pytorch_models_test.cpp
    save_folders_test.cpp
    stored_weights_test.cpp
    tensorflow_runs_test.cpp
  LIBRARIES cairnn::ckpt nlohmann_json::nlohmann_json)
add_dependencies(migration_tests cairnn)
