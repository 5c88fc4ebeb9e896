#include "cli/train_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "cairnn/core/error.h"
#include "cairnn/text/encoding.h"
#include "cairnn/text/shell_word.h"
#include "cairnn/text/some_names.h"
#include "cli/flags/values.h"
#include "cli/start_notes.h"
#include "cli/train_options.h"
#include "model/load_model.h"
#include "run/best_model.h"
#include "run/run_folder.h"
#include "train/state/state_graph.h"

namespace cairnn::cli {
namespace {

namespace fs = std::filesystem;
using StartKind = TrainStart::Kind;

constexpr const char* kNewRunAdvice =
    "to start a new run from its weights, give it as --init_model with another --output_dir";

ckpt::Warn warnings_to(logs::Console& console) {
  return [&console](const std::string& text) { console.warn(text); };
}

bool same_place(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return (a / "").lexically_normal() == (b / "").lexically_normal() || fs::equivalent(a, b, absent);
}

bool is_recorded_as(const std::string& typed, const std::string& recorded) {
  return same_place(typed, recorded) || same_place(TrainRecord::as_recorded(typed), recorded);
}

/// A run inside a checkpoint would damage it, and go when it is pruned.
void require_run_folder(std::string_view flag, const std::string& folder) {
  if (!lm::is_checkpoint_folder(folder)) return;
  throw InputError(fmt::format(
      "--{} {} is a checkpoint or a folder of them, not a run folder. To continue a run, name the "
      "folder that holds its result.json; {}",
      flag, folder, kNewRunAdvice));
}

void refuse_overwriting_sources(const TrainStart& start) {
  for (const std::optional<lm::SavedModel>* source : {&start.weights, &start.best}) {
    if (!source->has_value()) continue;
    const fs::path& checkpoint = source->value().checkpoint;
    if (!lm::is_checkpoint_of(start.settings.output_dir, checkpoint)) continue;
    throw InputError(fmt::format(
        "--overwrite would discard {}, which the new run needs; choose another --output_dir",
        checkpoint.string()));
  }
}

/// --init_map applies only to --init_model, so elsewhere its suggestion needs a `way_out`.
lm::SavedModel open_unmapped(const lm::ModelRequest& request, std::string_view way_out) {
  try {
    return lm::open_model(request);
  } catch (const lm::NameMismatch& error) {
    throw InputError(fmt::format("{}: {}", way_out, error.what()));
  }
}

/// Takes up --best_model and --best_valid_ppl, unless the run already has.
void note_best_so_far(TrainStart& start, const TrainSettings& asked, const ckpt::Warn& warn) {
  TrainRecord& record = start.record;
  const auto note_change = [&](const char* name, const std::string& before, std::string after) {
    if (!start.checkpoint) return;
    start.changes.push_back(
        {name, SettingScope::free, before.empty() ? "none" : before, std::move(after)});
  };
  if (!asked.best_model.empty() && !is_recorded_as(asked.best_model, record.best_model)) {
    start.best = open_unmapped(
        {.checkpoint = asked.best_model, .warn = warn},
        "--best_model takes no name map, so give it what 'cairnn export' makes of this model");
    note_change("best_model", record.best_model, asked.best_model);
    record.best_model = asked.best_model;
  }
  if (asked.best_valid_ppl && asked.best_valid_ppl != record.score_to_beat) {
    note_change("best_valid_ppl", record.score_to_beat ? fmt::to_string(*record.score_to_beat) : "",
                fmt::to_string(*asked.best_valid_ppl));
    record.score_to_beat = asked.best_valid_ppl;
  }
}

bool is_requeued_job() {
  const char* restarts = std::getenv("SLURM_RESTART_COUNT");
  return restarts != nullptr && *restarts != '\0' && std::string_view(restarts) != "0";
}

void refuse_fixed_changes(const std::vector<SettingChange>& all, const std::string& run) {
  std::vector<SettingChange> fixed = all;
  std::erase_if(fixed, [](const SettingChange& each) { return each.scope != SettingScope::fixed; });
  if (fixed.empty()) return;
  throw InputError(fmt::format(
      "the run in {} cannot change its model, split or seed: {}. Leave that out to continue it; "
      "{}; to discard it, add --overwrite",
      run, describe_changes(fixed), kNewRunAdvice));
}

/// Sets the run's end from what --init_dir and --num_epochs mean together.
void set_end(TrainStart& start, const TrainSettings& saved, std::int64_t epochs_done,
             bool was_finished, bool in_place) {
  TrainSettings& settings = start.settings;
  TrainRecord& record = start.record;
  const bool given = settings.given("num_epochs");
  const std::int64_t asked = given ? settings.num_epochs : TrainSettings().num_epochs;
  if (settings.init_dir.empty()) {
    if (settings.num_epochs != saved.num_epochs) record.more_epochs = 0;
  } else if (!in_place && start.kind == StartKind::resumed) {
    if (given) settings.num_epochs = static_cast<int>(record.continued_at_epoch.value() + asked);
  } else if (in_place && given && !was_finished && record.more_epochs == asked) {
    settings.num_epochs = saved.num_epochs;
  } else if (given || was_finished) {
    settings.num_epochs = static_cast<int>(epochs_done + asked);
    record.more_epochs = given ? asked : 0;
    start.extended = was_finished;
  }
}

/// Without this the run would only find its loss not finite, and blame the learning rate.
void require_finite_weights(const ckpt::Reader& checkpoint) {
  lm::WeightReader reader(checkpoint);
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    if (tensor.role == ckpt::Role::weight || tensor.role == ckpt::Role::average)
      reader.weights(tensor.key);
  }
  reader.require_finite(
      "move that folder out of the run to go on from the checkpoint before it, or add --overwrite "
      "to start again");
}

void continue_own_run(TrainStart& start, const TrainSettings& asked, const std::string& run,
                      bool in_place) {
  const ckpt::Reader& checkpoint = start.checkpoint.value();
  const std::string origin = checkpoint.path().string();
  start.record = TrainRecord::of(checkpoint);
  const bool other_start =
      (!asked.init_model.empty() && !is_recorded_as(asked.init_model, start.record.init_model)) ||
      (!asked.init_dir.empty() && !in_place &&
       (!start.record.continued_at_epoch ||
        !is_recorded_as(asked.init_dir, start.record.init_dir)));
  if (start.kind == StartKind::resumed && other_start) {
    throw InputError(fmt::format(
        "{0} already holds a run that did not start from {1}; choose another --output_dir, "
        "continue that run with --init_dir {0} alone, or add --overwrite to discard it",
        run, asked.init_model + asked.init_dir));
  }
  const TrainSettings saved =
      parse_saved_settings(checkpoint.side_file("param.json").value_or(""), origin + "/param.json");
  start.settings = resolve_settings(asked, &saved);
  start.vocabulary =
      text::Vocabulary::from_json(checkpoint.side_file("vocab.json").value_or(""),
                                  origin + "/vocab.json", text::unit_of(saved.encoding));

  const train::Progress progress = train::saved_progress(checkpoint);
  const std::optional<lm::RunResult> result = lm::read_result(run);
  const bool was_finished = result && result->finished && result->step == progress.step &&
                            progress.reached(saved.num_epochs, saved.patience);
  set_end(start, saved, progress.epoch, was_finished, in_place);
  if (start.kind == StartKind::copied) start.record.continued_at_epoch = progress.epoch;
  start.changes = diff_settings(saved, start.settings);
  refuse_fixed_changes(start.changes, run);
  require_finite_weights(checkpoint);
  if (was_finished && !start.extended &&
      progress.reached(start.settings.num_epochs, start.settings.patience)) {
    start.finished = result;
  }
}

TrainSettings with_shape(TrainSettings settings, const lm::SavedModel& model) {
  settings.model = lm::cell_name(model.shape.cell);
  settings.hidden_size = static_cast<int>(model.shape.hidden_size);
  settings.num_layers = static_cast<int>(model.shape.num_layers);
  settings.embedding_size = static_cast<int>(model.shape.embedding_size);
  settings.given_names.insert({"model", "hidden_size", "num_layers", "embedding_size"});
  if (model.vocabulary.unit() == text::Unit::byte) {
    settings.encoding = "bytes";
    settings.newlines = "keep";
  }
  return settings;
}

/// tensorflow-char-rnn's command lines say "gru" for the cell that its runs hold.
TrainSettings with_cell_of(TrainSettings asked, const lm::SavedModel& model) {
  if (asked.model == "gru" && model.shape.cell == Cell::gru_reset_before) {
    asked.model = lm::cell_name(model.shape.cell);
  }
  return asked;
}

void take_over_run(TrainStart& start, const TrainSettings& asked, const std::string& run,
                   const ckpt::Warn& warn) {
  const lm::SavedModel& model = start.weights.emplace(open_unmapped(
      {.run = run, .use = lm::Use::training, .vocab_file = asked.vocab_file, .warn = warn},
      "--init_dir takes no name map, so give this as --init_model"));
  const TrainSettings saved =
      with_shape(parse_saved_settings(model.settings, run + "/result.json"), model);
  start.settings = resolve_settings(with_cell_of(asked, model), &saved);
  std::vector<SettingChange> known = diff_settings(saved, start.settings);
  std::erase_if(known, [&](const SettingChange& each) { return !saved.given(each.name); });
  refuse_fixed_changes(known, run);
  start.changes = known;
  start.vocabulary = model.vocabulary;
  start.record.continued_at_epoch = 0;
  if (!asked.init_dir.empty() && asked.given("num_epochs")) {
    start.record.more_epochs = asked.num_epochs;
  }
  // With a map that changes no name, what training goes on without is only warned of here too.
  start.best = lm::open_model(
      {.run = run, .name_map = {{"/", "/"}}, .vocab_file = asked.vocab_file, .warn = warn});
}

void start_from_weights(TrainStart& start, const TrainSettings& asked, const ckpt::Warn& warn) {
  lm::ModelRequest request{.checkpoint = asked.init_model,
                           .use = asked.weights_only ? lm::Use::weights_only : lm::Use::training,
                           .vocab_file = asked.vocab_file,
                           .warn = warn};
  for (const std::string& pair : asked.init_map) {
    request.name_map.push_back(parse_name_pair("--init_map", pair));
  }
  lm::SavedModel& model = start.weights.emplace(lm::open_model(request));
  TrainSettings shape = with_shape({}, model);
  if (model.learning_rate && !asked.given("learning_rate")) {
    shape.learning_rate = *model.learning_rate;
    warn(fmt::format("going on at the learning rate of {}, {}; --learning_rate sets another",
                     asked.init_model, shape.learning_rate));
  }
  start.settings = resolve_settings(with_cell_of(asked, model), &shape);
  start.vocabulary = model.vocabulary;
  start.record.init_model = asked.init_model;

  const bool in_part = !asked.init_map.empty() || asked.restore == "partial";
  std::vector<SettingChange> reshaped = diff_settings(shape, start.settings);
  std::erase_if(reshaped, [&](const SettingChange& each) {
    return !shape.given(each.name) || (in_part && each.name == "num_layers");
  });
  if (!reshaped.empty()) {
    throw InputError(fmt::format(
        "{} has another shape: {}. Leave that out; only --num_layers may differ, with --restore "
        "partial or --init_map",
        asked.init_model, describe_changes(reshaped)));
  }
  const lm::CharModel target(model_shape(start.settings, model.shape.vocab_size));
  const Layout layout(target);
  std::vector<std::string> dropped;
  for (const auto& [path, parameter] : model.parameters) {
    if (std::ranges::count(layout.entries(), path, &Layout::Entry::path) == 0)
      dropped.push_back(path);
  }
  for (const std::string& path : dropped) model.parameters.erase(path);
  if (!dropped.empty()) {
    warn(fmt::format("--num_layers {} leaves out {} of {}", start.settings.num_layers,
                     text::some_names(dropped), asked.init_model));
  }
  if (const auto absent = lm::absent_parameters(model, layout); !absent.empty()) {
    const std::string lack =
        fmt::format("{} gives no weights for {}", asked.init_model, fmt::join(absent, ", "));
    if (!in_part) throw InputError(lack + "; add --restore partial to initialise them anew");
    warn(lack + ", which keep their initial values");
  }
}

void start_anew(TrainStart& start, const TrainSettings& asked, const std::string& folder,
                const ckpt::Warn& warn) {
  const std::optional<lm::RunResult> result = lm::read_result(folder);
  if (!start.overwrite && result && !result->latest_model.empty()) {
    throw InputError(fmt::format(
        "the run in {} has lost its checkpoints: {} is gone. Put them back, or add --overwrite to "
        "start again",
        folder, result->latest_model));
  }
  if (!asked.init_dir.empty() ||
      (!start.overwrite && asked.init_model.empty() && lm::has_tensorflow_checkpoints(folder))) {
    const std::string run = asked.init_dir.empty() ? folder : asked.init_dir;
    if (!lm::has_own_checkpoints(run) || (same_place(run, folder) && start.store)) {
      start.kind = StartKind::taken_over;
      return take_over_run(start, asked, run, warn);
    }
    start.kind = StartKind::copied;
    // That run may still be training, and its best must not be from after the copy.
    start.copied_best = ckpt::Reader::open(run, {.prefer_best = true, .warn = warn});
    start.checkpoint = ckpt::Reader::open(
        run, {.replica_loss = asked.restore == "strict" ? ckpt::ReplicaLoss::damages
                                                        : ckpt::ReplicaLoss::tolerated,
              .warn = warn});
    return continue_own_run(start, asked, run, false);
  }
  if (!asked.init_model.empty()) return start_from_weights(start, asked, warn);
  start.settings = resolve_settings(asked);
  if (!asked.vocab_file.empty()) {
    start.vocabulary = lm::load_vocabulary(asked.vocab_file, start.settings.encoding);
  }
}

}  // namespace

std::unique_ptr<train::RunStore> open_store(const std::string& folder, logs::Console& console) {
  return std::make_unique<train::RunStore>(folder, warnings_to(console));
}

TrainStart find_start(const TrainSettings& asked, logs::Console& console) {
  const bool continues = !asked.init_dir.empty();
  const std::string folder =
      continues && !asked.given("output_dir") ? asked.init_dir : asked.output_dir;
  const bool in_place = continues && same_place(folder, asked.init_dir);
  if (fs::exists(folder) && !fs::is_directory(folder)) {
    throw InputError(fmt::format("{} is a file, but a run needs a folder", folder));
  }
  if (continues) require_run_folder("init_dir", asked.init_dir);
  require_run_folder("output_dir", folder);
  TrainStart start{.overwrite = asked.overwrite && !is_requeued_job()};
  if (asked.overwrite && in_place) {
    throw InputError("--overwrite would discard the run that --init_dir continues; leave it out");
  }
  if (asked.overwrite && !start.overwrite)
    console.info("this job was requeued: ignoring --overwrite");
  if (fs::exists(folder)) start.folder_as_found.emplace(folder);
  std::string why_read_only;
  if (lm::has_own_checkpoints(folder)) {
    try {
      start.store = open_store(folder, console);
    } catch (const ckpt::IoError& error) {
      // A finished run is only read, so it may be an archived one or a colleague's.
      const int code = error.code();
      if (start.overwrite || (code != EACCES && code != EROFS && code != EPERM)) throw;
      why_read_only = error.what();
      start.checkpoint = ckpt::Reader::open(folder, {.warn = warnings_to(console)});
    }
    if (start.store && !start.overwrite)
      start.checkpoint = start.store->manager().open_latest(restore_mode(asked));
  }
  if (start.checkpoint) {
    start.kind = StartKind::resumed;
    continue_own_run(start, asked, folder, in_place);
    if (!start.store && !start.finished) {
      throw Error(fmt::format(
          "{1}. To train on, make {0} writable, or give it as --init_dir with another --output_dir",
          folder, why_read_only));
    }
  } else {
    if (continues && !fs::is_directory(asked.init_dir)) {
      throw InputError(fmt::format("--init_dir {} is not a run folder{}", asked.init_dir,
                                   fs::exists(asked.init_dir) ? "" : ": it does not exist"));
    }
    start_anew(start, asked, folder, warnings_to(console));
    if (continues && !in_place) start.record.init_dir = asked.init_dir;
  }
  if (asked.reset_decay && is_requeued_job()) {
    start.settings.reset_decay = false;
    console.info("this job was requeued: ignoring --reset_decay");
  }
  start.settings.output_dir = folder;
  note_best_so_far(start, asked, warnings_to(console));
  if (start.overwrite) refuse_overwriting_sources(start);
  explain_start(start, console);
  return start;
}

void accept_corpus(TrainStart& start, const text::Corpus& corpus) {
  if (start.folder_as_found) start.folder_as_found->check();
  const TrainSettings& settings = start.settings;
  const bool other_text = start.checkpoint ? corpus.fingerprint() != start.record.corpus_fingerprint
                                           : start.kind == StartKind::taken_over &&
                                                 corpus.vocabulary() != start.vocabulary;
  // The misreading kept the text's length.
  if (const std::string_view cause = text::former_misreading(settings.encoding);
      other_text && !cause.empty() && corpus.size() == start.record.corpus_size) {
    const std::string run = settings.init_dir.empty() ? settings.output_dir : settings.init_dir;
    throw InputError(fmt::format(
        "{} no longer gives the text that the run in {} was trained on: {}. To go on from its "
        "weights, with the right text, use --init_model {} --data_file {} --encoding {} and "
        "another --output_dir",
        settings.data_file, run, cause, text::shell_word(run), text::shell_word(settings.data_file),
        settings.encoding));
  }
  if (other_text) {
    throw InputError(fmt::format(
        "{} is not the corpus that the run in {} was trained on. Give that one as --data_file, "
        "with the same --encoding and --newlines, to continue it; {}",
        settings.data_file, settings.init_dir.empty() ? settings.output_dir : settings.init_dir,
        kNewRunAdvice));
  }
  std::vector<SettingChange> unused = start.changes;
  std::erase_if(unused, [](const SettingChange& each) { return each.scope != SettingScope::free; });
  if (start.finished && !unused.empty()) {
    throw InputError(fmt::format(
        "the run in {0} is finished, so it would never use {1}. To train on, use --init_dir {0} "
        "--num_epochs N; {2}; to discard it, add --overwrite",
        settings.output_dir, describe_changes(unused), kNewRunAdvice));
  }
  if (start.best) lm::require_vocabulary_covered(*start.best, corpus.vocabulary());
  start.record.corpus_fingerprint = corpus.fingerprint();
  start.record.corpus_size = corpus.size();
}

}  // namespace cairnn::cli
