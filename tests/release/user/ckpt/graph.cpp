#include <cairnn/ckpt/graph.h>

using namespace cairnn::ckpt;

struct OwnState : Trackable {
  void visit(Visitor& visitor) override {
    if (visitor.purpose() == Purpose::exporting) return;
    const Attributes how{.file = "own", .auxiliary = true, .resizable = true};
    visitor.child("a", *this);
    visitor.child("a", *this, how);
    visitor.group("b", [](Visitor&) {});
    visitor.group(
        "b", [](Visitor&) {}, how);
    visitor.tensor("c", tensor);
    visitor.tensor("c", tensor, how);
    visitor.partitioned("d", {2, 3}, {Slice{}});
    visitor.partitioned("d", {2, 3}, {Slice{}}, how);
    visitor.scalar("e", &integer);
    visitor.scalar("f", &number);
    visitor.scalar("g", &text);
    visitor.scalar("h", ScalarRef(&integers), how);
    visitor.slot(tensor, "moment", tensor);
    visitor.average(tensor, tensor);
  }
  void on_restored() override { Trackable::on_restored(); }

  TensorRef tensor;
  std::int64_t integer = 0;
  double number = 0;
  std::string text = escape_name("a/b");
  std::vector<std::int64_t> integers;
};

std::size_t use_graph() {
  OwnState state;
  Object object([](Visitor&) {});
  GraphView graph = state;
  graph.attach("a", object).attach("b", graph.root(), {.auxiliary = true});
  std::vector<GraphView::Attachment> attachments = graph.attachments();
  attachments.push_back({.name = "c", .object = &object, .how = {}});
  std::vector<GraphEntry> entries = graph.children(state);
  entries = graph.children(state, Purpose::resume);
  entries = graph.traverse();
  entries = graph.traverse(Purpose::resume);
  entries.push_back({.path = "a", .object = &object});
  Plan plan(state);
  plan = Plan(graph, Purpose::exporting, Substitutes{{&state, &object}});
  return Plan(plan).slot_bytes();
}
