#include "run/indexes.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/names.h"
#include "base/text.h"
#include "format/state_file.h"

namespace cairnn::ckpt {
namespace {

constexpr std::string_view kLogLineStart = "Steps ";
/// How much of the log may be written again for each line that it gains.
constexpr std::size_t kLogBytesPerLine = 4096;

std::string state_text(std::span<const Stored> stored, bool best_is_first) {
  StateFile state;
  for (const Stored& one : stored) {
    if (one.damage.empty()) state.all.push_back(one.path.filename());
  }
  if (state.all.empty()) return {};
  if (best_is_first) std::reverse(state.all.begin(), state.all.end());
  state.latest = state.all.back();
  return encode_state_file(state);
}

}  // namespace

Indexes::Indexes(FileSystem& files, const Path& run)
    : files_(files), recent_folder_(run / kRecentFolder), best_folder_(run / kBestFolder) {}

void Indexes::update(std::span<const Stored> recent, std::span<const Stored> best) {
  set(recent_folder_ / kStateName, state_text(recent, false));
  set(best_folder_ / kStateName, state_text(best, true));
  std::string scores;
  for (const Stored& one : best) {
    if (!one.competes()) continue;
    scores += fmt::format("{}\t{}\n", one.path.filename().string(), *one.save.metric);
  }
  set(best_folder_ / kTopName, scores);
  if (!best.empty() && best.front().competes()) log_best(best.front());
}

bool Indexes::is_ours(const Path& path, const std::string& text) const {
  std::vector<std::string> names = parse_state_file(text).all;
  if (path.filename() == kTopName) {
    names.clear();
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view line = take_line(rest);
      names.emplace_back(line.substr(0, line.find('\t')));
    }
  }
  // A power cut can leave ours empty, or full of zeros.
  if (text.find_first_not_of('\0') == std::string::npos) return true;
  return !names.empty() && std::ranges::all_of(names, [&](const std::string& name) {
    return step_of(name) && is_absent(files_, path.parent_path() / (name + ".index"));
  });
}

void Indexes::set(const Path& path, const std::string& text) {
  const auto known = written_.find(path);
  if (known != written_.end() && known->second == text) return;
  const Path original = path.string() + ".orig";
  // Once we have written the file, it is ours.
  const bool examine = known == written_.end() || known->second.empty() || text.empty();
  const auto current = examine ? read_small_file(files_, path) : std::nullopt;
  // TensorFlow's file can read just like the first of ours, which names the model that we adopt.
  const bool ours_again = current == text && is_file(files_, best_folder_ / kTopName);
  const bool foreign = current && !ours_again && !is_ours(path, *current);
  const bool has_original = examine && is_file(files_, original);

  if (!text.empty()) {
    if (foreign && !has_original) {
      replace_file(files_, original, *current, Fsync::yes);
      sync_folder(files_, path.parent_path());
    }
    if (current != text) replace_file(files_, path, text, Fsync::no);
  } else if (current && !foreign && has_original) {
    rename_path(files_, original, path);
  } else if (current && !foreign) {
    remove_file(files_, path);
  }
  written_[path] = text;
}

void Indexes::log_best(const Stored& best) {
  const std::string line =
      fmt::format("{}{}, Metric Score {}\n", kLogLineStart, best.step(), *best.save.metric);
  if (line != logged_) unwritten_lines_.push_back(line);
  logged_ = line;
  if (log_bytes_ <= unwritten_lines_.size() * kLogBytesPerLine) flush_log();
}

void Indexes::flush_log() {
  if (unwritten_lines_.empty()) return;
  const std::string old_log = read_small_file(files_, best_folder_ / kLogName).value_or("");
  std::string log = old_log;
  for (const std::string& line : unwritten_lines_) {
    if (log.find(line) != std::string::npos) continue;
    if (!log.empty() && log.back() != '\n') log += '\n';
    log += line;
  }
  if (log != old_log) replace_file(files_, best_folder_ / kLogName, log, Fsync::yes);
  unwritten_lines_.clear();
  log_bytes_ = log.size();
}

void Indexes::trim_log(const std::function<bool(std::int64_t)>& lost) {
  flush_log();
  logged_.clear();
  log_bytes_ = 0;
  const Path path = best_folder_ / kLogName;
  const std::string log = read_small_file(files_, path).value_or("");
  std::string kept;
  for (std::string_view rest = log; !rest.empty();) {
    const std::string line(take_line(rest));
    std::int64_t step = -1;
    if (line.starts_with(kLogLineStart)) {
      std::from_chars(line.data() + kLogLineStart.size(), line.data() + line.size(), step);
    }
    if (step < 0 || !lost(step)) kept += line + "\n";
  }
  if (kept.size() >= log.size()) return;
  if (kept.empty()) {
    remove_file(files_, path);
  } else {
    replace_file(files_, path, kept, Fsync::yes);
  }
}

}  // namespace cairnn::ckpt
