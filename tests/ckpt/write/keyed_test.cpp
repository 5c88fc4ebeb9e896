#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

class Keyed : public InMemory {
 protected:
  std::vector<float> values{1, 2, 3};
  const TensorRef tensor{values.data(), DType::f32, {3}};
};

TEST_F(Keyed, KeysAreStoredAsTheyAreAndTiesAreFound) {
  const KeyedState state{.tensors = {{"a/b%.w", tensor}, {"adam/0", tensor, "adam"}},
                         .ties = {{"all.w", "a/b%.w"}, {"again", "adam/0"}},
                         .metadata = {{"format", "pt"}}};
  const Reader reader = saved(Plan::of(state));
  EXPECT_THAT(keys_of(reader), ElementsAre("a/b%.w", "adam/0"));
  EXPECT_EQ(reader.tensor("a/b%.w").role, Role::weight);
  EXPECT_EQ(reader.tensor("adam/0").role, Role::state);
  EXPECT_EQ(reader.ties(), state.ties);
  EXPECT_THAT(reader.load("all.w").to_doubles(), ElementsAre(1, 2, 3));
  EXPECT_THAT(
      files.contents("/saved/model.safetensors").substr(8),
      ::testing::StartsWith(
          R"({"__metadata__":{"checkpoint":"cairnn","all.w":"a/b%.w","format":"pt"},"a/b%.w":)"));
}

TEST_F(Keyed, BadKeysFilesAndTiesAreRefused) {
  for (const KeyedState& state :
       std::vector<KeyedState>{{.tensors = {{"", tensor}}},
                               {.tensors = {{"__metadata__", tensor}}},
                               {.tensors = {{"\xFF", tensor}}},
                               {.tensors = {{"a", tensor}, {"a", tensor, "other"}}},
                               {.tensors = {{"a", tensor, "../up"}}},
                               {.tensors = {{"a", {nullptr, DType::f32, {1}}}}},
                               {.tensors = {{"a", tensor}}, .ties = {{"b", "c"}}},
                               {.tensors = {{"a", tensor}}, .ties = {{"a", "a"}}}}) {
    EXPECT_THROW(Plan::of(state), InputError);
  }
}

}  // namespace
}  // namespace cairnn::ckpt::test
