#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "cairnn/text/printable.h"
#include "cli/command.h"
#include "cli/commands/ckpt_report.h"

namespace cairnn::cli {
namespace {

/// JSON has no NaN or infinity, so those are spelt out.
nlohmann::ordered_json real_json(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

nlohmann::ordered_json scalar_json(const ckpt::Scalar& scalar) {
  if (const auto* real = std::get_if<double>(&scalar)) return real_json(*real);
  return std::visit([](const auto& value) { return nlohmann::ordered_json(value); }, scalar);
}

std::string json_as_text(const nlohmann::ordered_json& value) {
  return text::printable(
      value.is_string() ? value.get<std::string>()
                        : value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

nlohmann::ordered_json tensor_heading(const ckpt::TensorInfo& tensor) {
  return {{"name", tensor.key}, {"dtype", ckpt::dtype_name(tensor.dtype)}, {"shape", tensor.shape}};
}

void show_contents_as_json(const ckpt::Reader& reader) {
  nlohmann::ordered_json out{{"path", reader.path().string()},
                             {"format", reader.format()},
                             {"step", or_null(reader.step())},
                             {"metric", or_null(reader.metric())},
                             {"side_files", reader.side_files()}};
  auto& tensors = out["tensors"] = nlohmann::ordered_json::array();
  for (const ckpt::TensorInfo& tensor : reader.tensors()) tensors.push_back(tensor_heading(tensor));
  // The keys are known to differ, and the usual insertion would search them all each time.
  nlohmann::ordered_json::object_t metadata;
  metadata.reserve(reader.scalars().size());
  for (const auto& [key, value] : reader.scalars()) metadata.emplace_back(key, scalar_json(value));
  out["metadata"] = std::move(metadata);
  out["left_out"] = left_out_json(reader.left_out());
  print_json(out);
}

void show_contents(const ckpt::Reader& reader) {
  constexpr std::size_t kWidestColumn = 60;
  constexpr std::size_t kLongestValue = 200;
  std::size_t width = 0;
  std::uint64_t bytes = 0;
  for (const ckpt::TensorInfo& tensor : reader.tensors()) {
    width = std::max(width, std::min(tensor.key.size(), kWidestColumn));
    bytes += ckpt::byte_size(tensor.dtype, tensor.shape);
  }
  std::string out = fmt::format("{}: {}, {} tensors, {}", text::printable(reader.path().string()),
                                reader.format(), reader.tensors().size(), bytes_for_people(bytes));
  if (reader.step()) out += fmt::format(", step {}", *reader.step());
  if (reader.metric()) out += fmt::format(", metric {:.6g}", *reader.metric());
  out += '\n';
  for (const ckpt::TensorInfo& tensor : reader.tensors()) {
    out += fmt::format(
        "{:{}}  {:5} {}{}\n", text::printable(tensor.key), std::max<std::size_t>(width, 1),
        ckpt::dtype_name(tensor.dtype), ckpt::shape_text(tensor.shape),
        tensor.slices.size() > 1 ? fmt::format(" in {} slices", tensor.slices.size()) : "");
  }
  for (const auto& [key, value] : reader.scalars()) {
    const std::string shown = json_as_text(scalar_json(value));
    out += fmt::format("{} = {}\n", text::printable(key),
                       shown.size() > kLongestValue ? "(long; give its name to see it)" : shown);
  }
  if (!reader.side_files().empty()) {
    out +=
        text::printable(fmt::format("side files: {}", fmt::join(reader.side_files(), ", "))) + '\n';
  }
  for (const std::string& line : left_out_lines(reader.left_out())) out += line + '\n';
  print(out);
}

/// Of the finite values, by Welford's method.
struct ValueSummary {
  std::int64_t finite = 0;
  std::int64_t not_finite = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double mean = 0;
  double squares = 0;

  void add(double value) {
    if (!std::isfinite(value)) {
      ++not_finite;
      return;
    }
    min = std::min(min, value);
    max = std::max(max, value);
    const double step = value - mean;
    mean += step / static_cast<double>(++finite);
    squares += step * (value - mean);
  }

  nlohmann::ordered_json json() const {
    const auto known = [&](double value) {
      return or_null(finite > 0 ? std::optional(value) : std::nullopt);
    };
    return {{"count", finite + not_finite},
            {"min", known(min)},
            {"max", known(max)},
            {"mean", known(mean)},
            {"std", known(std::sqrt(squares / std::max<double>(finite, 1)))},
            {"non_finite", not_finite}};
  }
};

/// A double would round the 64-bit integers.
nlohmann::ordered_json element_json(ckpt::DType dtype, const std::byte* element, double value) {
  const auto exactly = [&](auto integer) {
    std::memcpy(&integer, element, sizeof integer);
    return nlohmann::ordered_json(integer);
  };
  if (dtype == ckpt::DType::i64) return exactly(std::int64_t{});
  if (dtype == ckpt::DType::u64) return exactly(std::uint64_t{});
  if (dtype == ckpt::DType::boolean) return value != 0;
  if (dtype < ckpt::DType::u64) return static_cast<std::int64_t>(value);
  return real_json(value);
}

/// Adds the statistics and the first `limit` values, reading the tensor piece by piece.
void add_values(const ckpt::Reader& reader, const ckpt::TensorInfo& tensor, std::size_t limit,
                nlohmann::ordered_json& out) {
  // A complex number shows as its two parts.
  ckpt::HostTensor part{tensor.dtype == ckpt::DType::c64 ? ckpt::DType::f32 : tensor.dtype};
  const std::size_t width = ckpt::dtype_bits(part.dtype) / 8;
  ValueSummary summary;
  auto values = nlohmann::ordered_json::array();
  reader.stream(tensor.key, [&](std::span<const std::byte> piece) {
    part.bytes.insert(part.bytes.end(), piece.begin(), piece.end());
    std::size_t used = 0;
    for (const double value : part.to_doubles()) {
      summary.add(value);
      if (values.size() < limit)
        values.push_back(element_json(part.dtype, &part.bytes[used], value));
      used += width;
    }
    part.bytes.erase(part.bytes.begin(), part.bytes.begin() + static_cast<std::ptrdiff_t>(used));
  });
  out.update(summary.json());
  out["values"] = std::move(values);
}

void print_tensor(const ckpt::TensorInfo& tensor, const nlohmann::ordered_json& facts) {
  std::string out = fmt::format("{}  {} {}\n", text::printable(tensor.key),
                                ckpt::dtype_name(tensor.dtype), ckpt::shape_text(tensor.shape));
  if (!facts.contains("values")) {
    print_line(out + "(showing values of this type is unsupported)");
    return;
  }
  const auto number = [](const nlohmann::ordered_json& value) {
    return value.is_number_float() ? fmt::format("{:.7g}", value.get<double>())
                                   : json_as_text(value);
  };
  for (const char* name : {"count", "min", "max", "mean", "std", "non_finite"}) {
    out += fmt::format("{} {}  ", name, number(facts[name]));
  }
  out.resize(out.size() - 2);
  constexpr std::size_t kPerLine = 8;
  const auto& values = facts["values"];
  for (std::size_t i = 0; i < values.size(); ++i) {
    out += fmt::format("{}{:>13}", i % kPerLine == 0 ? '\n' : ' ', number(values[i]));
  }
  if (values.size() < facts["count"].get<std::size_t>()) out += "\n(--values 0 shows them all)";
  print_line(out);
}

int run_ckpt_show(const Arguments& arguments) {
  const bool json = arguments.on("json");
  const auto asked = static_cast<std::size_t>(
      json && !arguments.given("values") ? 0 : arguments.integer("values"));
  const ckpt::Reader reader = open_checkpoint(arguments.operands()[0]);
  if (arguments.operands().size() == 1) {
    json ? show_contents_as_json(reader) : show_contents(reader);
    return kExitDone;
  }
  const std::string& name = arguments.operands()[1];
  if (const auto scalar = reader.scalars().find(name);
      scalar != reader.scalars().end() && !reader.find(name)) {
    const auto value = scalar_json(scalar->second);
    json ? print_json({{"name", name}, {"value", value}}) : print_line(json_as_text(value));
    return kExitDone;
  }
  const ckpt::TensorInfo& tensor = reader.tensor(name);
  nlohmann::ordered_json facts = tensor_heading(tensor);
  // Such as the reason that its type is unsupported.
  for (const ckpt::LeftOut& one : reader.left_out()) {
    if (one.name == name) note_left_out({one});
  }
  if (ckpt::dtype_bits(tensor.dtype) >= 8) {
    add_values(reader, tensor, asked == 0 ? std::numeric_limits<std::size_t>::max() : asked, facts);
  }
  json ? print_json(facts, true) : print_tensor(tensor, facts);
  return kExitDone;
}

}  // namespace

Command ckpt_show_command() {
  return {.name = "ckpt show",
          .summary = "print a checkpoint's names, types, shapes and metadata, or one tensor",
          .details = kCheckpointPathHelp,
          .operands = {"PATH [TENSOR]", 1, 2},
          .flags = {{"values", "N",
                     "how many values to print; 0, the default with --json, prints all", "64"},
                    json_flag()},
          .examples = {"cairnn ckpt show output", "cairnn ckpt show output rnn/weight_hh_l0"},
          .run = run_ckpt_show};
}

}  // namespace cairnn::cli
