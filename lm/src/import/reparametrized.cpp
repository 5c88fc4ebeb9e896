// Weights that a PyTorch module does not store, but computes from other tensors in each forward
// pass. Each gets the value that it has in evaluation, or is refused.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "import/offer.h"

namespace cairnn::lm {
namespace {

/// A key's module, with its separator, and the parameter's own name.
std::pair<std::string, std::string> split_key(const std::string& key) {
  const std::size_t start = key.find_last_of("./") + 1;
  return {key.substr(0, start), key.substr(start)};
}

/// weight_norm keeps every axis of its lengths, or none.
bool holds_lengths(const ckpt::Shape& lengths, const ckpt::Shape& directions) {
  if (directions.empty() || directions.size() > 2) return false;
  return lengths.empty() ||
         std::ranges::equal(lengths, directions, [](auto length, auto direction) {
           return length == 1 || length == direction;
         });
}

/// Scales each row or column of `directions`, or the whole, to its length.
std::vector<float> scaled_to_lengths(std::vector<float> directions, const ckpt::Shape& shape,
                                     const std::vector<float>& lengths, const ckpt::Shape& kept) {
  const std::size_t columns = shape.size() == 2 ? shape[1] : 1;
  const std::size_t kept_columns = kept.size() == 2 ? kept[1] : 1;
  const auto length_of = [&](std::size_t i) {
    return i / columns * kept_columns % lengths.size() + i % columns % kept_columns;
  };
  std::vector<double> squares(lengths.size());
  for (std::size_t i = 0; i < directions.size(); ++i) {
    squares[length_of(i)] += static_cast<double>(directions[i]) * directions[i];
  }
  for (std::size_t i = 0; i < directions.size(); ++i) {
    const std::size_t at = length_of(i);
    directions[i] = static_cast<float>(directions[i] / std::sqrt(squares[at])) * lengths[at];
  }
  return directions;
}

class Reparametrizations {
 public:
  Reparametrizations(WeightReader& reader, const ModelRequest& request, Offer& offer)
      : reader_(reader), request_(request), offer_(offer) {}

  /// Pruning comes first, since it may apply to the tensors of the others.
  bool run() {
    for (const std::string& name : stems_of("_orig")) offer_pruned(name);
    for (const std::string& name : stems_of("_raw")) offer_undropped(name);
    for (const std::string& name : stems_of("_v")) offer_normed(name, name + "_g", name + "_v", {});
    for (const char* stored : {".original", ".original0"}) {
      for (const std::string& list : stems_of(stored)) offer_parametrized(list);
    }
    return found_;
  }

 private:
  /// A pickled module also keeps the last value that it computed, which cannot be read.
  bool has(const std::string& key) const {
    const auto found = offer_.tensors.find(key);
    return found != offer_.tensors.end() && found->second.refusal.empty();
  }

  /// The keys of weights and biases that end in `suffix`, without it.
  std::vector<std::string> stems_of(std::string_view suffix) const {
    std::vector<std::string> stems;
    for (const auto& [key, tensor] : offer_.tensors) {
      if (!key.ends_with(suffix)) continue;
      const std::string stem = key.substr(0, key.size() - suffix.size());
      const std::string name = split_key(stem).second;
      if (name.starts_with("weight") || name.starts_with("bias")) stems.push_back(stem);
    }
    return stems;
  }

  std::vector<std::string> keys_under(const std::string& scope) const {
    std::vector<std::string> keys;
    for (auto at = offer_.tensors.lower_bound(scope);
         at != offer_.tensors.end() && at->first.starts_with(scope); ++at) {
      keys.push_back(at->first);
    }
    return keys;
  }

  /// The sources stay on offer, since a map may name them.
  void replace(const std::vector<std::string>& sources, const std::string& key,
               OfferedTensor tensor) {
    bool is_member = false;
    for (const std::string& source : sources) {
      is_member |= std::erase(offer_.members, source) > 0;
      std::erase(offer_.bystanders, source);
      if (tensor.refusal.empty()) tensor.refusal = offer_.tensors.at(source).refusal;
    }
    std::erase(offer_.members, key);
    std::erase(offer_.bystanders, key);
    if (is_member) offer_.members.push_back(key);
    offer_.tensors[key] = std::move(tensor);
    found_ |= is_member;
  }

  /// `remark` is warned of if the weight is used.
  void offer_computed(const std::vector<std::string>& sources, const std::string& key,
                      const std::string& remark,
                      const std::function<std::vector<float>()>& compute) {
    const auto load = [&reader = reader_, &request = request_, key, remark, compute] {
      if (!remark.empty()) {
        warn_of(request,
                fmt::format("{}: {} {}", reader.checkpoint().path().string(), key, remark));
      }
      SavedParameter parameter{compute()};
      reader.check(key, parameter.values);
      return parameter;
    };
    replace(sources, key, {offer_.tensors.at(sources.back()).shape, load});
  }

  void offer_unknown(const std::vector<std::string>& sources, const std::string& key,
                     const ckpt::Shape& shape) {
    replace(sources, key,
            {.shape = shape,
             .refusal = fmt::format(
                 "is computed from {} by code that the file does not hold. In PyTorch, call "
                 "remove_parametrizations or remove_spectral_norm, and save the model again",
                 fmt::join(sources, ", "))});
  }

  /// torch.nn.utils.prune keeps a mask beside the original; spectral_norm keeps other things.
  void offer_pruned(const std::string& key) {
    if (has(key)) return;
    const OfferedTensor original = offer_.tensors.at(key + "_orig");
    const auto mask = offer_.tensors.find(key + "_mask");
    if (mask == offer_.tensors.end() || mask->second.shape != original.shape) {
      return offer_unknown({key + "_orig"}, key, original.shape);
    }
    const bool trains = request_.use != Use::scoring;
    offer_computed(
        {key + "_mask", key + "_orig"}, key,
        trains ? "was pruned, but cairnn keeps no mask, so its zeros will be trained" : "",
        [original, mask = mask->second] {
          std::vector<float> values = original.load().values;
          std::ranges::transform(values, mask.load().values, values.begin(), std::multiplies());
          return values;
        });
  }

  /// WeightDrop's `w`, if it is saved at all, is `w_raw` under the last step's dropout mask. fastai
  /// keeps `w_raw` in the wrapper, and AWD-LSTM in the module that it wraps.
  void offer_undropped(const std::string& stem) {
    const auto [scope, name] = split_key(stem);
    const bool in_wrapper = !has(stem) && !keys_under(scope + "module.").empty();
    const std::string key = in_wrapper ? scope + "module." + name : stem;
    const OfferedTensor raw = offer_.tensors.at(stem + "_raw");
    if (has(key) && offer_.tensors.at(key).shape != raw.shape) return;
    if (name.starts_with("weight_")) return replace({stem + "_raw"}, key, raw);
    // Outside a recurrent layer, the name is also used for what a function turns into the weight.
    offer_computed({stem + "_raw"}, key,
                   fmt::format("is taken to be {}_raw, as in WeightDrop", stem),
                   [raw] { return raw.load().values; });
  }

  bool offer_normed(const std::string& key, const std::string& lengths_key,
                    const std::string& directions_key, const std::string& remark) {
    if (has(key) || !has(lengths_key) || !has(directions_key)) return false;
    const OfferedTensor lengths = offer_.tensors.at(lengths_key);
    const OfferedTensor directions = offer_.tensors.at(directions_key);
    if (!holds_lengths(lengths.shape, directions.shape)) {
      offer_unknown({lengths_key, directions_key}, key, directions.shape);
      return true;
    }
    offer_computed({lengths_key, directions_key}, key, remark, [lengths, directions] {
      return scaled_to_lengths(directions.load().values, directions.shape, lengths.load().values,
                               lengths.shape);
    });
    return true;
  }

  /// `list` is "<module>.parametrizations.<name>". No file says which function that is, but of
  /// PyTorch's own only weight_norm keeps two tensors.
  void offer_parametrized(const std::string& list) {
    constexpr std::string_view kMark = "parametrizations.";
    const auto [scope, name] = split_key(list);
    if (!scope.ends_with(kMark)) return;
    const std::string key = scope.substr(0, scope.size() - kMark.size()) + name;
    const std::vector<std::string> sources = keys_under(list + ".");
    if (sources.size() == 2 &&
        offer_normed(key, list + ".original0", list + ".original1",
                     "is parametrized; by the shapes, taking that to be weight_norm")) {
      return;
    }
    if (!has(key)) offer_unknown(sources, key, offer_.tensors.at(sources.back()).shape);
  }

  WeightReader& reader_;
  const ModelRequest& request_;
  Offer& offer_;
  bool found_ = false;
};

}  // namespace

bool offer_reparametrized(WeightReader& reader, const ModelRequest& request, Offer& offer) {
  return Reparametrizations(reader, request, offer).run();
}

}  // namespace cairnn::lm
