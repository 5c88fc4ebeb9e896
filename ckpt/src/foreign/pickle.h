#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "files/bytes.h"

namespace cairnn::ckpt::pickle {

/// What the objects of one pickle may take in memory. Long byte strings stay in the file.
inline constexpr std::uint64_t kMaxMemory = 256 << 20;
inline constexpr std::uint64_t kMaxOperations = 50'000'000;
/// A longer string is a blob.
inline constexpr std::uint64_t kLongestText = 1 << 16;
/// For those that walk the values.
inline constexpr std::size_t kMaxDepth = 500;

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  big_integer,  ///< one of over 64 bits: `text` has its digits
  text,         ///< a str, or bytes: `text`
  blob,         ///< the same when it is long: left in the file, at `offset`
  global,       ///< `text` is "module.name"
  sequence,     ///< a list, tuple or set: `items`
  dict,         ///< `entries`
  call,         ///< what calling `callee` with `arguments` would have made
  persistent,   ///< `arguments` is the id
};

struct Object;

/// A small value, or a pointer into the Pickle that it came from. Values can form cycles.
struct Value {
  Kind kind = Kind::none;
  union {
    std::int64_t integer = 0;
    double real;
    Object* object;
  };

  bool has_object() const { return kind >= Kind::big_integer; }
  // These are empty or `none` for a value of another kind, so that lookups can be chained.
  std::string_view text() const;
  std::span<const Value> items() const;
  /// Keys and values in turn.
  std::span<const Value> entries() const;
  Value item(std::size_t index) const;
  Value entry(std::string_view key) const;
  Value arguments() const;
  Value state() const;
  /// The name of a global, or of the global that was called.
  std::string_view name() const;
};

/// Only a call has all of these: a pickle can append to it, set its items and give it a state.
struct Object {
  /// Of text or a blob, as it is stored.
  std::uint64_t stored_size() const { return text.size() + size; }
  Bytes stored(const Bytes& pickle) const;

  std::string text;
  std::vector<Value> items;
  std::vector<Value> entries;
  Value callee, arguments, state;
  std::uint64_t offset = 0, size = 0;
  bool is_set = false;
  bool is_bytes = false;  ///< also Python 2's str
  /// Before protocol 3, Python 3 stores bytes as text with a character for each. Only a blob stays
  /// so.
  bool latin1 = false;
};

/// The data that a pickle describes. No name is looked up and no call is made, whatever it says.
class Pickle {
 public:
  /// Reads one pickle of any protocol, and leaves the cursor after it. Those that are held at once
  /// share kMaxMemory, of which `memory_in_use` is gone. Throws Malformed or Unsupported.
  explicit Pickle(Cursor& cursor, std::uint64_t memory_in_use = 0);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  Value root() const { return root_; }
  const std::vector<Value>& persistent_ids() const { return persistent_ids_; }
  std::uint64_t memory_in_use() const { return memory_; }

 private:
  friend class Unpickler;

  std::deque<Object> objects_;
  std::vector<Value> persistent_ids_;
  Value root_;
  std::uint64_t memory_;
};

/// Protocols 0 and 1 have no header, so their first opcodes have to make sense.
bool looks_like_pickle(const Bytes& file);

}  // namespace cairnn::ckpt::pickle
