#include <cmath>
#include <cstring>

#include "base/numbers.h"
#include "cairnn/ckpt/transform.h"
#include "cairnn/ckpt/watch.h"
#include "ckpt/samples.h"
#include "format/manifest.h"
#include "format/safetensors.h"
#include "format/state_file.h"

namespace cairnn::ckpt::test {
namespace {

TEST(Reading, VariablesAreListedSortedAndMissingThingsAreDistinctErrors) {
  const TempDir dir;
  EXPECT_THROW(load_variable(dir.path(), "b"), CheckpointNotFound);
  EXPECT_THROW(load_variable(dir / "absent", "b"), CheckpointNotFound);
  Weighted model({{"b", {1, 2}}, {"a", {}}});
  Writer().save(Plan(model), dir / "any name").wait();
  EXPECT_THAT(list_variables(dir.path()),
              ElementsAre(std::pair("a", Shape{0}), std::pair("b", Shape{2})));
  EXPECT_THAT(load_variable(dir / "any name/", "b").to_doubles(), ElementsAre(1, 2));
  EXPECT_THROW(load_variable(dir.path(), "c"), TensorNotFound);
  write_file(dir / "notes.txt", "not a checkpoint at all");
  EXPECT_THAT(thrown<InputError>([&] { Reader::open(dir / "notes.txt"); }),
              HasSubstr("is not a checkpoint"));
}

TEST(Reading, TheLatestIsFoundOnDiskUnlessAStateFileIsNamed) {
  const TempDir dir;
  EXPECT_FALSE(latest_checkpoint(dir / "absent"));
  Manager manager(dir.path());
  EXPECT_FALSE(latest_checkpoint(dir.path()));
  for (const int step : {9, 10}) save_step(manager, {.step = step});
  const Path recent = dir / "save_model";
  for (const char* name : {"checkpoint", "other"})
    write_file(recent / name, "model_checkpoint_path: \"/moved/model-9\"\n");
  EXPECT_EQ(latest_checkpoint(dir.path()), recent / "model-10");
  EXPECT_EQ(latest_checkpoint(recent), recent / "model-10");
  EXPECT_EQ(latest_checkpoint(recent, "other"), recent / "model-9");
  EXPECT_FALSE(latest_checkpoint(recent, "absent"));
}

/// Time passes only in sleeps, and a save happens when one of them ends at its second.
class Watching : public ::testing::Test {
 protected:
  TempDir dir;
  const Path run = dir / "not yet";
  double now = 0;
  Steps save_times;
  const Clock clock{
      [this] { return Seconds(now); },
      [this](Seconds time) {
        now += time.count();
        while (!save_times.empty() && static_cast<double>(save_times.front()) <= now) {
          Manager manager(run);
          save_step(manager, {.step = save_times.front()});
          save_times.erase(save_times.begin());
        }
      }};
};

TEST_F(Watching, ATimeoutGivesNothingAndIsNotSleptPast) {
  EXPECT_FALSE(wait_for_new_checkpoint(run, {}, Seconds(2.5), Seconds(1), clock));
  EXPECT_EQ(now, 2.5);
  save_times = {4};
  const auto found = wait_for_new_checkpoint(run, {}, {}, Seconds(1), clock);
  EXPECT_EQ(found, run / "save_model/model-4");
  EXPECT_FALSE(wait_for_new_checkpoint(run, found, Seconds(0), Seconds(1), clock));
  EXPECT_EQ(now, 4.5);
}

TEST_F(Watching, TheIteratorKeepsItsIntervalAndAsksAfterEachTimeout) {
  save_times = {1, 2, 3, 12};
  std::vector<double> timeouts;
  const auto give_up = [&] {
    timeouts.push_back(now);
    return timeouts.size() == 2;
  };
  std::vector<std::string> seen;
  for (const Path& path :
       CheckpointIterator(run, {Seconds(3), Seconds(4), give_up, Seconds(1), clock})) {
    seen.push_back(path.filename());
  }
  EXPECT_THAT(seen, ElementsAre("model-1", "model-3", "model-12"));
  EXPECT_THAT(timeouts, ElementsAre(11, 19));
  EXPECT_FALSE(checkpoints_iterator(dir / "absent", Seconds(0), Seconds(0)).next());
}

TEST(Format, MalformedSafetensorsHeadersAreRefusedWithTheCause) {
  const auto entry = [](const char* name, const char* shape, const char* offsets,
                        const char* dtype = "U8") {
    return std::string("\"") + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape +
           ",\"data_offsets\":" + offsets + "}";
  };
  const std::string good = entry("a", "[2]", "[0,2]");
  EXPECT_EQ(parse_safetensors_header("{" + good + "," + entry("b", "[]", "[2,4]", "F16") + "," +
                                         entry("c", "[0,9]", "[4,4]") + "}  ",
                                     4)
                .entries.size(),
            3);
  const std::vector<std::pair<std::string, std::string>> cases{
      {good, "trailing bytes"},
      {entry("a", "[5]", "[0,5]"), "cut short"},
      {good + "," + entry("a", "[2]", "[2,4]"), "repeated"},
      {good + "," + entry("b", "[3]", "[1,4]"), "overlaps"},
      {good + "," + entry("b", "[1]", "[3,4]"), "gap"},
      {entry("a", "[3]", "[0,4]"), "do not fit"},
      {entry("a", "[-4]", "[0,4]"), "a count"},
      {entry("a", "[4.0]", "[0,4]"), "a count"},
      {entry("a", "[4294967296,4294967296]", "[0,0]"), "too large"},
      {entry("a", "[3]", "[0,2]", "F4"), "whole bytes"},
      {R"("__metadata__":{"a":1})", "a string"},
      {"\"a\"", "malformed"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(thrown<DamagedError>([&] { parse_safetensors_header("{" + bad.first + "}", 4); }),
                HasSubstr(bad.second));
  }
}

using Manifests = InMemory;

TEST_F(Manifests, AResealedManifestCannotLeaveItsFolderOrSkipBytesAndALaterVersionIsNotDamage) {
  Training state;
  saved(state);
  const auto parse_with = [&](const std::string& from, const std::string& to) {
    std::string rest = files.contents("/saved/manifest.json").substr(kSealBytes);
    parse_manifest(seal_manifest(rest.replace(rest.find(from), from.size(), to)));
  };
  EXPECT_THAT(
      thrown<DamagedError>([&] { parse_with("\"ema.safetensors\":", "\"../ema.safetensors\":"); }),
      HasSubstr("plain file name"));
  EXPECT_THAT(
      thrown<DamagedError>([&] { parse_with("\"head_bytes\":4096", "\"head_bytes\":4000"); }),
      HasSubstr("do not cover"));
  EXPECT_THAT(thrown<DamagedError>([&] { parse_with("\"start\":[2]", "\"start\":[1]"); }),
              HasSubstr("do not tile"));
  EXPECT_THAT(thrown<InputError>([&] { parse_with("\"version\":1", "\"version\":2"); }),
              HasSubstr("later release"));
  EXPECT_THAT(thrown<InputError>(
                  [&] { parse_with("\"version\":1", "\"version\":3,\"features\":[\"a\"]"); }),
              HasSubstr("later release"));
  EXPECT_NO_THROW(parse_with("\"version\":1", "\"version\":1,\"added_later\":[]"));
}

TEST(Format, AManifestKeepsItsSpelling) {
  const std::string manifest = seal_manifest(
      R"("format":"cairnn-checkpoint","version":1,
"step":5,"metric":2,"better":"higher","ranked":true,"keep_forever":false,"adopted":false,
"files":{
"m.safetensors":{"bytes":10,"head_bytes":8,"head_crc32":7}},
"tensors":{
"a\u0009":{"dtype":"U8","shape":[2],"role":"slot","slices":[)"
      R"({"file":"m.safetensors","offset":8,"crc32":1,"name":"é","start":[0],"shape":[1]},)"
      R"({"file":"m.safetensors","offset":9,"crc32":2,"start":[1],"shape":[1]}]}},
"scalars":{
"bytes":{"bytes":"\u00ff\u000a"},
"empty":{"int64s":[]},
"real":{"float64":"3ff0000000000000"},
"text":{"string":"é\u000a\"\\"},
"whole":{"int64":-1}},
"objects":[
""],
"links":{
"b":"a\u0009"}}
)");
  const Manifest parsed = parse_manifest(manifest);
  EXPECT_EQ(encode_manifest(parsed.inventory, parsed.record), manifest);
}

TEST(Format, ASafetensorsHeaderKeepsItsSpelling) {
  SafetensorsHeader header{.metadata = {{"a", "{"}, {"b", "\xff\n"}}};
  header.append("w\n", DType::f32, {});
  EXPECT_EQ(encode_safetensors_header(header, 1).substr(8),
            R"({"__metadata__":{"a":"{","b":"\u00ff\u000a"},)"
            R"("w\u000a":{"dtype":"F32","shape":[],"data_offsets":[0,4]}})");
}

TEST(Format, TheChecksumIsZlibs) {
  EXPECT_EQ(crc32_of(bytes_of("6789"), crc32_of(bytes_of("12345"))), 0xCBF43926);
}

TEST(Format, StateFilesAreProtobufTextOrABareName) {
  const StateFile state = parse_state_file(
      "model_checkpoint_path: \"caf\\303\\251/\\\"m\\x41\"\r\nlast_preserved_timestamp: 1.5\n"
      "all_model_checkpoint_paths : 'a'\nall_model_checkpoint_paths: \"unfinished\\");
  EXPECT_EQ(state.latest, "caf\u00e9/\"mA");
  EXPECT_THAT(state.all, ElementsAre("a"));
  EXPECT_EQ(parse_state_file(encode_state_file(state)).latest, state.latest);
  EXPECT_EQ(parse_state_file("model.ckpt-3-100.pt\n").latest, "model.ckpt-3-100.pt");
}

TEST(Numbers, SmallFloatsHaveTheirDefinedValues) {
  const auto value = [](DType dtype, std::uint16_t bits) {
    return element_value(dtype, reinterpret_cast<const std::byte*>(&bits));
  };
  EXPECT_EQ(value(DType::f16, 0x7BFF), 65504);
  EXPECT_EQ(value(DType::f16, 0x8001), -0x1p-24);
  EXPECT_EQ(value(DType::f16, 0x7C00), INFINITY);
  EXPECT_EQ(value(DType::bf16, 0x4049), 3.140625);
  EXPECT_EQ(value(DType::f8_e4m3, 0x7E), 448);
  EXPECT_EQ(value(DType::f8_e5m2, 0x7B), 57344);
  EXPECT_EQ(value(DType::f8_e4m3fnuz, 0x7F), 240);
  EXPECT_EQ(value(DType::f8_e8m0, 0x80), 2);
  EXPECT_TRUE(std::isnan(value(DType::f8_e4m3, 0xFF)));
}

TEST(Numbers, HalvesRoundToTheNearestWithTiesToEven) {
  for (const auto& [dtype, infinity] :
       {std::pair(DType::f16, 0x7C00), std::pair(DType::bf16, 0x7F80)}) {
    for (int low = 0; low + 1 < infinity; ++low) {
      std::uint16_t bits[4] = {static_cast<std::uint16_t>(low),
                               static_cast<std::uint16_t>(low + 1)};
      auto* bytes = reinterpret_cast<std::byte*>(bits);
      const double tie = (element_value(dtype, bytes) + element_value(dtype, bytes + 2)) / 2;
      const double values[4] = {std::nextafter(tie, 0), tie, std::nextafter(tie, INFINITY), -1e300};
      round_into(dtype, values, bytes);
      ASSERT_TRUE(bits[0] == low && bits[1] == low + low % 2 && bits[2] == low + 1 &&
                  bits[3] == (0x8000 | infinity))
          << low;
    }
  }
}

using Comparing = InMemory;

TEST_F(Comparing, BitsCountAndTheLargestDifferencesComeFirst) {
  Weighted a({{"nan", {NAN}}, {"zero", {0}}, {"far", {1, 2, 3}}, {"shape", {1}}, {"mine", {1}}});
  Weighted b(
      {{"nan", {NAN}}, {"zero", {-0.0F}}, {"far", {2, 2, 7}}, {"shape", {1, 1}}, {"yours", {1}}});
  EXPECT_THAT(diff(saved(a, "/a"), saved(a, "/again")), IsEmpty());
  std::vector<std::string> keys;
  const auto differences = diff(open("/a"), saved(b, "/b"));
  keys.reserve(differences.size());
  for (const Difference& one : differences) keys.push_back(one.key);
  ASSERT_THAT(keys, ElementsAre("mine", "shape", "yours", "far", "zero"));
  EXPECT_EQ(differences[3].largest, 4);
  EXPECT_EQ(differences[3].elements, 2);
}

TEST(Averaging, SumsAveragedWeightsInFloat64AndCarriesTheSideFiles) {
  const TempDir dir;
  std::vector<Path> inputs;
  // In float32 the 3 would vanish beside the first.
  for (const float value : {1e10F, 3.0F, -1e10F}) {
    Training state(0);
    state.average.assign(6, value);
    inputs.push_back(dir / std::to_string(inputs.size()));
    Writer()
        .save(Plan(state), inputs.back(),
              {.step = std::ssize(inputs), .side_files = {{"vocab.json", "ab"}}})
        .wait();
  }
  average(inputs, dir / "mean");
  const Reader mean = Reader::open(dir / "mean");
  Training model;
  load_weights(mean, model);
  EXPECT_THAT(model.weight, Each(1));
  EXPECT_THAT(keys_of(mean), ElementsAre("weight"));
  EXPECT_EQ(mean.step(), 3);
  EXPECT_EQ(mean.side_file("vocab.json"), "ab");
  EXPECT_THAT(thrown<InputError>([&] { average(inputs, inputs[0]); }), HasSubstr("exists"));

  Writer().save(Plan(model), inputs[0], {.side_files = {{"vocab.json", "ba"}}}).wait();
  EXPECT_THAT(thrown<MismatchError>([&] { average(inputs, dir / "other"); }),
              HasSubstr("vocabularies"));
  Training wider(0, 7);
  Writer().save(Plan(wider), inputs[0]).wait();
  EXPECT_THAT(thrown<MismatchError>([&] { average(inputs, dir / "other"); }), HasSubstr("[7]"));
}

TEST(Converting, JoinsPartitionsAndLeavesNothingWhenTheInputIsDamaged) {
  const TempDir dir;
  Training state(5);
  state.carried1[1] = 6;
  Writer().save(Plan(state), dir / "saved").wait();
  EXPECT_THAT(convert(Reader::open(dir / "saved"), dir / "out/all.safetensors"), IsEmpty());
  const Reader converted = Reader::open(dir / "out/all.safetensors");
  EXPECT_THAT(converted.load("carried").to_doubles(), ElementsAre(5, 5, 5, 6));
  EXPECT_THAT(diff(converted, Reader::open(dir / "saved")), IsEmpty());

  std::filesystem::remove(dir / "saved/replica-1.safetensors");
  EXPECT_THROW(convert(Reader::open(dir / "saved"), dir / "out/bad.safetensors"), DamagedError);
  EXPECT_THAT(system_files().list(dir / "out"), ElementsAre("all.safetensors"));
}

}  // namespace
}  // namespace cairnn::ckpt::test
