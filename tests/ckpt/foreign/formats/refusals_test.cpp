// A file that is not read is refused with its name, the cause and a way out.

#include <filesystem>
#include <string>

#include "cairnn/ckpt/reader.h"
#include "ckpt/foreign/file_makers.h"
#include "ckpt/foreign/helpers.h"
#include "format/safetensors.h"

namespace cairnn::testing {
namespace {

using namespace std::string_literals;
using ckpt::DamagedError;
using ckpt::InputError;

class Refusal : public ::testing::Test {
 protected:
  template <typename Error>
  void expect_opening_fails(const std::string& name, const std::string& saying) {
    EXPECT_THAT(
        [&] { ckpt::Reader::open(dir_ / name).verify(); },
        ::testing::AllOf(fails_saying<Error>(dir_.path().string()), fails_saying<Error>(saying)))
        << name;
  }

  template <typename Error>
  void expect_refused(const std::string& name, const std::string& contents,
                      const std::string& saying) {
    write_file(dir_ / name, contents);
    expect_opening_fails<Error>(name, saying);
  }

  void copy_distributed() {
    std::filesystem::copy(foreign_fixture("distributed/sharded"), dir_.path());
  }

  TempDir dir_;
};

TEST_F(Refusal, AFileOfAnotherKindIsNamedWhateverItsExtension) {
  const std::pair<std::string, std::string> kinds[] = {
      {"\x89HDF\r\n\x1a\n", "HDF5"},
      {"\x1f\x8b\x08", "gzip file; unpack it"},
      {"\x28\xb5\x2f\xfd", "zstd file; unpack it"},
      {"\x80\x04N.", "torch.save did not write"},
      {"(dp0\nS'a'\np1\nI1\ns.", "torch.save did not write"},
      {"\3\0\0\0\1\0\0\0\0\0\0\0"s, "Lua Torch"},
      {"GGUF\3\0\0\0"s, "GGUF"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\n<!doctype html><title>Sign in</title>", "web page"},
      {"Entry not found", "but text"}};
  for (const auto& [contents, saying] : kinds) {
    for (const char* name : {"m", "m.pt", "m.safetensors", "m.npz"}) {
      expect_refused<InputError>(name, contents, saying);
    }
  }
  expect_refused<InputError>("t.index", "<html>", "web page");
  expect_refused<InputError>("model.safetensors.index.json", "<html>", "web page");
}

TEST_F(Refusal, AFileWithNothingInItIsDamaged) {
  for (const char* name : {"m.pt", "m.safetensors", "m.npy", "t.index"}) {
    expect_refused<DamagedError>(name, "", "it is empty");
  }
  expect_refused<DamagedError>("m.pt", std::string(9000, '\0'), "zero bytes");
}

TEST_F(Refusal, APickleIsDamagedOnlyIfItLacksItsEnd) {
  expect_refused<DamagedError>("m.pkl", "\x80\x02}q\x01(K\x01", "without its end");
  // Raw bytes among the opcodes, as joblib writes an array.
  expect_refused<InputError>("m.pkl", "\x80\x04N\x02\xff\xff.", "torch.save did not write");
  expect_refused<InputError>("data.pkl", "\x80\x02}.", "unless you unzipped it");
}

TEST_F(Refusal, ARanksFileIsNotTakenForOneArchive) {
  const std::string part = read_file(foreign_fixture("distributed/sharded/__0_0.distcp"));
  expect_refused<InputError>("__0_0.distcp", part, "give the folder");
  expect_refused<InputError>("renamed.pt", part, "several zip archives");
  const std::string arrays = read_file(foreign_fixture("arrays/types.npz"));
  expect_refused<InputError>("two.npz", arrays + arrays, "several zip archives");
}

TEST_F(Refusal, ADistributedCheckpointsLostCutOrFlippedFileIsNamed) {
  copy_distributed();
  std::string part = read_file(dir_ / "__1_0.distcp");
  write_file(dir_ / "__1_0.distcp", part.substr(0, part.size() - 1));
  expect_opening_fails<DamagedError>(".metadata", "__1_0.distcp");
  part[part.find("FloatStorage")] ^= 1;
  write_file(dir_ / "__1_0.distcp", part);
  expect_opening_fails<DamagedError>(".metadata", "fails its checksum");
  std::filesystem::remove(dir_ / "__1_0.distcp");
  expect_opening_fails<DamagedError>(".metadata", "__1_0.distcp");
  std::filesystem::remove(dir_ / ".metadata");
  expect_opening_fails<DamagedError>(".metadata", "hidden files");
}

TEST_F(Refusal, DistributedMetadataCannotReachOutsideItsFolder) {
  copy_distributed();
  std::string metadata = read_file(dir_ / ".metadata");
  expect_refused<DamagedError>(".metadata", metadata.replace(metadata.find("__1_0"), 3, "../"),
                               "outside");
}

TEST_F(Refusal, WhatIsOverALimitIsBadInputAndNotDamage) {
  const auto with_shape = [](const std::string& shape) {
    return safetensors_file(R"({"a":{"dtype":"U8","data_offsets":[0,0],"shape":)" + shape + "}}");
  };
  expect_refused<InputError>("axes", with_shape("[" + repeated("1,", 32) + "0]"),
                             "limit of 32 axes");
  expect_refused<InputError>("deep", with_shape(std::string(99, '[')), "limit of 16 levels");
  expect_refused<InputError>("long", with_shape("[" + repeated("0,", 1'000'000) + "0]"),
                             "limit of 1000000 values");

  const std::string header =
      "{'descr':'<f4','fortran_order':False,'shape':(" + repeated("1,", 33) + ")}";
  expect_refused<InputError>(
      "axes.npy", "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header, "limit of 32 axes");

  write_file(dir_ / "header", little_endian(100'000'001, 8) + "{");
  expect_opening_fails<DamagedError>("header", "ends before its header");
  std::filesystem::resize_file(dir_ / "header", 100'000'009);
  expect_opening_fails<InputError>("header", "limit of 100000000 bytes");

  constexpr std::uint64_t kDirectoryBytes = (32 << 20) + 1;
  const std::string end =
      "PK\5\6" + std::string(8, '\0') + little_endian(kDirectoryBytes, 4) + little_endian(4, 6);
  expect_refused<InputError>("directory.pt", "PK\3\4" + std::string(kDirectoryBytes, '\0') + end,
                             "bytes in a zip directory");
}

TEST_F(Refusal, EarlierShardsCountWhileAHeaderIsParsed) {
  const std::string header = R"({"a":{"dtype":"U8","data_offsets":[0,0],"shape":[0]}})";
  write_file(dir_ / "shard", safetensors_file(header));
  const auto open_after = [&](std::size_t tensors) {
    ckpt::open_safetensors(ckpt::system_files(), dir_ / "shard", tensors);
  };
  open_after(999'999);
  EXPECT_THAT([&] { open_after(1'000'000); }, fails_saying<InputError>("shards before it"));
}

}  // namespace
}  // namespace cairnn::testing
