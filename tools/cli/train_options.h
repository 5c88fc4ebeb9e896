#pragma once

#include "cairnn/nn/trainer.h"
#include "cli/train_settings.h"
#include "model/char_model.h"

// train's flags in the framework's terms.
namespace cairnn::cli {

lm::ModelShape model_shape(const TrainSettings& settings, std::int64_t vocab_size);
lm::Dropouts model_dropouts(const TrainSettings& settings);
ckpt::RestoreMode restore_mode(const TrainSettings& settings);
TrainerOptions trainer_options(const TrainSettings& settings);

}  // namespace cairnn::cli
