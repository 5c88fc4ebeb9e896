#include <bit>
#include <cmath>
#include <deque>
#include <random>
#include <set>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

struct Linked : Trackable {
  Floats value{0};
  std::vector<std::pair<std::string, Linked*>> edges;
  int restores = 0;

  void visit(Visitor& visitor) override {
    visitor.tensor("value", view_of(value));
    for (const auto& [name, other] : edges) visitor.child(name, *other);
  }
  void on_restored() override { ++restores; }
};

std::vector<std::string> paths_of(const std::vector<GraphEntry>& entries) {
  std::vector<std::string> paths;
  paths.reserve(entries.size());
  for (const GraphEntry& entry : entries) paths.push_back(entry.path);
  return paths;
}

using Graph = InMemory;

TEST_F(Graph, AKeyIsTheShortestPathAndSharedObjectsAndCyclesAreStoredOnce) {
  Linked root, middle, leaf;
  root.edges = {{"middle", &middle}, {"short", &leaf}};
  middle.edges = {{"long", &leaf}, {"back", &root}};
  EXPECT_THAT(keys_of(saved(root)), ElementsAre("middle/value", "short/value", "value"));
  EXPECT_THAT(paths_of(GraphView(root).traverse()),
              ElementsAre("", "value", "middle", "short", "middle/value", "short/value"));
  EXPECT_THAT(paths_of(GraphView(root).children(middle)), ElementsAre("value", "long", "back"));
}

TEST_F(Graph, RestoreFindsAnObjectByAnySavedPath) {
  Linked root, middle, leaf;
  root.edges = {{"middle", &middle}, {"short", &leaf}};
  middle.edges = {{"long", &leaf}};
  leaf.value[0] = 7;
  const Reader checkpoint = saved(root);
  leaf.value[0] = 0;
  root.edges[1].first = "renamed";
  restore(checkpoint, root, {.mode = RestoreMode::strict});
  EXPECT_EQ(leaf.value[0], 7);
  EXPECT_EQ(leaf.restores, 1);
}

TEST_F(Graph, TiedTensorsAreStoredOnceAndRestoreIntoUntiedOnes) {
  Floats tied{5};
  Object model([&](Visitor& visitor) {
    visitor.tensor("in", view_of(tied));
    visitor.tensor("out", view_of(tied));
  });
  const Reader checkpoint = saved(model);
  EXPECT_THAT(keys_of(checkpoint), ElementsAre("in"));
  Weighted untied({{"in", {0}}, {"out", {0}}});
  restore(checkpoint, untied);
  EXPECT_THAT(untied.weights["out"], ElementsAre(5));
}

TEST_F(Graph, UnsafeNamesAreEscaped) {
  Weighted model({{"", {1}},
                  {"a/b", {1}},
                  {"a%2Fb", {1}},
                  {".slot", {1}},
                  {"__metadata__", {1}},
                  {"\xff\n", {1}},
                  {"caf\u00e9.\"", {1}}});
  EXPECT_THAT(keys_of(saved(model)), ElementsAre("%", "%2Eslot", "%5F_metadata__", "%FF%0A",
                                                 "a%252Fb", "a%2Fb", "caf\u00e9.\""));
}

TEST_F(Graph, BrokenDescriptionsAreRefused) {
  Floats a{1}, b{2};
  const auto refusal = [](const std::function<void(Visitor&)>& describe) {
    Object object(describe);
    return thrown<InputError>([&] { Plan{object}; });
  };
  EXPECT_THAT(refusal([&](Visitor& v) {
                v.tensor("w", view_of(a));
                v.tensor("w", view_of(b));
              }),
              HasSubstr("two children"));
  EXPECT_THAT(refusal([&](Visitor& v) { v.slot(view_of(a), "m", view_of(b)); }),
              HasSubstr("not in the graph"));
  EXPECT_THAT(refusal([&](Visitor& v) { v.tensor("w", view_of(a), {.file = "../x"}); }),
              HasSubstr("cannot name a file"));
  EXPECT_THAT(refusal([&](Visitor& v) {
                v.tensor("w", {nullptr, DType::f32, {1}});
              }),
              HasSubstr("no memory"));
  EXPECT_THAT(refusal([&](Visitor& v) { v.tensor("w", view_of(a, {-1})); }), HasSubstr("negative"));
  EXPECT_THAT(refusal([&](Visitor& v) {
                v.partitioned("w", {2}, {{view_of(a), {0}}, {view_of(b), {0}}});
              }),
              HasSubstr("exactly once"));
  EXPECT_THAT(refusal([&](Visitor& v) {
                v.partitioned("w", {2}, {{view_of(a), {2}}});
              }),
              HasSubstr("outside"));
  std::vector<Linked> chain(300);
  for (std::size_t i = 1; i < chain.size(); ++i) chain[i - 1].edges = {{"next", &chain[i]}};
  EXPECT_THAT(thrown<InputError>([&] { Plan{chain[0]}; }), HasSubstr("256 deep"));
}

TEST_F(Graph, SlotsAndAveragesAreKeyedByTheirVariableAndGoToTheirOwnFiles) {
  Training state;
  state.average[0] = 9;
  EXPECT_THAT(keys_of(saved(state)),
              ElementsAre("carried", "weight", "weight/.average", "weight/.slot/adam/m"));
  EXPECT_THAT(keys_of(open("/saved/model.safetensors")), ElementsAre("weight"));
  EXPECT_THAT(keys_of(open("/saved/optimizer.safetensors")), ElementsAre("weight/.slot/adam/m"));
  EXPECT_THAT(keys_of(open("/saved/replica-1.safetensors")), ElementsAre("carried/.slice/1"));
  EXPECT_EQ(open("/saved/ema.safetensors").load("weight").to_doubles()[0], 9);
}

TEST_F(Graph, AttachingChangesNeitherTheRootNorAnEarlierCopyOfTheView) {
  Linked root, counter;
  const GraphView plain(root);
  GraphView extended = plain;
  extended.attach("counter", counter, {.file = "optimizer"});
  const Reader checkpoint = saved(extended);
  EXPECT_THAT(keys_of(checkpoint), ElementsAre("counter/value", "value"));
  EXPECT_EQ(checkpoint.tensor("counter/value").role, Role::state);
  EXPECT_THAT(paths_of(plain.children(root)), ElementsAre("value"));
  EXPECT_THROW(Plan(extended.attach("value", counter)), InputError);
}

TEST_F(Graph, AnObjectMayListOtherChildrenForExport) {
  Floats weight{1}, scratch{2};
  Object model([&](Visitor& visitor) {
    visitor.tensor("weight", view_of(weight));
    if (visitor.purpose() == Purpose::resume) visitor.tensor("scratch", view_of(scratch));
  });
  EXPECT_THAT(keys_of(saved(model)), ElementsAre("scratch", "weight"));
  EXPECT_THAT(keys_of(saved(Plan(model, Purpose::exporting))), ElementsAre("weight"));
}

TEST_F(Graph, AFrozenPlanSubstitutesObjectsAndReadsCurrentValues) {
  Linked root, original;
  Training substitute(1);
  root.edges = {{"child", &original}};
  const Plan plan(root, Purpose::resume, {{&original, &substitute}});
  root.edges.clear();
  substitute.fill(2);
  const Reader checkpoint = saved(plan);
  EXPECT_THAT(checkpoint.load("child/weight").to_doubles(), Each(2));
  EXPECT_EQ(checkpoint.scalars().at("child/step"), Scalar(std::int64_t{2}));
}

TEST_F(Graph, ScalarsKeepEveryBit) {
  double real = 0;
  std::string text;
  std::vector<std::int64_t> cursors;
  Object state([&](Visitor& visitor) {
    visitor.scalar("real", &real);
    visitor.scalar("text", &text);
    visitor.scalar("cursors", &cursors);
  });
  const std::vector<std::pair<std::uint64_t, std::string>> cases{
      {0x8000000000000000, ""},
      {0x7ff0000000000000, "caf\u00e9 \"\\\n"},
      {0xfff8000000000123, std::string("\0\xff\x80z", 4)},
      {1, "\xed\xa0\x80"}};
  for (const auto& [bits, bytes] : cases) {
    real = std::bit_cast<double>(bits);
    text = bytes;
    cursors = {INT64_MIN, INT64_MAX};
    const Reader checkpoint = saved(state);
    real = 1;
    text = "other";
    cursors = {1, 2, 3};
    restore(checkpoint, state);
    EXPECT_EQ(std::bit_cast<std::uint64_t>(real), bits);
    EXPECT_EQ(text, bytes);
    EXPECT_THAT(cursors, ElementsAre(INT64_MIN, INT64_MAX));
  }
}

std::string random_name(std::mt19937& random) {
  const std::vector<std::string> parts{
      "a", "/", "%", "%2F", ".", ".slot", "\"", "\\", "\xc3", "\xa9", std::string(1, '\0')};
  std::string name;
  for (auto count = random() % 4; count > 0; --count) name += parts[random() % parts.size()];
  return name;
}

TEST_F(Graph, RandomGraphsWithRandomNamesRestoreWhateverTheOrderOfChildren) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<Linked> objects(1 + random() % 8);
    std::vector<std::set<std::string>> names(objects.size());
    const auto connect = [&](std::size_t from, std::size_t to) {
      std::string name = random_name(random);
      while (!names[from].insert(name).second) name += 'a';
      objects[from].edges.emplace_back(name, &objects[to]);
    };
    for (std::size_t i = 1; i < objects.size(); ++i) connect(random() % i, i);
    for (auto extra = random() % 10; extra > 0; --extra) {
      const std::size_t from = random() % objects.size();
      connect(from, random() % objects.size());
    }
    // Distances by relaxation, which shares nothing with the library's search.
    std::vector<std::int64_t> distance(objects.size(), 99);
    distance[0] = 0;
    for (std::size_t pass = 0; pass < objects.size() * objects.size(); ++pass) {
      const std::size_t from = pass % objects.size();
      objects[from].value[0] = static_cast<float>(from);
      for (const auto& edge : objects[from].edges) {
        std::int64_t& known = distance[edge.second - objects.data()];
        known = std::min(known, distance[from] + 1);
      }
    }
    const Reader checkpoint = saved(objects[0]);
    ASSERT_EQ(checkpoint.tensors().size(), objects.size()) << "seed " << seed;
    for (const std::string& key : keys_of(checkpoint)) {
      const auto object = static_cast<std::size_t>(checkpoint.load(key).to_doubles()[0]);
      ASSERT_EQ(std::count(key.begin(), key.end(), '/'), distance[object]) << "seed " << seed;
    }
    for (Linked& object : objects) {
      object.value[0] = -1;
      std::shuffle(object.edges.begin(), object.edges.end(), random);
    }
    restore(checkpoint, objects[0], {.mode = RestoreMode::strict});
    for (std::size_t i = 0; i < objects.size(); ++i)
      ASSERT_EQ(objects[i].value[0], i) << "seed " << seed;
  }
}

/// A tensor of three axes, cut at random, in which each element should hold its own index.
struct RandomlyCut : Trackable {
  Shape shape;
  std::deque<Floats> blocks;
  std::vector<Slice> slices;

  RandomlyCut(const Shape& whole, std::mt19937& random) : shape(whole) {
    cut(Shape(3), whole, random, 3);
  }

  void cut(Shape start, Shape size, std::mt19937& random, int depth) {
    if (depth == 0 || random() % 4 == 0) {
      slices.push_back(
          {view_of(blocks.emplace_back(size[0] * size[1] * size[2], -1.0F), size), start});
      return;
    }
    const std::size_t axis = random() % 3;
    Shape first = size;
    first[axis] = static_cast<std::int64_t>(random() % (size[axis] + 1));
    cut(start, first, random, depth - 1);
    start[axis] += first[axis];
    size[axis] -= first[axis];
    cut(start, size, random, depth - 1);
  }

  std::deque<Floats> indexes() const {
    std::deque<Floats> result;
    for (const Slice& slice : slices) {
      Floats& block = result.emplace_back();
      const Shape& size = slice.tensor.shape;
      for (std::int64_t i = 0; i < size[0] * size[1] * size[2]; ++i) {
        const std::int64_t row = (slice.start[0] + i / size[2] / size[1]) * shape[1] +
                                 slice.start[1] + i / size[2] % size[1];
        block.push_back(static_cast<float>(row * shape[2] + slice.start[2] + i % size[2]));
      }
    }
    return result;
  }

  void visit(Visitor& visitor) override { visitor.partitioned("w", shape, slices); }
};

TEST_F(Graph, AnyPartitioningRestoresIntoAnyOther) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto extent = [&] { return static_cast<std::int64_t>(1 + random() % 5); };
    // The first few are larger than the pieces in which a file is read.
    const Shape shape = seed < 4 ? Shape{31, 67, 101} : Shape{extent(), extent(), extent()};
    RandomlyCut from(shape, random);
    const auto values = from.indexes();
    for (std::size_t i = 0; i < values.size(); ++i)
      std::copy(values[i].begin(), values[i].end(), from.blocks[i].begin());
    const Reader checkpoint = saved(from);
    RandomlyCut to(shape, random);
    restore(checkpoint, to);
    ASSERT_TRUE(to.blocks == to.indexes()) << "seed " << seed;

    HostTensor joined{DType::f32};
    checkpoint.stream("w", [&](auto piece) {
      joined.bytes.insert(joined.bytes.end(), piece.begin(), piece.end());
    });
    double next = 0;
    for (const double value : joined.to_doubles()) ASSERT_EQ(value, next++) << "seed " << seed;
    ASSERT_EQ(next, shape[0] * shape[1] * shape[2]);
  }
}

}  // namespace
}  // namespace cairnn::ckpt::test
