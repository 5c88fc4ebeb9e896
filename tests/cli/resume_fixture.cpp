#include "cli/resume_fixture.h"

#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "cairnn/ckpt/reader.h"

namespace cairnn::testing {

// The first validations miss the score to beat, so the plateau schedule acts.
Words ResumeFixture::stateful(const Words& flags) {
  Words words = {"--num_epochs=3",        "--num_layers=2",       "--embedding_size=4",
                 "--dropout=0.2",         "--input_dropout=0.1",  "--weight_dropout=0.1",
                 "--lr_schedule=plateau", "--decay_rate=0.7",     "--learning_rate=0.3",
                 "--ema_decay=0.5",       "--update_cycle=2",     "--n_save=4",
                 "--progress_freq=2",     "--best_valid_ppl=13.5"};
  return overridden(words, flags);
}

Process ResumeFixture::start(const Words& flags, Words launcher) const {
  for (const std::string& word : program_argv(train_words(flags))) launcher.push_back(word);
  return Process(launcher, {.folder = folder_.path()});
}

Process ResumeFixture::start_endless(const Words& flags, const Words& launcher) const {
  write("corpus.txt", prose(400'000));
  return start(overridden({"--num_epochs=100000", "--batch_size=1", "--num_unrollings=1"}, flags),
               launcher);
}

::testing::AssertionResult ResumeFixture::same_state(const std::string& a,
                                                     const std::string& b) const {
  const ckpt::Reader first = ckpt::Reader::open(folder_ / a);
  const ckpt::Reader second = ckpt::Reader::open(folder_ / b);
  if (first.scalars() != second.scalars() || first.tensors().size() != second.tensors().size()) {
    return ::testing::AssertionFailure()
           << first.path() << " is not where " << second.path() << " is";
  }
  for (const ckpt::TensorInfo& tensor : first.tensors()) {
    if (first.load(tensor.key).bytes != second.load(tensor.key).bytes) {
      return ::testing::AssertionFailure() << tensor.key << " differs";
    }
  }
  return ::testing::AssertionSuccess();
}

std::vector<std::int64_t> ResumeFixture::steps_in(const std::string& folder) const {
  std::vector<std::int64_t> steps;
  for (const ckpt::CheckpointInfo& info : ckpt::list_checkpoints(folder_ / folder)) {
    steps.push_back(info.step.value_or(-1));
  }
  return steps;
}

std::vector<std::string> ResumeFixture::curves(const std::string& run) const {
  std::vector<std::string> lines;
  std::istringstream file(read(run + "/metrics.jsonl"));
  for (std::string line; std::getline(file, line);) {
    nlohmann::json record = nlohmann::json::parse(line);
    for (const char* timed : {"time", "chars_per_second", "tokens_per_second", "save_stall_ms"})
      record.erase(timed);
    lines.push_back(record.dump());
  }
  return lines;
}

std::string ResumeFixture::snapshot(const std::string& folder) const {
  using Walk = std::filesystem::recursive_directory_iterator;
  std::string all;
  for (const auto& path : std::set<std::filesystem::path>(Walk(folder_ / folder), Walk())) {
    all += path.string() + (is_regular_file(path) ? read_file(path) : "");
  }
  return all;
}

}  // namespace cairnn::testing
