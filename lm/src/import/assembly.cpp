// Takes the tensors that a request maps, and works out the model that they belong to.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cairnn/core/cell.h"
#include "cairnn/text/printable.h"
#include "import/offer.h"

namespace cairnn::lm {
namespace {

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
    for (const auto& [path, key] : mapped_) {
      const std::string& refusal = offer.tensors.at(key).refusal;
      if (!refusal.empty()) throw InputError(fmt::format("{}: {} {}", origin_, key, refusal));
    }
    shape_ = infer_shape();
    KeyOfPath surplus = mapped_;
    std::vector<std::string> lacking;
    for (const auto& [path, wanted] : parameter_shapes(shape_)) {
      if (surplus.erase(path) > 0) {
        require_shape(path, wanted);
      } else if (is_omitted_bias(path)) {
        omitted_biases_[path] = wanted[0];
      } else if (is_required(request, path)) {
        lacking.push_back(path);
      }
    }
    if (!lacking.empty()) refuse_names(fmt::format("{}", fmt::join(lacking, ", ")));
    if (!surplus.empty()) {
      const auto& [path, key] = *surplus.begin();
      throw NameMismatch(fmt::format("{}: {} would be {}, but the layers end after l{}", origin_,
                                     key, path, shape_.num_layers - 1));
    }
  }

  Assembled load(WeightReader& reader) const {
    SavedModel model{.checkpoint = origin_, .shape = shape_, .step = offer_.step};
    for (const auto& [path, key] : mapped_) {
      const SavedParameter& loaded = model.parameters[path] = offer_.tensors.at(key).load();
      if (loaded.first_moment.empty()) continue;
      model.adam_updates = offer_.adam_updates;
      model.learning_rate = offer_.learning_rate;
    }
    reader.require_finite();
    for (const auto& [path, size] : omitted_biases_) model.parameters[path].values.resize(size);
    if (const auto others = unused(offer_.bystanders, model); !others.empty()) {
      warn_of(request_, fmt::format("{} also holds {}; taking that to be no part of the model",
                                    origin_, text::some_names(others)));
    }
    std::vector<std::string> differences = offer_.differences;
    if (const auto unknown = unused(offer_.members, model); !unknown.empty()) {
      differences.push_back("a character model has no place for " + text::some_names(unknown));
    }
    return {std::move(model), std::move(differences)};
  }

 private:
  [[noreturn]] void refuse_names(const std::string& lacking) const {
    if (request_.init_map.empty()) {
      throw NameMismatch(fmt::format("{} has nothing under the name of {}", origin_,
                                     mapped_.empty() ? "any of the model's parameters" : lacking));
    }
    throw NameMismatch(
        fmt::format("with this map, {} has nothing under the name of {}", origin_, lacking));
  }

  void require_shape(const std::string& path, const ckpt::Shape& wanted) const {
    const std::string& key = known_.at(path);
    const ckpt::Shape& shape = offer_.tensors.at(key).shape;
    if (shape == wanted) return;
    throw NameMismatch(fmt::format("{}: {} is {}, but as {} it would have to be {}", origin_, key,
                                   ckpt::shape_text(shape), path, ckpt::shape_text(wanted)));
  }

  const ckpt::Shape& matrix(const std::string& path) const {
    if (!known_.contains(path)) refuse_names(path);
    const ckpt::Shape& shape = offer_.tensors.at(known_.at(path)).shape;
    if (shape.size() == 2 && shape[0] > 0 && shape[1] > 0) return shape;
    throw NameMismatch(fmt::format("{}: {} is {}, but as {} it would have to be a matrix", origin_,
                                   known_.at(path), ckpt::shape_text(shape), path));
  }

  ModelShape infer_shape() const {
    const ckpt::Shape& recurrent = matrix("rnn/weight_hh_l0");
    const std::string& key = known_.at("rnn/weight_hh_l0");
    const std::int64_t gates = recurrent[0] % recurrent[1] == 0 ? recurrent[0] / recurrent[1] : 0;
    const auto* by_gates = std::ranges::find_if(kCells, [&](const CellDescription& cell) {
      return cell.gates == gates && !cell.torch_module.empty();
    });
    const bool projected = offer_.tensors.contains(sibling(key, "weight_hr_l0"));
    if (by_gates == kCells.end() || projected || offer_.tensors.contains(key + "_reverse")) {
      throw InputError(
          fmt::format("{}: {} is not that of a plain RNN, GRU or LSTM; a character model has no "
                      "bidirectional or projected layers",
                      origin_, key));
    }
    ModelShape shape{.cell = offer_.cell.value_or(by_gates->cell),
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
    if (at == std::string::npos || known_.contains(path)) return false;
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

  std::vector<std::string> unused(std::vector<std::string> keys, const SavedModel& model) const {
    const std::set<std::string> taken = known_keys();
    std::erase_if(keys, [&](const std::string& key) {
      return taken.contains(key) || repeats_embedding(key, model);
    });
    return keys;
  }

  /// A wrapper that holds the embedding, such as fastai's dropout, saves it a second time.
  bool repeats_embedding(const std::string& key, const SavedModel& model) const {
    const auto embedding = model.parameters.find("embedding/weight");
    const auto tensor = offer_.tensors.find(key);
    return embedding != model.parameters.end() && tensor != offer_.tensors.end() &&
           key.ends_with("weight") && key.find("emb") != std::string::npos &&
           tensor->second.refusal.empty() &&
           tensor->second.shape == ckpt::Shape{shape_.vocab_size, shape_.embedding_size} &&
           tensor->second.load().values == embedding->second.values;
  }

  const Offer& offer_;
  const ModelRequest& request_;
  std::string origin_;
  KeyOfPath mapped_;
  KeyOfPath known_;
  ModelShape shape_;
  std::map<std::string, std::int64_t> omitted_biases_;
};

}  // namespace

Assembled assemble(const Offer& offer, WeightReader& reader, const ModelRequest& request) {
  return ModelAssembly(offer, request, reader.checkpoint().path()).load(reader);
}

}  // namespace cairnn::lm
