cairnn_test(bench_test
  SOURCES commands_test.cpp comparison_test.cpp
  LIBRARIES cairnn::bench nlohmann_json::nlohmann_json
  PRIVATE_HEADERS bench)
add_dependencies(bench_test cairnn)
