find_package(cxxopts REQUIRED)
set_property(DIRECTORY PROPERTY CAIRNN_INTERNAL OFF)

# All of the program but main, so that tests and the simulated build can link it.
add_library(cairnn_cli STATIC
  cli/commands/bench_save.cpp
  cli/commands/bench_train.cpp
  cli/commands/ckpt_commands.cpp
  cli/commands/ckpt_diff.cpp
  cli/commands/ckpt_report.cpp
  cli/commands/ckpt_show.cpp
  cli/commands/ckpt_verify.cpp
  cli/commands/doctor.cpp
  cli/commands/eval.cpp
  cli/commands/export.cpp
  cli/commands/sample.cpp
  cli/commands/train.cpp
  cli/flags/flags.cpp
  cli/flags/help.cpp
  cli/flags/setting_flags.cpp
  cli/flags/word_file.cpp
  cli/output.cpp
  cli/program.cpp)
target_include_directories(cairnn_cli PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(cairnn_cli PRIVATE CAIRNN_VERSION="${PROJECT_VERSION}")
target_link_libraries(cairnn_cli
  PUBLIC cairnn::bench cairnn::lm fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE cxxopts::cxxopts)

add_executable(cairnn cli/main.cpp)
target_link_libraries(cairnn PRIVATE cairnn_cli)
