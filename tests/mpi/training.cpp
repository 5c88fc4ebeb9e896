#include "mpi/training.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace cairnn::testing {

void ReplicaTraining::write_corpus(std::size_t characters, const std::string& name, unsigned seed) {
  constexpr std::array kWords = {"stone ", "on ", "stones ", "set ", "north\n", "the ", "track "};
  std::minstd_rand random(seed);
  std::string text;
  while (text.size() < characters) text += kWords[random() % kWords.size()];
  write_file(folder / name, text.substr(0, characters));
}

Words ReplicaTraining::command(const std::string& run, const Words& flags) const {
  const std::vector<Words> usual = {{"--data_file", folder / "corpus.txt"},
                                    {"--device", device},
                                    {"--threads", "1"},
                                    {"--hidden_size", "8"},
                                    {"--num_unrollings", "4"},
                                    {"--batch_size", "11"},
                                    {"--dropout", "0.2"},
                                    {"--learning_rate", "0.01"},
                                    {"--max_to_keep", "0"}};
  Words words = {"train", "--output_dir", run};
  for (const Words& flag : usual) {
    if (std::find(flags.begin(), flags.end(), flag[0]) == flags.end()) words = words + flag;
  }
  return program_argv(words + flags, device == "cpu" ? "cairnn" : "cairnn-sim");
}

Outcome ReplicaTraining::train(const std::string& name, int replicas, std::int64_t step,
                               const Words& flags) const {
  Outcome outcome = run(command(name, flags + Words{"--replicas", std::to_string(replicas),
                                                    "--max_steps", std::to_string(step)}));
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  return outcome;
}

void ReplicaTraining::copy_run(const std::string& from, const std::string& to) const {
  std::filesystem::copy(folder / from, folder / to, std::filesystem::copy_options::recursive);
}

std::filesystem::path ReplicaTraining::checkpoint_path(const std::string& run,
                                                       std::int64_t step) const {
  return folder / run / "save_model" / ("model-" + std::to_string(step));
}

ckpt::Reader ReplicaTraining::checkpoint(const std::string& run, std::int64_t step) const {
  return ckpt::Reader::open(checkpoint_path(run, step));
}

double weight_distance(const ckpt::Reader& one, const ckpt::Reader& other) {
  double largest = 0;
  for (const ckpt::TensorInfo& tensor : one.tensors()) {
    if (tensor.role != ckpt::Role::weight) continue;
    const std::vector<double> a = one.load(tensor.key).to_doubles();
    const std::vector<double> b = other.load(tensor.key).to_doubles();
    double difference = 0;
    double norm = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      difference += std::pow(a[i] - b.at(i), 2);
      norm += std::pow(a[i], 2);
    }
    const double distance = std::sqrt(difference / norm);
    if (std::isnan(distance)) return distance;
    largest = std::max(largest, distance);
  }
  return largest;
}

std::vector<std::string> differing_tensors(const ckpt::Reader& one, const ckpt::Reader& other) {
  std::vector<std::string> keys;
  for (const ckpt::TensorInfo& tensor : one.tensors()) {
    if (one.load(tensor.key).bytes != other.load(tensor.key).bytes) keys.push_back(tensor.key);
  }
  return keys;
}

}  // namespace cairnn::testing
