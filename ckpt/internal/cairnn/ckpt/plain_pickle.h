#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

/// A Python value as data. It owns all that is in it; what a pickle shares is copied.
struct PlainValue {
  enum class Kind : std::uint8_t {
    none,
    boolean,  ///< `integer` is 0 or 1
    integer,  ///< Python's or NumPy's
    real,
    text,    ///< `text` is a str, or Python 2's unicode, as UTF-8 that nobody has checked
    bytes,   ///< `text` is bytes, or Python 2's str
    list,    ///< `items`, of a list or tuple, or of a subclass of list
    set,     ///< `items`, in no order that means anything
    dict,    ///< `keys` and `items` in the file's order; also an OrderedDict, Counter or subclass
    object,  ///< `text` is its class, and `keys` and `items` are its attributes
    other    ///< `text` says what: a function, an array, a huge integer, a reference to a parent
  };

  /// The item of a dict, or the attribute of an object, whose key is this text or these bytes.
  /// Null if there is none.
  const PlainValue* find(std::string_view key) const;

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<PlainValue> keys;
  std::vector<PlainValue> items;
};

/// Reads a file that pickle.dump wrote, with any protocol of Python 2 or 3, or the pickle in one of
/// torch.save's zip files. No name is looked up and no call is made. Returns nothing for a file of
/// another kind. Throws DamagedError for a broken pickle and InputError for one over a limit; both
/// name the file.
std::optional<PlainValue> read_plain_pickle(const Path& file, FileSystem& files = system_files());

}  // namespace cairnn::ckpt
