cairnn_test(format_tests
  SOURCES
    ../fuzz/targets.cpp
    bad_files_test.cpp
    left_out_test.cpp
    pickle_test.cpp
    readers_test.cpp
    refusals_test.cpp
  LIBRARIES cairnn::ckpt cairnn::nn nlohmann_json::nlohmann_json
  PRIVATE_HEADERS ckpt nn)
