#include "use/scoring.h"

#include <algorithm>

#include "cairnn/ckpt/watch.h"
#include "cairnn/core/phrase.h"
#include "cairnn/nn/signals.h"
#include "import/weight_reader.h"
#include "model/saved_model.h"
#include "settings/rules.h"
#include "settings/saved_settings.h"
#include "train/reporters.h"

namespace cairnn::lm {

std::optional<Score> score_ids(const Session& session, data::Ids ids, std::int64_t streams,
                               const ckpt::Warn& warn, const std::function<bool()>& interrupted) {
  const Device& device = SessionState::of(session)->device;
  const std::size_t known = device.warnings().size();
  data::ScoringBatches batches(std::move(ids), streams);
  const auto metrics = Evaluator(session, batches, {0, streams}).finish(interrupted);
  const std::vector<std::string> warnings = device.warnings();
  for (std::size_t i = known; warn && i < warnings.size(); ++i) warn(warnings[i]);
  if (!metrics) return std::nullopt;
  const Mean& loss = metrics->at(kLoss);
  return Score{loss.value(), static_cast<std::int64_t>(loss.count)};
}

Score score(const Session& session, std::span<const std::int32_t> ids,
            const std::function<void()>& after_batch) {
  const std::int64_t count = CharModel::of(session).shape().vocab_size;
  if (!std::ranges::all_of(ids, [&](std::int32_t id) { return id >= 0 && id < count; })) {
    throw InputError(fmt::format("the model knows only the ids 0 to {}", count - 1));
  }
  const auto interrupted = [&] {
    if (after_batch) after_batch();
    return false;
  };
  return score_ids(session, data::ids_of(ids), 1, {}, interrupted).value();
}

struct FileScorer::State {
  State(const Settings& settings, const ScoringOptions& scoring, const HostOptions& host_options)
      : asked(checked(settings)), options(scoring), host(host_options) {}

  std::optional<Score> score(const TrainedModel& model, const std::function<bool()>& interrupted) {
    if (!corpus || corpus->vocabulary() != model.vocabulary()) load_text(SavedModel::of(model));
    if (!device) device = open_chosen_device(asked, console);
    return score_ids(model.session(*device), data::ids_of(corpus.value(), range), 1,
                     console.warner(), interrupted);
  }

  void load_text(const SavedModel& saved) {
    if (!asked.data_file.given() && !saved.whole_settings().data_file.given()) {
      throw InputError(phrase("name the text to score with `data_file`"));
    }
    const Settings settings = layer_settings(asked, saved.whole_settings());
    require_data_file(settings);
    if (options.split >= Split::valid) check_fractions(settings);
    text::CorpusOptions how = corpus_options(settings);
    // The splits of a run with `test` are of its first characters, but "all" is the whole file.
    if (options.split == Split::all) how.max_characters = text::CorpusOptions().max_characters;
    how.vocabulary = &saved.vocabulary;
    how.grow = false;
    how.unknown = options.unknown;
    text::Corpus text = text::Corpus::load(*settings.data_file, how);
    if (text.skipped() > 0) {
      console.info(fmt::format("skipped {} characters that the model lacks", text.skipped()));
    }
    const text::Splits splits =
        text::split_corpus(text.size(), *settings.train_frac, *settings.valid_frac);
    const std::pair<const char*, text::Range> parts[] = {{"all", {0, text.size()}},
                                                         {"train", splits.train},
                                                         {"valid", splits.valid},
                                                         {"test", splits.test}};
    const auto& part = parts[static_cast<int>(options.split)];
    if (part.second.size < 2) {
      throw InputError(
          phrase("`split` {} of {} has {} of the 2 characters that one prediction needs; use {}",
                 part.first, *settings.data_file, part.second.size,
                 text.size() < 2 ? "a longer text" : "another split"));
    }
    range = part.second;
    corpus = std::move(text);
  }

  Settings asked;
  ScoringOptions options;
  HostOptions host;
  logs::Console console = train::make_console(host);
  std::optional<text::Corpus> corpus;
  text::Range range;
  std::unique_ptr<Device> device;
};

FileScorer::FileScorer(const Settings& settings, const ScoringOptions& options,
                       const HostOptions& host)
    : state_(std::make_unique<State>(settings, options, host)) {}

FileScorer::~FileScorer() = default;

Score FileScorer::score(const TrainedModel& model) { return state_->score(model, {}).value(); }

bool FileScorer::watch(const ModelSource& source, std::chrono::duration<double> timeout,
                       const std::function<void(const TrainedModel&, const Score&)>& on_score) {
  std::optional<SignalScope> signals;
  if (state_->host.handle_signals) signals.emplace();
  const auto stopped = [this] {
    return SignalScope::stop_signal() != 0 || train::wants_stop(state_->host);
  };
  bool all_finite = true;
  ModelSource next = source;
  std::optional<ckpt::Path> last;
  auto idle_since = std::chrono::steady_clock::now();
  while (!stopped()) {
    // Short waits, so that a stop is noticed.
    const auto found = ckpt::wait_for_new_checkpoint(source.init_dir, last, ckpt::Seconds(0.1));
    if (!found) {
      if (std::chrono::steady_clock::now() - idle_since >= timeout) break;
      continue;
    }
    last = next.checkpoint = *found;
    try {
      const TrainedModel model(next);
      if (const std::optional<Score> scored = state_->score(model, stopped))
        on_score(model, *scored);
    } catch (const ckpt::CheckpointNotFound&) {
      state_->console.warn(fmt::format("{} was pruned before it could be scored", found->string()));
    } catch (const ckpt::DamagedError& error) {
      state_->console.warn(error.what());
    } catch (const NonFiniteWeights& error) {
      state_->console.warn(error.what());
      all_finite = false;
    }
    idle_since = std::chrono::steady_clock::now();
  }
  return all_finite;
}

}  // namespace cairnn::lm
