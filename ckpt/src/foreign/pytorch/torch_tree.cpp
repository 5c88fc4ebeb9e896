// Walks the object that torch.save was given. The invariant: each value that is reached becomes a
// tensor, a scalar or a part of a summary, or is left out with a reason. `visit` has a case for
// each kind of value and no default, and `visit_container` takes every part that an object has.
//
// There are two passes. The first lists what a state_dict would. The second takes the extras: the
// other attributes of modules and tensors, which mostly point back at what the first has listed.

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "foreign/pytorch/torch_leaves.h"

namespace cairnn::ckpt {
namespace {

/// A shared container counts each time that it is reached.
constexpr std::uint64_t kMaxPickleVisits = 20'000'000;

// Loss histories and vocabularies would bury the few settings that are worth showing.
constexpr std::size_t kLargestShownContainer = 1024;
constexpr std::size_t kLongestShownBytes = 4096;
constexpr std::size_t kContainerSummaryBytes = 60;
constexpr std::size_t kModuleSummaryBytes = 4096;

class TreeWalker {
 public:
  TreeWalker(const Bytes& pickled, TorchLeaves& leaves) : pickled_(pickled), leaves_(leaves) {}

  void run(pickle::Value root, const std::string& path) {
    path_ = path;
    visit(root);
    for (; !extras_.empty(); extras_.pop_front()) {
      path_ = std::move(extras_.front().path);
      scope_ = extras_.front().scope;
      visit(extras_.front().value);
    }
  }

 private:
  using Value = pickle::Value;
  using Kind = pickle::Kind;

  /// What a value has from the container that it is in.
  struct Scope {
    bool is_member = false;  ///< of a module, so that what lies below it is joined by dots
    TorchLeaves::Summary* summary = nullptr;
    bool summary_is_deep = false;  ///< it also takes what is in nested containers
    /// In the second pass, why a tensor is not among the weights. Null in the first.
    const char* why_extra = nullptr;
    bool is_in_tensor = false;
  };

  struct Extra {
    std::string path;
    Scope scope;
    Value value;
  };

  void descend(std::string_view name) {
    if (!path_.empty()) path_ += scope_.is_member ? '.' : '/';
    path_ += name;
    visits_.spend(path_.size() / 64);
  }

  void visit_child(std::string_view name, Value child, bool is_member = false) {
    const std::size_t length = path_.size();
    const Scope outer = scope_;
    descend(name);
    scope_.is_member = is_member;
    visit(child);
    scope_ = outer;
    path_.resize(length);
  }

  void defer_child(std::string_view name, Value child, const char* why_extra) {
    const std::size_t length = path_.size();
    descend(name);
    leaves_.charge(sizeof(Extra) + path_.size());
    extras_.push_back({path_, {false, scope_.summary, scope_.summary_is_deep, why_extra}, child});
    path_.resize(length);
  }

  /// A number or a string is quickly done with, and needs no place in the queue.
  void visit_extra(std::string_view name, Value child) {
    const bool is_leaf = child.kind != Kind::sequence && child.kind != Kind::dict &&
                         child.kind != Kind::call && child.kind != Kind::persistent;
    if (is_leaf || is_integer_list(child)) return visit_child(name, child);
    defer_child(name, child, "a tensor that is not in its module's state_dict");
  }

  void visit(Value value) {
    visits_.spend(1);
    switch (value.kind) {
      case Kind::none:
        return add_label("None");
      case Kind::boolean:
      case Kind::integer:
        return add_scalar(value.integer);
      case Kind::real:
        return add_scalar(value.real);
      case Kind::global:
        return add_label(value.name());
      case Kind::big_integer:
      case Kind::text:
      case Kind::blob:
        return visit_string(value);
      case Kind::persistent:
        if (auto storage = as_torch_tensor(value)) return add_tensor(std::move(*storage), value);
        return leaves_.leave_out(path_, "a reference to data outside the file", true);
      case Kind::call:
        if (auto tensor = as_torch_tensor(value)) return add_tensor(std::move(*tensor), value);
        if (auto scalar = as_numpy_scalar(value)) return add_scalar(std::move(*scalar));
        return enter(value);
      case Kind::sequence:
        return is_integer_list(value) ? add_integers(value.items()) : enter(value);
      case Kind::dict:
        return enter(value);
    }
  }

  void visit_string(Value value) {
    const pickle::Object& string = *value.object;
    visits_.spend(string.text.size() / 16);
    // Bytes may be tensors in some form of their own, so they are compared as tensors are.
    const bool is_packed = string.text.starts_with("PK\3\4") || string.text.starts_with('\x80');
    if (string.is_bytes &&
        (string.stored_size() > kLongestShownBytes || (is_packed && string.stored_size() > 128))) {
      return add_tensor({.array = opaque_array(string.stored_size()),
                         .left_out = "unsupported: raw bytes",
                         .array_data = value},
                        value);
    }
    if (string.text.size() > pickle::kLongestText || value.kind == Kind::blob) {
      visits_.spend(string.stored_size() / 256);
      std::uint32_t crc = 0;
      string.stored(pickled_).stream([&](auto piece) { crc = crc32_of(piece, crc); });
      leaves_.leave_out(path_, "a long text, which is given as a checksum", false);
      return add_label(fmt::format("{} bytes with CRC-32 {:08x}", string.stored_size(), crc));
    }
    add_scalar(valid_utf8(string.text));
  }

  /// An object with a state is listed only where it is first met: such objects often point at each
  /// other, and the paths through them are countless. A state_dict repeats shared modules, though.
  void enter(Value value) {
    if (open_.contains(value.object)) return add_label("a reference to what contains it");
    visits_.spend(value.state().entries().size());
    if (value.state().kind != Kind::none) {
      const auto [first, is_new] = first_paths_.try_emplace(value.object, path_);
      if (is_new) leaves_.charge(sizeof *first + path_.size());
      const bool repeats = !scope_.why_extra && (is_module(value) || is_ordered_dict(value));
      if (!is_new && !repeats) return add_label("the same as /" + first->second);
    }
    open_.insert(value.object);
    require_at_most(open_.size(), pickle::kMaxDepth, "levels of nesting");
    const Scope outer = scope_;
    is_module(value) ? visit_module(value) : visit_container(value);
    scope_ = outer;
    open_.erase(value.object);
  }

  void visit_container(Value value) {
    const bool is_instance = value.kind == Kind::call && !is_ordered_dict(value);
    if (is_instance) {
      add_class(value);
    } else if (value.items().empty() && value.entries().empty()) {
      add_label("empty");
    }
    if (!scope_.summary_is_deep) scope_.summary = nullptr;
    if (is_instance && value.name().empty()) visit_child("class", value.object->callee);
    visit_items(value);
    visit_entries(value);
    if (const Value arguments = value.arguments(); arguments.kind == Kind::sequence) {
      if (!has_named_factory(value)) visit_items(arguments);
    } else if (arguments.kind != Kind::none) {
      visit_child("arguments", arguments);
    }
    const Value state = value.state();
    if (is_ordered_dict(value) && has_only_module_versions(state)) return;
    if (is_mapping(state)) {
      visit_entries(state, value.name().starts_with("__torch__."));  // a TorchScript module
    } else if (state.kind != Kind::none) {
      visit_child("state", state);
    }
  }

  /// Returns the scope to go back to.
  Scope summarize_if_large(std::size_t count) {
    const Scope outer = scope_;
    if (count > kLargestShownContainer && !scope_.summary_is_deep) {
      scope_.summary = leaves_.start_summary(path_, kContainerSummaryBytes);
    }
    return outer;
  }

  void visit_items(Value value) {
    const std::span<const Value> items = value.items();
    const Scope outer = summarize_if_large(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) visit_child(std::to_string(i), items[i]);
    scope_ = outer;
  }

  void visit_entries(Value value, bool are_members = false) {
    const std::span<const Value> pairs = value.entries();
    const Scope outer = summarize_if_large(pairs.size() / 2);
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      visit_child(visit_key(pairs[i], i / 2), pairs[i + 1], are_members);
    }
    scope_ = outer;
  }

  /// Returns the name of its entry. A key that makes no name is a value in its own right.
  std::string visit_key(Value key, std::size_t position) {
    if (key.kind == Kind::text) return std::string(key.text());
    if (key.kind == Kind::integer) return std::to_string(key.integer);
    std::string name = "#" + std::to_string(position);
    if (key.kind == Kind::call) {
      defer_child(name + ".key", key, "a tensor that is a dictionary's key");
    } else {
      visit_child(name + ".key", key);
    }
    return name;
  }

  /// Lists the tensors that state_dict() would. The outermost module's settings are the user's own.
  /// Those of an inner one make one line, but for a recurrent one's `mode`, which importers need.
  void visit_module(Value module) {
    const Scope outer = scope_;
    Scope summarized = outer;
    if (!outer.summary_is_deep)
      summarized.summary = leaves_.start_summary(path_, kModuleSummaryBytes);
    summarized.summary_is_deep = true;
    scope_ = summarized;
    add_scalar(valid_utf8(module.name().substr(0, kLongestShownBytes)));
    visit_items(module);
    visit_entries(module);
    visit_items(module.arguments());
    const std::span<const Value> pairs = module.state().entries();
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      scope_ = summarized;
      const std::string name = visit_key(pairs[i], i / 2);
      const Value value = pairs[i + 1];
      const bool is_private = name.starts_with('_');
      if (name == "_modules" && is_mapping(value)) {
        scope_ = outer;
        visit_entries(value, true);
      } else if (name == "_parameters" && is_mapping(value)) {
        visit_entries(value, true);
      } else if (name == "_buffers" && is_mapping(value)) {
        visit_buffers(value, module.state().entry("_non_persistent_buffers_set"));
      } else if (!is_private || !(is_vacant(value) || only_lists_members(name))) {
        if (outer.is_member ? name == "mode" : !is_private) scope_ = outer;
        visit_extra(name, value);
      }
    }
  }

  void visit_buffers(Value buffers, Value unsaved) {
    const std::span<const Value> pairs = buffers.entries();
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      const std::string name = visit_key(pairs[i], i / 2);
      visits_.spend((1 + unsaved.items().size()) * (1 + name.size() / 64));
      if (std::ranges::count(unsaved.items(), std::string_view(name), &Value::text) > 0) {
        visit_extra(name, pairs[i + 1]);
      } else {
        visit_child(name, pairs[i + 1], true);
      }
    }
  }

  void add_tensor(TorchTensor tensor, Value value) {
    const bool is_new = listed_.insert(value.object).second;
    if (scope_.why_extra && !is_new) return;
    if (scope_.why_extra && tensor.left_out.empty()) tensor.left_out = scope_.why_extra;
    if (is_new && !tensor.has_parts && !is_vacant(tensor.attributes)) {
      defer_child("attributes", tensor.attributes, "a tensor that is attached to another");
    }
    if (is_new && tensor.is_quantized()) add_quantizer(tensor.quantizer.items());
    const bool has_parts = tensor.has_parts;
    tensor.is_part = scope_.is_in_tensor;
    leaves_.add_tensor(path_, std::move(tensor));
    if (!has_parts) return;
    const bool was_in_tensor = std::exchange(scope_.is_in_tensor, true);
    enter(value);
    scope_.is_in_tensor = was_in_tensor;
  }

  /// For people to see. A scale for each channel shows only in the tensor's values.
  void add_quantizer(std::span<const Value> parts) {
    for (std::size_t i = 0; i < std::min<std::size_t>(parts.size(), 4); ++i) {
      if (parts[i].has_object() && parts[i].kind != Kind::global) continue;
      visit_child(fmt::format("quantizer/{}", i), parts[i]);
    }
  }

  void add_class(Value instance) {
    std::string name(instance.name().empty() ? "an object" : instance.name());
    if (has_named_factory(instance))
      name += fmt::format(" of {}", instance.arguments().item(0).name());
    add_label(name);
  }

  void add_label(std::string_view text) {
    visits_.spend(text.size() / 16);
    add_scalar("<" + valid_utf8(text) + ">");
  }

  void add_integers(std::span<const Value> items) {
    std::vector<std::int64_t> integers(items.size());
    std::ranges::transform(items, integers.begin(), [](Value item) { return item.integer; });
    add_scalar(std::move(integers));
  }

  void add_scalar(Scalar value) {
    TorchLeaves::Summary* summary = scope_.summary;
    // What is at the top, such as the step, is shown however much has come before it.
    const bool is_at_top = open_.size() <= 1 && !scope_.why_extra;
    if (summary == nullptr && !is_at_top) summary = leaves_.overflow();
    leaves_.add_scalar(path_, std::move(value), summary);
  }

  bool is_integer_list(Value value) {
    const std::span<const Value> items = value.items();
    if (value.kind != Kind::sequence || items.empty() || items.size() > kLargestShownContainer) {
      return false;
    }
    visits_.spend(items.size() / 8);
    return std::ranges::all_of(items, [](Value item) { return item.kind == Kind::integer; });
  }

  /// The attribute that every state_dict has, which is PyTorch's own bookkeeping.
  bool has_only_module_versions(Value state) {
    const std::span<const Value> modules = state.entry("_metadata").entries();
    visits_.spend(modules.size());
    for (std::size_t i = 1; i < modules.size(); i += 2) {
      if (modules[i].entries().size() != 2 || modules[i].entry("version").kind != Kind::integer) {
        return false;
      }
    }
    return state.entries().size() == 2 && is_mapping(state.entry("_metadata"));
  }

  static bool only_lists_members(std::string_view attribute) {
    return attribute == "_non_persistent_buffers_set" || attribute == "_flat_weights_names" ||
           attribute == "_all_weights";
  }

  /// A defaultdict's factory goes with its class, so that its entries are its only children.
  static bool has_named_factory(Value value) {
    return value.name() == "collections.defaultdict" && value.arguments().items().size() == 1 &&
           value.arguments().item(0).kind == Kind::global;
  }

  static bool is_module(Value value) { return value.state().entry("_parameters").has_object(); }

  static bool is_ordered_dict(Value value) {
    return value.kind == Kind::call && value.name() == "collections.OrderedDict";
  }

  static bool is_mapping(Value value) {
    return (value.kind == Kind::dict || is_ordered_dict(value)) && value.items().empty() &&
           value.state().kind == Kind::none;
  }

  static bool is_vacant(Value value) {
    return value.kind == Kind::none || (value.kind == Kind::sequence && value.items().empty()) ||
           (is_mapping(value) && value.entries().empty());
  }

  const Bytes& pickled_;
  TorchLeaves& leaves_;
  std::string path_;
  Scope scope_;
  std::deque<Extra> extras_;
  std::set<const pickle::Object*> open_;    ///< the containers around the current value
  std::set<const pickle::Object*> listed_;  ///< tensors
  std::map<const pickle::Object*, std::string> first_paths_;
  Budget visits_{kMaxPickleVisits, "objects"};
};

}  // namespace

void flatten_torch_object(pickle::Value root, const Bytes& pickled, const std::string& path,
                          TorchLeaves& leaves) {
  TreeWalker(pickled, leaves).run(root, path);
}

}  // namespace cairnn::ckpt
