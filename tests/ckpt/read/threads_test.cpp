// States that are large enough for several threads to read or copy.

#include <atomic>
#include <cerrno>
#include <mutex>
#include <set>
#include <thread>

#include "cairnn/ckpt/host_device.h"
#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

/// Three threads' worth. Their shares begin and end inside "b", at no multiple of anything.
struct ByteTensors : Trackable {
  std::map<std::string, std::string> tensors;
  bool on_device = false;

  explicit ByteTensors(char fill = 0) {
    for (const auto& [name, size] :
         {std::pair{"a", 1'001}, {"b", 12'300'007}, {"c", 0}, {"d", 300'005}}) {
      tensors[name].assign(size, fill);
    }
  }
  void visit(Visitor& visitor) override {
    for (auto& [name, bytes] : tensors) {
      visitor.tensor(name, {bytes.data(), DType::u8, {std::ssize(bytes)}, on_device});
    }
  }
};

class OnThreads : public InMemory {
 protected:
  OnThreads() {
    char mark = 0;
    for (auto& [name, bytes] : original.tensors) {
      for (std::size_t at = 0; at < bytes.size(); at += 499) bytes[at] = ++mark;
    }
  }
  bool is_untouched() const { return target.tensors == ByteTensors('x').tensors; }

  ByteTensors original{'o'};
  ByteTensors target{'x'};
};

TEST_F(OnThreads, ARestoreAfterAVerifyReadsEachByteJustOnceMore) {
  const Reader checkpoint = saved(original);
  std::mutex mutex;
  std::set<std::thread::id> threads;
  int reads = 0;
  files.before = [&](const std::string& operation, const Path&) {
    const std::lock_guard lock(mutex);
    threads.insert(std::this_thread::get_id());
    reads += operation == "read" ? 1 : 0;
  };
  checkpoint.verify();
  const int of_one_pass = std::exchange(reads, 0);
  EXPECT_GT(threads.size(), 1);

  restore(checkpoint, target);
  EXPECT_TRUE(target.tensors == original.tensors);
  EXPECT_EQ(reads, of_one_pass - 1);  // the header is not read again
}

TEST_F(OnThreads, OnePassReadsEachByteOnceAndStillFindsAnyDamage) {
  Writer({.files = &files}).save(Plan(original), "/saved", {.side_files = {{"note", "x"}}}).wait();
  std::atomic<int> reads = 0;
  files.before = [&](const std::string& operation, const Path&) { reads += operation == "read"; };
  open("/saved").verify();
  const int of_one_pass = reads.exchange(0);
  restore(open("/saved"), target, {.one_pass = true});
  EXPECT_TRUE(target.tensors == original.tensors);
  EXPECT_EQ(reads, of_one_pass);

  for (const char* name : {"/saved/model.safetensors", "/saved/note"}) {
    files.contents(name).back() ^= 1;
    EXPECT_THROW(restore(open("/saved"), target, {.one_pass = true}), DamagedError) << name;
    files.contents(name).back() ^= 1;
  }
}

TEST_F(OnThreads, AFlippedBitInAnyShareChangesNothing) {
  saved(original);
  std::string& file = files.contents("/saved/model.safetensors");
  for (const std::size_t at : {std::size_t{100'000}, file.size() / 2, file.size() - 400'000}) {
    file[at] ^= 1;
    EXPECT_THAT(thrown<DamagedError>([&] { restore(open("/saved"), target); }), HasSubstr("\"b\""));
    EXPECT_THROW(load_weights(open("/saved"), target), DamagedError);
    file[at] ^= 1;
  }
  EXPECT_TRUE(is_untouched());
}

TEST_F(OnThreads, AnotherThreadsReadErrorIsThrownAndChangesNothing) {
  const Reader checkpoint = saved(original);
  files.before = [caller = std::this_thread::get_id()](const std::string&, const Path& path) {
    if (std::this_thread::get_id() != caller) throw IoError("cannot read " + path.string(), EIO);
  };
  EXPECT_THROW(restore(checkpoint, target), IoError);
  EXPECT_TRUE(is_untouched());
}

TEST_F(OnThreads, BytesThatChangeAfterTheyWereVerifiedAreRefused) {
  const Reader checkpoint = saved(original);
  checkpoint.verify();
  files.contents("/saved/model.safetensors").back() ^= 1;
  EXPECT_THROW(restore(checkpoint, target), DamagedError);
}

TEST_F(OnThreads, OfTwoSourcesForOneVariableTheLaterWins) {
  Weighted old({{"first", {1}}, {"second", {2}}});
  Weighted model({{"w", {0}}});
  init_from_checkpoint(saved(old), model, {{"second", "w"}, {"first", "w"}});
  EXPECT_THAT(model.weights["w"], ElementsAre(1));
}

TEST_F(OnThreads, TensorsLoadIntoGivenMemoryAndALostReplicaIsDamage) {
  const std::vector<std::pair<std::string, void*>> wanted{{"d", target.tensors["d"].data()},
                                                          {"b", target.tensors["b"].data()}};
  saved(original).load_into(wanted);
  original.tensors["a"].assign(1'001, 'x');
  EXPECT_TRUE(target.tensors == original.tensors);

  Training state(1);
  saved(state, "/training");
  files.remove("/training/replica-1.safetensors");
  Floats carried(4);
  const std::pair<std::string, void*> whole("carried", carried.data());
  EXPECT_THROW(open("/training").load_into({&whole, 1}), DamagedError);
}

TEST_F(OnThreads, AHostDeviceSavesTheSameFilesAndRestoresThem) {
  saved(original, "/plain");
  original.on_device = target.on_device = true;
  const Reader checkpoint = saved(for_host_device(Plan(original), 3));
  for (const char* name : {"manifest.json", "model.safetensors"}) {
    EXPECT_TRUE(files.contents(Path("/saved") / name) == files.contents(Path("/plain") / name))
        << name;
  }
  restore(checkpoint, target, {.upload = HostUpload()});
  EXPECT_TRUE(target.tensors == original.tensors);
}

}  // namespace
}  // namespace cairnn::ckpt::test
