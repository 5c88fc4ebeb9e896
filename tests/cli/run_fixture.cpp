#include "cli/run_fixture.h"

#include <array>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

namespace cairnn::testing {

RunFixture::RunFixture() { write("corpus.txt", prose(4000)); }

std::string RunFixture::prose(std::size_t characters) {
  constexpr std::array kWords = {"The ", "meaning ", "of ", "life ",
                                 "is ",  "42.\n",    "a ",  "cairn "};
  std::minstd_rand random(1);
  std::string text;
  while (text.size() < characters) text += kWords[random() % kWords.size()];
  return text.substr(0, characters);
}

Words RunFixture::train_words(const Words& flags) {
  Words words = {"train",          "--data_file=corpus.txt", "--output_dir=run", "--hidden_size=16",
                 "--num_layers=1", "--num_epochs=1",         "--device=cpu",     "--threads=1"};
  return overridden(words, flags);
}

Words RunFixture::overridden(Words usual, const Words& flags) {
  for (const std::string& flag : flags) {
    const std::string name = flag.substr(0, flag.find('=')) + '=';
    std::erase_if(usual, [&](const std::string& word) { return word.starts_with(name); });
  }
  usual.insert(usual.end(), flags.begin(), flags.end());
  return usual;
}

Outcome RunFixture::cairnn(const Words& words, ProcessOptions options) const {
  options.folder = folder_.path();
  return run_cairnn(words, options);
}

Outcome RunFixture::succeed(const Words& words, const ProcessOptions& options) const {
  Outcome outcome = cairnn(words, options);
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  return outcome;
}

Outcome RunFixture::train(const Words& flags, const ProcessOptions& options) const {
  return succeed(train_words(flags), options);
}

std::string RunFixture::refusal(const Words& words) const {
  using Walk = std::filesystem::recursive_directory_iterator;
  const auto files = [&] { return std::set<std::filesystem::path>(Walk(folder_.path()), Walk()); };
  const auto before = files();
  const Outcome outcome = cairnn(words);
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_EQ(outcome.out, "");
  EXPECT_EQ(files(), before) << outcome;
  return outcome.err;
}

void RunFixture::write(const std::string& name, std::string_view contents) const {
  write_file(folder_ / name, contents);
}

std::string RunFixture::read(const std::string& name) const { return read_file(folder_ / name); }

nlohmann::json RunFixture::read_json(const std::string& name) const {
  return nlohmann::json::parse(read(name));
}

std::string RunFixture::weights(const std::string& run) const {
  const std::string latest = read_json(run + "/result.json").at("latest_model");
  return read(run + "/" + latest + "/model.safetensors");
}

}  // namespace cairnn::testing
