// Matches a checkpoint's names to the character model's. A dot and a slash are the same to it.

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "cairnn/core/error.h"
#include "lm/foreign_model.h"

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

/// Adds what `source` names, and returns whether it names anything.
bool map_names(const Offer& offer, const std::string& source, const std::string& target,
               KeyOfPath& keys) {
  const std::string from = with_slashes(source);
  bool exists = false;
  for (const auto& [key, tensor] : offer.tensors) {
    const std::string name = with_slashes(key);
    if (is_scope_name(from) ? !name.starts_with(from) : name != from) continue;
    exists = true;
    const std::string path = target + name.substr(from.size());
    if (is_parameter_path(path)) keys[path] = key;
  }
  return exists;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) || std::string_view("_./=-").find(c) < 5;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string map_flag(const std::string& source, const std::string& target) {
  return " --init_map " + shell_word((source.empty() ? "/" : source) + "=" + target);
}

}  // namespace

ModelScopes guess_scopes(const Offer& offer) {
  /// The scopes of the matrices whose keys end in `name`.
  const auto scopes_with = [&](std::string_view name) {
    std::vector<std::string> scopes;
    for (const auto& [key, tensor] : offer.tensors) {
      if (!key.starts_with(offer.container) || !key.ends_with(name)) continue;
      const std::string scope = key.substr(0, key.size() - name.size());
      if (tensor.shape.size() == 2 && is_scope_name(scope)) scopes.push_back(scope);
    }
    return scopes;
  };
  const auto shape = [&](const std::string& key) { return offer.tensors.at(key).shape; };

  ModelScopes found;
  const std::vector<std::string> cells = scopes_with("weight_hh_l0");
  if (cells.empty() || std::ranges::count(scopes_with("weight_ih_l0"), cells[0]) == 0) return found;
  found.rnn = cells[0];
  const std::int64_t hidden = shape(cells[0] + "weight_hh_l0")[1];
  const std::int64_t input = shape(cells[0] + "weight_ih_l0")[1];
  // An embedding can have the output's shape. It has no bias, and its name often tells.
  const auto likely_embedding = [&](const std::string& scope) {
    return std::pair(
        !offer.tensors.contains(scope + "bias"),
        scope.find("emb") != std::string::npos || scope.find("enc") != std::string::npos);
  };
  std::vector<std::string> matrices = scopes_with("weight");
  std::ranges::stable_sort(matrices, {}, likely_embedding);
  for (const std::string& scope : matrices) {
    if (!found.output && shape(scope + "weight")[1] == hidden) {
      found.output = scope;
    } else if (shape(scope + "weight")[1] == input && likely_embedding(scope).first) {
      found.embedding = scope;
    }
  }
  return found;
}

KeyOfPath guessed_keys(const Offer& offer) {
  const ModelScopes scopes = guess_scopes(offer);
  KeyOfPath keys;
  if (scopes.embedding) map_names(offer, *scopes.embedding, "embedding/", keys);
  if (scopes.rnn) map_names(offer, *scopes.rnn, "rnn/", keys);
  if (scopes.output) map_names(offer, *scopes.output, "output/", keys);
  return keys;
}

KeyOfPath mapped_keys(const Offer& offer, const ModelRequest& request, const std::string& origin) {
  KeyOfPath keys;
  if (request.name_map.empty()) map_names(offer, offer.container, "", keys);
  for (const auto& line : request.name_map) {
    const auto refuse = [&](const std::string& problem) {
      throw InputError(fmt::format("--init_map {}={}: {}. {}", line.first, line.second, problem,
                                   mapping_advice(offer)));
    };
    const std::string source = with_slashes(line.first);
    const std::string target = with_slashes(line.second);
    if (is_scope_name(source) != is_scope_name(target)) {
      refuse("a scope, which ends in '/' or '.', maps only to a scope");
    }
    if (!is_parameter_path(target) && !target.empty() && target != "embedding/" &&
        target != "rnn/" && target != "output/") {
      refuse("the model has no such name; its scopes are embedding/, rnn/ and output/");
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
  return request.name_map.empty() || std::ranges::any_of(request.name_map, [&](const auto& line) {
           return is_scope_name(line.second) && path.starts_with(with_slashes(line.second));
         });
}

std::string mapping_advice(const Offer& offer) {
  const ModelScopes scopes = guess_scopes(offer);
  if (!scopes.rnn || !scopes.output) {
    std::string names;
    int shown = 0;
    for (const auto& [key, tensor] : offer.tensors) {
      if (key.starts_with(offer.container) && shown++ < 4) names += key + ", ";
    }
    return fmt::format(
        "It has {}and 'cairnn ckpt show' lists all; a character model has embedding.weight (or "
        "one-hot input), rnn.weight_ih_l0 and the rest of torch.nn.LSTM's, output.weight and "
        "output.bias, and --init_map SRC=DST gives them those names",
        names.empty() ? "no tensors, " : names);
  }
  const std::string rnn = scopes.rnn->substr(offer.container.size());
  const std::string wrapper = rnn.substr(0, rnn.size() - std::min<std::size_t>(rnn.size(), 4));
  std::string flags;
  bool only_wrapped = is_scope_name(wrapper);
  for (const auto& [scope, ours] : {std::pair{scopes.embedding, "embedding/"},
                                    {scopes.rnn, "rnn/"},
                                    {scopes.output, "output/"}}) {
    if (!scope) continue;
    const std::string source = scope->substr(offer.container.size());
    flags += map_flag(source, ours);
    only_wrapped &= with_slashes(source) == with_slashes(wrapper) + ours;
  }
  return "By the shapes, this would fit:" + (only_wrapped ? map_flag(wrapper, "/") : flags);
}

}  // namespace cairnn::lm
