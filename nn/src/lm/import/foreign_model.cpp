#include "lm/import/foreign_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "cairnn/core/error.h"
#include "graph/layout.h"

namespace cairnn::lm {
namespace {

Offer native_offer(const SavedModel& native) {
  Offer offer{.cell = native.shape.cell, .step = native.step, .adam_updates = native.adam_updates};
  const CharModel described(native.shape);
  const Layout layout(described);
  for (const Layout::Entry& entry : layout.entries()) {
    const Shape& shape = entry.parameter->shape;
    offer.tensors[entry.path] = {{shape.begin(), shape.end()}, [&native, path = entry.path] {
                                   return native.parameters.at(path);
                                 }};
  }
  return offer;
}

/// Takes the tensors that the request maps, and works out the model that they belong to.
class ModelAssembly {
 public:
  ModelAssembly(const Offer& offer, const ModelRequest& request, std::string origin)
      : offer_(offer),
        request_(request),
        origin_(std::move(origin)),
        mapped_(mapped_keys(offer, request, origin_)),
        known_(mapped_) {
    // What a map leaves out still tells the model's shape.
    const std::set<std::string> taken = known_keys();
    for (const auto& [path, key] : guessed_keys(offer)) {
      if (!taken.contains(key)) known_.emplace(path, key);
    }
    shape_ = infer_shape();
    const CharModel described(shape_);
    const Layout layout(described);
    std::vector<std::string> lacking;
    for (const Layout::Entry& entry : layout.entries()) {
      const ckpt::Shape wanted(entry.parameter->shape.begin(), entry.parameter->shape.end());
      if (mapped_.contains(entry.path)) {
        require_shape(entry.path, wanted);
      } else if (is_omitted_bias(entry.path)) {
        omitted_biases_[entry.path] = wanted[0];
      } else if (is_required(request, entry.path)) {
        lacking.push_back(entry.path);
      }
    }
    if (!lacking.empty()) refuse_names(fmt::format("{}", fmt::join(lacking, ", ")));
    for (const auto& [path, key] : mapped_) {
      if (std::ranges::count(layout.entries(), path, &Layout::Entry::path) > 0) continue;
      throw InputError(fmt::format("{}: {} would be {}, but the layers end after l{}", origin_, key,
                                   path, shape_.num_layers - 1));
    }
  }

  const ModelShape& shape() const { return shape_; }

  void fill(SavedModel& model) const {
    if (model.vocabulary.size() != shape_.vocab_size) {
      throw InputError(fmt::format(
          "{} is a model of {} characters, but its vocabulary has {}; give the right one as "
          "--vocab_file",
          origin_, shape_.vocab_size, model.vocabulary.size()));
    }
    model.shape = shape_;
    model.step = offer_.step;
    for (const auto& [path, key] : mapped_) {
      const SavedParameter& loaded = model.parameters[path] = offer_.tensors.at(key).load();
      if (loaded.first_moment.empty()) continue;
      model.adam_updates = offer_.adam_updates;
      model.learning_rate = offer_.learning_rate;
    }
    for (const auto& [path, size] : omitted_biases_) model.parameters[path].values.resize(size);
    report_unknown_layers();
    warn_of_tied_weights(model);
  }

 private:
  [[noreturn]] void refuse_names(const std::string& lacking) const {
    throw InputError(fmt::format("{} has nothing under the name of {}. {}", origin_,
                                 mapped_.empty() ? "any of the model's parameters" : lacking,
                                 mapping_advice(offer_)));
  }

  void require_shape(const std::string& path, const ckpt::Shape& wanted) const {
    const std::string& key = known_.at(path);
    const ckpt::Shape& shape = offer_.tensors.at(key).shape;
    if (shape == wanted) return;
    throw InputError(fmt::format("{}: {} is {}, but as {} it would have to be {}. {}", origin_, key,
                                 ckpt::shape_text(shape), path, ckpt::shape_text(wanted),
                                 mapping_advice(offer_)));
  }

  const ckpt::Shape& matrix(const std::string& path) const {
    if (!known_.contains(path)) refuse_names(path);
    const ckpt::Shape& shape = offer_.tensors.at(known_.at(path)).shape;
    if (shape.size() == 2 && shape[0] > 0 && shape[1] > 0) return shape;
    throw InputError(fmt::format("{}: {} is {}, but as {} it would have to be a matrix", origin_,
                                 known_.at(path), ckpt::shape_text(shape), path));
  }

  ModelShape infer_shape() const {
    const ckpt::Shape& recurrent = matrix("rnn/weight_hh_l0");
    const std::string& key = known_.at("rnn/weight_hh_l0");
    const std::int64_t gates = recurrent[0] % recurrent[1] == 0 ? recurrent[0] / recurrent[1] : 0;
    const bool projected = offer_.tensors.contains(sibling(key, "weight_hr_l0"));
    if ((gates != 1 && gates != 3 && gates != 4) || projected ||
        offer_.tensors.contains(key + "_reverse")) {
      throw InputError(fmt::format(
          "{}: {} is not that of a plain RNN, GRU or LSTM; cairnn has no bidirectional or "
          "projected layers",
          origin_, key));
    }
    const Cell by_gates = gates == 1 ? Cell::rnn : gates == 3 ? Cell::gru : Cell::lstm;
    ModelShape shape{.cell = offer_.cell.value_or(by_gates),
                     .vocab_size = matrix("output/weight")[0],
                     .hidden_size = recurrent[1],
                     .num_layers = 1};
    const std::int64_t input = matrix("rnn/weight_ih_l0")[1];
    if (known_.contains("embedding/weight") || input != shape.vocab_size)
      shape.embedding_size = input;
    while (known_.contains(fmt::format("rnn/weight_hh_l{}", shape.num_layers))) ++shape.num_layers;
    return shape;
  }

  static std::string sibling(const std::string& key, std::string_view name) {
    return key.substr(0, key.find_last_of("./") + 1).append(name);
  }

  /// That of a module made with bias=False, which a zero reproduces.
  bool is_omitted_bias(const std::string& path) const {
    const std::size_t at = path.find("bias");
    if (at == std::string::npos) return false;
    const auto weight = mapped_.find(std::string(path).replace(at, 4, "weight"));
    if (weight == mapped_.end()) return false;
    const std::size_t word = weight->second.rfind("weight");
    return word != std::string::npos &&
           !offer_.tensors.contains(std::string(weight->second).replace(word, 6, "bias"));
  }

  std::set<std::string> known_keys() const {
    std::set<std::string> keys;
    for (const auto& [path, key] : known_) keys.insert(key);
    return keys;
  }

  /// Without such a layer the model computes something else, which only training can make up for.
  void report_unknown_layers() const {
    const std::set<std::string> taken = known_keys();
    std::vector<std::string> unknown = offer_.members;
    std::erase_if(unknown, [&](const std::string& key) { return taken.contains(key); });
    if (unknown.empty()) return;
    if (unknown.size() > 8) {
      unknown[7] = fmt::format("and {} more", unknown.size() - 7);
      unknown.resize(8);
    }
    const std::string problem = fmt::format(
        "{}: a character model has no place for {}, so its scores may differ from the original's",
        origin_, fmt::join(unknown, ", "));
    if (request_.use == Use::scoring && request_.name_map.empty()) {
      throw InputError(problem + "; to use it all the same, add --init_map /=/");
    }
    warn_of(request_, problem);
  }

  void warn_of_tied_weights(const SavedModel& model) const {
    const auto embedding = model.parameters.find("embedding/weight");
    const auto output = model.parameters.find("output/weight");
    if (request_.use == Use::scoring || embedding == model.parameters.end() ||
        output == model.parameters.end() || embedding->second.values != output->second.values) {
      return;
    }
    warn_of(request_, origin_ + " ties its embedding to its output; cairnn trains them apart");
  }

  const Offer& offer_;
  const ModelRequest& request_;
  std::string origin_;
  KeyOfPath mapped_;
  KeyOfPath known_;
  ModelShape shape_;
  std::map<std::string, std::int64_t> omitted_biases_;
};

SavedModel remap_native_model(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  const SavedModel native = read_native_model(checkpoint, request);
  SavedModel model{.checkpoint = native.checkpoint,
                   .vocabulary = native.vocabulary,
                   .settings = native.settings};
  if (!request.vocab_file.empty()) {
    const bool bytes = native.vocabulary.unit() == text::Unit::byte;
    model.vocabulary = text::Vocabulary::load(request.vocab_file, bytes ? "bytes" : "utf-8");
  }
  const Offer offer = native_offer(native);
  ModelAssembly(offer, request, checkpoint.path()).fill(model);
  return model;
}

}  // namespace

std::vector<float> load_as_floats(const ckpt::Reader& checkpoint, const std::string& key) {
  const ckpt::DType dtype = checkpoint.tensor(key).dtype;
  if (dtype != ckpt::DType::f32 && dtype != ckpt::DType::f64 && dtype != ckpt::DType::f16 &&
      dtype != ckpt::DType::bf16) {
    throw InputError(
        fmt::format("{}: {} is {}, but a model's weights must be F32, F64, F16 or BF16",
                    checkpoint.path().string(), key, ckpt::dtype_name(dtype)));
  }
  const std::vector<double> values = checkpoint.load(key).to_doubles();
  return {values.begin(), values.end()};
}

void warn_of(const ModelRequest& request, const std::string& text) {
  if (request.warn) request.warn(text);
}

SavedModel read_foreign_model(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  if (is_native_model(checkpoint)) return remap_native_model(checkpoint, request);
  const bool tensorflow = is_tensorflow_char_rnn(checkpoint);
  if (!tensorflow && checkpoint.format() == "tensorflow" && request.name_map.empty()) {
    throw InputError(fmt::format(
        "{} is not a model of tensorflow-char-rnn, which has softmax/softmax_w and cells under "
        "rnn/multi_rnn_cell/; 'cairnn ckpt show' lists its tensors, and 'cairnn ckpt convert' "
        "extracts them",
        checkpoint.path().string()));
  }
  const Offer offer =
      tensorflow ? tensorflow_offer(checkpoint, request) : pytorch_offer(checkpoint, request);
  const ModelAssembly assembly(offer, request, checkpoint.path());
  SavedModel model{.checkpoint = checkpoint.path(), .shape = assembly.shape()};
  read_run_files(checkpoint, request, model);
  assembly.fill(model);

  auto settings = nlohmann::json::parse(model.settings);
  if (model.shape.cell == Cell::rnn && !tensorflow && settings["model"] != "rnn") {
    require_tanh(checkpoint, request);
  }
  if (model.shape.cell == Cell::gru && settings["model"] == "gru_reset_before") {
    model.shape.cell = Cell::gru_reset_before;
  }
  settings["model"] = cell_name(model.shape.cell);
  model.settings = settings.dump();
  return model;
}

}  // namespace cairnn::lm
