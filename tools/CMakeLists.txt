find_package(cxxopts REQUIRED)

# All of the program but main, so that tests and the simulated build can link it.
add_library(cairnn_cli STATIC
  cli/command_table.cpp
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
  cli/flags/device_flags.cpp
  cli/flags/flags.cpp
  cli/flags/help.cpp
  cli/flags/trained_model.cpp
  cli/flags/values.cpp
  cli/output.cpp
  cli/program.cpp
  cli/replica_checks.cpp
  cli/replica_main.cpp
  cli/setting_rules.cpp
  cli/setting_table.cpp
  cli/start_notes.cpp
  cli/train_options.cpp
  cli/train_record.cpp
  cli/train_run.cpp
  cli/train_settings.cpp
  cli/train_start.cpp
)
target_include_directories(cairnn_cli PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(cairnn_cli PRIVATE CAIRNN_VERSION="${PROJECT_VERSION}")
target_link_libraries(cairnn_cli
  PUBLIC
    cairnn::backends
    cairnn_logs
    cairnn_text
    cairnn::ckpt
    cairnn::lm
    fmt::fmt
    nlohmann_json::nlohmann_json
  PRIVATE cairnn_plugin_api cxxopts::cxxopts)

add_executable(cairnn cli/main.cpp)
target_link_libraries(cairnn PRIVATE cairnn_cli)
