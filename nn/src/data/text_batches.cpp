#include "data/text_batches.h"

#include <algorithm>

#include "cairnn/core/error.h"

namespace cairnn::data {
namespace {

constexpr std::int64_t kScoringRows = 1024;
constexpr std::int64_t kLongestScoringBatch = 256;
constexpr std::int64_t kShortestValidationStretch = 2000;
constexpr std::int64_t kLongestLeadIn = 128;
constexpr std::int64_t kMostValidationStreams = 64;
constexpr std::int64_t kUploadChunk = 1 << 18;

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

template <class Narrow>
void upload_as(const Ids& ids, Stream& stream, const Tensor& to) {
  std::vector<std::int32_t> wide;
  std::vector<Narrow> narrow;
  for (std::int64_t position = 0; position < ids.size; position += kUploadChunk) {
    wide.resize(std::min(kUploadChunk, ids.size - position));
    ids.read(position, wide);
    narrow.assign(wide.begin(), wide.end());
    stream.upload(to.as<Narrow>() + position, narrow.data(), narrow.size() * sizeof(Narrow));
  }
}

}  // namespace

Ids ids_of(const text::Corpus& corpus, text::Range range) {
  return {range.size, [&corpus, range](std::int64_t position, std::span<std::int32_t> out) {
            corpus.read(range.begin + position, out);
          }};
}

Ids ids_of(std::span<const std::int32_t> ids) {
  return {std::ssize(ids), [ids](std::int64_t position, std::span<std::int32_t> out) {
            std::copy_n(ids.begin() + position, out.size(), out.begin());
          }};
}

TrainingBatches::TrainingBatches(Ids ids, std::int64_t vocab_size, std::int64_t steps,
                                 std::int64_t streams)
    : ids_(std::move(ids)), vocab_size_(vocab_size), steps_(steps), streams_(streams) {
  if (ids_.size < 2) throw InputError("training needs a text of at least 2 characters");
  if (steps < 1 || streams < 1) throw InputError("a batch needs at least one step and one stream");
  window_.resize(steps + 1);
  start_epoch();
}

void TrainingBatches::start_epoch() {
  cursors_.resize(streams_);
  for (std::int64_t b = 0; b < streams_; ++b) cursors_[b] = b * (ids_.size / streams_);
  unread_.assign(streams_, divide_up(ids_.size, streams_));
}

std::int64_t TrainingBatches::batches_left() const {
  return divide_up(*std::ranges::max_element(unread_), steps_);
}

std::span<const std::int32_t> TrainingBatches::window(std::int64_t stream) {
  std::int64_t position = cursors_[stream];
  for (std::span<std::int32_t> rest = window_; !rest.empty(); position = 0) {
    const std::int64_t count = std::min(std::ssize(rest), ids_.size - position);
    ids_.read(position, rest.first(count));
    rest = rest.subspan(count);
  }
  return window_;
}

void TrainingBatches::next(Device& device, StreamRange mine, const Tensor& inputs,
                           const Tensor& targets) {
  if (device.is_host()) {
    // The corpus is read as it is packed: a plain copy could double a large run's memory.
    for (std::int64_t b = 0; b < mine.count; ++b) {
      const std::span<const std::int32_t> ids = window(mine.first + b);
      for (std::int64_t t = 0; t < steps_; ++t) {
        inputs.as<std::int32_t>()[t * mine.count + b] = ids[t];
        targets.as<std::int32_t>()[t * mine.count + b] = ids[t + 1];
      }
    }
  } else {
    if (!device_ids_.tensor()) copy_to(device, mine.count);
    const Tensor& starts = device_cursors_.tensor();
    device.compute_stream().upload(starts.data, &cursors_[mine.first], starts.bytes());
    device.kernels().gather_windows(device_ids_.tensor(), starts, inputs, targets);
  }
  for (std::int64_t b = 0; b < streams_; ++b) {
    cursors_[b] = (cursors_[b] + steps_) % ids_.size;
    unread_[b] = std::max<std::int64_t>(unread_[b] - steps_, 0);
  }
}

void TrainingBatches::copy_to(Device& device, std::int64_t own_streams) {
  const DType dtype =
      vocab_size_ <= 1 << 8 ? DType::u8 : (vocab_size_ <= 1 << 16 ? DType::u16 : DType::i32);
  device_ids_ = Array(device, {ids_.size}, dtype);
  device_cursors_ = Array(device, {own_streams}, DType::i64);
  const auto upload =
      dtype == DType::u8
          ? upload_as<std::uint8_t>
          : (dtype == DType::u16 ? upload_as<std::uint16_t> : upload_as<std::int32_t>);
  upload(ids_, device.compute_stream(), device_ids_.tensor());
}

void TrainingBatches::visit(ckpt::Visitor& visitor) {
  visitor.scalar("cursors", &cursors_);
  visitor.scalar("unread", &unread_);
}

void TrainingBatches::on_restored() {
  const auto outside = [&](std::int64_t cursor) { return cursor < 0 || cursor >= ids_.size; };
  if (cursors_.empty() || cursors_.size() != unread_.size() ||
      std::ranges::any_of(cursors_, outside)) {
    throw InputError("the checkpoint's place in the training text does not fit this text");
  }
  while (std::ssize(cursors_) < streams_) {
    const auto longest = std::ranges::max_element(unread_) - unread_.begin();
    const std::int64_t second_half = unread_[longest] / 2;
    unread_[longest] -= second_half;
    cursors_.push_back((cursors_[longest] + unread_[longest]) % ids_.size);
    unread_.push_back(second_half);
  }
  cursors_.resize(streams_);
  unread_.resize(streams_);
}

ScoringBatches::ScoringBatches(Ids ids, std::int64_t streams)
    : ids_(std::move(ids)),
      streams_(streams),
      lead_in_(streams == 1 ? 0 : std::min(kLongestLeadIn, ids_.size / streams / 2)),
      stretch_(lead_in_ + divide_up(ids_.size - 1 - lead_in_, streams)),
      steps_(std::min({stretch_, kLongestScoringBatch, divide_up(kScoringRows, streams)})) {
  if (ids_.size < 2) throw InputError("scoring needs a text of at least 2 characters");
}

std::int64_t ScoringBatches::validation_streams(std::int64_t size) {
  return std::clamp<std::int64_t>(size / kShortestValidationStretch, 1, kMostValidationStreams);
}

std::int64_t ScoringBatches::batches_left() const { return divide_up(stretch_ - done_, steps_); }

void ScoringBatches::next(Device& device, StreamRange mine, const Tensor& inputs,
                          const Tensor& targets) {
  inputs_.assign(inputs.elements(), 0);
  targets_.assign(inputs.elements(), -1);
  for (std::int64_t b = 0; b < mine.count; ++b) {
    const std::int64_t stream = mine.first + b;
    const std::int64_t first = stream * (stretch_ - lead_in_) + done_;
    const std::int64_t count = std::min({steps_, stretch_ - done_, ids_.size - 1 - first});
    if (count <= 0) continue;
    window_.resize(count + 1);
    ids_.read(first, window_);
    for (std::int64_t t = 0; t < count; ++t) {
      inputs_[t * mine.count + b] = window_[t];
      if (stream == 0 || done_ + t >= lead_in_) targets_[t * mine.count + b] = window_[t + 1];
    }
  }
  device.compute_stream().upload(inputs.data, inputs_.data(), inputs.bytes());
  device.compute_stream().upload(targets.data, targets_.data(), targets.bytes());
  done_ = std::min(done_ + steps_, stretch_);
}

}  // namespace cairnn::data
