#include <nlohmann/json.hpp>
#include <numeric>

#include "cairnn/ckpt/reader.h"
#include "ckpt/foreign/helpers.h"
#include "foreign/arrays/stored_array.h"

namespace cairnn::testing {
namespace {

using ckpt::Reader;
using ckpt::Scalar;
using ::testing::ElementsAre;

/// The numeric tensors, in the form of expected.json.
nlohmann::json numeric_tensors(const Reader& reader) {
  nlohmann::json tensors;
  for (const ckpt::TensorInfo& tensor : reader.tensors()) {
    if (ckpt::dtype_bits(tensor.dtype) == 0) continue;
    std::string hex;
    for (const std::byte byte : reader.load(tensor.key).bytes) {
      for (const int shift : {4, 0})
        hex += "0123456789abcdef"[static_cast<int>(byte) >> shift & 15];
    }
    tensors[tensor.key] = {ckpt::dtype_name(tensor.dtype), tensor.shape, hex};
  }
  return tensors;
}

void expect_what_the_library_reads(const std::string& library, std::size_t files) {
  const auto folder = foreign_fixture(library);
  const auto expected = nlohmann::json::parse(read_file(folder / "expected.json"));
  EXPECT_EQ(expected.size(), files);
  for (const auto& [name, tensors] : expected.items()) {
    SCOPED_TRACE(name);
    const Reader reader = Reader::open(folder / name);
    EXPECT_EQ(nlohmann::json::diff(numeric_tensors(reader), tensors).dump(), "[]");
    EXPECT_NO_THROW(reader.verify());
  }
}

TEST(TensorFlowReader, ReadsEachTensorBitForBitAsTensorFlowDoes) {
  expect_what_the_library_reads("tensorflow", 7);
}

TEST(TorchReader, ReadsEachTensorBitForBitAsPyTorchDoes) {
  expect_what_the_library_reads("pytorch", 14);
}

TEST(ArrayReaders, ReadNumPysFilesAndQuantizedTensorsBitForBitAsTheirLibrariesDo) {
  expect_what_the_library_reads("arrays", 7);
}

TEST(DistributedReader, JoinsTheRanksPartsBitForBitAsPyTorchDoes) {
  expect_what_the_library_reads("distributed", 2);
}

TEST(DistributedReader, HasTheValuesThatAreNotTensors) {
  const Reader reader = Reader::open(foreign_fixture("distributed/sharded/.metadata"));
  EXPECT_EQ(reader.step(), 30);
  EXPECT_EQ(reader.scalars().at("optimizer/lr"), Scalar(0.5));
  EXPECT_EQ(reader.tensor("model/tiles").slices.size(), 4U);
  EXPECT_TRUE(reader.left_out().empty());
}

TEST(TensorFlowReader, ListsStringsAndVariants) {
  const Reader reader = Reader::open(foreign_fixture("tensorflow/objects"));
  EXPECT_EQ(reader.format(), "tensorflow");
  EXPECT_EQ(reader.tensor("_CHECKPOINTABLE_OBJECT_GRAPH").dtype, ckpt::DType::string);
  EXPECT_EQ(reader.tensor("iterator/.ATTRIBUTES/ITERATOR_STATE").dtype, ckpt::DType::opaque);
}

TEST(TensorFlowReader, OpensABundleByAnyOfItsFilesAndASavedModelByItsFolder) {
  for (const char* suffix : {"", ".index", ".data-00001-of-00002"}) {
    const auto prefix = foreign_fixture("tensorflow/sharded/model.ckpt-7");
    const Reader reader = Reader::open(prefix.string() + suffix);
    EXPECT_EQ(reader.path(), prefix);
    EXPECT_EQ(reader.step(), 7);
  }
  for (const char* path : {"saved_model", "saved_model/saved_model.pb", "saved_model/variables"}) {
    const Reader reader = Reader::open(foreign_fixture("tensorflow") / path);
    EXPECT_THAT(reader.tensor("kernel/.ATTRIBUTES/VARIABLE_VALUE").shape, ElementsAre(2, 3));
  }
}

TEST(TensorFlowReader, RefusesVersionOneByNameWithTheWayToConvertIt) {
  for (const char* path : {"tensorflow/v1/model-3", "tensorflow/v1"}) {
    EXPECT_THAT([&] { Reader::open(foreign_fixture(path)); },
                ::testing::AllOf(fails_saying<ckpt::InputError>("V1 format"),
                                 fails_saying<ckpt::InputError>("SaveV2")));
  }
}

TEST(TorchReader, ShowsWhatIsBesideTheTensorsAsMetadata) {
  for (const char* name : {"zip_protocol2.pt", "zip_protocol5.pt", "legacy_protocol4.pt"}) {
    SCOPED_TRACE(name);
    const Reader reader = Reader::open(foreign_fixture("pytorch") / name);
    const auto& scalars = reader.scalars();
    EXPECT_EQ(reader.step(), 70000);
    EXPECT_EQ(scalars.at("loss"), Scalar(1.5));
    EXPECT_EQ(scalars.at("args/lr"), Scalar(0.25));
    EXPECT_EQ(scalars.at("args/cell"), Scalar("gru"));
    EXPECT_EQ(scalars.at("odd/5"), Scalar(-(std::int64_t{1} << 40)));
    EXPECT_EQ(scalars.at("optimizer/param_groups/0/params"),
              Scalar(std::vector<std::int64_t>{0, 1}));
  }
}

TEST(TorchReader, TellsTheFormatByContentNotByName) {
  const TempDir dir;
  write_file(dir / "x.safetensors", read_file(foreign_fixture("pytorch/module.pt")));
  EXPECT_EQ(Reader::open(dir / "x.safetensors").format(), "torch");
}

TEST(StridedView, GathersALargePermutedTensorInRowMajorOrder) {
  constexpr std::int64_t kRows = 700, kColumns = 300;
  std::vector<std::uint32_t> stored(1 + 2 * kRows * kColumns), expected, gathered;
  std::iota(stored.begin(), stored.end(), 0);
  for (std::int64_t i = 0; i < kColumns * kRows; ++i) {
    expected.push_back(1 + i / kRows * 2 + i % kRows * 2 * kColumns);
  }
  const ckpt::Bytes storage(std::string(reinterpret_cast<char*>(stored.data()), 4 * stored.size()));
  ckpt::stream_view(storage, {4, 1, {kColumns, 1, kRows}, {2, 9, 2 * kColumns}}, [&](auto piece) {
    const auto* numbers = reinterpret_cast<const std::uint32_t*>(piece.data());
    gathered.insert(gathered.end(), numbers, numbers + piece.size() / 4);
  });
  EXPECT_TRUE(gathered == expected);
}

TEST(PublishedFiles, SavedModelsHoldHalfPlusTwo) {
  const auto bundles = external_data("tf_bundles");
  if (!bundles) GTEST_SKIP() << "the third-party test data is absent";
  const Reader by_name = Reader::open(*bundles / "saved_model_half_plus_two_cpu");
  const Reader by_object = Reader::open(*bundles / "saved_model_half_plus_two_tf2_cpu");
  for (const auto& [key, value] : {std::pair{"a", 0.5}, {"b", 2}, {"c", 3}}) {
    EXPECT_THAT(by_name.load(key).to_doubles(), ElementsAre(value));
    EXPECT_THAT(by_object.load(key + std::string("/.ATTRIBUTES/VARIABLE_VALUE")).to_doubles(),
                ElementsAre(value));
  }
}

TEST(PublishedFiles, AModuleOfAnUnknownClassHasItsStateDictNames) {
  const auto file = external_data("torch/whole_module_gru.pt");
  if (!file) GTEST_SKIP() << "the third-party test data is absent";
  std::vector<std::string> names;
  for (const auto& [name, shape] : ckpt::list_variables(*file)) names.push_back(name);
  EXPECT_THAT(names,
              ElementsAre("decoder.bias", "decoder.weight", "encoder.weight", "rnn.bias_hh_l0",
                          "rnn.bias_hh_l1", "rnn.bias_ih_l0", "rnn.bias_ih_l1", "rnn.weight_hh_l0",
                          "rnn.weight_hh_l1", "rnn.weight_ih_l0", "rnn.weight_ih_l1"));
}

}  // namespace
}  // namespace cairnn::testing
