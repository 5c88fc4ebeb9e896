#include <algorithm>
#include <array>

#include "cairnn/ckpt/watch.h"
#include "cairnn/core/phrase.h"
#include "cairnn/nn/signals.h"
#include "cairnn/text/printable.h"
#include "data/data_files.h"
#include "data/split_corpus.h"
#include "file_errors.h"
#include "import/weight_reader.h"
#include "model/saved_model.h"
#include "settings/rules.h"
#include "settings/saved_settings.h"
#include "train/reporters.h"
#include "use/scoring.h"

namespace cairnn::lm {
namespace {

constexpr std::array kSplitNames{"all", "train", "valid", "test"};

/// The files to read for a split, and the fractions that then divide them.
struct Selection {
  text::Files files;
  Fractions fractions = {};
  Split split = Split::train;

  bool is_whole() const { return split == Split::train && fractions.train == 1; }
};

Selection select_files(const Settings& settings, Split split, logs::Console& console) {
  if (split == Split::all) return {list_files(settings, kDataSettings[0])};
  if (split == Split::train) return {list_training_files(settings), Fractions::of(settings)};
  const DataSetting& own = kDataSettings.at(split == Split::valid ? 1 : 2);
  if ((settings.*own.paths)->empty()) {
    check_fractions(settings);
    return {list_training_files(settings), Fractions::of(settings), split};
  }
  if (settings.data_file.given() && !(settings.*own.paths).given()) {
    console.warn(phrase(
        "that split is the run's {}, {}, so `data_file` is not read; `train_frac` and `valid_frac` "
        "would divide it instead",
        spelled(own.option), text::some_names(*(settings.*own.paths))));
  }
  return {list_files(settings, own)};
}

}  // namespace

struct FileScorer::State {
  State(const Settings& settings, const ScoringOptions& scoring, const HostOptions& host_options)
      : asked(checked(settings)), options(scoring), host(host_options) {}

  /// Reads the text and opens the device, unless that is done.
  Session prepare(const TrainedModel& model, bool by_line) {
    const SavedModel& saved = SavedModel::of(model);
    const Reading wanted{saved.vocabulary, *saved.settings.examples, by_line};
    if (reading != wanted) with_file_errors([&] { load_text(saved, by_line); });
    reading = wanted;
    if (!device) device = open_chosen_device(asked, console);
    return model.session(*device);
  }

  std::optional<Score> score(const TrainedModel& model, const std::function<bool()>& interrupted) {
    const Session session = prepare(model, false);
    return score_split(session, split, Pace::exact, console.warner(), interrupted);
  }

  void load_text(const SavedModel& saved, bool by_line) {
    if (!asked.data_file.given() && !saved.whole_settings().data_file.given()) {
      throw InputError(phrase("name the text to score with `data_file`"));
    }
    Settings settings = layer_settings(asked, saved.whole_settings());
    settings.examples = *saved.settings.examples;
    if (asked.train_frac.given() || asked.valid_frac.given()) {
      settings.valid_file = asked.valid_file;
      settings.test_file = asked.test_file;
    }
    const Selection selection = select_files(settings, options.split, console);
    const char* name = kSplitNames.at(static_cast<std::size_t>(options.split));
    if (by_line && !selection.is_whole() && *settings.examples != text::Examples::lines) {
      throw InputError(
          phrase("`split` {} is not made of lines, since the run has no `examples` lines; score a "
                 "whole file",
                 name));
    }
    const bool has_subwords = !saved.vocabulary.subword_model().empty();
    text::CorpusOptions how = corpus_options(settings);
    // The splits of a run with `test` are of its first characters, but "all" is the whole file.
    if (options.split == Split::all) how.max_characters = text::CorpusOptions().max_characters;
    if (by_line) how.examples = text::Examples::lines;
    how.keep_empty_lines = by_line && selection.is_whole();
    how.vocabulary = has_subwords ? nullptr : &saved.vocabulary;
    how.grow = false;
    how.unknown = options.unknown;
    if (has_subwords && *settings.encoding == "bytes")
      throw InputError(spelled("the model reads subwords, not raw bytes; drop `encoding` bytes"));

    SplitCorpus text(text::Corpus::load_parts({selection.files}, how), selection.fractions);
    if (const std::int64_t skipped = text.corpus().skipped(); skipped > 0)
      console.info(fmt::format("skipped {} characters that the model lacks", skipped));
    if (has_subwords) text.encode({saved.vocabulary, how.examples}, console.warner());
    const CorpusSplit& chosen = selection.split == Split::train   ? text.train()
                                : selection.split == Split::valid ? text.valid()
                                                                  : text.test();
    if (chosen.predictions() == 0) {
      throw InputError(phrase(
          "`split` {} of {} has {}; use {}", name, settings.text("data_file"),
          chosen.has_examples()
              ? "no example"
              : fmt::format("{} of the 2 {} that one prediction needs", chosen.size(),
                            has_subwords ? "subwords" : "characters"),
          selection.is_whole() || text.corpus().size() < 2 ? "a longer text" : "another split"));
    }
    split = chosen;
  }

  using Reading = std::tuple<text::Vocabulary, text::Examples, bool>;

  Settings asked;
  ScoringOptions options;
  HostOptions host;
  logs::Console console = train::make_console(host);
  std::optional<Reading> reading;
  CorpusSplit split;
  std::unique_ptr<Device> device;
};

FileScorer::FileScorer(const Settings& settings, const ScoringOptions& options,
                       const HostOptions& host)
    : state_(std::make_unique<State>(settings, options, host)) {}

FileScorer::~FileScorer() = default;

Score FileScorer::score(const TrainedModel& model) { return state_->score(model, {}).value(); }

Score FileScorer::score_lines(
    const TrainedModel& model,
    const std::function<void(std::span<const std::int32_t>, const Score&)>& on_line) {
  // Lines share work only with those that are scored together, and those take memory.
  constexpr std::int64_t kIdsAtOnce = 1 << 22;
  const Session session = state_->prepare(model, true);
  const CorpusSplit& split = state_->split;
  const NewWarnings warnings(*state_->device);
  const std::vector<std::int64_t> order = split.order_in_files();
  Score total{.characters = split.characters()};
  std::vector<std::vector<std::int32_t>> lines;
  for (std::int64_t next = 0; next < split.example_count(); lines.clear()) {
    for (std::int64_t ids = 0; ids < kIdsAtOnce && next < split.example_count(); ++next) {
      const text::Range line = split.example(order.empty() ? next : order[next]);
      split.read(line.begin, lines.emplace_back(line.size - 1));
      ids += line.size;
    }
    const std::vector<Score> scores = lm::score_lines(session, lines);
    for (std::size_t k = 0; k < lines.size(); ++k) {
      on_line(lines[k], scores[k]);
      // The split counts each line's end and first character, which may not have been predicted.
      total.characters -= std::ssize(lines[k]) + 1 - scores[k].predictions;
      if (scores[k].predictions == 0) continue;
      total.loss += scores[k].loss * static_cast<double>(scores[k].predictions);
      total.predictions += scores[k].predictions;
    }
  }
  warnings.pass_on(state_->console.warner());
  total.loss /= static_cast<double>(total.predictions);
  return total;
}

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
