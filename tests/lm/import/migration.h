#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "ckpt/foreign/helpers.h"
#include "support/process.h"

namespace cairnn::testing {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline nlohmann::json json_file(const std::filesystem::path& path) {
  return nlohmann::json::parse(read_file(path));
}

/// Runs the program, which must succeed.
inline Outcome run_well(const Words& words) {
  Outcome outcome = run_cairnn(words);
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  return outcome;
}

/// Runs the program, which must fail with this code, and returns its stderr.
inline std::string error_of(const Words& words, int exit_code = 2) {
  const Outcome outcome = run_cairnn(words);
  EXPECT_EQ(outcome.exit_code, exit_code) << outcome;
  return outcome.err;
}

inline void expect_bad_input(const Words& words, const std::string& message) {
  EXPECT_THAT(error_of(words), ::testing::HasSubstr(message));
}

/// The text that the fixtures' models were trained on.
inline Words fixture_corpus() {
  return {"--data_file", foreign_fixture("pytorch_runs/corpus.txt"), "--newlines", "keep"};
}

inline Words with_vocabulary() {
  return {"--vocab_file", foreign_fixture("pytorch_runs/vocab.json")};
}

inline Words on_one_core() { return {"--device", "cpu", "--threads", "1"}; }

inline double perplexity_of(const Words& flags) {
  const Outcome outcome = run_well(Words{"eval", "--json"} + on_one_core() + flags);
  return nlohmann::json::parse(outcome.out).at("ppl");
}

}  // namespace cairnn::testing
