cairnn_module(bench src/comparison.cpp src/saving.cpp src/support.cpp src/training.cpp)
target_include_directories(cairnn_bench PRIVATE ../nn/src ../lm/src)
target_link_libraries(cairnn_bench
  PUBLIC cairnn::lm
  PRIVATE cairnn_logs fmt::fmt nlohmann_json::nlohmann_json)
