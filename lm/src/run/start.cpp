#include "run/start.h"

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "cairnn/text/encoding.h"
#include "cairnn/text/printable.h"
#include "cairnn/text/shell_word.h"
#include "cairnn/text/subwords.h"
#include "data/data_files.h"
#include "import/native.h"
#include "import/offer.h"
#include "import/open_model.h"
#include "run/mirrored_start.h"
#include "run/restart.h"
#include "settings/rules.h"
#include "settings/tokenizer_choice.h"
#include "train/state/state_graph.h"

namespace cairnn::lm {
namespace {

namespace fs = std::filesystem;
using StartKind = RunStart::Kind;

std::string new_run_advice() {
  return spelled(
      "to start a new run from its weights, give it as `init_model` with another `output_dir`");
}

bool same_place(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return (a / "").lexically_normal() == (b / "").lexically_normal() || fs::equivalent(a, b, absent);
}

bool is_recorded_as(const std::string& typed, const std::string& recorded) {
  const std::string as_utf8 = nlohmann::json::parse(file_text(typed));  // a record holds no other
  return same_place(typed, recorded) || same_place(as_utf8, recorded);
}

/// A run inside a checkpoint would damage it, and go when it is pruned.
void require_run_folder(std::string_view option, const std::string& folder) {
  if (!ckpt::is_checkpoint_folder(folder)) return;
  throw InputError(fmt::format(
      "{} {} is a checkpoint or a folder of them, not a run folder. To continue a run, name the "
      "folder that holds its result.json; {}",
      spelled(option), folder, new_run_advice()));
}

/// A run's folder is never read as text, so the run could not resume.
void refuse_folder_of_texts(const Settings& asked, const std::string& folder) {
  for (const DataSetting& each : kDataSettings) {
    const auto is_the_folder = [&](const std::string& path) { return same_place(path, folder); };
    if (std::ranges::none_of(*(asked.*each.paths), is_the_folder) || is_run_folder(folder))
      continue;
    throw InputError(phrase("{} is both {} and `output_dir`; give the run a folder of its own",
                            folder, spelled(each.option)));
  }
}

void refuse_overwriting_sources(const RunStart& start) {
  for (const std::optional<SavedModel>* source : {&start.weights, &start.best}) {
    if (!source->has_value()) continue;
    const fs::path& checkpoint = source->value().checkpoint;
    if (!ckpt::is_checkpoint_of(*start.settings.output_dir, checkpoint)) continue;
    throw InputError(
        phrase("`overwrite` would discard {}, which the new run needs; choose another `output_dir`",
               checkpoint.string()));
  }
}

/// `init_map` applies only to `init_model`, so elsewhere its suggestion needs a `way_out`.
SavedModel open_unmapped(const ModelRequest& request, std::string_view way_out) {
  try {
    return open_model(request);
  } catch (const NameMismatch& error) {
    throw InputError(fmt::format("{}: {}", spelled(way_out), error.what()));
  }
}

/// Takes up `best_model` and `best_valid_ppl`, unless the run already has.
void note_best_so_far(RunStart& start, const Settings& asked, const ckpt::Warn& warn) {
  RunOrigin& origin = start.origin;
  const auto note_change = [&](const char* name, const std::string& before, std::string after) {
    if (!start.checkpoint) return;
    start.changes.push_back(
        {name, SettingScope::free, before.empty() ? "none" : before, std::move(after)});
  };
  if (!asked.best_model->empty() && !is_recorded_as(*asked.best_model, origin.best_model)) {
    start.best = open_unmapped(
        {{.checkpoint = *asked.best_model, .warn = warn}},
        "`best_model` takes no name map, so give it what 'cairnn export' makes of this model");
    note_change("best_model", origin.best_model, *asked.best_model);
    origin.best_model = *asked.best_model;
  }
  if (asked.best_valid_ppl.given() && *asked.best_valid_ppl != origin.score_to_beat) {
    note_change("best_valid_ppl", origin.score_to_beat ? fmt::to_string(*origin.score_to_beat) : "",
                fmt::to_string(*asked.best_valid_ppl));
    origin.score_to_beat = *asked.best_valid_ppl;
  }
}

void refuse_fixed_changes(const std::vector<SettingChange>& all, const std::string& run) {
  std::vector<SettingChange> fixed = all;
  std::erase_if(fixed, [](const SettingChange& each) { return each.scope != SettingScope::fixed; });
  if (fixed.empty()) return;
  throw InputError(phrase(
      "the run in {} cannot change its model, split or seed: {}. Leave that out to continue it; "
      "{}; to discard it, add `overwrite`",
      run, describe_changes(fixed), new_run_advice()));
}

/// Sets the run's end from what `init_dir` and `num_epochs` mean together.
void set_end(RunStart& start, const Settings& saved, std::int64_t epochs_done, bool was_finished,
             bool in_place) {
  Settings& settings = start.settings;
  RunOrigin& origin = start.origin;
  const bool given = settings.num_epochs.given();
  const std::int64_t asked = given ? *settings.num_epochs : *Settings().num_epochs;
  if (is_from_this_command(origin)) {
    settings.num_epochs = *saved.num_epochs;
    return;
  }
  if (settings.init_dir->empty()) {
    if (*settings.num_epochs != *saved.num_epochs) origin.more_epochs = 0;
  } else if (!in_place && start.kind == StartKind::resumed) {
    if (given) settings.num_epochs = origin.continued_at_epoch.value() + asked;
  } else if (in_place && given && !was_finished && origin.more_epochs == asked) {
    settings.num_epochs = *saved.num_epochs;
  } else if (given || was_finished) {
    settings.num_epochs = epochs_done + asked;
    origin.more_epochs = given ? asked : 0;
    start.extended = was_finished;
  }
}

/// Without this the run would only find its loss not finite, and blame the learning rate.
void require_finite_weights(const ckpt::Reader& checkpoint) {
  WeightReader reader(checkpoint);
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    if (tensor.role == ckpt::Role::weight || tensor.role == ckpt::Role::average)
      reader.weights(tensor.key);
  }
  reader.require_finite(
      spelled("move that folder out of the run, and any mirror, to go on from the checkpoint "
              "before it, or add `overwrite` "
              "to start again"));
}

/// A model keeps its tokenizer, so a file that holds the same one may have any name, or be gone.
Settings with_tokenizer_of(Settings asked, const SavedModel& model) {
  std::error_code absent;
  if (!has_tokenizer_file(asked) || !fs::exists(*asked.tokenizer, absent)) return asked;
  if (text::load_subwords(*asked.tokenizer) != model.vocabulary) {
    throw InputError(phrase("`tokenizer` {} is not the one that {} was trained with; leave it out",
                            *asked.tokenizer, model.checkpoint.string()));
  }
  asked.tokenizer = *model.settings.tokenizer;
  return asked;
}

void continue_own_run(RunStart& start, const Settings& asked, const std::string& run,
                      bool in_place) {
  const ckpt::Reader& checkpoint = start.checkpoint.value();
  start.origin = RunOrigin::of(checkpoint);
  const bool other_start =
      (!asked.init_model->empty() && !is_recorded_as(*asked.init_model, start.origin.init_model)) ||
      (!asked.init_dir->empty() && !in_place &&
       (!start.origin.continued_at_epoch ||
        !is_recorded_as(*asked.init_dir, start.origin.init_dir)));
  if (start.kind == StartKind::resumed && other_start) {
    throw InputError(
        phrase("{0} already holds a run that did not start from {1}; choose another `output_dir`, "
               "continue that run with `init_dir` {0} alone, or add `overwrite` to discard it",
               run, *asked.init_model + *asked.init_dir));
  }
  const SavedModel model = describe_native_model(checkpoint, Use::weights_only);
  const Settings& saved = model.whole_settings();
  start.settings = resolve_settings(with_tokenizer_of(asked, model), &saved, &start.notices);
  start.vocabulary = model.vocabulary;

  const train::Progress progress = train::saved_progress(checkpoint);
  const std::optional<RunResult> result = read_result(run);
  const bool was_finished = result && result->finished && result->step == progress.step &&
                            progress.reached(*saved.num_epochs, *saved.patience);
  set_end(start, saved, progress.epoch, was_finished, in_place);
  if (start.kind == StartKind::copied) start.origin.continued_at_epoch = progress.epoch;
  start.changes = diff_settings(saved, start.settings);
  refuse_fixed_changes(start.changes, run);
  require_finite_weights(checkpoint);
  if (was_finished && !start.extended &&
      progress.reached(*start.settings.num_epochs, *start.settings.patience)) {
    start.finished = result;
  }
}

Settings with_shape(const Settings& others, const SavedModel& model) {
  Settings settings = model.with_shape(others);
  if (model.vocabulary.unit() == text::Unit::byte) {
    if (!settings.encoding.given()) settings.encoding = Settings::Text::by_default("bytes");
    settings.newlines = Setting<Newlines>::by_default(Newlines::keep);
  }
  return settings;
}

/// tensorflow-char-rnn's command lines say "gru" for the variant of it that its runs hold.
Settings with_cell_of(Settings asked, const SavedModel& model) {
  if (asked.model.given() && describe(*asked.model).name == describe(model.shape.cell).family) {
    asked.model = model.shape.cell;
  }
  return asked;
}

void take_over_run(RunStart& start, const Settings& asked, const std::string& run,
                   const ckpt::Warn& warn) {
  const SavedModel& model = start.weights.emplace(open_unmapped(
      {{.init_dir = run, .vocab_file = *asked.vocab_file, .warn = warn}, Use::training},
      "`init_dir` takes no name map, so give this as `init_model`"));
  const Settings saved = with_shape(model.whole_settings(), model);
  start.settings = resolve_settings(with_cell_of(asked, model), &saved, &start.notices);
  std::vector<SettingChange> known = diff_settings(saved, start.settings);
  std::erase_if(known, [&](const SettingChange& each) { return !each.was_given; });
  refuse_fixed_changes(known, run);
  start.changes = known;
  start.vocabulary = model.vocabulary;
  start.origin.continued_at_epoch = 0;
  if (!asked.init_dir->empty() && asked.num_epochs.given()) {
    start.origin.more_epochs = *asked.num_epochs;
  }
  // With a map that changes no name, what training goes on without is only warned of here too.
  start.best = open_model(
      {{.init_dir = run, .init_map = {{"/", "/"}}, .vocab_file = *asked.vocab_file, .warn = warn}});
}

void start_from_weights(RunStart& start, const Settings& asked, const ckpt::Warn& warn) {
  SavedModel& model =
      start.weights.emplace(open_model({{.checkpoint = *asked.init_model,
                                         .init_map = *asked.init_map,
                                         .vocab_file = *asked.vocab_file,
                                         .warn = warn},
                                        *asked.weights_only ? Use::weights_only : Use::training}));
  if (asked.tie_weights.given()) {
    model.set_tied(*asked.tie_weights && model.can_tie());
  } else if (model.can_tie() && !model.shape.tied) {
    warn(phrase(
        "{} ties its embedding to its output; without `tie_weights`, cairnn trains them apart",
        model.checkpoint.string()));
  }
  Settings shape = with_shape({}, model);
  shape.examples = shape.examples.by_default(*model.settings.examples);
  if (model.learning_rate && !asked.learning_rate.given()) {
    shape.learning_rate = Settings::Number::by_default(*model.learning_rate);
    warn(phrase("going on at the learning rate of {}, {}; `learning_rate` sets another",
                *asked.init_model, *shape.learning_rate));
  }
  start.settings = resolve_settings(with_tokenizer_of(with_cell_of(asked, model), model), &shape,
                                    &start.notices);
  start.vocabulary = model.vocabulary;
  start.origin.init_model = *asked.init_model;

  const bool in_part = !asked.init_map->empty() || *asked.restore == ckpt::RestoreMode::partial;
  std::vector<SettingChange> reshaped = diff_settings(shape, start.settings);
  std::erase_if(reshaped, [&](const SettingChange& each) {
    return !each.was_given || (in_part && each.name == "num_layers");
  });
  if (!reshaped.empty()) {
    throw InputError(phrase(
        "{} has another shape: {}. Leave that out; only `num_layers` may differ, with `restore` "
        "partial or `init_map`",
        *asked.init_model, describe_changes(reshaped)));
  }
  const ModelShape target = CharModel(start.settings, model.shape.vocab_size).shape();
  const ParameterShapes kept = parameter_shapes(target);
  std::vector<std::string> dropped;
  for (const auto& [path, parameter] : model.parameters) {
    if (std::ranges::count(kept, path, &ParameterShapes::value_type::first) == 0)
      dropped.push_back(path);
  }
  for (const std::string& path : dropped) model.parameters.erase(path);
  if (!dropped.empty()) {
    warn(phrase("`num_layers` {} leaves out {} of {}", *start.settings.num_layers,
                text::some_names(dropped), *asked.init_model));
  }
  if (const auto absent = model.absent_parameters(target); !absent.empty()) {
    const std::string lack =
        fmt::format("{} gives no weights for {}", *asked.init_model, fmt::join(absent, ", "));
    if (!in_part)
      throw InputError(lack + spelled("; add `restore` partial to initialise them anew"));
    warn(lack + ", which keep their initial values");
  }
}

void start_anew(RunStart& start, const Settings& asked, const std::string& folder,
                const ckpt::Warn& warn) {
  const std::optional<RunResult> result = read_result(folder);
  if (!start.overwrite && result && !result->latest_model.empty()) {
    throw InputError(phrase(
        "the run in {} has lost its checkpoints: {} is gone. Put them back, or add `overwrite` to "
        "start again",
        folder, result->latest_model.string()));
  }
  if (!asked.init_dir->empty() ||
      (!start.overwrite && asked.init_model->empty() && ckpt::has_tensorflow_checkpoints(folder))) {
    const std::string run = asked.init_dir->empty() ? folder : *asked.init_dir;
    if (!ckpt::has_own_checkpoints(run) || (same_place(run, folder) && start.store)) {
      start.kind = StartKind::taken_over;
      return take_over_run(start, asked, run, warn);
    }
    start.kind = StartKind::copied;
    // That run may still be training, and its best must not be from after the copy.
    start.copied_best = ckpt::Reader::open(run, {.prefer_best = true, .warn = warn});
    start.checkpoint =
        ckpt::Reader::open(run, {.replica_loss = *asked.restore == ckpt::RestoreMode::strict
                                                     ? ckpt::ReplicaLoss::damages
                                                     : ckpt::ReplicaLoss::tolerated,
                                 .warn = warn});
    return continue_own_run(start, asked, run, false);
  }
  if (!asked.init_model->empty()) return start_from_weights(start, asked, warn);
  start.settings = resolve_settings(asked, nullptr, &start.notices);
  if (has_tokenizer_file(asked)) start.vocabulary = load_tokenizer(*asked.tokenizer);
  if (asked.vocab_file->empty()) return;
  start.vocabulary = load_vocabulary(*asked.vocab_file, *start.settings.encoding);
  if (has_subwords(asked) || !start.vocabulary->subword_model().empty()) {
    throw InputError(
        spelled("`vocab_file` numbers characters; for subwords, give only `tokenizer`"));
  }
}

}  // namespace

RunStart find_start(const Settings& asked, const train::ReplicaGroup& replicas, bool handle_signals,
                    logs::Console& console) {
  const bool continues = !asked.init_dir->empty();
  const std::string folder =
      continues && !asked.output_dir.given() ? *asked.init_dir : *asked.output_dir;
  const bool in_place = continues && same_place(folder, *asked.init_dir);
  if (fs::exists(folder) && !fs::is_directory(folder)) {
    throw InputError(fmt::format("{} is a file, but a run needs a folder", folder));
  }
  if (continues) require_run_folder("`init_dir`", *asked.init_dir);
  require_run_folder("`output_dir`", folder);
  refuse_folder_of_texts(asked, folder);
  require_restarter(asked);
  if (*asked.overwrite && in_place) {
    throw InputError(
        spelled("`overwrite` would discard the run that `init_dir` continues; leave it out"));
  }
  RunStart start;
  if (!asked.mirror->empty())
    start.store = open_with_mirror(asked, folder, replicas, handle_signals, console);
  start.overwrite = *asked.overwrite && !is_requeued_job() && !has_saved_before_restart(folder);
  if (*asked.overwrite && is_requeued_job())
    console.info(spelled("this job was requeued: ignoring `overwrite`"));
  if (fs::exists(folder)) start.folder_as_found.emplace(folder);
  std::string why_read_only;
  if (ckpt::has_own_checkpoints(folder)) {
    try {
      if (!start.store) start.store = std::make_unique<train::RunStore>(folder, console.warner());
    } catch (const ckpt::IoError& error) {
      // A finished run is only read, so it may be an archived one or a colleague's.
      const int code = error.code();
      if (start.overwrite || (code != EACCES && code != EROFS && code != EPERM)) throw;
      why_read_only = error.what();
      start.checkpoint = ckpt::Reader::open(folder, {.warn = console.warner()});
    }
    if (start.store && !start.overwrite)
      start.checkpoint = start.store->manager().open_latest(*asked.restore);
  }
  if (start.checkpoint) {
    start.kind = StartKind::resumed;
    continue_own_run(start, asked, folder, in_place);
    if (!start.store && !start.finished) {
      throw Error(phrase(
          "{1}. To train on, make {0} writable, or give it as `init_dir` with another `output_dir`",
          folder, why_read_only));
    }
  } else {
    if (continues && !fs::is_directory(*asked.init_dir)) {
      throw InputError(phrase("`init_dir` {} is not a run folder{}", *asked.init_dir,
                              fs::exists(*asked.init_dir) ? "" : ": it does not exist"));
    }
    start_anew(start, asked, folder, console.warner());
    if (continues && !in_place) start.origin.init_dir = *asked.init_dir;
  }
  if (*asked.reset_decay && is_requeued_job()) {
    start.settings.reset_decay = false;
    console.info(spelled("this job was requeued: ignoring `reset_decay`"));
  }
  join_attempts(start.settings, start.origin);
  start.settings.output_dir = folder;
  note_best_so_far(start, asked, console.warner());
  if (start.overwrite) refuse_overwriting_sources(start);
  return start;
}

void accept_corpus(RunStart& start, const text::Corpus& corpus) {
  if (start.folder_as_found) start.folder_as_found->check();
  const Settings& settings = start.settings;
  const bool other_text = start.checkpoint ? corpus.fingerprint() != start.origin.corpus_fingerprint
                                           : start.kind == StartKind::taken_over &&
                                                 corpus.vocabulary() != start.vocabulary;
  // The misreading kept the text's length.
  if (const std::string_view cause = text::former_misreading(*settings.encoding);
      other_text && !cause.empty() && corpus.size() == start.origin.corpus_size) {
    const std::string run = settings.init_dir->empty() ? *settings.output_dir : *settings.init_dir;
    throw InputError(phrase(
        "{} no longer gives the text that the run in {} was trained on: {}. To go on from its "
        "weights, with the right text, use `init_model` {} `data_file` {} `encoding` {} and "
        "another `output_dir`",
        settings.text("data_file"), run, cause, text::shell_word(run),
        text::shell_word(settings.data_file->front()), *settings.encoding));
  }
  if (other_text) {
    throw InputError(phrase(
        "{} is not the corpus that the run in {} was trained on. Give that one as `data_file`, "
        "with the same {}`encoding` and `newlines`, to continue it; {}",
        settings.text("data_file"),
        settings.init_dir->empty() ? *settings.output_dir : *settings.init_dir,
        settings.valid_file->empty() && settings.test_file->empty()
            ? ""
            : spelled("`valid_file`, `test_file`, "),
        new_run_advice()));
  }
  std::vector<SettingChange> unused = start.changes;
  std::erase_if(unused, [](const SettingChange& each) { return each.scope != SettingScope::free; });
  if (start.finished && !unused.empty()) {
    throw InputError(phrase(
        "the run in {0} is finished, so it would never use {1}. To train on, use `init_dir` {0} "
        "`num_epochs` N; {2}; to discard it, add `overwrite`",
        *settings.output_dir, describe_changes(unused), new_run_advice()));
  }
  if (start.best) start.best->ids_for({corpus.vocabulary(), *settings.examples});
  start.origin.corpus_fingerprint = corpus.fingerprint();
  start.origin.corpus_size = corpus.size();
}

}  // namespace cairnn::lm
