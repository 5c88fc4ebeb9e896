#include <fmt/core.h>

#include <random>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

/// It saves a NumPy archive, which the library reads through libzip.
class Zip : public InMemory {
 protected:
  Ticket save(Writer& writer, char value, const Path& path = "/a.npz") const {
    const std::string header =
        fmt::format("{{'descr': '|u1', 'fortran_order': False, 'shape': ({},)}}\n", count);
    std::string array = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0';
    array += header + std::string(count, value);
    const TensorRef contents{array.data(), DType::u8, {std::ssize(array)}};
    return writer.save_zip(std::vector<ZipEntry>{{"x.npy", contents}, {"é.npy", contents}}, path);
  }

  double value_in(MemoryFiles& where) const {
    const Reader reader = Reader::open("/a.npz", {.files = &where});
    const std::vector<double> values = reader.load("é").to_doubles();
    EXPECT_EQ(values, std::vector(count, reader.load("x").to_doubles().at(0)));
    return values.at(0);
  }

  std::size_t count = 5;
};

TEST_F(Zip, EntriesAreAlignedAndReadBack) {
  Writer writer({.files = &files});
  for (const std::size_t size : {300'001, 1, 64}) {
    count = size;
    const std::uint64_t bytes = save(writer, 7).wait().bytes;
    EXPECT_EQ(value_in(files), 7);
    const std::string& archive = files.contents("/a.npz");
    EXPECT_EQ(bytes, archive.size());
    EXPECT_EQ(archive.find("\x93NUMPY") % 64, 0);
    EXPECT_EQ(archive.rfind("\x93NUMPY") % 64, 0);
  }
  EXPECT_THAT(files.names("/"), ElementsAre("a.npz"));
}

TEST_F(Zip, ACrashAtAnyMomentLeavesTheOldFileOrTheNewAndLeftoversAreCleared) {
  Writer writer({.files = &files});
  save(writer, 1).wait();
  std::mt19937 random(1);
  std::vector<std::unique_ptr<MemoryFiles>> crashes;
  files.before = [&](const std::string&, const Path&) {
    crashes.push_back(files.after_kill());
    for (int cut = 0; cut < 4; ++cut) {
      crashes.push_back(files.after_power_cut([&] { return random() % 2 == 0; }));
    }
  };
  save(writer, 2).wait();
  files.before = nullptr;
  EXPECT_EQ(value_in(*files.after_power_cut([] { return false; })), 2);
  EXPECT_GT(crashes.size(), 30);
  for (const auto& left : crashes) {
    EXPECT_THAT(value_in(*left), ::testing::AnyOf(1, 2));
    Writer next({.files = left.get()});
    save(next, 3).wait();
    for (const std::string& name : left->names("/")) {
      EXPECT_TRUE(name == "a.npz" || left->contents("/" + name).empty()) << name;
    }
  }
}

TEST_F(Zip, AFileThatAnotherWriterIsStagingIsLeftAlone) {
  Writer first({.files = &files}), second({.files = &files});
  bool interrupted = false;
  files.before = [&](const std::string& operation, const Path&) {
    if (operation == "rename" && !std::exchange(interrupted, true)) save(second, 2).wait();
  };
  save(first, 1).wait();
  EXPECT_EQ(value_in(files), 1);
  EXPECT_THAT(files.names("/"), ElementsAre("a.npz"));
}

TEST_F(Zip, AFailedSaveLeavesNothingAndHoldsBackTheRemovalAfterIt) {
  Writer writer({.warn = warn, .files = &files});
  for (const std::string failing : {"create", "append", "sync", "rename"}) {
    save(writer, 1).wait();
    files.before = [&](const std::string& operation, const Path&) {
      if (operation == failing) throw IoError("cannot write", ENOSPC);
    };
    const Ticket failed = save(writer, 2, "/b.npz");
    writer.remove("/a.npz").wait();
    files.before = nullptr;
    EXPECT_THROW(failed.wait(), IoError);
    EXPECT_THAT(files.names("/"), ElementsAre("a.npz"));
  }
  save(writer, 2, "/b.npz");
  writer.remove("/absent");
  writer.remove("/a.npz").wait();
  EXPECT_THAT(files.names("/"), ElementsAre("b.npz"));
}

TEST_F(Zip, BadEntriesAreRefused) {
  Writer writer({.files = &files});
  const TensorRef none{nullptr, DType::u8, {0}};
  for (const auto& entries :
       std::vector<std::vector<ZipEntry>>{{{"", none}},
                                          {{std::string(65'536, 'a'), none}},
                                          {{"a", none}, {"a", none}},
                                          {{"a", {nullptr, DType::u8, {1}}}}}) {
    EXPECT_THROW(writer.save_zip(entries, "/a.npz"), InputError);
  }
}

}  // namespace
}  // namespace cairnn::ckpt::test
