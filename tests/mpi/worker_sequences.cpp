#include <iostream>

#include "cairnn/backends/backends.h"
#include "cairnn/cpu/device.h"
#include "mpi/worker.h"
#include "support/sequence_task.h"

namespace cairnn::testing {

// The replicas' shares are uneven, and the last batch leaves one of them empty.
int compare_sequences_with_one_replica() {
  const SequenceTask model;
  const auto train = [&](Runtime& runtime) {
    const auto training = example_batches(sequence_examples(7), {.batch_size = 3});
    const auto validation = example_batches(sequence_examples(4), {.batch_size = 3});
    const TrainerOptions options{.epochs = 3,
                                 .optimizer = {.learning_rate = 0.1, .method = Optimizer::sgd},
                                 .host = {.print_to_stderr = false}};
    Trainer trainer(runtime, model, *training, validation.get(), options);
    const double loss = trainer.run().best_score.value();
    std::vector<float> values = trainer.session().parameter("rnn/weight_hh_l0").values;
    values.push_back(static_cast<float>(loss));
    return values;
  };
  Runtime replicas = start_runtime("cpu"), alone{.device = make_cpu_device({.threads = 1})};
  const std::vector<float> shared = train(replicas), expected = train(alone);
  float worst = 0;
  for (std::size_t i = 0; i < shared.size(); ++i)
    worst = std::max(worst, std::abs(shared[i] - expected[i]));
  std::cout << (worst < 1e-5 && std::isfinite(shared.back())
                    ? "alike\n"
                    : "off by " + std::to_string(worst) + "\n");
  return 0;
}

}  // namespace cairnn::testing
