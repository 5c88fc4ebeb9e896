#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "support/files.h"
#include "support/process.h"

namespace cairnn::testing {

using Words = std::vector<std::string>;

/// Runs the program in a folder of its own, which starts with an English corpus.txt.
class RunFixture : public ::testing::Test {
 protected:
  RunFixture();

  /// Lines of words in a fixed random order.
  static std::string prose(std::size_t characters);
  /// One epoch of a tiny model on corpus.txt, into run/, unless `flags` say otherwise.
  static Words train_words(const Words& flags);
  /// `flags` in place of the `usual` ones of the same names, since a repeated flag gets a warning.
  static Words overridden(Words usual, const Words& flags);

  Outcome cairnn(const Words& words, ProcessOptions options = {}) const;
  /// These expect exit code 0.
  Outcome succeed(const Words& words, const ProcessOptions& options = {}) const;
  Outcome train(const Words& flags = {}, const ProcessOptions& options = {}) const;
  /// Expects exit code 2, no output and no new file. Returns the message.
  std::string refusal(const Words& words) const;

  void write(const std::string& name, std::string_view contents) const;
  std::string read(const std::string& name) const;
  nlohmann::json read_json(const std::string& name) const;
  /// The bytes of a run's latest weights.
  std::string weights(const std::string& run) const;

  TempDir folder_;
};

}  // namespace cairnn::testing
