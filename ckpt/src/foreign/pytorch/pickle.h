#pragma once

#include <deque>
#include <string>
#include <vector>

#include "foreign/bytes.h"

namespace cairnn::ckpt::pickle {

/// What the objects of one pickle may take in memory. Long byte strings stay in the file.
inline constexpr std::uint64_t kMaxMemory = 256 << 20;
inline constexpr std::uint64_t kMaxOperations = 50'000'000;

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  text,        ///< a str, or bytes: `text`
  blob,        ///< the same when it is long: left in the file, at `offset`
  global,      ///< `text` is "module.name"
  sequence,    ///< a list, tuple or set: `items`
  dict,        ///< `entries`
  call,        ///< what calling `callee` with `arguments` would have made
  persistent,  ///< `arguments` is the id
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

  bool has_object() const { return kind >= Kind::text; }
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
  std::string text;
  std::vector<Value> items;
  std::vector<Value> entries;
  Value callee, arguments, state;
  std::uint64_t offset = 0, size = 0;
};

/// The data that a pickle describes. No name is looked up and no call is made, whatever it says.
class Pickle {
 public:
  /// Reads one pickle of protocol 2 to 5, and leaves the cursor after it. Throws Malformed.
  explicit Pickle(Cursor& cursor);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  Value root() const { return root_; }
  const std::vector<Value>& persistent_ids() const { return persistent_ids_; }

 private:
  friend class Machine;

  std::deque<Object> objects_;
  std::vector<Value> persistent_ids_;
  Value root_;
};

}  // namespace cairnn::ckpt::pickle
