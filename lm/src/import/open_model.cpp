// Imports a model, or explains a refusal. A map is suggested only once it has loaded.

#include "import/open_model.h"

#include <algorithm>

#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "cairnn/text/printable.h"
#include "cairnn/text/shell_word.h"
#include "import/native.h"
#include "import/offer.h"
#include "settings/tokenizer_choice.h"

namespace cairnn::lm {
namespace {

Offer native_offer(WeightReader& reader, const ModelRequest& request) {
  const SavedModel native = describe_native_model(reader.checkpoint(), request.use);
  Offer offer{.cell = native.shape.cell, .step = native.step, .adam_updates = native.adam_updates};
  for (const auto& each : parameter_shapes(native.shape)) {
    offer.tensors[each.first] = {
        each.second, std::bind_front(read_native_parameter, std::ref(reader), request.use,
                                     each.first, each.second)};
  }
  if (native.shape.tied) offer.tensors[kOutputWeight] = offer.tensors.at(kEmbeddingWeight);
  return offer;
}

Offer make_offer(WeightReader& reader, const ModelRequest& request) {
  const ckpt::Reader& checkpoint = reader.checkpoint();
  if (is_native_model(checkpoint)) return native_offer(reader, request);
  if (tensorflow_program(checkpoint)) return tensorflow_offer(reader, request);
  if (checkpoint.format() == "tensorflow" && request.init_map.empty()) {
    refuse_tensorflow_model(checkpoint);
  }
  return pytorch_offer(reader, request);
}

void describe_remapped(const ckpt::Reader& checkpoint, const ModelRequest& request,
                       SavedModel& model) {
  const SavedModel native = describe_native_model(checkpoint, request.use);
  const bool bytes = native.vocabulary.unit() == text::Unit::byte;
  model.settings = native.settings;
  model.settings_fault = native.settings_fault;
  model.vocabulary = request.vocab_file.empty()
                         ? native.vocabulary
                         : load_vocabulary(request.vocab_file, bytes ? "bytes" : "utf-8");
}

/// The shapes alone tell neither a plain cell's nonlinearity nor which GRU it is.
void settle_cell(const ckpt::Reader& checkpoint, const ModelRequest& request, SavedModel& model) {
  const Setting<Cell>& recorded = model.settings.model;
  Cell& cell = model.shape.cell;
  const auto looks_alike = [&](const CellDescription& other) {
    return other.gates == describe(cell).gates && other.vectors.empty() &&
           !describe(cell).torch_module.empty();
  };
  if (recorded.given() && looks_alike(describe(*recorded))) {
    cell = *recorded;
  } else if (describe(cell).gates == 1 && !tensorflow_program(checkpoint)) {
    cell = plain_cell_of(checkpoint, request);
  }
  model.settings.model = cell;
}

/// Makes the settings agree with the vocabulary and the weights, which may have come without them.
void settle_language(const ModelRequest& request, SavedModel& model) {
  Settings& settings = model.settings;
  const text::Vocabulary& vocabulary = model.vocabulary;
  if (vocabulary.subword_model().empty() == has_subwords(settings))
    settings.tokenizer = has_subwords(settings) ? "chars" : request.vocab_file.string();
  if (!settings.examples.given() && vocabulary.find(text::kEndOfExample))
    settings.examples = vocabulary.find(U'\n') ? text::Examples::files : text::Examples::lines;
  if (*settings.examples != text::Examples::none && !vocabulary.end_of_example()) {
    throw InputError(phrase(R"({} is a model of examples, so its `vocab_file` needs "</s>")",
                            model.checkpoint.string()));
  }
  model.set_tied(*settings.tie_weights && model.can_tie());
}

Assembled import_model(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  WeightReader reader(checkpoint);
  Assembled found = assemble(make_offer(reader, request), reader, request);
  SavedModel& model = found.model;
  if (is_native_model(checkpoint)) {
    describe_remapped(checkpoint, request, model);
  } else {
    read_run_files(checkpoint, request, found);
    settle_cell(checkpoint, request, model);
  }
  if (model.vocabulary.size() != model.shape.vocab_size) {
    throw InputError(
        phrase("{} is a model of {} characters, but its vocabulary has {}; give the right one as "
               "`vocab_file`",
               checkpoint.path().string(), model.shape.vocab_size, model.vocabulary.size()));
  }
  settle_language(request, model);
  return found;
}

/// Whether the line would come back as it is from a message, a shell and the parser of flags.
bool can_be_pasted(const NameMap::value_type& line) {
  const std::string& source = line.first;
  return !source.starts_with('-') && source.find('=') == std::string::npos &&
         text::printable(source) == source;
}

bool is_of_quantized_module(std::string_view key) {
  return key.find("_packed_params") != key.npos || key.find("_all_weight_values") != key.npos;
}

std::string what_it_has(const Offer& offer) {
  std::vector<std::string> names;
  for (const auto& [key, tensor] : offer.tensors) {
    if (key.starts_with(offer.container)) names.push_back(key);
  }
  return phrase(
      "It has {} ('cairnn ckpt show' lists all); a character model has embedding.weight (or "
      "one-hot input), rnn.weight_ih_l0 and the rest of torch.nn.LSTM's, output.weight and "
      "output.bias, and `init_map` SRC=DST gives them those names",
      names.empty() ? "no tensors" : text::some_names(names));
}

/// What is lacking may be among that.
std::string what_was_left_out(const ckpt::Reader& checkpoint) {
  std::vector<std::string> parts;
  for (const ckpt::LeftOut& part : checkpoint.left_out()) {
    if (part.may_hold_tensors) parts.push_back(fmt::format("{} ({})", part.name, part.reason));
  }
  return parts.empty() ? "" : fmt::format("Not read: {}. ", text::some_names(parts));
}

/// The sentence to follow `problem`.
std::string mapping_advice(const ckpt::Reader& checkpoint, const ModelRequest& request,
                           const std::string& problem) {
  ModelRequest trial = request;
  trial.warn = {};
  trial.use = Use::weights_only;
  WeightReader reader(checkpoint);
  const Offer offer = make_offer(reader, trial);
  for (const auto& [key, tensor] : offer.tensors) {
    if (!key.starts_with(offer.container) || !is_of_quantized_module(key)) continue;
    return key +
           " is of a quantized module, which cairnn cannot run; save the model before it is "
           "quantized";
  }
  if (guess_scopes(offer).has_uneven_layers) {
    return "Its recurrent layers differ in hidden size, and all of cairnn's have the same, so no "
           "map can make it load";
  }
  GuessedMap guess = guess_map(offer, request);
  if (guess.lines.empty() || !std::ranges::all_of(guess.lines, can_be_pasted)) {
    return what_it_has(offer);
  }
  trial.use = request.use;
  trial.init_map = guess.lines;
  try {
    for (std::string& difference : import_model(checkpoint, trial).differences) {
      guess.doubts.push_back(std::move(difference));
    }
  } catch (const NoVocabulary&) {
    guess.doubts.emplace_back(spelled("it also needs a `vocab_file`"));
  } catch (const InputError& error) {
    if (std::string_view(error.what()).ends_with(problem)) return what_it_has(offer);
    return fmt::format("The names that its shapes suggest do not load either: {}", error.what());
  }
  std::string advice = "By the shapes";
  for (const std::string& doubt : guess.doubts) advice += " (" + doubt + ")";
  advice += request.init_map.empty() ? ", this would fit:" : ", this would fit instead:";
  for (const auto& [source, target] : guess.lines) {
    advice += spelled(" `init_map` ") + text::shell_word(fmt::format("{}={}", source, target));
  }
  return advice;
}

SavedModel read_foreign_model(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  Assembled found;
  try {
    found = import_model(checkpoint, request);
  } catch (const NameMismatch& error) {
    throw NameMismatch(fmt::format("{}. {}{}", error.what(), what_was_left_out(checkpoint),
                                   mapping_advice(checkpoint, request, error.what())));
  }
  if (found.differences.empty()) return std::move(found.model);
  // Only training can make up for a difference. The map /=/ changes no name, so it loads too.
  const std::string problem =
      fmt::format("{}: {}, so its scores may differ from the original's",
                  checkpoint.path().string(), fmt::join(found.differences, ", and "));
  if (request.use == Use::scoring && request.init_map.empty()) {
    throw NameMismatch(problem + spelled("; to use it all the same, add `init_map` /=/"));
  }
  warn_of(request, problem);
  return std::move(found.model);
}

}  // namespace

ckpt::Reader open_checkpoint(const ModelRequest& request) {
  ckpt::Reader checkpoint =
      ckpt::Reader::open(request.checkpoint.empty() ? request.init_dir : request.checkpoint,
                         {.prefer_best = request.use == Use::scoring, .warn = request.warn});
  if (request.use == Use::scoring && request.checkpoint.empty() &&
      checkpoint.format() == "tensorflow") {
    return open_recorded_best(request.init_dir).value_or(checkpoint);
  }
  return checkpoint;
}

SavedModel open_model(const ModelRequest& request) {
  const ckpt::Reader checkpoint = open_checkpoint(request);
  const bool as_saved = request.init_map.empty() && request.vocab_file.empty();
  return as_saved && is_native_model(checkpoint) ? read_native_model(checkpoint, request.use)
                                                 : read_foreign_model(checkpoint, request);
}

}  // namespace cairnn::lm
