#include "cairnn/ckpt/plain_pickle.h"

#include <set>
#include <utility>
#include <variant>

#include "base/text.h"
#include "files/io.h"
#include "foreign/arrays/zip_archive.h"
#include "foreign/pickle.h"
#include "foreign/pytorch/torch_tensor.h"

namespace cairnn::ckpt {
namespace {

constexpr std::uint64_t kMaxPlainBytes = 192 << 20;

class PlainCopier {
 public:
  explicit PlainCopier(Bytes file) : file_(std::move(file)) {}

  PlainValue copy(pickle::Value value) {
    switch (value.kind) {
      case Pickled::none:
        return {};
      case Pickled::boolean:
        return {.kind = Plain::boolean, .integer = value.integer};
      case Pickled::integer:
        return {.kind = Plain::integer, .integer = value.integer};
      case Pickled::real:
        return {.kind = Plain::real, .real = value.real};
      case Pickled::text:
      case Pickled::blob:
        return copy_string(*value.object);
      case Pickled::big_integer:
        return with_text(Plain::other, "an integer of over 64 bits");
      case Pickled::global:
        return with_text(Plain::other, value.name());
      case Pickled::persistent:
        return with_text(Plain::other, "a reference to data outside the pickle");
      case Pickled::sequence:
      case Pickled::dict:
      case Pickled::call:
        break;
    }
    if (!open_.insert(value.object).second) {
      return with_text(Plain::other, "a reference to what contains it");
    }
    require_at_most(open_.size(), pickle::kMaxDepth, "levels of nesting");
    PlainValue result = value.kind == Pickled::call ? copy_instance(value) : copy_members(value);
    open_.erase(value.object);
    return result;
  }

 private:
  using Pickled = pickle::Kind;
  using Plain = PlainValue::Kind;

  PlainValue with_text(Plain kind, std::string_view text) {
    copied_.spend(text.size());
    return {.kind = kind, .text = std::string(text)};
  }

  PlainValue copy_string(const pickle::Object& string) {
    copied_.spend(string.stored_size());
    std::string text = string.stored(file_).text();
    if (string.latin1) text = decode_latin1(text);
    return {.kind = string.is_bytes ? Plain::bytes : Plain::text, .text = std::move(text)};
  }

  PlainValue copy_members(pickle::Value value) {
    const bool is_dict = value.kind == Pickled::dict || !value.entries().empty();
    const std::span<const pickle::Value> members = is_dict ? value.entries() : value.items();
    copied_.spend(members.size() * sizeof(PlainValue));
    PlainValue result{.kind = is_dict                ? Plain::dict
                              : value.object->is_set ? Plain::set
                                                     : Plain::list};
    result.keys.reserve(is_dict ? members.size() / 2 : 0);
    result.items.reserve(members.size() - result.keys.capacity());
    for (std::size_t i = 0; i < members.size(); ++i) {
      (is_dict && i % 2 == 0 ? result.keys : result.items).push_back(copy(members[i]));
    }
    return result;
  }

  PlainValue copy_instance(pickle::Value value) {
    if (const std::optional<Scalar> number = as_numpy_scalar(value)) {
      if (const auto* text = std::get_if<std::string>(&*number)) {
        return with_text(Plain::text, *text);
      }
      if (const auto* real = std::get_if<double>(&*number)) {
        return {.kind = Plain::real, .real = *real};
      }
      return {.kind = Plain::integer, .integer = std::get<std::int64_t>(*number)};
    }
    if (!value.entries().empty() || !value.items().empty()) return copy_members(value);
    const std::string_view name = value.name();
    if (name == "collections.OrderedDict" || name == "collections.defaultdict") {
      return {.kind = Plain::dict};
    }
    // A Counter is made from a dict, as is any subclass of dict or list before protocol 2.
    const pickle::Value base = value.arguments().item(0);
    if (value.arguments().items().size() == 1 &&
        (base.kind == Pickled::dict || base.kind == Pickled::sequence)) {
      return copy(base);
    }
    // A class with __slots__ has a pair of dictionaries, of which the first may be None.
    const pickle::Value state = value.state();
    const bool has_slots = state.items().size() == 2 && state.item(0).kind == Pickled::none;
    const pickle::Value attributes = has_slots ? state.item(1) : state;
    if (attributes.kind != Pickled::dict) return with_text(Plain::other, name);
    PlainValue object = copy_members(attributes);
    object.kind = Plain::object;
    object.text = with_text(Plain::object, name).text;
    return object;
  }

  Bytes file_;
  std::set<const pickle::Object*> open_;
  Budget copied_{kMaxPlainBytes, "bytes of values in a pickle"};
};

/// The file itself, unless it is a zip file whose first entry is the pickle, as torch.save's is.
Bytes unwrapped(const Bytes& file) {
  constexpr std::string_view kPickleName = "/data.pkl";
  if (!first_name_in_zip(file).ends_with(kPickleName)) return file;
  ZipContents archive = read_zip(file);
  for (StoredRecord& member : archive.members) {
    if (!member.name.ends_with(kPickleName)) continue;
    member.check();
    return member.open();
  }
  return file;
}

}  // namespace

const PlainValue* PlainValue::find(std::string_view key) const {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const bool is_string = keys[i].kind == Kind::text || keys[i].kind == Kind::bytes;
    if (is_string && keys[i].text == key) return &items[i];
  }
  return nullptr;
}

std::optional<PlainValue> read_plain_pickle(const Path& file, FileSystem& files) {
  const Bytes whole = open_file(files, file);
  const Bytes bytes = naming_file(file, [&] { return unwrapped(whole); });
  if (!pickle::looks_like_pickle(bytes)) return std::nullopt;
  return naming_file(file, [&] {
    Cursor cursor(bytes);
    const pickle::Pickle parsed(cursor);
    if (!cursor.at_end()) {
      throw Unsupported("goes on after its first pickle; dump the one value to a file of its own");
    }
    return PlainCopier(bytes).copy(parsed.root());
  });
}

}  // namespace cairnn::ckpt
