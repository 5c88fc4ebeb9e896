// cairnn inside a shared object, as in an extension of Python.

#include <iostream>
#include <string>

#include "cairnn/core/error.h"
#include "plugin_loader.h"

extern "C" int run_guest() try {
  cairnn::set_option_spelling([](std::string_view name) { return std::string(name) + " ="; });
  std::string reason;
  cairnn::load_plugin<cairnn::CudaPlugin>("probe").count_devices(reason);
  std::cout << reason;
  return 0;
} catch (const cairnn::Error& error) {
  std::cerr << error.what();
  return 1;
}
