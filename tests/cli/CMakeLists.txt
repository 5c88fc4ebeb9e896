cairnn_test(cli_test
  SOURCES
    flags_test.cpp
    train_settings_test.cpp
  LIBRARIES cairnn_cli)
add_dependencies(cli_test cairnn)
