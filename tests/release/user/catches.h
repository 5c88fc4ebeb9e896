#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <source_location>

/// Ends the program unless `catch (const Caught&)` catches what `work` throws.
template <class Caught>
void expect_caught(auto work, std::source_location place = std::source_location::current()) {
  try {
    work();
    std::fprintf(stderr, "%s:%u: nothing was thrown\n", place.file_name(), place.line());
  } catch (const Caught&) {
    return;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s:%u: not caught: %s\n", place.file_name(), place.line(), error.what());
  }
  std::exit(1);
}
