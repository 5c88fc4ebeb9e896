// Trains a character model as `cairnn train` does, and writes with it.
//
//   character_model TEXT_FILE RUN_FOLDER

#include <cairnn/backends/backends.h>
#include <cairnn/lm/model.h>
#include <cairnn/lm/sample.h>
#include <cairnn/lm/train.h>

#include <iostream>

using namespace cairnn;

int main(int argc, char** argv) try {
  if (argc < 3) throw InputError("usage: character_model TEXT_FILE RUN_FOLDER");
  lm::train_model({.data_file = argv[1], .num_epochs = 2, .output_dir = argv[2]});

  const lm::TrainedModel model({.init_dir = argv[2]});
  const auto device = open_device("cpu");
  lm::Sampler sampler(model.session(*device), {.temperature = 0.8});
  std::vector<std::int32_t> ids(200);
  for (std::int32_t& id : ids) id = sampler.next();
  std::cout << model.vocabulary().decode(ids) << '\n';
} catch (const Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
