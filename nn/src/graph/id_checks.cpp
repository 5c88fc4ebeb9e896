#include "graph/id_checks.h"

#include <fmt/core.h>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"

namespace cairnn {
namespace {

using Place = std::array<std::int64_t, View::kAxes>;

bool is_padding(const Padding& padding, const Place& at) {
  const std::int64_t stream = padding.stream_axis < 0 ? 0 : at[padding.stream_axis];
  bool found = padding.streams != nullptr && stream >= *padding.streams;
  for (int axis = 0; axis < View::kAxes; ++axis) {
    found =
        found || (padding.lengths[axis] != nullptr && at[axis] >= padding.lengths[axis][stream]);
  }
  return found;
}

[[noreturn]] void refuse_id(std::int32_t id, const IdRange& range, const std::string& field) {
  const std::string subject = field == "inputs"    ? "an input"
                              : field == "targets" ? "a target"
                                                   : "'" + text::printable(field) + "'";
  if (id == range.blank) {
    throw InputError(fmt::format("{} has the label {}, which is CTC's blank", subject, id));
  }
  throw InputError(fmt::format("{} has the {} {}, but the model knows only 0 to {}", subject,
                               range.noun, id, range.end - 1));
}

}  // namespace

void IdSources::add(const IdSources& others) {
  boxes.insert(boxes.end(), others.boxes.begin(), others.boxes.end());
  computed_below = std::max(computed_below, others.computed_below);
}

IdSources IdSources::cut(int axis, std::int64_t begin, std::int64_t end) const {
  IdSources part = *this;
  for (IdSource& box : part.boxes) {
    if (!box.keeps_layout) continue;
    box.end[axis] = box.begin[axis] + end;
    box.begin[axis] += begin;
  }
  return part;
}

void IdSources::hide_past(int lengths) {
  for (IdSource& box : boxes) {
    if (!box.keeps_layout) continue;
    box.lengths = lengths;
    box.lengths_from = box.begin[0];
  }
}

IdSources IdSources::rearranged() const {
  IdSources copy = *this;
  for (IdSource& box : copy.boxes) box.keeps_layout = false;
  return copy;
}

void IdLimit::require_met(const Padded& host, const std::int32_t* lengths,
                          const std::string& field) const {
  const View view = host.box();
  const auto* ids = host.tensor.as<const std::int32_t>();
  Place at, end;
  for (int axis = 0; axis < View::kAxes; ++axis)
    end[axis] = std::min(box.end[axis], view.sizes[axis]);
  for (at[3] = box.begin[3]; at[3] < end[3]; ++at[3]) {
    for (at[2] = box.begin[2]; at[2] < end[2]; ++at[2]) {
      for (at[0] = box.begin[0]; at[0] < end[0]; ++at[0]) {
        for (at[1] = box.begin[1]; at[1] < end[1]; ++at[1]) {
          const std::int32_t id = ids[at[0] * view.strides[0] + at[1] * view.strides[1] +
                                      at[2] * view.strides[2] + at[3] * view.strides[3]];
          const bool fits =
              (id >= 0 || range.may_be_negative) && id < range.end && id != range.blank;
          if (fits || is_padding(host.padding, at)) continue;
          if (lengths == nullptr || at[0] - box.lengths_from < lengths[at[1]])
            refuse_id(id, range, field);
        }
      }
    }
  }
}

}  // namespace cairnn
