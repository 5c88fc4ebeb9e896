#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

class Visitor;
struct SlotLayout;

enum class Purpose { resume, exporting };

/// An object with state. One description serves both saving and restoring.
class Trackable {
 public:
  virtual ~Trackable() = default;
  /// Names the children. What it names must stay at its address while a Plan or restore uses it.
  virtual void visit(Visitor& visitor) = 0;
  /// Called on each object of a graph, children first, once a restore or warm start is complete.
  virtual void on_restored() {}
};

/// A Trackable made of a function, for state that has no class of its own.
class Object final : public Trackable {
 public:
  explicit Object(std::function<void(Visitor&)> describe) : describe_(std::move(describe)) {}
  void visit(Visitor& visitor) override { describe_(visitor); }

 private:
  std::function<void(Visitor&)> describe_;
};

/// How a child is kept. All that is below it inherits these.
struct Attributes {
  /// Tensors go to "<file>.safetensors": letters, digits, '-' and '_'. Empty inherits, and the
  /// root's is "model". The loss of a file "replica-<k>" need not spoil a checkpoint.
  std::string file;
  /// The program can rebuild it, so RestoreMode::backup goes on without it.
  bool auxiliary = false;
  /// A saved tensor's extents may differ. The overlap is restored; growth counts as missing.
  bool resizable = false;
  /// It was added to the program's state later, so a checkpoint may lack it. It then keeps its
  /// value in every RestoreMode, with no warning, and does not count as missing.
  bool optional = false;
};

using ScalarRef = std::variant<std::int64_t*, double*, std::string*, std::vector<std::int64_t>*>;

/// Collects one object's children. Any bytes make a name; a repeated name throws InputError.
class Visitor {
 public:
  virtual ~Visitor() = default;

  virtual Purpose purpose() const = 0;

  /// An object that is reached twice is stored once, and cycles end.
  virtual void child(std::string_view name, Trackable& object, const Attributes& how = {}) = 0;
  /// A child with no object of its own. `describe` is called at once.
  virtual void group(std::string_view name, const std::function<void(Visitor&)>& describe,
                     const Attributes& how = {}) = 0;
  /// Tensors of one address, type and shape are stored once.
  virtual void tensor(std::string_view name, const TensorRef& value,
                      const Attributes& how = {}) = 0;
  /// One logical tensor. To be saved, the slices must tile it; to be restored, any will do.
  virtual void partitioned(std::string_view name, const Shape& shape, std::vector<Slice> slices,
                           const Attributes& how = {}) = 0;
  /// Read at each save. A string or vector may change its length.
  virtual void scalar(std::string_view name, ScalarRef value, const Attributes& how = {}) = 0;

  /// This optimizer's state for `variable`, a tensor elsewhere in the graph (or the first slice
  /// of one). It is auxiliary, and goes to the file "optimizer".
  virtual void slot(const TensorRef& variable, std::string_view name, const TensorRef& value) = 0;
  /// The averaged value of `variable`. It is auxiliary, and goes to the file "ema", where it has
  /// the variable's own name.
  virtual void average(const TensorRef& variable, const TensorRef& value) = 0;
};

/// The part of a key that stands for `name`: '/', '%' and what else is unsafe become "%XX".
std::string escape_name(std::string_view name);

struct GraphEntry {
  std::string path;             ///< the shortest from the root, whose own is empty
  Trackable* object = nullptr;  ///< null for a group, a tensor or a scalar
};

/// A root and what is attached to it. It owns no object, and is cheap to copy.
class GraphView {
 public:
  struct Attachment {
    std::string name;
    Trackable* object;
    Attributes how;
  };

  GraphView(Trackable& root) : root_(&root) {}

  /// Gives the root another child without changing it. With a model as the root and the training
  /// state attached, the weights have plain keys such as "rnn/weight_ih_l0".
  GraphView& attach(std::string name, Trackable& object, Attributes how = {});

  Trackable& root() const { return *root_; }
  const std::vector<Attachment>& attachments() const { return attachments_; }

  /// The direct children of `object`, each with its name as the path.
  std::vector<GraphEntry> children(Trackable& object, Purpose purpose = Purpose::resume) const;
  /// Every object, tensor and scalar once, breadth-first; then the slots and averages.
  std::vector<GraphEntry> traverse(Purpose purpose = Purpose::resume) const;

 private:
  Trackable* root_;
  std::vector<Attachment> attachments_;
};

/// Objects to visit in the place of others.
using Substitutes = std::map<const Trackable*, Trackable*>;

/// State that has its keys already, such as another framework's, and so needs no graph.
struct KeyedState {
  struct Entry {
    std::string key;  ///< stored as it is: any UTF-8 but "" and "__metadata__"
    TensorRef tensor;
    std::string file = "model";  ///< as in Attributes; the tensors in "model" are the weights
  };

  std::vector<Entry> tensors;
  /// Further names of tensors, each with the key that it stands for.
  std::map<std::string, std::string> ties;
  /// For other tools, in the header of "model.safetensors". The ties among weights go there too.
  std::map<std::string, std::string> metadata;
};

/// A graph frozen into keys, addresses and a file layout, which repeated saves reuse. Each save
/// reads the current values. Immutable and cheap to copy.
class Plan {
 public:
  explicit Plan(const GraphView& graph, Purpose purpose = Purpose::resume,
                const Substitutes& substitutes = {});
  /// Throws InputError for a key that is repeated or not allowed, or a tie to no tensor.
  static Plan of(const KeyedState& state);

  /// The memory that one snapshot takes.
  std::size_t slot_bytes() const;

 private:
  friend struct SlotLayout;
  Plan() = default;

  std::shared_ptr<const SlotLayout> layout_;
};

}  // namespace cairnn::ckpt
