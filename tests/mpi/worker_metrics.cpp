#include <iostream>

#include "cairnn/backends/backends.h"
#include "mpi/worker.h"
#include "support/scripted_task.h"

namespace cairnn::testing {

int train_with_metrics(const char* run_folder) {
  struct : Observer {
    void on_training_point(const TrainingEvent& event) override { trained = event.metrics; }
    void on_validation(const ValidationEvent& event) override { validated = event.metrics; }
    bool wants_stop() override { return may_stop && validated["level"].value() == 9; }
    bool may_stop = false;
    Metrics trained, validated;
  } observer;
  Runtime runtime = start_runtime("cpu");
  observer.may_stop = runtime.control->rank() == 1;
  const HugeLoss model;
  ScriptedLevels training({1, 2, 3}), validation({5, 9, 7});
  const TrainerOptions options{.epochs = 3,
                               .checkpoints = {.folder = run_folder},
                               .metrics = {.best = "level", .better = ckpt::Better::higher},
                               .host = {.observers = {&observer}}};
  const TrainResult result = Trainer(runtime, model, training, &validation, options).run();
  const Mean tilted = observer.trained["tilted"];
  std::cout << "step " + std::to_string(result.step) + ", best " +
                   std::to_string(result.best_score.value()) + ", tilted " +
                   std::to_string(tilted.sum) + " / " + std::to_string(tilted.count) + "\n";
  return 0;
}

}  // namespace cairnn::testing
