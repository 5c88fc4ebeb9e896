// A program that keeps its own state with the checkpoint library alone. Kill it at any moment and
// run it again: it goes on from its newest whole checkpoint.

#include <cstdio>
#include <vector>

#include "cairnn/ckpt/manager.h"

namespace ckpt = cairnn::ckpt;

struct Simulation : ckpt::Trackable {
  std::vector<float> heat = std::vector<float>(1000, 20.0F);
  std::int64_t step = 0;

  void visit(ckpt::Visitor& visitor) override {
    visitor.tensor("heat", {heat.data(), ckpt::DType::f32, {std::ssize(heat)}});
    visitor.scalar("step", &step);
  }
};

int main(int argc, char** argv) try {
  Simulation simulation;
  ckpt::Manager manager(argc > 1 ? argv[1] : "simulation", {.latest = 3});
  if (const auto saved = manager.open_latest()) ckpt::restore(*saved, simulation);

  const ckpt::Plan plan(simulation);
  for (const std::int64_t end = simulation.step + 1000; simulation.step < end;) {
    for (float& cell : simulation.heat) cell += 0.25F;
    if (++simulation.step % 100 == 0) manager.save(plan, {.step = simulation.step});
  }
  manager.wait();
  std::printf("step %ld: %g degrees\n", simulation.step, simulation.heat[0]);
} catch (const ckpt::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
