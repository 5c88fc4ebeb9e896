#include "data/example_batches.h"

#include <algorithm>

#include "cairnn/core/error.h"
#include "model/char_model.h"

namespace cairnn::lm {

ExampleBatches::ExampleBatches(CorpusSplit split, std::int64_t steps, std::int64_t streams,
                               std::optional<std::uint64_t> seed)
    : split_(std::move(split)),
      steps_(steps),
      streams_(streams),
      seed_(seed),
      window_(steps + 1),
      ranks_(streams),
      offsets_(streams),
      unread_(streams) {}

std::vector<Field> ExampleBatches::fields() const {
  return {{"inputs", DType::i32, steps_},
          {"targets", DType::i32, steps_},
          {kResetsField, DType::i32, steps_}};
}

void ExampleBatches::choose_order() {
  if (seed_) order_ = Permutation(split_.example_count(), mix(*seed_, epochs_started_));
}

void ExampleBatches::start_epoch() {
  ++epochs_started_;
  choose_order();
  ranks_ = offsets_ = {0};
  unread_ = {split_.size()};
  for (std::int64_t next = 1; next < streams_; ++next) {
    const std::int64_t given = split_.size() - unread_.back();
    divide(next - 1, std::max<std::int64_t>(next * split_.size() / streams_ - given, 0));
  }
}

void ExampleBatches::divide(std::size_t stream, std::int64_t kept) {
  std::int64_t rank = ranks_[stream], offset = offsets_[stream] + kept;
  std::int64_t size = example_at(rank).size;
  for (; offset >= size; size = example_at(rank).size) {
    offset -= size;
    rank = (rank + 1) % split_.example_count();
  }
  // All streams wait for the longest part. So in training, an example that is long beside a part is
  // cut, and its second half is read from zero state.
  constexpr std::int64_t kMostImbalance = 32;
  const std::int64_t shift = 2 * offset <= size && offset <= kept ? -offset : size - offset;
  if ((!seed_ || std::abs(shift) <= std::max(steps_, kept / kMostImbalance)) &&
      kept + shift <= unread_[stream]) {
    kept += shift;
    rank = (rank + (shift > 0 ? 1 : 0)) % split_.example_count();
    offset = 0;
  }
  ranks_.push_back(rank);
  offsets_.push_back(offset);
  unread_.push_back(unread_[stream] - kept);
  unread_[stream] = kept;
}

std::int64_t ExampleBatches::batches_left() const {
  return (*std::ranges::max_element(unread_) + steps_ - 1) / steps_;
}

std::int64_t ExampleBatches::fill(StreamRange mine, std::span<const Tensor> host) {
  const std::int32_t end = split_.end_of_example();
  for (std::int64_t stream = 0; stream < streams_; ++stream) {
    const std::int64_t column = stream - mine.first;
    const bool is_mine = column >= 0 && column < mine.count;
    std::int64_t &rank = ranks_[stream], &offset = offsets_[stream];
    window_[0] = end;
    if (is_mine && offset > 0)
      split_.read(example_at(rank).begin + offset - 1, std::span(window_).first(1));
    for (std::int64_t step = 0; step < steps_;) {
      const text::Range example = example_at(rank);
      const std::int64_t count = std::min(steps_ - step, example.size - offset);
      if (is_mine) split_.read(example.begin + offset, std::span(window_).subspan(step + 1, count));
      step += count;
      offset = (offset + count) % example.size;
      if (offset == 0) rank = (rank + 1) % split_.example_count();
    }
    for (std::int64_t step = 0; is_mine && step < steps_; ++step) {
      const std::int64_t at = step * mine.count + column;
      host[0].as<std::int32_t>()[at] = window_[step];
      host[1].as<std::int32_t>()[at] = seed_ || step < unread_[stream] ? window_[step + 1] : -1;
      host[2].as<std::int32_t>()[at] = window_[step] == end ? 1 : 0;
    }
    unread_[stream] = std::max<std::int64_t>(unread_[stream] - steps_, 0);
  }
  return mine.count;
}

void ExampleBatches::visit(ckpt::Visitor& visitor) {
  visitor.scalar("epochs_started", &epochs_started_);
  visitor.scalar("ranks", &ranks_);
  visitor.scalar("offsets", &offsets_);
  visitor.scalar("unread", &unread_);
}

void ExampleBatches::on_restored() {
  choose_order();
  bool fits =
      !ranks_.empty() && offsets_.size() == ranks_.size() && unread_.size() == ranks_.size();
  for (std::size_t k = 0; fits && k < ranks_.size(); ++k) {
    fits = ranks_[k] >= 0 && ranks_[k] < split_.example_count() && offsets_[k] >= 0 &&
           offsets_[k] < example_at(ranks_[k]).size && unread_[k] >= 0 &&
           unread_[k] <= split_.size();
  }
  if (!fits) throw InputError("the checkpoint's place among the examples does not fit this corpus");
  while (std::ssize(ranks_) < streams_) {
    const auto longest = std::ranges::max_element(unread_);
    divide(longest - unread_.begin(), *longest - *longest / 2);
  }
  for (std::vector<std::int64_t>* each : {&ranks_, &offsets_, &unread_}) each->resize(streams_);
}

}  // namespace cairnn::lm
