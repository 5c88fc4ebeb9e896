// Reads Python's pickles, which are programs for a stack machine, as data. Invariant: nothing that
// a pickle names is looked up or called, and its memory and its steps are charged to fixed limits.

#include "foreign/pickle.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "base/numbers.h"
#include "base/text.h"

namespace cairnn::ckpt::pickle {
namespace {

// The names are those of Python's pickletools.
// clang-format off
enum class Op : std::uint8_t {
  mark = '(', stop = '.', pop = '0', pop_mark = '1', dup = '2', binfloat = 'G', int_ = 'I',
  binint = 'J', binint1 = 'K', long_ = 'L', binint2 = 'M', none = 'N', binpersid = 'Q',
  reduce = 'R', binstring = 'T', short_binstring = 'U', binunicode = 'X', append = 'a',
  build = 'b', global = 'c', dict = 'd', empty_dict = '}', appends = 'e', binget = 'h',
  long_binget = 'j', list = 'l', empty_list = ']', obj = 'o', binput = 'q', long_binput = 'r',
  setitem = 's', tuple = 't', empty_tuple = ')', setitems = 'u', binbytes = 'B',
  float_ = 'F', persid = 'P', string = 'S', unicode = 'V', get = 'g', inst = 'i', put = 'p',
  short_binbytes = 'C', proto = 0x80, newobj, ext1, ext2, ext4, tuple1, tuple2, tuple3, newtrue,
  newfalse, long1, long4, short_binunicode, binunicode8, binbytes8, empty_set, additems,
  frozenset, newobj_ex, stack_global, memoize, frame, bytearray8
};
// clang-format on

constexpr const char* kBadNumber = "a number in its pickle is malformed";
constexpr const char* kBadEscape = "a string in its pickle has a malformed escape";
constexpr std::uint64_t kMemoEntryBytes = 64;

/// Removes `count` hexadecimal digits from the start of `text`.
std::uint32_t take_hex(std::string_view& text, std::size_t count) {
  const auto value = parse_number<std::uint32_t>(text.substr(0, count), 16);
  require(text.size() >= count && value, kBadEscape);
  text.remove_prefix(count);
  return *value;
}

char take_char(std::string_view& text) {
  require(!text.empty(), kBadEscape);
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

/// The bytes that Python 2's repr of a str stands for, such as 'a\n\xe9' with its quotes.
std::string decode_string_repr(std::string_view repr) {
  require(repr.size() >= 2 && repr.front() == repr.back() && (repr[0] == '\'' || repr[0] == '"'),
          "a string in its pickle is not in quotes");
  std::string bytes;
  for (std::string_view rest = repr.substr(1, repr.size() - 2); !rest.empty();) {
    const char next = take_char(rest);
    if (next != '\\') {
      bytes += next;
    } else if (const char letter = take_char(rest); letter == 'x') {
      bytes += static_cast<char>(take_hex(rest, 2));
    } else {
      const std::size_t which = std::string_view("nrt\\'\"").find(letter);
      require(which != std::string_view::npos, kBadEscape);
      bytes += "\n\r\t\\'\""[which];
    }
  }
  return bytes;
}

/// The UTF-8 for text in Python's "raw-unicode-escape": Latin-1, with \uXXXX and \UXXXXXXXX.
std::string decode_raw_unicode_escape(std::string_view escaped) {
  std::string utf8;
  while (!escaped.empty()) {
    const auto next = static_cast<unsigned char>(take_char(escaped));
    if (next == '\\' && (escaped.starts_with('u') || escaped.starts_with('U'))) {
      const std::size_t digits = take_char(escaped) == 'u' ? 4 : 8;
      utf8 += utf8_of(take_hex(escaped, digits));
    } else {
      utf8 += utf8_of(next);
    }
  }
  return utf8;
}

/// Python 2 has other names for the modules.
bool is_builtin(Value callee, std::string_view name) {
  const std::string_view full = callee.name();
  return callee.kind == Kind::global && full.substr(full.find('.') + 1) == name &&
         (full.starts_with("builtins.") || full.starts_with("__builtin__.") ||
          full.starts_with("copyreg.") || full.starts_with("copy_reg."));
}

Value real(double value) { return {.kind = Kind::real, .real = value}; }

Value number(std::int64_t value, Kind kind = Kind::integer) {
  return {.kind = kind, .integer = value};
}

}  // namespace

/// Follows the opcodes with a stack and a memo, as Python does, but only ever builds data.
class Unpickler {
 public:
  Unpickler(Cursor& cursor, Pickle& result) : in_(cursor), result_(result) {}

  Value run() {
    for (std::uint64_t count = 1;; ++count) {
      require_at_most(count, kMaxOperations, "operations in a pickle");
      const auto op = static_cast<Op>(in_.byte());
      if (op == Op::stop) return pop();
      execute(op);
    }
  }

 private:
  // One opcode a line reads best.
  // clang-format off
  void execute(Op op) {
    switch (op) {
      // Numbers and strings.
      case Op::none: push({}); break;
      case Op::newtrue: push(number(1, Kind::boolean)); break;
      case Op::newfalse: push(number(0, Kind::boolean)); break;
      case Op::binint1: push(number(in_.little(1))); break;
      case Op::binint2: push(number(in_.little(2))); break;
      case Op::binint: push(signed_number(4)); break;
      case Op::long1: push(signed_number(in_.little(1))); break;
      case Op::long4: push(signed_number(in_.little(4))); break;
      case Op::int_: case Op::long_: push(decimal_number()); break;
      case Op::binfloat: push(real(std::bit_cast<double>(__builtin_bswap64(in_.little(8))))); break;
      case Op::float_: push(real(decimal<double>())); break;
      case Op::short_binunicode: push(string(in_.little(1))); break;
      case Op::binunicode: push(string(in_.little(4))); break;
      case Op::binunicode8: push(string(in_.little(8))); break;
      case Op::unicode: push(make(Kind::text, decode_raw_unicode_escape(line()))); break;
      case Op::short_binbytes: case Op::short_binstring: push(bytes(string(in_.little(1)))); break;
      case Op::binbytes: case Op::binstring: push(bytes(string(in_.little(4)))); break;
      case Op::binbytes8: case Op::bytearray8: push(bytes(string(in_.little(8)))); break;
      case Op::string: push(bytes(make(Kind::text, decode_string_repr(word())))); break;

      // Containers.
      case Op::empty_list: case Op::empty_tuple: push(sequence({})); break;
      case Op::empty_set: push(set({})); break;
      case Op::tuple1: push(sequence(pop_many(1))); break;
      case Op::tuple2: push(sequence(pop_many(2))); break;
      case Op::tuple3: push(sequence(pop_many(3))); break;
      case Op::tuple: case Op::list: push(sequence(pop_to_mark())); break;
      case Op::frozenset: push(set(pop_to_mark())); break;
      case Op::append: { const auto items = pop_many(1); append(top(), items); break; }
      case Op::appends: case Op::additems: {
        const auto items = pop_to_mark(); append(top(), items); break;
      }
      case Op::empty_dict: push(make(Kind::dict)); break;
      case Op::dict: push(set_entries(make(Kind::dict), pop_to_mark())); break;
      case Op::setitem: { const auto pair = pop_many(2); set_entries(top(), pair); break; }
      case Op::setitems: { const auto pairs = pop_to_mark(); set_entries(top(), pairs); break; }

      // Classes, and the calls that would make objects.
      case Op::global: push(named_global()); break;
      case Op::stack_global: {
        const auto names = pop_many(2); push(global(names[0].text(), names[1].text())); break;
      }
      case Op::ext1: push(extension(1)); break;
      case Op::ext2: push(extension(2)); break;
      case Op::ext4: push(extension(4)); break;
      case Op::newobj_ex: {
        const auto parts = pop_many(3);
        const Value arguments = append(sequence(parts[1].items()), std::array{parts[2]});
        push(call(parts[0], arguments)); break;
      }
      case Op::reduce: case Op::newobj: {
        const auto parts = pop_many(2); push(call(parts[0], parts[1])); break;
      }
      case Op::obj: push(old_style_instance(pop_to_mark())); break;
      case Op::inst: {
        const Value type = named_global(); push(call(type, sequence(pop_to_mark()))); break;
      }
      case Op::build: set_state(pop()); break;
      case Op::persid: push(persistent(make(Kind::text, word()))); break;
      case Op::binpersid: push(persistent(pop())); break;

      // The stack, the memo and the framing.
      case Op::proto: require(in_.byte() <= 5, "its pickle protocol is newer than 5"); break;
      case Op::frame: in_.little(8); break;
      case Op::mark: charge(sizeof(Value)); marks_.push_back(stack_.size()); break;
      case Op::pop: discard(); break;
      case Op::pop_mark: pop_to_mark(); break;
      case Op::dup: push(top()); break;
      case Op::put: remember(decimal<std::uint64_t>()); break;
      case Op::get: push(recall(decimal<std::uint64_t>())); break;
      case Op::binput: remember(in_.little(1)); break;
      case Op::long_binput: remember(in_.little(4)); break;
      case Op::memoize: remember(memo_.size()); break;
      case Op::binget: push(recall(in_.little(1))); break;
      case Op::long_binget: push(recall(in_.little(4))); break;
      default:
        throw Malformed(fmt::format("byte {} of its pickle is no opcode", in_.position() - 1));
    }
  }
  // clang-format on

  void charge(std::uint64_t bytes) {
    result_.memory_ += bytes;
    require_at_most(result_.memory_, kMaxMemory, "bytes of objects in a pickle");
  }

  /// Vectors grow by doubling, so a value is charged twice.
  void charge_values(std::size_t count) { charge(2 * count * sizeof(Value)); }

  void push(Value value) {
    if (stack_.size() == deepest_) {
      charge_values(1);
      ++deepest_;
    }
    stack_.push_back(value);
  }

  void require_depth(std::size_t count) const {
    const std::size_t floor = marks_.empty() ? 0 : marks_.back();
    require(stack_.size() - floor >= count, "its pickle takes from an empty stack");
  }

  Value top() const {
    require_depth(1);
    return stack_.back();
  }

  Value pop() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<Value> pop_many(std::size_t count) {
    require_depth(count);
    std::vector<Value> values(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<Value> pop_to_mark() {
    require(!marks_.empty(), "its pickle closes a container that it never opened");
    std::vector<Value> values = pop_many(stack_.size() - marks_.back());
    marks_.pop_back();
    return values;
  }

  /// Protocol 0 removes a mark in the same way as a value.
  void discard() {
    if (!marks_.empty() && marks_.back() == stack_.size()) return marks_.pop_back();
    pop();
  }

  void remember(std::uint64_t index) {
    charge(kMemoEntryBytes);
    memo_[index] = top();
  }

  Value recall(std::uint64_t index) const {
    const auto found = memo_.find(index);
    require(found != memo_.end(), "its pickle refers to an object that it never stored");
    return found->second;
  }

  Value make(Kind kind, std::string text = {}) {
    charge(sizeof(Object) + text.size());
    Value value{kind};
    value.object = &result_.objects_.emplace_back(Object{std::move(text)});
    return value;
  }

  Value signed_number(std::uint64_t width) {
    if (width == 0) return number(0);
    if (width > 8) return make(Kind::big_integer, hexadecimal(in_.take(width)));
    const auto unused = 64 - 8 * width;
    return number(static_cast<std::int64_t>(in_.little(width) << unused) >> unused);
  }

  /// Of a little-endian number in two's complement.
  std::string hexadecimal(const Bytes& stored) {
    charge(stored.size());
    std::string magnitude = stored.text();
    const bool negative = (magnitude.back() & 0x80) != 0;
    if (negative) negate_integer(std::as_writable_bytes(std::span(magnitude)));
    magnitude.erase(std::max<std::size_t>(magnitude.find_last_not_of('\0') + 1, 1));
    std::ranges::reverse(magnitude);
    charge(2 * magnitude.size());
    std::string digits = negative ? "-0x" : "0x";
    for (const unsigned char byte : magnitude) digits += fmt::format("{:02x}", byte);
    return digits;
  }

  Value decimal_number() {
    std::string digits = word();
    if (digits == "00" || digits == "01") return number(digits[1] - '0', Kind::boolean);
    if (digits.ends_with('L')) digits.pop_back();
    if (const auto value = parse_number<std::int64_t>(digits)) return number(*value);
    require(digits.size() > 18 && digits.find_first_not_of("-0123456789") == std::string::npos,
            kBadNumber);
    return make(Kind::big_integer, std::move(digits));
  }

  template <typename Number>
  Number decimal() {
    const std::optional<Number> parsed = parse_number<Number>(word());
    require(parsed.has_value(), kBadNumber);
    return *parsed;
  }

  /// It is charged three times: it grows by doubling, and is then decoded.
  std::string line() {
    std::string text;
    for (char c = 0; (c = static_cast<char>(in_.byte())) != '\n';) {
      text += c;
      if (text.size() % 1024 == 0) charge(3 * 1024);
    }
    return text;
  }

  /// A line that is not free text.
  std::string word() {
    std::string text = line();
    if (text.ends_with('\r')) {
      throw Unsupported(
          "is a pickle whose line ends were changed to CRLF; change them back with dos2unix");
    }
    return text;
  }

  static Value bytes(Value string) {
    string.object->is_bytes = true;
    return string;
  }

  Value string(std::uint64_t size) {
    if (size <= kLongestText) return make(Kind::text, in_.text(size));
    const Value blob = make(Kind::blob);
    blob.object->offset = in_.position();
    blob.object->size = in_.take(size).size();
    return blob;
  }

  Value global(std::string_view module, std::string_view name) {
    return make(Kind::global, fmt::format("{}.{}", module, name));
  }

  Value named_global() {
    const std::string module = word();
    return global(module, word());
  }

  Value extension(int width) { return global("copyreg", std::to_string(in_.little(width))); }

  Value sequence(std::span<const Value> items) { return append(make(Kind::sequence), items); }

  Value set(std::span<const Value> items) {
    const Value made = sequence(items);
    made.object->is_set = true;
    return made;
  }

  Value append(Value target, std::span<const Value> items) {
    require(target.kind == Kind::sequence || target.kind == Kind::call,
            "its pickle appends to what is no list");
    charge_values(items.size());
    target.object->items.insert(target.object->items.end(), items.begin(), items.end());
    return target;
  }

  Value set_entries(Value target, std::span<const Value> pairs) {
    require(target.kind == Kind::dict || target.kind == Kind::call,
            "its pickle sets an item of what is no dictionary");
    require(pairs.size() % 2 == 0, "its pickle has a key without a value");
    charge_values(pairs.size());
    target.object->entries.insert(target.object->entries.end(), pairs.begin(), pairs.end());
    return target;
  }

  /// What later protocols have opcodes for, so that a value reads alike in all of them.
  std::optional<Value> builtin_value(Value callee, Value arguments) {
    const Value first = arguments.item(0);
    const bool is_string = first.kind == Kind::text || first.kind == Kind::blob;
    if (is_builtin(callee, "set") || is_builtin(callee, "frozenset")) {
      if (first.kind == Kind::sequence) return set(first.items());
    } else if (is_builtin(callee, "bytes") || is_builtin(callee, "bytearray")) {
      if (arguments.items().empty()) return bytes(make(Kind::text));
      if (is_string) return first.object->is_bytes ? first : latin1_bytes(first);
    } else if (callee.name() == "_codecs.encode" && arguments.item(1).text() == "latin1") {
      if (is_string) return latin1_bytes(first);
    }
    return std::nullopt;
  }

  Value latin1_bytes(Value string) {
    const Value made = bytes(make(string.kind, decode_latin1(string.text())));
    made.object->offset = string.object->offset;
    made.object->size = string.object->size;
    made.object->latin1 = string.kind == Kind::blob;
    return made;
  }

  Value call(Value callee, Value arguments) {
    if (const std::optional<Value> builtin = builtin_value(callee, arguments)) return *builtin;
    // Protocols 0 and 1 make an instance from its class, a built-in base and that base's value.
    if (is_builtin(callee, "_reconstructor")) {
      const Value base_value = arguments.item(2);
      callee = arguments.item(0);
      arguments = sequence({&base_value, base_value.kind == Kind::none ? 0U : 1U});
    }
    const Value made = make(Kind::call);
    made.object->callee = callee;
    // Python 2 gives an OrderedDict its contents as a list of pairs.
    if (made.name() == "collections.OrderedDict") {
      for (const Value& pair : arguments.item(0).items()) {
        set_entries(made, std::array{pair.item(0), pair.item(1)});
      }
    } else {
      made.object->arguments = arguments;
    }
    return made;
  }

  Value old_style_instance(std::span<const Value> parts) {
    require(!parts.empty(), "its pickle has an instance of no class");
    return call(parts[0], sequence(parts.subspan(1)));
  }

  void set_state(Value state) {
    if (const Value target = top(); target.has_object()) target.object->state = state;
  }

  Value persistent(Value id) {
    // The legacy form of torch.save wraps a module's class, to store its source beside it.
    if (id.item(0).text() == "module") return id.item(1);
    const Value value = make(Kind::persistent);
    value.object->arguments = id;
    charge_values(1);
    result_.persistent_ids_.push_back(value);
    return value;
  }

  Cursor& in_;
  Pickle& result_;
  std::vector<Value> stack_;
  std::size_t deepest_ = 0;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Value> memo_;
};

Pickle::Pickle(Cursor& cursor, std::uint64_t memory_in_use) : memory_(memory_in_use) {
  root_ = Unpickler(cursor, *this).run();
}

bool looks_like_pickle(const Bytes& file) {
  constexpr std::uint64_t kSampleBytes = 256;
  const std::string start = file.head(kSampleBytes);
  if (start.size() > 2 && start[0] == '\x80') return start[1] >= 2 && start[1] <= 5;
  // Picklers soon store something in the memo, as number 0 or 1. Python 2's may skip strings.
  using namespace std::string_view_literals;
  constexpr std::array kMarks = {"p0\n"sv, "p1\n"sv, "p0\r"sv, "p1\r"sv,
                                 "q\0"sv,  "q\1"sv,  "(S'"sv,  "(U\1"sv};
  const auto is_there = [&](std::string_view mark) {
    return start.find(mark) != std::string::npos;
  };
  if (start.find_first_of("(]}cVSXU") != 0 || std::ranges::none_of(kMarks, is_there)) return false;
  Cursor cursor{Bytes(start)};
  try {
    const Pickle sample(cursor);
  } catch (const EndsEarly&) {
    return true;
  } catch (const Malformed&) {
    return false;
  } catch (const Unsupported&) {
    return true;
  }
  return true;
}

Bytes Object::stored(const Bytes& pickle) const {
  return size > 0 ? pickle.part(offset, size) : Bytes(text);
}

std::string_view Value::text() const {
  return kind == Kind::text ? object->text : std::string_view();
}

std::span<const Value> Value::items() const {
  return has_object() ? object->items : std::span<const Value>();
}

std::span<const Value> Value::entries() const {
  return has_object() ? object->entries : std::span<const Value>();
}

Value Value::item(std::size_t index) const {
  return index < items().size() ? items()[index] : Value{};
}

Value Value::entry(std::string_view key) const {
  const std::span<const Value> pairs = entries();
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    if (pairs[i].text() == key) return pairs[i + 1];
  }
  return {};
}

Value Value::arguments() const { return has_object() ? object->arguments : Value{}; }

Value Value::state() const { return has_object() ? object->state : Value{}; }

std::string_view Value::name() const {
  const Value named = kind == Kind::call ? object->callee : *this;
  return named.kind == Kind::global ? named.object->text : std::string_view();
}

}  // namespace cairnn::ckpt::pickle
