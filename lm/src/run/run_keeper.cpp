#include "run/run_keeper.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/phrase.h"
#include "cairnn/lm/sample.h"
#include "data/data_files.h"
#include "import/native.h"
#include "use/scoring.h"

namespace cairnn::lm {
namespace {

constexpr std::int64_t kPreviewCharacters = 80;
constexpr std::uint64_t kPreviewLines = 5;
constexpr const char* kSamplesLog = "tensorboard_log/samples";
constexpr std::chrono::seconds kResultInterval{5};

/// Another run may have taken the path since `saved` was read from it.
bool has_weights_of(const ckpt::Reader& checkpoint, const SavedModel& saved) {
  return std::ranges::equal(read_native_model(checkpoint).parameters, saved.parameters,
                            [](const auto& a, const auto& b) {
                              return a.first == b.first && a.second.values == b.second.values;
                            });
}

std::map<std::string, std::string> side_files(const nlohmann::ordered_json& settings,
                                              const text::Vocabulary& vocabulary) {
  std::map<std::string, std::string> files = vocabulary_files(vocabulary);
  files[kSettingsFile] = file_text(settings);
  return files;
}

}  // namespace

RunKeeper::RunKeeper(RunStart& start, const SplitCorpus& corpus, Device& device, int replicas,
                     bool write_curves, logs::Console& console)
    : start_(start),
      corpus_(corpus),
      device_(device),
      console_(console),
      folder_(*start.settings.output_dir),
      result_{.settings = start.settings,
              .vocab_size = corpus.vocabulary().size(),
              .version = CAIRNN_VERSION,
              .device = device.name(),
              .device_description = device.description(),
              .threads = device.threads(),
              .replicas = replicas},
      write_curves_(write_curves) {}

train::Extras RunKeeper::prepare(train::TrainingLoop& loop) {
  train::Progress& progress = loop.progress();
  if (*start_.settings.log_to_file && start_.kind == RunStart::Kind::resumed) {
    console_.log_to(held(), kLogFile);
  }
  if (start_.checkpoint) loop.restore(*start_.checkpoint);
  if (start_.weights) {
    start_.weights->warm_start(loop.learner(), progress);
    console_.info(fmt::format("starting from {} at step {}", start_.weights->checkpoint.string(),
                              progress.step));
  }
  if (start_.extended) progress.stale_validations = 0;
  if (start_.kind == RunStart::Kind::resumed) note_other_hardware();
  claim_folder();
  if (write_curves_) samples_.emplace(held(), kSamplesLog, progress.step, console_.warner());
  enter_best(progress);
  start_.checkpoint.reset();
  start_.copied_best.reset();
  start_.weights.reset();
  start_.best.reset();

  nlohmann::ordered_json record = start_.origin.to_json();
  record_data_places(result_.settings, record);
  return {
      .annotations = {.side_files = side_files(settings_json(result_.settings, result_.vocab_size),
                                               corpus_.vocabulary()),
                      .record = std::move(record),
                      .features = features_of(result_.settings)},
      .score_to_beat = start_.origin.score_to_beat};
}

void RunKeeper::note_other_hardware() const {
  const auto describe = [](const RunResult& run) {
    return fmt::format("{}{} ({})", run.replicas > 1 ? fmt::format("{} x ", run.replicas) : "",
                       run.device, run.device_description);
  };
  const std::optional<RunResult> before = read_result(folder_);
  if (!before || before->version.empty() || describe(*before) == describe(result_)) return;
  console_.info(fmt::format("the run was on {} and goes on with {}, which may round differently",
                            describe(*before), describe(result_)));
}

void RunKeeper::on_validation(const ValidationEvent& event) {
  if (!event.is_finite) return;
  const Language& language = CharModel::of(event.session).language();
  const text::Vocabulary& vocabulary = language.vocabulary;
  const std::string start =
      language.has_examples() ? ""
                              : vocabulary.decode(vocabulary.encode("\n", "", text::Unknown::skip));
  std::vector<Prompt> prompts(language.examples == text::Examples::lines ? kPreviewLines : 1);
  for (std::size_t k = 0; k < prompts.size(); ++k) prompts[k] = {start, k};
  std::string preview;
  for (const std::string& sample :
       generate(event.session, prompts,
                {.sampling = {.temperature = 0.8, .seed = static_cast<std::uint64_t>(event.step)},
                .length = kPreviewCharacters})) {
    preview += sample.substr(start.size()) + '\n';
  }
  preview.pop_back();
  console_.sample("sample", preview);
  if (samples_) samples_->record_text(event.step, "sample", preview);
}

void RunKeeper::write_file(const std::string& name, const std::string& contents) const {
  ckpt::replace_file(held().files(), folder_ / name, contents);
}

void RunKeeper::claim_folder() {
  const bool resumed = start_.kind == RunStart::Kind::resumed;
  if (!start_.store) {
    if (start_.folder_as_found) start_.folder_as_found->check();
    start_.store = std::make_unique<train::RunStore>(folder_, console_.warner());
    // Even `overwrite` is only about what was there when the command began.
    if (start_.store->manager().latest()) {
      throw InputError(phrase(
          "another run has just saved into {}; continue that one, or choose another `output_dir`",
          folder_.string()));
    }
  }
  const bool ours = read_result(folder_).has_value();
  if (!ours && !resumed) keep_originals(held());
  if (!resumed) {
    if (start_.overwrite) {
      // First, so that a kill in between cannot leave a result that names lost checkpoints.
      if (ours) write_file(kResultFile, result_.to_json());
      if (ours) ckpt::remove_file(held().files(), folder_ / kLogFile);
      start_.store->manager().discard_all();
    }
    ckpt::remove_file(held().files(), folder_ / "metrics.jsonl");
    const logs::MetricLog cleared(held(), 0, console_.warner());
    const logs::EventLog cleared_samples(held(), kSamplesLog, 0, console_.warner());
  }
  if (*start_.settings.log_to_file && !resumed) console_.log_to(held(), kLogFile);
  // A foreign run is read through its own files until it has a checkpoint of ours. A run that goes
  // on stays as it was recorded until it has a new one.
  if (!resumed && start_.kind != RunStart::Kind::taken_over) write_result();
}

void RunKeeper::enter_best(train::Progress& progress) {
  start_.store->attach(device_);
  if (const std::optional<ckpt::Reader>& best = start_.copied_best;
      best && best->metric() && !start_.best) {
    SavedModel weights = read_native_model(*best);
    weights.step = best->step().value_or(0);
    adopt_as_best(weights, *best->metric());
  }
  const Settings::Number& stated = start_.settings.best_valid_ppl;
  if (start_.best && (stated.given() || corpus_.valid().predictions() > 0)) {
    const double perplexity =
        stated.given()
            ? *stated
            : score_split(*start_.best, corpus_.valid(), Pace::fast).value().perplexity();
    adopt_as_best(*start_.best, perplexity);
    console_.info(fmt::format("the best so far is {}, with validation perplexity {:.4f}",
                              start_.best->checkpoint.string(), perplexity));
    progress.offer(perplexity);
  }
  if (start_.origin.score_to_beat) progress.offer(*start_.origin.score_to_beat);
}

void RunKeeper::adopt_as_best(const SavedModel& saved, double perplexity) {
  ckpt::Manager& manager = start_.store->manager();
  std::int64_t step = saved.step;
  try {
    const ckpt::Reader checkpoint = ckpt::Reader::open(saved.checkpoint);
    step = checkpoint.step().value_or(step);
    if (checkpoint.format() == "cairnn" && has_weights_of(checkpoint, saved)) {
      return manager.adopt_best(checkpoint, perplexity);
    }
  } catch (const ckpt::Error&) {  // its run has pruned it since it was read, which loses no weight
  }
  const Session session = saved.session(device_);
  const Settings settings = saved.with_shape(saved.settings);
  manager
      .save(ckpt::Plan(*SessionState::of(session)),
            {.step = step,
             .metric = perplexity,
             .side_files = side_files(
                 settings_json(settings, saved.shape.vocab_size, Written::given), saved.vocabulary),
             .adopted = true,
             .features = features_of(settings)})
      .wait();
}

std::optional<Score> RunKeeper::score_split(const SavedModel& saved, const CorpusSplit& split,
                                            Pace pace, const std::function<bool()>& interrupted) {
  return lm::score_split(
      saved.session(device_),
      split.renumbered(saved.ids_for({corpus_.vocabulary(), *result_.settings.examples})), pace,
      console_.warner(), interrupted);
}

void RunKeeper::write_result() {
  result_.best_valid_ppl = start_.origin.score_to_beat;
  const auto [latest, best] = ckpt::summarize_run(folder_);
  result_.latest_model = latest ? "save_model" / latest->path.filename() : "";
  result_.best_model = best ? "best_model" / best->path.filename() : "";
  if (latest) result_.step = latest->step.value_or(0);
  if (best) result_.best_valid_ppl = best->metric;
  if (result_.best_valid_ppl && corpus_.valid().predictions() > 0) {
    result_.best_valid_bpc =
        corpus_.valid().score_of(std::log(*result_.best_valid_ppl)).bits_per_character();
  }
  write_file(kResultFile, result_.to_json());
  if (std::exchange(vocabulary_written_, true) && exists(folder_ / kVocabularyFile)) return;
  write_file(kVocabularyFile, corpus_.vocabulary().to_json());
}

void RunKeeper::on_saved(const ckpt::SaveResult& /*saved*/) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_result_) return;
  next_result_ = now + kResultInterval;
  refresh_result();
}

void RunKeeper::refresh_result() {
  try {
    write_result();
  } catch (const std::runtime_error& error) {
    if (!held().lost()) console_.warn(error.what());
  }
}

RunResult RunKeeper::conclude(const TrainResult& outcome, const std::function<bool()>& stopping) {
  result_.finished = outcome.finished && outcome.signal == 0;
  if (result_.finished && corpus_.test().predictions() > 0) {
    ckpt::Manager& manager = start_.store->manager();
    std::optional<ckpt::Reader> best = manager.open_best();
    if (!best) best = manager.open_latest();
    const std::optional<Score> tested =
        score_split(read_native_model(best.value()), corpus_.test(), Pace::exact,
                    [&] { return stopping() || held().lost(); });
    if (tested) result_.test_ppl = tested->perplexity();
    if (tested) result_.test_bpc = tested->bits_per_character();
    result_.finished = tested.has_value();
  }
  // A finished run that was to go on, but stopped before its first step, is still finished.
  const std::optional<RunResult> recorded = read_result(folder_);
  held().check();
  if (!result_.finished && recorded && recorded->finished && recorded->step == outcome.step) {
    return *recorded;
  }
  write_result();
  return result_;
}

}  // namespace cairnn::lm
