// Finds a PyTorch model in a checkpoint, and which of Adam's numbered states belongs to each
// tensor.

#include <algorithm>
#include <cmath>
#include <set>

#include "cairnn/core/phrase.h"
#include "import/offer.h"

namespace cairnn::lm {
namespace {

/// The dictionaries around each state_dict that has recurrent weights.
std::set<std::string> model_containers(const ckpt::Reader& checkpoint) {
  std::set<std::string> plain, reparametrized;
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    const std::string& key = tensor.key;
    if (ckpt::dtype_bits(tensor.dtype) == 0) continue;
    if (key.find("weight_hh", key.rfind('/') + 1) == std::string::npos) continue;
    const std::size_t scope_end = key.find_last_of("./");
    const std::string scope = key.substr(0, scope_end == std::string::npos ? 0 : scope_end);
    const bool is_plain = key.ends_with("weight_hh_l0") || key.ends_with("weight_hh");
    (is_plain ? plain : reparametrized).insert(scope.substr(0, scope.rfind('/') + 1));
  }
  return plain.empty() ? reparametrized : plain;
}

std::string choose_container(const ckpt::Reader& checkpoint, const ModelRequest& request,
                             const std::set<std::string>& found) {
  if (found.size() < 2) return found.empty() ? "" : *found.begin();
  for (const std::string& container : found) {
    for (const auto& [source, target] : request.init_map) {
      if (!container.empty() && source.starts_with(container)) return container;
    }
  }
  std::string chosen = *found.begin();
  for (const char* usual : {"net/", "model_state_dict/", "state_dict/", "model/", "model1/"}) {
    if (found.contains(usual)) chosen = usual;
  }
  warn_of(request, phrase("{} holds the models {}; taking {}, unless the sources of "
                          "`init_map` start with another",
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

/// Returns whether one of the optimizers in `scopes` lines up with the model.
bool offer_adam_state(WeightReader& reader, const ModelRequest& request,
                      const std::vector<std::string>& scopes, Offer& offer) {
  const ckpt::Reader& checkpoint = reader.checkpoint();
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
      offer.tensors.at(entry.first).load = [&reader, key = entry.first, state = entry.second] {
        return SavedParameter{reader.weights(key), reader.moments(state + "exp_avg"),
                              reader.moments(state + "exp_avg_sq")};
      };
    }
    const double rate = optimizer.setting("lr").value_or(0);
    if (rate > 0 && std::isfinite(rate)) offer.learning_rate = rate;
    optimizer.warn_of_other_settings(request);
    return true;
  }
  return false;
}

/// What a program saves beside its model, such as a loss or a generator's state.
bool is_named_as_record(std::string_view key) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"loss", "ppl", "perplexity", "acc", "step", "epoch",
                                              "iter", "lr", "optim", "sched", "rng", "random"},
      [&](std::string_view word) { return key.find(word) != std::string_view::npos; });
}

bool is_named_as_parameter(std::string_view key) {
  return key.ends_with("weight") || key.ends_with("bias");
}

bool names_a_set_of_shards(std::string_view name) {
  return name.find("N-of-") != name.npos || name.find("N_of_") != name.npos;
}

/// Only a whole module records it, in the line that sums up an inner module's settings.
bool has_max_norm(const ckpt::Reader& checkpoint, const std::string& container) {
  return std::ranges::any_of(checkpoint.scalars(), [&](const auto& scalar) {
    const auto* line = std::get_if<std::string>(&scalar.second);
    return line != nullptr && scalar.first.starts_with(container) &&
           line->starts_with("<torch.nn.modules.sparse.Embedding,") &&
           line->find("max_norm=") != line->npos && line->find("max_norm=<None>") == line->npos;
  });
}

/// What cannot be read is refused if the model needs it, and else reported.
void offer_unreadable(const std::string& key, const std::string& reason, Offer& offer) {
  if (offer.tensors.contains(key)) return;
  offer.tensors[key].refusal = fmt::format("cannot be read ({})", reason);
  const bool is_member = key.starts_with(offer.container) && is_named_as_parameter(key);
  (is_member ? offer.members : offer.bystanders).push_back(key);
}

/// Sorts a key into the offer's members or bystanders, unless it is known to be something else.
/// `others` are the scopes of other models and of optimizers.
void place_key(const std::string& key, bool is_lone_number, const std::set<std::string>& others,
               Offer& offer) {
  const auto holds_key = [&](const std::string& scope) {
    return scope.size() > offer.container.size() && key.starts_with(scope);
  };
  if (!key.starts_with(offer.container) || std::ranges::any_of(others, holds_key)) return;
  const std::string name = key.substr(offer.container.size());
  const std::string outermost = name.substr(0, name.find('/'));
  // All in a dictionary of its own is the model's; at the top level, only a state_dict's names.
  const bool is_member = outermost.find('.') != std::string::npos ||
                         (outermost == name && !(is_lone_number && offer.container.empty())) ||
                         is_named_as_parameter(name);
  if (is_member) {
    offer.members.push_back(key);
  } else if (!is_named_as_record(name)) {
    offer.bystanders.push_back(key);
  }
}

}  // namespace

Offer pytorch_offer(WeightReader& reader, const ModelRequest& request) {
  const ckpt::Reader& checkpoint = reader.checkpoint();
  std::set<std::string> others = model_containers(checkpoint);
  Offer offer{.container = choose_container(checkpoint, request, others)};
  const std::vector<std::string> optimizers = optimizer_scopes(checkpoint, offer.container);
  others.insert(optimizers.begin(), optimizers.end());
  const auto offer_tensor = [&](const std::string& key) {
    const ckpt::TensorInfo* tensor = checkpoint.find(key);
    if (tensor == nullptr || ckpt::dtype_bits(tensor->dtype) == 0) return;
    offer.tensors[key] = {tensor->shape,
                          [&reader, key] { return SavedParameter{reader.weights(key)}; }};
    if (tensor->role == ckpt::Role::weight) place_key(key, tensor->shape.empty(), others, offer);
  };
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) offer_tensor(tensor.key);
  // safetensors lists the further names of a tied weight among its metadata.
  for (const auto& [key, value] : checkpoint.scalars()) {
    if (!offer.tensors.contains(key) && key.find('.') != std::string::npos) offer_tensor(key);
  }
  for (const ckpt::LeftOut& part : checkpoint.left_out()) {
    if (names_a_set_of_shards(part.name)) {
      offer.differences.push_back("it is only one shard of " + part.name);
    } else if (part.may_hold_tensors) {
      offer_unreadable(part.name, part.reason, offer);
    }
  }
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    if (tensor.dtype == ckpt::DType::opaque && tensor.role == ckpt::Role::weight) {
      offer_unreadable(tensor.key, "of an unsupported kind", offer);
    }
  }
  if (has_max_norm(checkpoint, offer.container)) {
    offer.differences.emplace_back("its embedding has a max_norm, which cairnn does not apply");
  }
  const bool reparametrized = offer_reparametrized(reader, request, offer);
  if (request.use != Use::training) return offer;
  // Adam's moments are of the stored tensors, so they are of no use for a computed one.
  if (!optimizers.empty() &&
      (reparametrized || !offer_adam_state(reader, request, optimizers, offer))) {
    warn_of(request, fmt::format("the optimizer in {} is not an Adam whose state lines up with the "
                                 "model's parameters, so Adam starts afresh",
                                 checkpoint.path().string()));
  }
  offer.step = checkpoint.step().value_or(offer.adam_updates);
  return offer;
}

Cell plain_cell_of(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  bool known = false;
  for (const auto& [key, value] : checkpoint.scalars()) {
    const auto* word = std::get_if<std::string>(&value);
    if (word == nullptr) continue;
    const bool is_setting = key.ends_with("nonlinearity");
    if (*word == "RNN_RELU" || (is_setting && *word == "relu")) return Cell::rnn_relu;
    known |= *word == "RNN_TANH" || (is_setting && *word == "tanh");
  }
  if (known) return Cell::rnn;
  warn_of(request, fmt::format("{} does not record its nonlinearity; taking it to be tanh, "
                               "PyTorch's default",
                               checkpoint.path().string()));
  return Cell::rnn;
}

}  // namespace cairnn::lm
