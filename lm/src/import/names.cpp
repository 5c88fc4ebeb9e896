// Matches a checkpoint's names to the character model's. A dot and a slash are the same to it.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <tuple>

#include "import/offer.h"

namespace cairnn::lm {
namespace {

bool is_scope_name(std::string_view name) {
  return name.empty() || name.ends_with('/') || name.ends_with('.');
}

/// The root becomes empty.
std::string with_slashes(std::string name) {
  std::ranges::replace(name, '.', '/');
  return name == "/" ? "" : name;
}

bool is_parameter_path(std::string_view path) {
  for (const std::string_view start :
       {"rnn/weight_ih_l", "rnn/weight_hh_l", "rnn/bias_ih_l", "rnn/bias_hh_l"}) {
    if (!path.starts_with(start)) continue;
    const std::string_view layer = path.substr(start.size());
    return !layer.empty() && layer.find_first_not_of("0123456789") == std::string_view::npos;
  }
  return path == "embedding/weight" || path == "output/weight" || path == "output/bias";
}

/// The N of "<start>N<end>".
std::optional<int> layer_between(std::string_view start, std::string_view name,
                                 std::string_view end = "") {
  if (!name.starts_with(start)) return {};
  name.remove_prefix(start.size());
  std::uint16_t layer = 0;
  const auto parsed = std::from_chars(name.data(), name.data() + name.size(), layer);
  if (parsed.ec != std::errc{} || name.substr(parsed.ptr - name.data()) != end) return {};
  return layer;
}

/// The target "rnn/l2/" takes an LSTMCell's weight_ih, or an LSTM's weight_ih_l0, as layer 2's.
std::string path_in(const std::string& target, const std::string& name) {
  const std::optional<int> first = layer_between("rnn/l", target, "/");
  if (!first) {
    // WeightDrop and DataParallel hold what they wrap as `module`.
    constexpr std::string_view kWrapped = "rnn/module/";
    const std::string path = target + name;
    return path.starts_with(kWrapped) ? "rnn/" + path.substr(kWrapped.size()) : path;
  }
  for (const std::string part : {"weight_ih", "weight_hh", "bias_ih", "bias_hh"}) {
    if (const auto layer = name == part ? 0 : layer_between(part + "_l", name)) {
      return fmt::format("rnn/{}_l{}", part, *first + *layer);
    }
  }
  return {};
}

/// Adds what `source` names, and returns whether it names anything.
bool map_names(const Offer& offer, const std::string& source, const std::string& target,
               KeyOfPath& keys) {
  const std::string from = with_slashes(source);
  bool exists = false;
  for (const auto& [key, tensor] : offer.tensors) {
    const std::string name = with_slashes(key);
    if (is_scope_name(from) ? !name.starts_with(from) : name != from) continue;
    exists = true;
    const std::string path = path_in(target, name.substr(from.size()));
    if (is_parameter_path(path)) keys[path] = key;
  }
  return exists;
}

/// The scopes of the container's matrices whose keys end in `name`.
std::vector<std::string> scopes_with(const Offer& offer, std::string_view name) {
  std::vector<std::string> scopes;
  for (const auto& [key, tensor] : offer.tensors) {
    if (!key.starts_with(offer.container) || !key.ends_with(name)) continue;
    const std::string scope = key.substr(0, key.size() - name.size());
    if (tensor.shape.size() == 2 && is_scope_name(scope)) scopes.push_back(scope);
  }
  return scopes;
}

/// An nn.LSTM, an nn.LSTMCell or one of their kin.
struct RecurrentModule {
  std::string scope;
  std::int64_t input, hidden;
  int layers;  ///< 0 for a cell, whose names have no layer in them
};

/// From the input up: only the first can have another input width, and the rest go by name.
std::vector<RecurrentModule> recurrent_modules(const Offer& offer) {
  std::vector<RecurrentModule> modules;
  for (const std::string suffix : {"_l0", ""}) {
    for (const std::string& scope : scopes_with(offer, "weight_hh" + suffix)) {
      const auto input = offer.tensors.find(fmt::format("{}weight_ih{}", scope, suffix));
      if (input == offer.tensors.end() || input->second.shape.size() != 2) continue;
      int layers = 0;
      while (offer.tensors.contains(fmt::format("{}weight_hh_l{}", scope, layers))) ++layers;
      modules.push_back({scope, input->second.shape[1],
                         offer.tensors.at(fmt::format("{}weight_hh{}", scope, suffix)).shape[1],
                         layers});
    }
  }
  std::ranges::sort(modules, {}, [](const RecurrentModule& module) {
    return std::tuple(module.input == module.hidden, module.scope.size(), module.scope);
  });
  return modules;
}

/// An embedding can have the output's shape. It has no bias, and its name often tells.
std::pair<bool, int> likeness_to_embedding(const Offer& offer, const std::string& scope) {
  const std::string path = with_slashes(scope.substr(0, scope.size() - 1));
  const std::string name = path.substr(path.rfind('/') + 1);
  const auto has = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(words, [&](auto word) { return name.find(word) < name.size(); });
  };
  return {!offer.tensors.contains(scope + "bias"),
          int{has({"emb", "enc", "input", "lookup"})} -
              int{has({"out", "dec", "fc", "head", "linear", "dense", "proj"})}};
}

}  // namespace

ModelScopes guess_scopes(const Offer& offer) {
  ModelScopes found;
  const std::vector<RecurrentModule> modules = recurrent_modules(offer);
  if (modules.empty()) return found;
  int layers = 0;
  for (const RecurrentModule& module : modules) {
    const bool whole = modules.size() == 1 && module.layers > 0;
    found.cells.emplace_back(module.scope, whole ? "rnn/" : fmt::format("rnn/l{}/", layers));
    layers += std::max(module.layers, 1);
    found.has_uneven_layers = found.has_uneven_layers || module.hidden != modules.front().hidden;
  }

  const auto shape = [&](const std::string& scope) {
    return offer.tensors.at(scope + "weight").shape;
  };
  const auto likeness = [&](const std::string& scope) {
    return likeness_to_embedding(offer, scope);
  };
  std::vector<std::string> matrices = scopes_with(offer, "weight");
  // A square matrix is more often a further hidden layer than the output.
  std::ranges::stable_sort(matrices, {}, [&](const std::string& scope) {
    return std::pair(likeness(scope), shape(scope)[0] == shape(scope)[1]);
  });
  for (const std::string& scope : matrices) {
    if (!found.output && shape(scope)[1] == modules.back().hidden) {
      found.output = scope;
    } else if (shape(scope)[1] == modules.front().input && likeness(scope).first) {
      found.embedding = scope;
    }
  }
  found.is_tied = found.output && !found.embedding &&
                  likeness(*found.output) > std::pair(true, 0) &&
                  shape(*found.output)[1] == modules.front().input;
  found.could_swap = found.output && found.embedding &&
                     shape(*found.output) == shape(*found.embedding) &&
                     likeness(*found.output) == likeness(*found.embedding);
  return found;
}

KeyOfPath guessed_keys(const Offer& offer) {
  const ModelScopes scopes = guess_scopes(offer);
  KeyOfPath keys;
  if (scopes.embedding) map_names(offer, *scopes.embedding, "embedding/", keys);
  for (const auto& [scope, target] : scopes.cells) map_names(offer, scope, target, keys);
  if (scopes.output) map_names(offer, *scopes.output, "output/", keys);
  return keys;
}

KeyOfPath mapped_keys(const Offer& offer, const ModelRequest& request, const std::string& origin) {
  KeyOfPath keys;
  if (request.init_map.empty()) map_names(offer, offer.container, "", keys);
  for (const auto& line : request.init_map) {
    const auto refuse = [&](const std::string& problem) {
      throw NameMismatch(fmt::format("cannot map {} to {}: {}", line.first, line.second, problem));
    };
    const std::string source = with_slashes(line.first);
    const std::string target = with_slashes(line.second);
    if (is_scope_name(source) != is_scope_name(target)) {
      refuse("a scope, which ends in '/' or '.', maps only to a scope");
    }
    if (!is_parameter_path(target) && !target.empty() && target != "embedding/" &&
        target != "rnn/" && target != "output/" && !layer_between("rnn/l", target, "/")) {
      refuse(
          "the model has no such name; its scopes are embedding/, rnn/ (or rnn/l0/ and so "
          "on, for single layers) and output/");
    }
    KeyOfPath added;
    if (!map_names(offer, offer.container + source, target, added) &&
        !map_names(offer, source, target, added)) {
      refuse(origin + " has no such name");
    }
    if (added.empty()) refuse("nothing in that scope has a name of the model's");
    for (const auto& [path, key] : added) keys[path] = key;
  }
  return keys;
}

bool is_required(const ModelRequest& request, const std::string& path) {
  if (request.use == Use::scoring || request.init_map.empty()) return true;
  return std::ranges::any_of(request.init_map, [&](const auto& line) {
    const std::string target = with_slashes(line.second);
    if (const auto layer = layer_between("rnn/l", target, "/")) {
      return path.ends_with(fmt::format("_l{}", *layer));
    }
    return is_scope_name(target) && path.starts_with(target);
  });
}

GuessedMap guess_map(const Offer& offer, const ModelRequest& request) {
  const ModelScopes scopes = guess_scopes(offer);
  if (scopes.cells.empty() || !scopes.output) return {};
  const bool names_container = std::ranges::any_of(
      request.init_map, [&](const auto& line) { return line.first.starts_with(offer.container); });
  const auto source_of = [&](const std::string& scope) {
    const std::string source = scope.substr(names_container ? 0 : offer.container.size());
    return source.empty() ? "/" : source;
  };
  const std::string& rnn = scopes.cells[0].first;
  const std::string wrapper = rnn.substr(0, rnn.size() - std::min<std::size_t>(rnn.size(), 4));
  bool only_wrapped = is_scope_name(wrapper) && wrapper.starts_with(offer.container);
  auto parts = scopes.cells;
  if (scopes.embedding) parts.emplace(parts.begin(), *scopes.embedding, "embedding/");
  parts.emplace_back(*scopes.output, "output/");
  GuessedMap guess;
  for (const auto& [scope, ours] : parts) {
    guess.lines.emplace_back(source_of(scope), ours);
    only_wrapped &= with_slashes(scope) == with_slashes(wrapper) + ours;
  }
  if (only_wrapped) guess.lines = {{source_of(wrapper), "/"}};
  if (scopes.is_tied) {
    guess.lines.emplace_back(source_of(*scopes.output), "embedding/");
    guess.doubts.emplace_back("taking the output to be tied to the embedding");
    const ckpt::Shape row{offer.tensors.at(*scopes.output + "weight").shape[0]};
    for (const auto& [key, tensor] : offer.tensors) {
      if (key.starts_with(offer.container) && key.ends_with("bias") && tensor.shape == row)
        guess.lines.emplace_back(source_of(key), "output/bias");
    }
  }
  if (scopes.could_swap)
    guess.doubts.emplace_back("check which is the embedding and which the output");
  if (scopes.cells.size() > 1) guess.doubts.emplace_back("check the order of the layers");
  return guess;
}

}  // namespace cairnn::lm
