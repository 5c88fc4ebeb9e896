#include "data/example_source.h"

#include <fmt/core.h>

#include <cstring>
#include <limits>
#include <numeric>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"
#include "graph/mix.h"

namespace cairnn {
namespace {

/// Examples are sorted by length within pools of this many batches. Sorting them all would give
/// each rare length the same companions in every epoch.
constexpr std::int64_t kBatchesInAPool = 128;

/// Fisher and Yates's shuffle of whole groups. std::shuffle differs from library to library.
void shuffle_groups(std::span<std::int64_t> items, std::int64_t size, std::uint64_t key) {
  for (std::int64_t last = std::ssize(items) / size - 1; last > 0; --last) {
    const auto other = static_cast<std::int64_t>(mix(key, last) % (last + 1));
    if (other != last)
      std::ranges::swap_ranges(items.subspan(other * size, size), items.subspan(last * size, size));
  }
}

std::uint64_t fingerprint_of(const DataColumn& column, std::uint64_t so_far) {
  const std::span<const std::byte> bytes = column.bytes();
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint32_t)) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    so_far = mix(so_far, word);
  }
  for (const std::int64_t start : column.starts) so_far = mix(so_far, start);
  return so_far;
}

Field field_for(const std::string& name, const DataColumn& column, std::int64_t steps) {
  if (steps > std::numeric_limits<std::int32_t>::max()) {
    throw InputError(
        fmt::format("'{}' has {} steps, which no batch can hold", text::printable(name), steps));
  }
  return {name, column.dtype(), steps, column.features > 0 ? Shape{column.features} : Shape{}};
}

}  // namespace

ExampleSource::ExampleSource(const Dataset& data, const BatchOptions& options,
                             const std::vector<Window>& windows, std::int64_t stride)
    : options_(options), stride_(stride), group_size_(options.batch_size) {
  if (options.batch_size < 1 || stride < 1)
    throw InputError("a batch size and a stride must be at least 1");
  if (data.size() == 0) throw InputError("the dataset has no example");
  std::uint64_t fingerprint = 0;
  for (const auto& column : DataColumn::all_of(data)) {
    if (windows.empty() || !column->is_sequence) add_whole_column(column);
    fingerprint = fingerprint_of(*column, fingerprint);
  }
  if (!windows.empty()) add_windows(data, windows);
  if (!options.group_by_length.empty()) {
    grouped_ = DataColumn::find(data, options.group_by_length);
    if (!grouped_->is_sequence || !windows.empty())
      throw InputError("group_by_length is for whole sequences");
  }
  order_.resize(windows.empty() ? data.size() : first_items_.back());
  fingerprint_ = saved_fingerprint_ = static_cast<std::int64_t>(mix(fingerprint, order_.size()));
  arrange();
}

void ExampleSource::add_field(Field field, Part part) {
  fields_.push_back(std::move(field));
  parts_.push_back(std::move(part));
}

// Columns whose lengths agree share one field of them, so the tape lets their steps be combined.
void ExampleSource::add_whole_column(const std::shared_ptr<const DataColumn>& column) {
  std::int64_t longest = 1;
  for (std::int64_t i = 0; i < column->examples(); ++i)
    longest = std::max(longest, column->length(i));
  Field field = field_for(column->name, *column, column->is_sequence ? longest : 0);
  if (column->starts.back() != longest * column->examples()) {
    const auto same = std::ranges::find_if(parts_, [&](const Part& part) {
      return part.is_lengths && part.column->starts == column->starts;
    });
    field.lengths =
        same == parts_.end() ? column->name + "_lengths" : fields_[same - parts_.begin()].name;
    if (same == parts_.end())
      add_field({field.lengths, DType::i32}, {.column = column, .is_lengths = true});
  }
  add_field(std::move(field), {column});
}

void ExampleSource::add_windows(const Dataset& data, const std::vector<Window>& windows) {
  std::vector<std::int64_t> room(data.size(), std::numeric_limits<std::int64_t>::max());
  for (const Window& window : windows) {
    const auto& column = DataColumn::find(data, window.column);
    const Field field = field_for(window.name, *column, window.steps);
    if (!column->is_sequence || window.steps < 1 || window.offset < 0 ||
        window.offset > std::numeric_limits<std::int32_t>::max()) {
      throw InputError(fmt::format(
          "the window '{}' needs a column of sequences, a step, and an offset of 0 or more",
          text::printable(window.name)));
    }
    add_field(field, {.column = column, .offset = window.offset, .steps = window.steps});
    for (std::int64_t i = 0; i < data.size(); ++i)
      room[i] = std::min(room[i], column->length(i) - window.offset - window.steps);
  }
  first_items_ = {0};
  for (const std::int64_t spare : room)
    first_items_.push_back(first_items_.back() + (spare < 0 ? 0 : spare / stride_ + 1));
  if (first_items_.back() == 0) throw InputError("no sequence is long enough for the windows");
}

void ExampleSource::arrange() {
  std::iota(order_.begin(), order_.end(), 0);
  const std::uint64_t key = mix(options_.seed, epochs_started_);
  if (options_.shuffle) shuffle_groups(order_, 1, mix(key, 0));
  if (!grouped_) return;
  const std::int64_t items = std::ssize(order_),
                     pool = std::min(group_size_, items) * kBatchesInAPool;
  for (std::int64_t first = 0; first < items; first += pool) {
    std::ranges::stable_sort(std::span(order_).subspan(first, std::min(pool, items - first)), {},
                             [&](std::int64_t example) { return grouped_->length(example); });
  }
  if (options_.shuffle) shuffle_groups(order_, group_size_, mix(key, 1));
}

void ExampleSource::start_epoch() {
  ++epochs_started_;
  items_done_ = 0;
  group_size_ = options_.batch_size;
  arrange();
}

std::int64_t ExampleSource::batches_left() const {
  const std::int64_t left = std::ssize(order_) - items_done_;
  return left == 0 ? 0 : (left - 1) / options_.batch_size + 1;
}

std::int64_t ExampleSource::fill(StreamRange mine, std::span<const Tensor> host) {
  const std::int64_t taken = std::min(options_.batch_size, std::ssize(order_) - items_done_);
  const std::int64_t present = std::clamp<std::int64_t>(taken - mine.first, 0, mine.count);
  for (std::int64_t stream = 0; stream < present; ++stream) {
    copy_item(order_[items_done_ + mine.first + stream], stream, mine.count, host);
  }
  items_done_ += taken;
  return present;
}

void ExampleSource::copy_item(std::int64_t item, std::int64_t stream, std::int64_t streams,
                              std::span<const Tensor> host) const {
  const std::int64_t example = first_items_.empty() ? item
                                                    : std::ranges::upper_bound(first_items_, item) -
                                                          first_items_.begin() - 1;
  for (std::size_t k = 0; k < parts_.size(); ++k) {
    const Part& part = parts_[k];
    const DataColumn& column = *part.column;
    if (part.is_lengths) {
      host[k].as<std::int32_t>()[stream] = static_cast<std::int32_t>(column.length(example));
      continue;
    }
    const bool is_window = part.steps > 0;
    const std::int64_t first =
        column.starts[example] +
        (is_window ? (item - first_items_[example]) * stride_ + part.offset : 0);
    const std::int64_t steps = is_window ? part.steps : column.length(example);
    const std::size_t row = column.width() * sizeof(float);
    const std::byte* from = column.bytes().data() + first * row;
    std::byte* to = host[k].as<std::byte>() + stream * row;
    for (std::int64_t step = 0; step < steps; ++step, from += row, to += streams * row) {
      // A copy of a known size is one instruction, and a single series has many.
      row == sizeof(float) ? std::memcpy(to, from, sizeof(float)) : std::memcpy(to, from, row);
    }
  }
}

void ExampleSource::visit(ckpt::Visitor& visitor) {
  visitor.scalar("epochs_started", &epochs_started_);
  visitor.scalar("items_done", &items_done_);
  visitor.scalar("group_size", &group_size_);
  visitor.scalar("fingerprint", &saved_fingerprint_);
}

void ExampleSource::on_restored() {
  if (std::exchange(saved_fingerprint_, fingerprint_) != fingerprint_ &&
      !options_.accept_other_data) {
    throw InputError(
        "the run was trained on other data than this. Use another run folder; or, to go on with "
        "this data, set BatchOptions::accept_other_data");
  }
  items_done_ = std::clamp<std::int64_t>(items_done_, 0, std::ssize(order_));
  group_size_ = std::max<std::int64_t>(group_size_, 1);
  arrange();
}

std::unique_ptr<FieldSource> example_batches(const Dataset& examples, const BatchOptions& options) {
  return std::make_unique<ExampleSource>(examples, options);
}

std::unique_ptr<FieldSource> window_batches(const Dataset& series,
                                            const std::vector<Window>& windows,
                                            const BatchOptions& options, std::int64_t stride) {
  if (windows.empty()) throw InputError("window_batches needs a window");
  return std::make_unique<ExampleSource>(series, options, windows, stride);
}

}  // namespace cairnn
