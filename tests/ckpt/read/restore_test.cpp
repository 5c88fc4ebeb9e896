#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

using Restoring = InMemory;

TEST_F(Restoring, BackupRebuildsAuxiliaryStateAndNamesEachItemWhileStrictRefuses) {
  std::int64_t step = 3;
  Weighted weights({{"weight", Floats(6, 3)}});
  Object old([&](Visitor& visitor) {
    weights.visit(visitor);
    visitor.scalar("step", &step);
  });
  const Reader checkpoint = saved(old);
  Training state;
  EXPECT_THROW(restore(checkpoint, state, {.mode = RestoreMode::strict}), MismatchError);
  EXPECT_TRUE(state.holds(-1));

  const RestoreReport report = restore(checkpoint, state, {.warn = warn});
  EXPECT_THAT(report.restored, ElementsAre("weight", "step"));
  EXPECT_THAT(report.missing, ElementsAre("carried", "weight/.slot/adam/m", "weight/.average"));
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("carried"), HasSubstr("adam/m"), HasSubstr(".average")));
  EXPECT_THAT(state.weight, Each(3));
  EXPECT_THAT(state.moment, Each(-1));
}

TEST_F(Restoring, OptionalStateThatWasNeverSavedSilentlyKeepsItsDefault) {
  Weighted old({{"weight", {3}}});
  const Reader without = saved(old);
  std::int64_t added = 7;
  Floats weight{0}, scale{2}, moment{5};
  Object later([&](Visitor& visitor) {
    visitor.tensor("weight", view_of(weight));
    visitor.scalar("added", &added, {.optional = true});
    visitor.group("norm", [&](Visitor& norm) { norm.tensor("scale", view_of(scale)); },
                  {.optional = true});
    visitor.slot(view_of(scale), "m", view_of(moment));
  });
  for (const auto mode : {RestoreMode::strict, RestoreMode::backup, RestoreMode::partial}) {
    const RestoreReport report = restore(without, later, {.mode = mode, .warn = warn});
    EXPECT_THAT(report.restored, ElementsAre("weight"));
    EXPECT_THAT(report.missing, IsEmpty());
  }
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(added, 7);

  const Reader with = saved(later, "/later");
  EXPECT_EQ(with.tensor("norm/scale").role, Role::weight);
  added = 0;
  scale[0] = 0;
  restore(with, later, {.mode = RestoreMode::strict});
  EXPECT_EQ(added, 7);
  EXPECT_EQ(scale[0], 2);
}

TEST_F(Restoring, UnusedStateIsReportedAndOnlyStrictMinds) {
  Training state(3);
  const Reader checkpoint = saved(state);
  Weighted model({{"weight", Floats(6)}});
  EXPECT_THROW(restore(checkpoint, model, {.mode = RestoreMode::strict}), MismatchError);
  EXPECT_THAT(restore(checkpoint, model).unused,
              ElementsAre("carried", "weight/.average", "weight/.slot/adam/m", "step"));
}

TEST_F(Restoring, OnlyPartialGoesOnWhenTheWeightsDiffer) {
  Weighted old({{"a", {1}}, {"b", {2}}});
  const Reader checkpoint = saved(old);
  Weighted more({{"a", {0}}, {"b", {0}}, {"c", {9}}});
  Weighted fewer({{"a", {0}}});
  for (Weighted* model : {&more, &fewer}) {
    EXPECT_THROW(restore(checkpoint, *model), MismatchError);
    EXPECT_EQ(model->weights["a"][0], 0);
    restore(checkpoint, *model, {.mode = RestoreMode::partial, .warn = warn});
    EXPECT_EQ(model->weights["a"][0], 1);
  }
  EXPECT_EQ(more.weights["c"][0], 9);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("\"c\"")));
}

TEST_F(Restoring, AWrongShapeOrDamageFailsEvenPartialAndChangesNothing) {
  Weighted old({{"a", {1}}, {"b", {2}}});
  saved(old);
  Weighted model({{"a", {0}}, {"b", {0, 0}}});
  const auto attempt = [&] { restore(open("/saved"), model, {.mode = RestoreMode::partial}); };
  EXPECT_THAT(thrown<MismatchError>(attempt),
              AllOf(HasSubstr("[1]"), HasSubstr("[2]"), HasSubstr("\"b\"")));
  model.weights["b"] = {0};
  files.contents("/saved/model.safetensors").back() ^= 1;
  EXPECT_THROW(attempt(), DamagedError);
  EXPECT_EQ(model.weights["a"][0], 0);
}

TEST_F(Restoring, MatchingNothingFailsAndSuggestsAMappingThatWorks) {
  Weighted wrapped({{"module.rnn.weight", {4}}});
  saved(wrapped);
  const Reader torch_names = open("/saved/model.safetensors");
  Weighted rnn({{"weight", {0}}});
  Object model([&](Visitor& visitor) { visitor.child("rnn", rnn); });
  EXPECT_THAT(
      thrown<MismatchError>([&] { restore(torch_names, model, {.mode = RestoreMode::partial}); }),
      HasSubstr("\"module.=/\""));
  init_from_checkpoint(torch_names, model, {{"module.", "/"}});
  EXPECT_EQ(rnn.weights["weight"][0], 4);
}

TEST_F(Restoring, AMappingThatWouldFailIsNotSuggested) {
  Weighted wrapped({{"module.a", {1}}, {"module.b", {2, 2}}});
  saved(wrapped);
  const Reader torch_names = open("/saved/model.safetensors");
  Weighted other_shape({{"a", {0}}, {"b", {0}}}), more({{"a", {0}}, {"c", {0}}});
  const auto without_advice = AllOf(HasSubstr("/saved"), ::testing::Not(HasSubstr("try the")));
  EXPECT_THAT(thrown<MismatchError>([&] { restore(torch_names, other_shape); }), without_advice);
  EXPECT_THAT(thrown<TensorNotFound>([&] {
                init_from_checkpoint(torch_names, more, {{"module.", "/"}});
              }),
              without_advice);
}

TEST_F(Restoring, ARawWeightStandsForItsMaskedCopyUnlessTheModelHasBothOrItIsNamed) {
  Weighted dropped({{"weight", {0, 8}}, {"weight_raw", {3, 4}}});
  saved(dropped);
  const Reader torch_names = open("/saved/model.safetensors");
  Weighted model({{"weight", {0, 0}}});
  init_from_checkpoint(torch_names, model, {{"/", "/"}});
  EXPECT_THAT(model.weights["weight"], ElementsAre(3, 4));
  init_from_checkpoint(torch_names, model, {{"weight", "weight"}});
  EXPECT_THAT(model.weights["weight"], ElementsAre(0, 8));
  restore(torch_names, model, {.mode = RestoreMode::partial, .warn = warn});
  EXPECT_THAT(model.weights["weight"], ElementsAre(3, 4));

  Weighted both({{"weight", {1, 1}}, {"weight_raw", {1, 1}}});
  restore(torch_names, both);
  EXPECT_EQ(both.weights, dropped.weights);
}

TEST_F(Restoring, ATiedWeightFillsEachOfItsNames) {
  const Reader tied = Reader::open(testing::fixture("import/pytorch_weights/tied.safetensors"));
  const Shape shape = tied.tensor("embedding.weight").shape;
  Floats embedding(shape[0] * shape[1]), output(embedding.size());
  Object model([&](Visitor& visitor) {
    visitor.tensor("embedding.weight", view_of(embedding, shape));
    visitor.tensor("output.weight", view_of(output, shape));
  });
  restore(tied, model, {.mode = RestoreMode::partial, .warn = warn});
  const std::vector<double> stored = tied.load("embedding.weight").to_doubles();
  EXPECT_EQ(output, Floats(stored.begin(), stored.end()));
  EXPECT_EQ(embedding, output);
}

TEST_F(Restoring, WeightsLoadAlonePreferringAveragesAndNoOtherFileIsRead) {
  Training state(1);
  state.average.assign(6, 2);
  const Reader checkpoint = saved(state);
  files.before = [](const std::string& operation, const Path& path) {
    EXPECT_TRUE(path.stem() == "model" || path.stem() == "ema") << operation << " " << path;
  };
  Training model;
  load_weights(checkpoint, model, Weights::averaged, {.mode = RestoreMode::strict});
  EXPECT_THAT(model.weight, Each(2));
  EXPECT_THAT(model.moment, Each(-1));
  load_weights(checkpoint, model, Weights::trained);
  EXPECT_THAT(model.weight, Each(1));
}

TEST_F(Restoring, AResizableTensorGetsItsOverlapAndStrictRefusesGrowth) {
  Floats values{1, 2, 3, 4, 5, 6};
  Shape shape{2, 3};
  Object state([&](Visitor& visitor) {
    visitor.tensor("carried", view_of(values, shape), {.auxiliary = true, .resizable = true});
  });
  const Reader checkpoint = saved(state);
  values.assign(8, 0);
  shape = {2, 4};
  EXPECT_THROW(restore(checkpoint, state, {.mode = RestoreMode::strict}), MismatchError);
  EXPECT_THAT(restore(checkpoint, state, {.warn = warn}).grown, ElementsAre("carried"));
  EXPECT_THAT(values, ElementsAre(1, 2, 3, 0, 4, 5, 6, 0));
  values.assign(4, 0);
  shape = {2, 2};
  restore(checkpoint, state, {.mode = RestoreMode::strict});
  EXPECT_THAT(values, ElementsAre(1, 2, 4, 5));
}

TEST_F(Restoring, ReadingAnOverlapLeavesOutLostReplicas) {
  Training state(7);
  saved(state);
  files.remove("/saved/replica-0.safetensors");
  Floats streams(5);
  const auto lost = open("/saved").read_overlap("carried", view_of(streams));
  EXPECT_THAT(streams, ElementsAre(0, 0, 7, 7, 0));
  ASSERT_EQ(lost.size(), 1);
  EXPECT_EQ(lost[0].start, Shape{0});
  EXPECT_THROW(open("/saved").load("carried"), DamagedError);
}

class WarmStarting : public InMemory {
 protected:
  Weighted old_a{{"w", {1}}, {"v", {2}}};
  Weighted old_a1{{"w", {3}}};
  Floats old_table{4, 5, 6, 7};
  Object old{[&](Visitor& visitor) {
    visitor.child("a", old_a);
    visitor.child("a_1", old_a1);
    visitor.tensor("table", view_of(old_table));
  }};
  const Reader checkpoint = saved(old);

  Weighted c{{"w", {0}}, {"v", {0}}};
  Weighted c1{{"w", {0}}};
  Floats top{0}, bottom{0, 0, 0};
  std::vector<Slice> parts{{view_of(top), {0}}, {view_of(bottom), {1}}};
  Object model{[&](Visitor& visitor) {
    visitor.group("b", [&](Visitor& b) {
      b.child("c", c);
      b.child("c_1", c1);
    });
    visitor.partitioned("parts", {4}, parts);
  }};
};

TEST_F(WarmStarting, AScopeMapsToAScopeAndDoesNotCaptureItsLongerNamesake) {
  EXPECT_THAT(init_from_checkpoint(checkpoint, model, {{"a/", "b/c/"}}),
              ElementsAre("b/c/v", "b/c/w"));
  EXPECT_EQ(c.weights, old_a.weights);
  EXPECT_EQ(c1.weights["w"][0], 0);
}

TEST_F(WarmStarting, TheRootMayBeOnEitherSide) {
  init_from_checkpoint(checkpoint, c1, {{"a_1/", "/"}});
  EXPECT_EQ(c1.weights["w"][0], 3);
  init_from_checkpoint(saved(old_a, "/flat"), model, {{"/", "b/c/"}});
  EXPECT_EQ(c.weights, old_a.weights);
}

TEST_F(WarmStarting, ASourceMapsToANameAVariableOrPartitionsAndCallsAddUp) {
  init_from_checkpoint(checkpoint, model, {{"a_1/w", "b/c/v"}, {"a/v", view_of(c1.weights["w"])}});
  init_from_checkpoint(checkpoint, model, {{"table", parts}});
  EXPECT_EQ(c.weights["v"][0], 3);
  EXPECT_EQ(c1.weights["w"][0], 2);
  EXPECT_THAT(top, ElementsAre(4));
  EXPECT_THAT(bottom, ElementsAre(5, 6, 7));
}

TEST_F(WarmStarting, OnlyTheTensorsAskedForAreRead) {
  files.contents("/saved/model.safetensors").back() ^= 1;
  init_from_checkpoint(checkpoint, model, {{"a/w", "b/c/w"}});
  EXPECT_EQ(c.weights["w"][0], 1);
  EXPECT_THROW(init_from_checkpoint(checkpoint, model, {{"a/v", "b/c/v"}, {"table", "parts"}}),
               DamagedError);
  EXPECT_EQ(c.weights["v"][0], 0);
}

TEST_F(WarmStarting, EachErrorIsNamedAndChangesNothing) {
  Floats stranger{0};
  const std::vector<std::pair<Assignment, std::string>> cases{
      {{"nowhere", "b/c/w"}, "has no tensor \"nowhere\""},
      {{"a/w", "nowhere"}, "has no variable \"nowhere\""},
      {{"a/w", view_of(stranger)}, "not part of the model"},
      {{"table", "b/c/w"}, "shape mismatch"},
      {{"a_1/", "b/c/"}, "has no tensor \"a_1/v\""},
      {{"a/", "nowhere/"}, "no variable in the scope"},
      {{"a/", "b/c/w"}, "only to a scope"},
      {{"a/w", "b/c/"}, "only to a scope"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(thrown<InputError>([&] {
                  init_from_checkpoint(checkpoint, model, {{"table", "parts"}, bad.first});
                }),
                HasSubstr(bad.second));
  }
  EXPECT_EQ(top[0], 0);
  std::int32_t integer = 0;
  Object counter([&](Visitor& visitor) { visitor.tensor("w", {&integer, DType::i32, {1}}); });
  EXPECT_THAT(thrown<MismatchError>([&] {
                init_from_checkpoint(checkpoint, counter, {{"a/", "/"}});
              }),
              HasSubstr("type mismatch"));
  EXPECT_THROW(init_from_checkpoint(TempDir() / "absent", model, {{"/", "/"}}), CheckpointNotFound);
}

}  // namespace
}  // namespace cairnn::ckpt::test
