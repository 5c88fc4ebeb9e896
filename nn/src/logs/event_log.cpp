#include "logs/event_log.h"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <chrono>
#include <cstring>
#include <fstream>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "cairnn/text/printable.h"

namespace cairnn::logs {
namespace {

static_assert(std::endian::native == std::endian::little, "records are little-endian");

// Field numbers of TensorFlow's Event message, and of those inside it.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimple = 2;
constexpr int kValueTensor = 8;
constexpr int kValueMetadata = 9;
constexpr int kMetadataPlugin = 1;
constexpr int kPluginName = 1;
constexpr int kTensorType = 1;
constexpr int kTensorStrings = 8;
constexpr int kStringType = 7;

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr std::string_view kEventFileSuffix = ".cairnn";

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string with_checksum(std::string bytes) {
  const std::uint32_t crc = ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()),
                                         static_cast<int>(bytes.size()), ~0U);
  const std::uint32_t masked = std::rotr(crc, 15) + 0xa282ead8U;
  return bytes.append(reinterpret_cast<const char*>(&masked), sizeof masked);
}

/// A TFRecord: the length and the data, each followed by its checksum.
std::string framed(const std::string& event) {
  const std::uint64_t length = event.size();
  return with_checksum({reinterpret_cast<const char*>(&length), sizeof length}) +
         with_checksum(event);
}

/// The next event, or nothing at the end of the file or at a torn record.
std::optional<std::string> read_event(std::istream& file) {
  constexpr std::size_t kHeadBytes = 12;
  constexpr std::size_t kTailBytes = 4;
  constexpr std::uint64_t kLongestEvent = 1 << 20;
  std::string record(kHeadBytes, '\0');
  if (!file.read(record.data(), kHeadBytes)) return std::nullopt;
  std::uint64_t length = 0;
  std::memcpy(&length, record.data(), sizeof length);
  if (length > kLongestEvent) return std::nullopt;
  record.resize(kHeadBytes + length + kTailBytes);
  file.read(record.data() + kHeadBytes, static_cast<std::streamsize>(length + kTailBytes));
  std::string event = record.substr(kHeadBytes, length);
  if (!file || framed(event) != record) return std::nullopt;
  return event;
}

/// Returns the last step that is left, or -1.
std::int64_t cut_events_after(const ckpt::HeldFolder& run, const std::filesystem::path& name,
                              std::int64_t step, const Warn& warn) {
  std::ifstream file(run.path() / name, std::ios::binary);
  std::int64_t last_step = -1;
  std::streamoff kept = 0;
  while (const std::optional<std::string> event = read_event(file)) {
    protozero::pbf_reader fields(*event);
    if (fields.next(kEventStep, protozero::pbf_wire_type::varint)) {
      const std::int64_t event_step = fields.get_int64();
      if (event_step > step) break;
      last_step = event_step;
    }
    kept = file.tellg();
  }
  if (file.is_open() && !file.bad()) cut_log(run, name, kept, warn);
  return last_step;
}

/// TensorBoard renders Markdown, in which an indented block alone keeps any text as it is.
std::string as_code_block(std::string_view text) {
  std::string block;
  for (std::size_t begin = 0, end = 0; end != text.npos; begin = end + 1) {
    end = text.find('\n', begin);
    block += "    " + text::printable(text.substr(begin, end - begin)) + '\n';
  }
  return block;
}

}  // namespace

EventLog::EventLog(const ckpt::HeldFolder& run, const std::filesystem::path& subfolder,
                   std::int64_t step, const Warn& warn) {
  auto stamp = static_cast<std::int64_t>(wall_time());
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(run.path() / subfolder, no_folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kEventFilePrefix) || !name.ends_with(kEventFileSuffix)) continue;
    last_step_ = std::max(last_step_, cut_events_after(run, subfolder / name, step, warn));
    // TensorBoard reads files in the order of their names, whatever this host's clock says.
    std::uint32_t earlier = 0;
    std::from_chars(name.data() + kEventFilePrefix.size(), name.data() + name.size(), earlier);
    stamp = std::max(stamp, std::int64_t{earlier} + 1);
  }

  std::string version;
  protozero::pbf_writer event(version);
  event.add_double(kEventWallTime, wall_time());
  event.add_string(kEventFileVersion, "brain.Event:2");
  file_.emplace(run,
                subfolder / fmt::format("{}{:010}{}", kEventFilePrefix, stamp, kEventFileSuffix),
                warn, framed(version));
}

void EventLog::record(std::int64_t step, std::span<const Metric> metrics) {
  std::string bytes;
  protozero::pbf_writer summary(bytes);
  for (const Metric& metric : metrics) {
    protozero::pbf_writer value(summary, kSummaryValue);
    value.add_string(kValueTag, metric.name);
    value.add_float(kValueSimple, static_cast<float>(metric.value));
  }
  append(step, bytes);
}

void EventLog::record_text(std::int64_t step, const std::string& tag, std::string_view text) {
  std::string bytes;
  protozero::pbf_writer summary(bytes);
  {
    protozero::pbf_writer value(summary, kSummaryValue);
    value.add_string(kValueTag, tag);
    {
      protozero::pbf_writer tensor(value, kValueTensor);
      tensor.add_enum(kTensorType, kStringType);
      tensor.add_string(kTensorStrings, as_code_block(text));
    }
    protozero::pbf_writer metadata(value, kValueMetadata);
    protozero::pbf_writer(metadata, kMetadataPlugin).add_string(kPluginName, "text");
  }
  append(step, bytes);
}

void EventLog::append(std::int64_t step, const std::string& summary) {
  if (step <= last_step_) return;
  last_step_ = step;
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(kEventWallTime, wall_time());
  event.add_int64(kEventStep, step);
  event.add_message(kEventSummary, summary);
  file_->append(framed(bytes));
}

}  // namespace cairnn::logs
