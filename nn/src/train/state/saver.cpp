#include "train/state/saver.h"

#include <algorithm>

#include "cairnn/ckpt/host_device.h"
#include "cairnn/core/collective.h"
#include "train/state/record.h"

namespace cairnn::train {

Saver::Saver(Learner& learner, Progress& progress, RunStore* store, Annotations annotations,
             std::vector<std::string> tunings)
    : learner_(learner),
      progress_(progress),
      store_(store),
      annotations_(std::move(annotations)),
      tunings_(std::move(tunings)),
      confirmed_step_(progress.step),
      saved_step_(progress.step) {
  const std::int64_t streams = learner.source().streams();
  const std::int64_t per_stream = learner.layout().carried_per_stream();
  std::vector<StreamRange> parts;
  for (int rank = 0; rank < learner.replicas().size(); ++rank) {
    parts.push_back(learner.replicas().share(streams, rank));
    carried_bytes_.push_back(parts.back().count * per_stream * sizeof(float));
  }
  if (store == nullptr) return;
  staged_ = Array(learner.device(), {streams * per_stream});
  graph_.emplace(learner, progress, staged_.tensor(), true, std::move(parts));
  plan_.emplace(graph_->view());
  if (learner.device().is_host()) plan_ = ckpt::for_host_device(*plan_, learner.device().threads());
  store->attach(learner.device());
  store->manager().reserve(*plan_);
}

double Saver::save(ckpt::SaveOptions options, const Metrics& unlogged) {
  if (store_ != nullptr) store_->wait_for_copies();
  const Tensor& carried = learner_.carried();
  if (Collective* collective = learner_.collective()) {
    collective->gather(carried.data, staged_.tensor().data, carried_bytes_);
  } else {
    learner_.device().compute_stream().copy(staged_.tensor().data, carried.data, carried.bytes());
  }
  saved_step_ = progress_.step;
  if (!options.provisional) confirmed_step_ = saved_step_;
  if (store_ == nullptr) return 0;
  options.step = progress_.step;
  options.side_files = annotations_.side_files;
  options.features = annotations_.features;
  options.side_files[kRecordFile] = record_text(annotations_.record, progress_, unlogged, tunings_);
  return store_->manager().save(*plan_, std::move(options)).stall_ms();
}

void Saver::confirm(std::int64_t step) {
  step = std::min(step, saved_step_);
  // Between saves there is nothing new to confirm, and the writer is left asleep.
  if (step <= confirmed_step_) return;
  confirmed_step_ = step;
  if (store_ != nullptr) store_->manager().confirm(step);
}

void Saver::drop_unconfirmed() {
  if (store_ != nullptr && saved_step_ > confirmed_step_) store_->manager().rewind(confirmed_step_);
}

}  // namespace cairnn::train
