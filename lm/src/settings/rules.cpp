#include "settings/rules.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>

#include "cairnn/backends/backends.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "settings/saved_settings.h"
#include "settings/tokenizer_choice.h"

namespace cairnn::lm {
namespace {

/// Memory and swap, within a container's limit.
double host_memory_bytes() {
  struct sysinfo host = {};
  if (sysinfo(&host) != 0) return std::numeric_limits<double>::infinity();
  double memory = static_cast<double>(host.totalram) * host.mem_unit;
  double limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit) memory = std::min(memory, limit);
  return memory + static_cast<double>(host.totalswap) * host.mem_unit;
}

void refuse_conflicts(const Settings& settings) {
  check_fractions(settings);
  if (has_subwords(settings) && *settings.encoding == "bytes") {
    throw InputError(
        spelled("subwords are made of characters; drop `encoding` bytes or `tokenizer`"));
  }
  if (*settings.tie_weights && *settings.embedding_size != *settings.hidden_size &&
      settings.init_model->empty()) {
    throw InputError(
        phrase("`tie_weights` needs an `embedding_size` equal to `hidden_size`, {}, not {}",
               *settings.hidden_size, *settings.embedding_size));
  }
  if (!settings.init_dir->empty() && !settings.init_model->empty()) {
    throw InputError(spelled(
        "`init_dir` continues a run, and `init_model` starts a new one; give only one of them"));
  }
  if (settings.init_model->empty() && (*settings.weights_only || !settings.init_map->empty())) {
    throw InputError(phrase("{} says how to read `init_model`, which is not given",
                            spelled(*settings.weights_only ? "`weights_only`" : "`init_map`")));
  }
  if (settings.batch_size.given()) require_a_stream_each(settings);
}

/// What a run has saved is never implied again.
void apply_implications(Settings& settings, const Settings& saved,
                        std::vector<std::string>& notices) {
  const auto is_open = [&](auto field) {
    return !(settings.*field).given() && !(saved.*field).given();
  };
  if (*settings.encoding == "bytes" && is_open(&Settings::newlines)) {
    settings.newlines = Setting<Newlines>::by_default(Newlines::keep);
  }
  if (!settings.valid_file->empty() || !settings.test_file->empty()) {
    if (is_open(&Settings::valid_frac)) {
      const bool takes_rest = settings.valid_file->empty() && settings.train_frac.given();
      settings.valid_frac = Settings::Number::by_default(takes_rest ? 1 - *settings.train_frac : 0);
    }
    if (is_open(&Settings::train_frac))
      settings.train_frac = Settings::Number::by_default(1 - *settings.valid_frac);
  }
  if (*settings.tie_weights && is_open(&Settings::embedding_size)) {
    settings.embedding_size = Settings::Count::by_default(*settings.hidden_size);
  }
  if (settings.decay_rate.given() && !settings.lr_schedule.given() &&
      *settings.lr_schedule == Schedule::constant) {
    settings.lr_schedule = Setting<Schedule>::by_default(Schedule::epoch);
    notices.push_back(phrase(
        "`decay_rate` {0} selects `lr_schedule` epoch: the learning rate is multiplied by {0} "
        "after each epoch (add `lr_schedule` constant to keep it fixed)",
        *settings.decay_rate));
  }
  if (settings.decay_rate.given() && *settings.decay_rate != *Settings().decay_rate &&
      (*settings.lr_schedule == Schedule::constant || *settings.lr_schedule == Schedule::cosine)) {
    notices.push_back(
        phrase("`decay_rate` has no effect with `lr_schedule` {}; it needs epoch or plateau",
               settings.text("lr_schedule")));
  }
  if (*settings.save_overhead > 0 && settings.save_interval.given()) {
    notices.emplace_back(
        spelled("`save_overhead` chooses the interval, in place of `save_interval`"));
  }
  if (*settings.input_dropout > 0 && *settings.embedding_size == 0 &&
      settings.init_model->empty()) {
    notices.emplace_back(spelled(
        "`input_dropout` has no effect on one-hot input; it needs an `embedding_size` above 0"));
  }
  if (*settings.locked_dropout && *settings.dropout == 0 && *settings.input_dropout == 0) {
    notices.emplace_back(spelled(
        "`locked_dropout` has no effect; it needs a `dropout` or an `input_dropout` above 0"));
  }
}

}  // namespace

Settings resolve_settings(const Settings& asked, const Settings* saved,
                          std::vector<std::string>* notices) {
  Settings settings = saved != nullptr ? layer_settings(asked, *saved) : asked;
  std::vector<std::string> unheard;
  apply_implications(settings, saved != nullptr ? *saved : Settings(),
                     notices != nullptr ? *notices : unheard);
  refuse_conflicts(settings);
  check_host_memory(settings, 1, false);
  return settings;
}

void require_a_stream_each(const Settings& settings) {
  if (*settings.replicas <= *settings.batch_size) return;
  throw InputError(
      phrase("`replicas` {} is more than the {} streams of `batch_size`, and each replica "
             "needs one; use fewer replicas or a larger batch",
             *settings.replicas, *settings.batch_size));
}

void check_fractions(const Settings& settings) {
  constexpr double kRounding = 1e-9;
  if (*settings.train_frac + *settings.valid_frac > 1 + kRounding) {
    throw InputError(
        phrase("`train_frac` {} and `valid_frac` {} add up to more than 1; lower one of them",
               *settings.train_frac, *settings.valid_frac));
  }
  if (!settings.valid_file->empty() && *settings.valid_frac > 0) {
    throw InputError(
        phrase("`valid_file` replaces `valid_frac`, which is {}; a new run can set that to 0",
               *settings.valid_frac));
  }
  if (!settings.test_file->empty() && *settings.train_frac + *settings.valid_frac < 1 - kRounding) {
    throw InputError(phrase(
        "`test_file` replaces the test split, so `train_frac` {} and `valid_frac` {} would leave "
        "text unused; make them add up to 1",
        *settings.train_frac, *settings.valid_frac));
  }
}

void check_host_memory(const Settings& settings, std::int64_t vocab_size, bool trains_on_host) {
  constexpr double kGiB = 1 << 30;
  const double gates = describe(*settings.model).gates;
  const double hidden = *settings.hidden_size;
  const auto vocabulary = static_cast<double>(vocab_size);
  const double input = *settings.embedding_size > 0 ? *settings.embedding_size : vocabulary;
  const double weights =
      gates * hidden * (input + (2.0 * *settings.num_layers - 1) * hidden) +
      vocabulary * (*settings.embedding_size + (*settings.tie_weights ? 0 : hidden));
  const double positions = static_cast<double>(*settings.batch_size) * *settings.num_unrollings;

  // A snapshot holds the weights and Adam's two moments; training adds those and the gradients.
  const double model_bytes = sizeof(float) * weights * (trains_on_host ? 7 : 3);
  const double floats_a_position = trains_on_host ? (gates + 1) * hidden * *settings.num_layers : 2;
  const double batch_bytes = sizeof(float) * positions * floats_a_position;
  const double available = host_memory_bytes();
  if (model_bytes + batch_bytes <= available) return;
  throw InputError(fmt::format(
      "training would need at least {:.1f} GiB of memory, and this host has {:.1f} GiB; lower {}",
      (model_bytes + batch_bytes) / kGiB, available / kGiB,
      model_bytes > batch_bytes
          ? phrase("`hidden_size` {} or `num_layers` {}", *settings.hidden_size,
                   *settings.num_layers)
          : phrase("`batch_size` {} or `num_unrollings` {} (`update_cycle` makes up for a "
                   "smaller batch)",
                   *settings.batch_size, *settings.num_unrollings)));
}

text::CorpusOptions corpus_options(const Settings& settings) {
  constexpr std::int64_t kTestCharacters = 1000;
  // A line's end is no part of its example, whichever bytes it has.
  const bool keeps =
      *settings.newlines == Newlines::keep && *settings.examples != text::Examples::lines;
  text::CorpusOptions options{.format = {*settings.encoding, keeps},
                              .examples = *settings.examples};
  if (*settings.test) options.max_characters = kTestCharacters;
  return options;
}

TrainerOptions trainer_options(const Settings& settings, HostOptions host) {
  const auto perplexity = [](const Metrics& all) { return std::exp(all.at("loss").value()); };
  host.verbose = host.verbose || *settings.verbose > 0;
  return {
      .epochs = *settings.num_epochs,
      .seed = static_cast<std::uint64_t>(*settings.seed),
      .validations_per_epoch = *settings.n_save,
      .patience = *settings.patience,
      .max_steps = settings.max_steps.given() ? std::optional(*settings.max_steps) : std::nullopt,
      .max_time = *settings.max_time,
      .progress_freq = *settings.progress_freq,
      .optimizer = {.learning_rate = *settings.learning_rate,
                    .max_grad_norm = *settings.max_grad_norm,
                    .weight_decay = *settings.weight_decay,
                    .ema_decay = *settings.ema_decay,
                    .schedule = *settings.lr_schedule,
                    .decay_rate = *settings.decay_rate,
                    .warmup_steps = *settings.warmup_steps,
                    .update_cycle = *settings.update_cycle,
                    .reset_decay = *settings.reset_decay},
      .checkpoints = {.folder = *settings.output_dir,
                      .max_to_keep = static_cast<int>(*settings.max_to_keep),
                      .best_checkpoints = static_cast<int>(*settings.best_checkpoints),
                      .keep_every = *settings.keep_every,
                      .save_every = *settings.save_every,
                      .save_interval = *settings.save_interval,
                      .restore = *settings.restore,
                      .save_overhead = *settings.save_overhead},
      .metrics = {.best = "perplexity",
                  .derived = {{"perplexity", perplexity}},
                  .unit = has_subwords(settings) ? "tokens" : "chars"},
      .host = std::move(host),
      // A character model whose loss is too large to have a perplexity never comes back.
      .max_loss = std::log(std::numeric_limits<double>::max())};
}

std::unique_ptr<Device> open_chosen_device(const Settings& settings, logs::Console& console,
                                           Control* control) {
  auto device = open_device(*settings.device, settings.device_options(), control);
  if (*settings.device == "auto") {
    console.info(phrase("`device` auto chose {} ({})", device->name(), device->description()));
  }
  return device;
}

}  // namespace cairnn::lm
