// Finds a PyTorch model in a checkpoint, and which of Adam's numbered states belongs to each
// tensor.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cairnn/core/error.h"
#include "lm/import/foreign_model.h"

namespace cairnn::lm {
namespace {

/// The dictionaries around the state_dict that has recurrent weights.
std::string find_container(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  std::set<std::string> found;
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    if (!tensor.key.ends_with("weight_hh_l0") && !tensor.key.ends_with("weight_hh")) continue;
    const std::size_t scope_end = tensor.key.find_last_of("./");
    const std::string scope = tensor.key.substr(0, scope_end == std::string::npos ? 0 : scope_end);
    found.insert(scope.substr(0, scope.rfind('/') + 1));
  }
  if (found.size() < 2) return found.empty() ? "" : *found.begin();
  for (const std::string& container : found) {
    for (const auto& [source, target] : request.name_map) {
      if (!container.empty() && source.starts_with(container)) return container;
    }
  }
  std::string chosen = *found.begin();
  for (const char* usual : {"net/", "model_state_dict/", "state_dict/", "model/", "model1/"}) {
    if (found.contains(usual)) chosen = usual;
  }
  warn_of(request, fmt::format("{} holds the models {}; taking {}, unless the sources of "
                               "--init_map start with another",
                               checkpoint.path().string(), fmt::join(found, ", "), chosen));
  return chosen;
}

/// A number that is saved as a Python value or, by later versions, as a tensor.
std::optional<double> saved_number(const ckpt::Reader& checkpoint, const std::string& key) {
  if (const auto found = checkpoint.scalars().find(key); found != checkpoint.scalars().end()) {
    if (const auto* real = std::get_if<double>(&found->second)) return *real;
    if (const auto* whole = std::get_if<std::int64_t>(&found->second)) return *whole;
  }
  const ckpt::TensorInfo* tensor = checkpoint.find(key);
  if (tensor == nullptr || !tensor->shape.empty()) return {};
  return checkpoint.load(key).to_doubles().at(0);
}

/// The keys of each module's parameters, in the order that it registers them.
std::vector<std::vector<std::string>> parameters_by_module(const KeyOfPath& keys) {
  std::vector<std::vector<std::string>> modules(3);
  const auto add = [&](std::size_t module, const std::string& path) {
    if (keys.contains(path)) modules[module].push_back(keys.at(path));
  };
  add(0, "embedding/weight");
  for (int layer = 0; keys.contains(fmt::format("rnn/weight_ih_l{}", layer)); ++layer) {
    for (const char* name : {"weight_ih", "weight_hh", "bias_ih", "bias_hh"}) {
      add(1, fmt::format("rnn/{}_l{}", name, layer));
    }
  }
  add(2, "output/weight");
  add(2, "output/bias");
  return modules;
}

/// A torch.optim state_dict, whose keys start with `scope`.
class SavedOptimizer {
 public:
  SavedOptimizer(const ckpt::Reader& checkpoint, std::string scope)
      : checkpoint_(checkpoint), scope_(std::move(scope)) {
    for (int group = 0;; ++group) {
      const auto ids =
          checkpoint.scalars().find(fmt::format("{}param_groups/{}/params", scope_, group));
      if (ids == checkpoint.scalars().end()) break;
      if (const auto* list = std::get_if<std::vector<std::int64_t>>(&ids->second)) {
        for (const auto id : *list) states_.push_back(fmt::format("{}state/{}/", scope_, id));
      }
    }
  }

  /// The states are numbered in the order of model.parameters(). That depends on the order in which
  /// the model made its three modules, and the shapes tell which it was. Empty if none fits.
  std::map<std::string, std::string> state_of_key(const Offer& offer,
                                                  const KeyOfPath& keys_of_paths) const {
    const auto modules = parameters_by_module(keys_of_paths);
    std::vector<int> order = {0, 1, 2};
    do {
      std::vector<std::string> keys;
      for (const int module : order)
        keys.insert(keys.end(), modules[module].begin(), modules[module].end());
      if (keys.size() != states_.size()) break;
      std::map<std::string, std::string> matched;
      bool fits = true;
      for (std::size_t i = 0; i < keys.size(); ++i) {
        const ckpt::TensorInfo* first = checkpoint_.find(states_[i] + "exp_avg");
        const ckpt::TensorInfo* second = checkpoint_.find(states_[i] + "exp_avg_sq");
        if (first == nullptr || second == nullptr) continue;  // frozen, or not Adam
        fits &= first->shape == offer.tensors.at(keys[i]).shape && second->shape == first->shape;
        matched[keys[i]] = states_[i];
      }
      if (fits) return matched;
    } while (std::ranges::next_permutation(order).found);
    return {};
  }

  std::optional<double> setting(const std::string& name) const {
    return saved_number(checkpoint_, scope_ + "param_groups/0/" + name);
  }

  void warn_of_other_settings(const ModelRequest& request) const {
    std::string other;
    for (const auto& [name, ours] : {std::pair{"betas/0", 0.9},
                                     {"betas/1", 0.999},
                                     {"eps", 1e-8},
                                     {"weight_decay", 0},
                                     {"amsgrad", 0}}) {
      const double theirs = setting(name).value_or(ours);
      if (theirs != ours) other += fmt::format("{}{} {}", other.empty() ? "" : ", ", name, theirs);
    }
    if (other.empty()) return;
    warn_of(request, fmt::format("{} was trained with {}, which does not carry over",
                                 checkpoint_.path().string(), other));
  }

 private:
  const ckpt::Reader& checkpoint_;
  std::string scope_;
  std::vector<std::string> states_;
};

/// That of the model's number comes first, as "optimizer1" does for "model1".
std::vector<std::string> optimizer_scopes(const ckpt::Reader& checkpoint,
                                          const std::string& container) {
  constexpr std::string_view kMark = "param_groups/0/params";
  std::vector<std::string> scopes;
  for (const auto& [key, value] : checkpoint.scalars()) {
    if (key.ends_with(kMark)) scopes.push_back(key.substr(0, key.size() - kMark.size()));
  }
  if (container.starts_with("model")) {
    std::stable_partition(scopes.begin(), scopes.end(), [&](const std::string& scope) {
      return scope == "optimizer" + container.substr(5);
    });
  }
  return scopes;
}

void offer_adam_state(const ckpt::Reader& checkpoint, const ModelRequest& request, Offer& offer) {
  const std::vector<std::string> scopes = optimizer_scopes(checkpoint, offer.container);
  // A map that covers the model knows the order of its layers better than a guess does.
  KeyOfPath keys = guessed_keys(offer);
  if (const KeyOfPath mapped = mapped_keys(offer, request, checkpoint.path());
      mapped.size() >= keys.size()) {
    keys = mapped;
  }
  for (const std::string& scope : scopes) {
    const SavedOptimizer optimizer(checkpoint, scope);
    const auto states = optimizer.state_of_key(offer, keys);
    if (states.empty()) continue;
    const double updates = saved_number(checkpoint, states.begin()->second + "step").value_or(0);
    if (!(updates >= 1 && updates < 1e18)) continue;
    offer.adam_updates = static_cast<std::int64_t>(updates);
    for (const auto& entry : states) {
      offer.tensors.at(entry.first).load = [&checkpoint, key = entry.first, state = entry.second] {
        return SavedParameter{load_as_floats(checkpoint, key),
                              load_as_floats(checkpoint, state + "exp_avg"),
                              load_as_floats(checkpoint, state + "exp_avg_sq")};
      };
    }
    const double rate = optimizer.setting("lr").value_or(0);
    if (rate > 0 && std::isfinite(rate)) offer.learning_rate = rate;
    return optimizer.warn_of_other_settings(request);
  }
  if (scopes.empty()) return;
  warn_of(request, fmt::format("the optimizer in {} is not an Adam whose state lines up with the "
                               "model's parameters, so Adam starts afresh",
                               checkpoint.path().string()));
}

}  // namespace

Offer pytorch_offer(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  Offer offer{.container = find_container(checkpoint, request)};
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    offer.tensors[tensor.key] = {tensor.shape, [&checkpoint, key = tensor.key] {
                                   return SavedParameter{load_as_floats(checkpoint, key)};
                                 }};
    // At the top level, a lone number is more likely a loss than a part of the model.
    const bool is_record = offer.container.empty() && tensor.shape.empty();
    if (tensor.key.starts_with(offer.container) && !is_record &&
        tensor.key.find('/', offer.container.size()) == std::string::npos) {
      offer.members.push_back(tensor.key);
    }
  }
  if (request.use == Use::training) {
    offer_adam_state(checkpoint, request, offer);
    offer.step = checkpoint.step().value_or(offer.adam_updates);
  }
  return offer;
}

void require_tanh(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  bool known = false;
  for (const auto& [key, value] : checkpoint.scalars()) {
    const auto* word = std::get_if<std::string>(&value);
    if (word == nullptr) continue;
    const bool is_setting = key.ends_with("nonlinearity");
    if (*word == "RNN_RELU" || (is_setting && *word == "relu")) {
      throw InputError(fmt::format(
          "{}: {} is {}, but cairnn's plain cell uses tanh, so these weights would compute "
          "something else; 'cairnn ckpt convert' extracts them",
          checkpoint.path().string(), key, *word));
    }
    known |= *word == "RNN_TANH" || (is_setting && *word == "tanh");
  }
  if (known) return;
  warn_of(request, fmt::format("{} does not record its nonlinearity; taking it to be tanh, "
                               "PyTorch's default",
                               checkpoint.path().string()));
}

}  // namespace cairnn::lm
