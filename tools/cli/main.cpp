#include "cli/command.h"

int main(int argc, char** argv) { return cairnn::cli::run_program(argc, argv); }
