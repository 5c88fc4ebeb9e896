// Pickles that no Python of today writes, spelt out in opcodes.

#include "cairnn/ckpt/reader.h"
#include "ckpt/foreign/file_makers.h"
#include "ckpt/foreign/helpers.h"
#include "foreign/formats.h"

namespace cairnn::testing {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

std::string py_text(const std::string& text) {
  return "U"s + static_cast<char>(text.size()) + text;
}
std::string py_int(std::int64_t value) { return "I" + std::to_string(value) + "\n"; }

std::string py_ints(const std::vector<std::int64_t>& values) {
  std::string tuple = "(";
  for (const std::int64_t value : values) tuple += py_int(value);
  return tuple + "t";
}

/// A storage's id, then an offset, a shape and strides.
std::string py_view(std::int64_t offset, const ckpt::Shape& shape, const ckpt::Shape& strides,
                    const std::string& storage_view = "N") {
  return "((" + py_text("storage") + "ctorch.cuda\nByteStorage\n" + py_text("7") +
         py_text("cuda:1") + py_int(4) + storage_view + "tQ" + py_int(offset) + py_ints(shape) +
         py_ints(strides) + "t";
}

std::string py_tensor(const std::string& view) {
  return "ctorch._utils\n_rebuild_tensor\n" + view + "R";
}

/// A file of the legacy form, whose one storage, if the object uses it, has the bytes 1 to 4.
ckpt::Reader open_pickled(const std::string& object) {
  const bool uses_storage = object.find("ByteStorage") != std::string::npos;
  const std::string storages =
      uses_storage ? "]" + py_text("7") + "a.\4\0\0\0\0\0\0\0\1\2\3\4"s : "].";
  const std::string file = "N." + py_int(1001) + ".}.\x80\2" + object + "." + storages;
  return ckpt::Source::reader_of(ckpt::open_torch_legacy(ckpt::Bytes(file), "old.pt"));
}

void expect_over_limit(const std::string& object, const std::string& limit) {
  EXPECT_THAT([&] { open_pickled(object); },
              ::testing::AllOf(fails_saying<ckpt::InputError>("old.pt is over the limit of"),
                               fails_saying<ckpt::InputError>(limit)));
}

void expect_refusal(const std::string& object, const std::string& reason) {
  EXPECT_THAT([&] { open_pickled(object); }, fails_saying<ckpt::DamagedError>(reason));
}

TEST(Pickle, ACallOfOsSystemIsOnlyData) {
  const TempDir dir;
  const std::string command = "touch " + (dir / "ran").string();
  const auto reader = open_pickled("(" + py_text("x") + "cos\nsystem\n" + py_text(command) +
                                   "\x85R" + py_text("w") + py_tensor(py_view(1, {2}, {2})) + "d");
  EXPECT_EQ(reader.scalars().at("x/0"), ckpt::Scalar(command));
  EXPECT_THAT(reader.load("w").to_doubles(), ElementsAre(2, 4));
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(Pickle, ReadsTheOrderedDictsParametersAndStorageViewsOfPython2) {
  const std::string view = py_view(1, {2}, {1}, "(" + py_text("8") + py_int(1) + py_int(3) + "t");
  const std::string parameter = "ctorch.nn.parameter\nParameter\n)\x81(" + py_tensor(view) + "NNtb";
  const auto reader =
      open_pickled("ccollections\nOrderedDict\n](" + py_text("w") + parameter + "la\x85R");
  EXPECT_THAT(reader.load("w").to_doubles(), ElementsAre(3, 4));
}

TEST(Pickle, KeepsTensorsWhosePathsReadAlike) {
  const auto reader = open_pickled("(" + py_int(1) + py_tensor(py_view(0, {}, {})) + py_text("1") +
                                   py_tensor(py_view(1, {}, {})) + py_text("\xff") +
                                   py_tensor(py_view(2, {}, {})) + "d");
  EXPECT_THAT(reader.load("1").to_doubles(), ElementsAre(1));
  EXPECT_THAT(reader.load("1~1").to_doubles(), ElementsAre(2));
  EXPECT_THAT(reader.load("\\xff").to_doubles(), ElementsAre(3));
}

TEST(Pickle, AChangeToAnyValueChangesTheMetadata) {
  const std::string history = repeated(py_text("x"), 2000);
  const std::string long_text = "X" + little_endian(70'000, 4) + std::string(69'999, 't');
  const std::pair<std::string, std::string> variants[] = {
      {"N", "]"},
      {"ca\nReLU\n)R", "ca\nTanh\n)R"},
      {"ctorch\nfloat16\n", "ctorch\nfloat32\n"},
      {"L" + std::string(30, '1') + "\n", "L" + std::string(30, '2') + "\n"},
      {"(" + history + py_int(1) + "l", "(" + history + py_int(2) + "l"},
      {long_text + "a", long_text + "b"},
      {"(" + py_ints({1}) + "Nd", "(" + py_ints({2}) + "Nd"},
      {"ca\nB\n)R" + py_int(1) + "b", "ca\nB\n)R" + py_int(2) + "b"}};
  for (const auto& [first, second] : variants) {
    EXPECT_NE(open_pickled("(" + py_text("k") + first + "d").scalars(),
              open_pickled("(" + py_text("k") + second + "d").scalars())
        << first.substr(0, 40);
  }
}

TEST(Pickle, RefusesAViewOutsideItsStorage) {
  expect_refusal(py_tensor(py_view(4, {1}, {1})), "outside its storage");
  expect_refusal(py_tensor(py_view(0, {2, 2}, {3, 1})), "outside its storage");
  expect_refusal(py_tensor(py_view(0, {5}, {std::int64_t{1} << 62})), "outside its storage");
  expect_refusal(py_tensor(py_view(3, {2}, {-1})), "not a count");
}

TEST(Pickle, RefusesWhatIsOverALimit) {
  expect_over_limit(py_tensor(py_view(0, {1 << 30}, {0})), "may unfold into");
  expect_refusal(py_tensor(py_view(0, {1LL << 40, 1LL << 40}, {0, 0})), "absurdly large");
  expect_over_limit(py_tensor(py_view(0, ckpt::Shape(33, 1), ckpt::Shape(33, 1))), "32 axes");
  expect_over_limit("N" + repeated("\x85", 100'000), "500 levels of nesting");
  expect_refusal("\x8e\0\0\0\0\0\0\0\x40"s, "ends before");
  expect_over_limit(repeated("]", 2'000'000), "bytes of objects");
}

TEST(Pickle, RefusesContainersThatDoubleAtEachLevel) {
  const std::string long_key = "X\0\x80\0\0"s + std::string(1 << 15, 'k');
  expect_over_limit("}" + long_key + "Ns" + repeated("2\x86", 60), "20000000 objects");
}

}  // namespace
}  // namespace cairnn::testing
