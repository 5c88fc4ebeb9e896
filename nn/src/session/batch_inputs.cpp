#include "session/batch_inputs.h"

#include <fmt/core.h>

#include <algorithm>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"

namespace cairnn {
namespace {

[[noreturn]] void refuse_field(const Field& field, const std::string& fault) {
  throw InputError(fmt::format("the field '{}' {}", text::printable(field.name), fault));
}

int find_lengths(const std::vector<Field>& fields, const Field& field) {
  if (field.lengths.empty()) return -1;
  const auto found = std::ranges::find(fields, field.lengths, &Field::name);
  if (field.steps == 0 || found == fields.end() || found->dtype != DType::i32 ||
      found->steps != 0 || found->features.rank() != 0) {
    refuse_field(field,
                 "can have lengths only if it has steps, and they are an i32 field [streams]");
  }
  return static_cast<int>(found - fields.begin());
}

}  // namespace

void FieldSource::next(Device&, StreamRange, const Tensor&, const Tensor&) {
  throw InputError("a FieldSource gives its batches by fill, not by next");
}

Shape shape_of(const Field& field, std::int64_t streams) {
  if ((field.dtype != DType::f32 && field.dtype != DType::i32) || field.steps < 0 ||
      field.features.elements() == 0 || field.features.rank() > 2) {
    refuse_field(field, "must be f32 or i32, with up to two axes of features, none of them empty");
  }
  const Shape one_step = field.features.with_axis(0, streams);
  return field.steps > 0 ? one_step.with_axis(0, field.steps) : one_step;
}

BatchInputs::BatchInputs(Recorder& recorder, const std::vector<Field>& fields)
    : recorder_(recorder), fields_(fields) {
  const RecorderOptions& options = recorder.options();
  for (const Field& field : fields) {
    lengths_of_.push_back(find_lengths(fields, field));
    vars_.push_back(recorder.input(field.name, shape_of(field, options.streams), field.dtype,
                                   {field.steps > 0 ? 1 : 0, options.may_be_short}));
    Tensor& tensor = host_.emplace_back(recorder.value(vars_.back()));
    if (!recorder.device().is_host()) tensor.data = staging_.emplace_back(tensor.elements()).data();
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (lengths_of_[i] < 0) continue;
    const Var& lengths = recorder.node(vars_[i]).axes.lengths[0] = vars_[lengths_of_[i]];
    Node& root = recorder.node(lengths);
    root.longest =
        root.lengths_root < 0 ? fields[i].steps : std::min(root.longest, fields[i].steps);
    root.lengths_root = Recorder::index_of(lengths);
  }
}

Padded BatchInputs::on_host(std::size_t field, const std::int32_t* present) const {
  const Padding padding{
      fields_[field].steps > 0 ? 1 : 0,
      present,
      {lengths_of_[field] < 0 ? nullptr : host_[lengths_of_[field]].as<std::int32_t>()}};
  return {host_[field], padding, recorder_.options().streams, /*on_host=*/true};
}

void BatchInputs::check_lengths(std::size_t field, std::int32_t present) const {
  const std::span all(host_[lengths_of_[field]].as<std::int32_t>(), recorder_.options().streams);
  std::ranges::fill(all.subspan(present), 0);
  for (const std::int32_t length : all) {
    if (length >= 0 && length <= fields_[field].steps) continue;
    refuse_field(fields_[field],
                 fmt::format("has {} steps, so no length can be {}", fields_[field].steps, length));
  }
}

void BatchInputs::check_ids(const std::int32_t* present) const {
  recorder_.require_known_ids([&](int node) {
    const auto field = std::ranges::find(vars_, node, Recorder::index_of);
    return field == vars_.end() ? Padded{} : on_host(field - vars_.begin(), present);
  });
}

void BatchInputs::upload(std::int64_t present_streams) {
  if (present_streams < 0 || present_streams > recorder_.options().streams) {
    throw InputError(fmt::format("a source filled {} of {} streams", present_streams,
                                 recorder_.options().streams));
  }
  const auto present = static_cast<std::int32_t>(present_streams);
  Stream& stream = recorder_.device().compute_stream();
  if (recorder_.options().may_be_short)
    stream.upload(recorder_.present_streams().data, &present, sizeof present);
  for (std::size_t i = 0; i < vars_.size(); ++i) {
    if (lengths_of_[i] >= 0) check_lengths(i, present);
  }
  check_ids(&present);
  for (std::size_t i = 0; i < staging_.size(); ++i) {
    const Padded host = on_host(i, fields_[i].steps > 0 ? &present : nullptr);
    stream.upload(recorder_.value(vars_[i]).data, host.tensor.data, host.rows().bytes());
  }
  for (const Var& var : vars_) {
    if (var.dtype() == DType::i32) recorder_.padded(var).filled_whole();
  }
}

void BatchInputs::check_on_device() {
  Stream& stream = recorder_.device().compute_stream();
  for (std::size_t i = 0; i < staging_.size(); ++i) {
    if (vars_[i].dtype() == DType::i32)
      stream.download(host_[i].data, recorder_.value(vars_[i]).data, host_[i].bytes());
  }
  stream.synchronize();
  check_ids(nullptr);
}

}  // namespace cairnn
