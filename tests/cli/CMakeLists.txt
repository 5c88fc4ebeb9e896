cairnn_test(cli_test
  SOURCES
    corpora_test.cpp
    eval_test.cpp
    examples_test.cpp
    flags_test.cpp
    framework_test.cpp
    interruption_test.cpp
    library_test.cpp
    lost_folder_test.cpp
    mirror_test.cpp
    program_test.cpp
    resume_fixture.cpp
    resume_test.cpp
    run_fixture.cpp
    sample_test.cpp
    subwords_test.cpp
    train_mistakes_test.cpp
    train_output_test.cpp
    train_settings_test.cpp
    train_text_test.cpp
  LIBRARIES cairnn_cli
  PRIVATE_HEADERS nn lm)
add_dependencies(cli_test cairnn residual streams)
