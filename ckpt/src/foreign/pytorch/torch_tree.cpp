#include "foreign/pytorch/torch_tree.h"

#include <algorithm>
#include <set>
#include <utility>

#include "source.h"

namespace cairnn::ckpt {
namespace {

// Loss histories and vocabularies would bury the few settings that are worth showing.
constexpr std::size_t kLargestShownContainer = 1024;
constexpr std::size_t kLongestShownText = 4096;
constexpr std::uint64_t kMaxShownBytes = 16 << 20;

class TreeWalker {
 public:
  using Value = pickle::Value;
  using Kind = pickle::Kind;

  TorchTree run(Value root) {
    visit(root, true);
    return std::move(tree_);
  }

 private:
  void count_visits(std::uint64_t count) {
    visits_ += count;
    require_at_most(visits_, kMaxPickleVisits, "objects");
  }

  /// What lies below a module's member is joined by dots.
  void visit_child(std::string_view name, Value child, bool shown, bool is_member = false) {
    const std::size_t length = path_.size();
    if (length > 0) path_ += in_module_ ? '.' : '/';
    path_ += name;
    count_visits(name.size() / 64);
    const bool was_in_module = std::exchange(in_module_, is_member);
    visit(child, shown);
    in_module_ = was_in_module;
    path_.resize(length);
  }

  void visit(Value value, bool shown) {
    count_visits(1);
    if (value.kind == Kind::persistent || value.kind == Kind::call) {
      if (auto tensor = as_torch_tensor(value)) return add_tensor(std::move(*tensor), value);
    }
    if (shown && value.text().size() <= kLongestShownText && add_scalar(value)) return;
    const bool container =
        value.kind == Kind::sequence || value.kind == Kind::dict || value.kind == Kind::call;
    if (!container || !open_.insert(value.object).second) return;
    require_at_most(++depth_, pickle::kMaxDepth, "levels of nesting");
    const bool may_recur = visit_container(value);
    --depth_;
    if (may_recur) open_.erase(value.object);
  }

  /// Returns false for an object of an unknown class, which is listed only where it is first met:
  /// such objects often point at each other, and the paths through them are countless.
  bool visit_container(Value value) {
    const Value state = value.state();
    count_visits(state.entries().size());
    if (state.entry("_parameters").has_object()) {
      visit_module(state);
      return true;
    }
    visit_items(value);
    visit_entries(value);
    const std::string_view name = value.name();
    // A state_dict's own attribute holds only the versions of its modules.
    if (value.kind != Kind::call || name == "collections.OrderedDict") return true;
    if (name.starts_with("numpy.") || name == "_codecs.encode") return true;
    visit_items(value.arguments());
    if (state.kind == Kind::sequence) {
      visit_child("state", state, true);
    } else if (name.starts_with("__torch__.")) {  // a TorchScript module
      visit_entries(state, true);
    } else {
      visit_entries(state);
    }
    return state.kind == Kind::none;
  }

  void visit_items(Value value) {
    const std::span<const Value> items = value.items();
    for (std::size_t i = 0; i < items.size(); ++i) {
      visit_child(std::to_string(i), items[i], items.size() <= kLargestShownContainer);
    }
  }

  void visit_entries(Value value, bool are_members = false) {
    const std::span<const Value> pairs = value.entries();
    const bool shown = pairs.size() / 2 <= kLargestShownContainer;
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      visit_child(key_name(pairs[i], i / 2), pairs[i + 1], shown, are_members);
    }
  }

  /// Whether it is text, a number, or a list or dictionary of those, such as a vocabulary.
  bool is_plain_data(Value value) {
    const auto is_leaf = [](Value each) {
      return each.kind == Kind::text || each.kind == Kind::integer || each.kind == Kind::real;
    };
    if (value.kind != Kind::sequence && value.kind != Kind::dict) return is_leaf(value);
    count_visits(value.items().size() + value.entries().size());
    return std::ranges::all_of(value.items(), is_leaf) &&
           std::ranges::all_of(value.entries(), is_leaf);
  }

  /// The outermost module's settings are the user's own. Of the many in inner modules, only a
  /// recurrent one's `mode` tells something that the shapes do not.
  void visit_settings(Value attributes) {
    const std::span<const Value> pairs = attributes.entries();
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      const std::string_view name = pairs[i].text();
      const bool wanted = in_module_ ? name == "mode" : !name.empty() && name[0] != '_';
      if (wanted && is_plain_data(pairs[i + 1])) visit_child(name, pairs[i + 1], true);
    }
  }

  /// Lists the tensors that state_dict() would.
  void visit_module(Value attributes) {
    visit_settings(attributes);
    visit_entries(attributes.entry("_parameters"), true);
    Value unsaved = attributes.entry("_non_persistent_buffers_set");
    if (unsaved.kind == Kind::call) unsaved = unsaved.arguments().item(0);
    const std::span<const Value> buffers = attributes.entry("_buffers").entries();
    for (std::size_t i = 0; i < buffers.size(); i += 2) {
      const std::string name = key_name(buffers[i], i / 2);
      count_visits((1 + unsaved.items().size()) * (1 + name.size() / 64));
      if (std::ranges::count(unsaved.items(), std::string_view(name), &Value::text) > 0) continue;
      visit_child(name, buffers[i + 1], false, true);
    }
    visit_entries(attributes.entry("_modules"), true);
  }

  static std::string key_name(Value key, std::size_t position) {
    if (key.kind == Kind::text) return std::string(key.text());
    if (key.kind == Kind::integer) return std::to_string(key.integer);
    return "#" + std::to_string(position);
  }

  void add_tensor(TorchTensor tensor, Value value) {
    require_at_most(tree_.tensors.size() + 1, kMaxTensors, "tensors");
    const std::string name = path_.empty() ? "tensor" : valid_utf8(path_);
    tensor_bytes_ += name.size() + sizeof tensor + 32 * tensor.view.shape.size();
    require_at_most(tensor_bytes_, kMaxHeaderBytes, "bytes of tensors' descriptions");
    // Different paths can read alike, as the keys 1 and "1" do.
    std::string key = name;
    while (tree_.tensors.contains(key)) key = name + "~" + std::to_string(++clashes_);
    tree_.tensors.emplace(std::move(key), std::move(tensor));
    if (value.name() == "torch._utils._rebuild_qtensor" && open_.insert(value.object).second) {
      require_at_most(++depth_, pickle::kMaxDepth, "levels of nesting");
      visit_child("quantizer", value.arguments().item(4), true);
      --depth_;
    }
  }

  bool add_scalar(Value value) {
    if (depth_ > 1 && shown_bytes_ > kMaxShownBytes) return false;
    std::optional<Scalar> scalar = as_pickled_scalar(value);
    const std::span<const Value> items = value.items();
    if (!items.empty() && items.size() <= kLargestShownContainer && value.kind == Kind::sequence &&
        std::ranges::all_of(items, [](Value item) { return item.kind == Kind::integer; })) {
      std::vector<std::int64_t> integers;
      for (const Value& item : items) integers.push_back(item.integer);
      scalar = std::move(integers);
    }
    if (!scalar) return false;
    shown_bytes_ += 128 + path_.size() + value.text().size() + 8 * items.size();
    tree_.scalars.emplace(path_.empty() ? "value" : valid_utf8(path_), std::move(*scalar));
    return true;
  }

  TorchTree tree_;
  std::string path_;
  bool in_module_ = false;
  std::set<const pickle::Object*> open_;  ///< those not to be entered again
  std::size_t depth_ = 0;
  std::uint64_t visits_ = 0, tensor_bytes_ = 0, shown_bytes_ = 0, clashes_ = 0;
};

}  // namespace

TorchTree flatten_torch_object(pickle::Value root) { return TreeWalker().run(root); }

}  // namespace cairnn::ckpt
