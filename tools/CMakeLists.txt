find_package(cxxopts REQUIRED)

# All of the program but main, so that tests and the simulated build can link it.
add_library(cairnn_cli STATIC
  cli/bench_save.cpp
  cli/bench_train_command.cpp
  cli/ckpt_commands.cpp
  cli/ckpt_diff.cpp
  cli/ckpt_report.cpp
  cli/ckpt_show.cpp
  cli/ckpt_verify.cpp
  cli/command_table.cpp
  cli/device_flags.cpp
  cli/doctor.cpp
  cli/eval_command.cpp
  cli/export_command.cpp
  cli/flags.cpp
  cli/help.cpp
  cli/start_notes.cpp
  cli/output.cpp
  cli/program.cpp
  cli/replica_checks.cpp
  cli/replica_main.cpp
  cli/sample_command.cpp
  cli/setting_rules.cpp
  cli/setting_table.cpp
  cli/train_command.cpp
  cli/train_options.cpp
  cli/train_record.cpp
  cli/train_run.cpp
  cli/train_settings.cpp
  cli/train_start.cpp
  cli/trained_model.cpp
  cli/values.cpp
)
target_include_directories(cairnn_cli PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(cairnn_cli PRIVATE CAIRNN_VERSION="${PROJECT_VERSION}")
target_link_libraries(cairnn_cli
  PUBLIC
    cairnn::backends
    cairnn_logs
    cairnn_text
    cairnn::ckpt
    cairnn::nn
    fmt::fmt
    nlohmann_json::nlohmann_json
  PRIVATE cairnn_plugin_api cxxopts::cxxopts)

add_executable(cairnn cli/main.cpp)
target_link_libraries(cairnn PRIVATE cairnn_cli)
