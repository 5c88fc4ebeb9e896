#include "foreign/file_names.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"

namespace cairnn::ckpt {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// The runs of letters, in lower case.
std::vector<std::string> words_in_name(std::string_view name) {
  std::vector<std::string> words;
  bool inside = false;
  for (const char each : name) {
    const char lower = static_cast<char>(each | 0x20);
    const bool is_letter = lower >= 'a' && lower <= 'z';
    if (is_letter && !inside) words.emplace_back();
    if (is_letter) words.back() += lower;
    inside = is_letter;
  }
  return words;
}

std::string last_word(std::string_view text) {
  const std::vector<std::string> words = words_in_name(text);
  return words.empty() ? "" : words.back();
}

Counter::Unit unit_named(std::string_view word) {
  if (is_one_of(word, {"epoch", "ep", "episode"})) return Counter::Unit::epochs;
  return is_one_of(word, {"step", "steps", "iter", "iters", "iteration", "it", "update", "updates",
                          "batch"})
             ? Counter::Unit::steps
             : Counter::Unit::unnamed;
}

bool names_progress(std::string_view word) { return unit_named(word) != Counter::Unit::unnamed; }

bool names_a_save(std::string_view word) {
  return is_one_of(word, {"", "ckpt", "checkpoint", "model", "net", "optim", "optimizer", "params",
                          "save", "snapshot", "state", "weights"});
}

/// Whether a number after this text is set off by a dash, and is not a measure or a setting.
bool leads_to_a_count(std::string_view before) {
  if (!before.ends_with('-')) return false;
  before.remove_suffix(1);
  return before.find_last_of(kDigits) + 1 == before.size() ||
         !is_one_of(last_word(before),
                    {"acc", "accuracy", "bleu", "e", "fold", "hidden", "layer", "loss", "lr", "of",
                     "part", "ppl", "rank", "score", "seed", "shard", "size", "val"});
}

/// Whether it ends as a date with the year last does, whose order depends on the country.
bool ends_in_a_date(const std::vector<Counter>& counters) {
  if (counters.size() < 3) return false;
  const auto last = counters.rbegin();
  return last[0].value >= 2000 && last[0].value < 2100 && last[0].unit == Counter::Unit::unnamed &&
         last[1].value <= 31 && last[2].value <= 31;
}

}  // namespace

std::optional<ShardName> parse_shard_name(std::string_view name) {
  std::size_t of = name.rfind("-of-");
  if (of == std::string_view::npos) of = name.rfind("_of_");
  if (of == std::string_view::npos || of == 0) return {};
  const std::size_t first =
      name[of - 1] == 'N' ? of - 1 : name.find_last_not_of(kDigits, of - 1) + 1;
  const std::string_view total = name.substr(of + 4, name.find('.', of) - of - 4);
  const std::string_view digits = name.substr(first, of - first);
  const ShardName shard{std::string(name.substr(0, first)), std::string(digits),
                        std::string(name.substr(of)), parse_number<std::int64_t>(total).value_or(0),
                        parse_number<std::int64_t>(digits)};
  const std::string word = last_word(shard.before);
  if (shard.digits.empty() || shard.count < 1 || names_progress(word) || word == "fold" ||
      word == "rank" || extension_kind(name) == Extension::other) {
    return {};
  }
  return shard;
}

std::string base_name(std::string_view name) {
  if (const auto shard = parse_shard_name(name)) {
    const std::string before = shard->before.substr(0, shard->before.find_last_not_of("-_.") + 1);
    return extension_kind(before) == Extension::checkpoint ? Path(before).stem().string() : before;
  }
  if (name.ends_with(kShardIndexSuffix)) name.remove_suffix(kShardIndexSuffix.size());
  return extension_kind(name) == Extension::other ? std::string(name) : Path(name).stem().string();
}

std::vector<Counter> counters_in_name(std::string_view name) {
  const std::string base = base_name(name);
  const auto is_digit_at = [&](std::size_t at) {
    return at < base.size() && kDigits.find(base[at]) != std::string_view::npos;
  };
  std::vector<Counter> counters;
  for (std::size_t end = 0, first; (first = base.find_first_of(kDigits, end)) != base.npos;) {
    end = std::min(base.find_first_not_of(kDigits, first), base.size());
    const bool is_decimal = (is_digit_at(end + 1) && base[end] == '.') ||
                            (first >= 2 && base[first - 1] == '.' && is_digit_at(first - 2));
    const std::string_view before = std::string_view(base).substr(0, first);
    const std::string word = last_word(before);
    const std::string suffix = base.substr(end, base.find_first_not_of(kLetters, end) - end);
    const bool in_millions = is_one_of(suffix, {"m", "M"});
    // Unless it is said to be steps, that is more often a number of parameters.
    if (is_one_of(suffix, {"b", "B"}) || (in_millions && !names_progress(word))) continue;
    const char* zeros = in_millions ? "000000" : is_one_of(suffix, {"k", "K"}) ? "000" : "";
    const auto number = parse_number<std::int64_t>(base.substr(first, end - first) + zeros);
    if (!number || is_decimal) continue;
    if (names_progress(word) || names_a_save(word) || leads_to_a_count(before)) {
      // "epoch_3_500" counts something else in the second place.
      const bool is_labelled = before.find_last_of(kLetters) + 1 > before.find_last_of(kDigits) + 1;
      counters.push_back({is_labelled ? unit_named(word) : Counter::Unit::unnamed, *number});
      if (ends_in_a_date(counters)) return {};
    }
  }
  return counters;
}

std::string series_of(std::string_view name) {
  std::string series;
  const std::string base = base_name(name);
  for (const std::string& word : words_in_name(base.substr(0, base.find_first_of(kDigits)))) {
    if (names_progress(word) || names_a_save(word) || names_a_choice(word) ||
        is_one_of(word, {"adapter", "diffusion", "global", "pth", "pytorch", "tar"})) {
      continue;
    }
    (series += word) += ' ';
  }
  return series;
}

bool names_a_numbered_save(std::string_view name) {
  return !counters_in_name(name).empty() && !words_in_name(name).empty() && series_of(name).empty();
}

std::string without_numbers(std::string_view name) {
  std::string pattern;
  for (const char each : name) {
    if (kDigits.find(each) == std::string_view::npos) {
      pattern += each;
    } else if (!pattern.ends_with('#')) {
      pattern += '#';
    }
  }
  return pattern;
}

std::optional<std::int64_t> step_in_name(const Path& path) {
  const std::string name = base_name(path.filename().string());
  const std::size_t last = name.find_last_of(kDigits);
  if (last == std::string::npos || (last + 1 < name.size() && name[last + 1] != '.')) return {};
  const std::size_t first = name.find_last_not_of(kDigits, last) + 1;
  const std::string_view before = std::string_view(name).substr(0, first);
  const bool marked = leads_to_a_count(before) || before.ends_with("step") ||
                      before.ends_with("step=") || before.ends_with("step_");
  return marked ? parse_number<std::int64_t>(std::string_view(name).substr(first, last + 1 - first))
                : std::nullopt;
}

int model_preference(std::string_view name) {
  const bool indexed = name.ends_with(kShardIndexSuffix);
  if (indexed) name.remove_suffix(kShardIndexSuffix.size());
  const bool is_safetensors = name.ends_with(".safetensors");
  if (!is_safetensors && !name.ends_with(".bin")) return 0;
  const std::string base = base_name(name);
  const bool is_adapter = base == "adapter_model";
  const bool is_full = (base == "model" && is_safetensors) ||
                       is_one_of(base, {"pytorch_model", "diffusion_pytorch_model"});
  if (!is_full && !is_adapter) return 0;
  // The order is that of Hugging Face's loader. A later save may have left a stale index behind.
  const int by_layout = indexed ? 1 : parse_shard_name(name) ? 0 : 2;
  return 1 + 8 * is_full + 4 * is_safetensors + by_layout;
}

bool is_training_state_name(std::string_view name) {
  const std::vector<std::string> words = words_in_name(base_name(name));
  const auto is_state = [](const std::string& word) {
    return is_one_of(word, {"optimizer", "optim", "opt", "scheduler", "scaler", "rng", "random",
                            "sampler", "dl", "dataloader", "custom", "args"});
  };
  const auto is_filler = [](const std::string& word) {
    return is_one_of(word, {"state", "states", "dict",  "lr",   "grad",   "training", "checkpoint",
                            "step",  "iter",   "epoch", "rank", "of",     "zero",     "pp",
                            "mp",    "bf",     "world", "size", "latest", "last",     "best"});
  };
  // Any other word may be a model's, as in "model_and_optimizer.pt" or "opt-125m.pt".
  return std::ranges::any_of(words, is_state) && std::ranges::all_of(words, [&](const auto& word) {
           return is_state(word) || is_filler(word);
         });
}

bool is_further_model_name(std::string_view name) {
  return is_one_of(without_numbers(base_name(name)), {"model_#", "pytorch_model_#"});
}

bool is_rank_name(std::string_view name) {
  return std::ranges::count(words_in_name(name), "rank") > 0 || name.starts_with("consolidated.0");
}

bool is_trainer_save_name(std::string_view name) {
  return (name.starts_with("checkpoint-") || name.starts_with("checkpoint_")) &&
         parse_number<std::int64_t>(name.substr(std::string_view("checkpoint-").size()));
}

bool names_a_choice(std::string_view name) {
  return std::ranges::any_of(words_in_name(name), [](const std::string& word) {
    return is_one_of(word, {"best", "last", "latest", "final"});
  });
}

bool is_unfinished_name(std::string_view name) {
  return name.starts_with('.') || name.ends_with(".tmp") || name.ends_with(".part") ||
         name.starts_with("tmp-checkpoint-") || name.find(".tempstate") != std::string_view::npos;
}

Extension extension_kind(std::string_view name) {
  const std::string_view ending = name.substr(std::min(name.rfind('.'), name.size()));
  if (is_one_of(ending, {".pt", ".pth", ".ckpt", ".safetensors"})) return Extension::checkpoint;
  if (is_one_of(ending, {".npy", ".npz"})) return Extension::arrays;
  if (is_one_of(ending, {".t7", ".h5", ".keras", ".msgpack", ".gguf"})) return Extension::unread;
  return is_one_of(ending, {".bin", ".pkl"}) ? Extension::ambiguous : Extension::other;
}

bool is_meant_as_checkpoint(std::string_view name) {
  const Extension extension = extension_kind(name);
  return extension > Extension::ambiguous || name.ends_with(kShardIndexSuffix) ||
         name.ends_with(".pth.tar") ||
         (extension == Extension::ambiguous &&
          (model_preference(name) > 0 || is_training_state_name(name) || parse_shard_name(name)));
}

}  // namespace cairnn::ckpt
