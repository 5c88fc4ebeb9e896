// Whatever a reader does not give as numbers or metadata, it lists.

#include <map>
#include <string>

#include "cairnn/ckpt/reader.h"
#include "ckpt/foreign/file_makers.h"
#include "ckpt/foreign/helpers.h"

namespace cairnn::testing {
namespace {

using ckpt::Reader;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

/// The reasons by their names, for what may hold tensors.
std::map<std::string, std::string> unread_parts(const std::filesystem::path& path) {
  const Reader reader = Reader::open(path);
  reader.verify();
  std::map<std::string, std::string> reasons;
  for (const ckpt::LeftOut& one : reader.left_out()) {
    if (one.may_hold_tensors) reasons.emplace(one.name, one.reason);
  }
  return reasons;
}

auto unsupported_as(const std::string& name, const std::string& kind) {
  return Pair(name, ::testing::AllOf(::testing::StartsWith("unsupported: "), HasSubstr(kind)));
}

TEST(LeftOut, EachUnsupportedArrayOfATorchFileIsListedWithItsKind) {
  EXPECT_THAT(
      unread_parts(foreign_fixture("arrays/unsupported.pt")),
      ElementsAre(unsupported_as("bytes", "raw bytes"), unsupported_as("complex", "complex128"),
                  unsupported_as("complex128", "complex128"), unsupported_as("csr", "sparse"),
                  unsupported_as("dates", "dates"), unsupported_as("four_bits", "quint4x2"),
                  unsupported_as("masked", "masked"), unsupported_as("meta", "no data"),
                  unsupported_as("nested", "nested"), unsupported_as("objects", "objects"),
                  unsupported_as("records", "records"), unsupported_as("sparse", "sparse"),
                  unsupported_as("strings", "strings")));
}

TEST(LeftOut, TheRestOfSuchAFileAndTheStoredPartsOfASparseTensorAreRead) {
  const Reader reader = Reader::open(foreign_fixture("arrays/unsupported.pt"));
  EXPECT_THAT(reader.load("w").to_doubles(), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(reader.load("sparse/1/0").to_doubles(), ElementsAre(0, 1, 0, 1));
  // Its bytes can still be compared, and are those of the conjugate that it stands for.
  const ckpt::HostTensor parts{ckpt::DType::f64, {2}, reader.load("complex128").bytes};
  EXPECT_THAT(parts.to_doubles(), ElementsAre(1, -2));
}

TEST(LeftOut, SoIsEachOfANumPyArchiveADistributedCheckpointAndABundle) {
  EXPECT_THAT(
      unread_parts(foreign_fixture("arrays/unsupported.npz")),
      ElementsAre(unsupported_as("complex", "complex128"), unsupported_as("dates", "dates"),
                  unsupported_as("objects", "objects"), unsupported_as("records", "records"),
                  unsupported_as("strings", "strings")));
  EXPECT_THAT(unread_parts(foreign_fixture("distributed/odd/.metadata")),
              ElementsAre(unsupported_as("complex128", "complex128")));
  EXPECT_THAT(unread_parts(foreign_fixture("tensorflow/objects/ckpt-1")),
              ElementsAre(unsupported_as("iterator/.ATTRIBUTES/ITERATOR_STATE", "variants")));
}

TEST(LeftOut, ATypeThatSafetensorsMayGainIsNotDamage) {
  const TempDir dir;
  write_file(dir / "m.safetensors",
             safetensors_file(R"({"z":{"dtype":"C128","shape":[1],"data_offsets":[0,16]}})") +
                 std::string(16, 'x'));
  EXPECT_THAT(unread_parts(dir / "m.safetensors"), ElementsAre(unsupported_as("z", "C128")));
  EXPECT_EQ(Reader::open(dir / "m.safetensors").load("z").bytes.size(), 16U);
}

TEST(LeftOut, AModulesTensorsOutsideItsStateDictAreListed) {
  EXPECT_THAT(unread_parts(foreign_fixture("pytorch/module.pt")),
              ElementsAre(Pair("cached", HasSubstr("state_dict")),
                          Pair("scratch", HasSubstr("state_dict"))));
  EXPECT_THAT(unread_parts(foreign_fixture("pytorch/gpu.pt")), IsEmpty());
}

TEST(LeftOut, BytesAfterWhatAFileDescribesAreListed) {
  const std::pair<const char*, const char*> cases[] = {
      {"arrays/plain.npy", "plain.npy"},
      {"arrays/types.npz", "types.npz"},
      {"distributed/sharded/.metadata", "__2_0.distcp"},
      {"pytorch/bare_tensor.pt", "bare_tensor.pt"},
      {"tensorflow/tiles/model", "model.data-00000-of-00001"}};
  for (const auto& [checkpoint, file] : cases) {
    SCOPED_TRACE(checkpoint);
    const TempDir dir;
    const std::filesystem::path original = foreign_fixture(checkpoint);
    std::filesystem::copy(original.parent_path(), dir.path());
    EXPECT_THAT(unread_parts(dir / original.filename()), IsEmpty());
    write_file(dir / file, read_file(dir / file) + "some more");
    EXPECT_THAT(unread_parts(dir / original.filename()),
                ElementsAre(Pair(::testing::_, HasSubstr("9 bytes"))));
  }
}

TEST(LeftOut, ASecondObjectInALegacyFileIsListed) {
  const TempDir dir;
  const std::string one = read_file(foreign_fixture("pytorch/legacy_protocol4.pt"));
  write_file(dir / "two.pt", one + one);
  EXPECT_THAT(unread_parts(dir / "two.pt")["(trailing data)"],
              HasSubstr(std::to_string(one.size())));
}

}  // namespace
}  // namespace cairnn::testing
