// Lengths, directions, resets, projections, and all that a recurrent call may leave out.

#include <cmath>
#include <numeric>

#include "cairnn/core/error.h"
#include "cairnn/core/rnn_plan.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

struct LayerOptions {
  std::int64_t layers = 1;
  bool one_hot = false, bidirectional = false, ragged = false, resets = false;
  bool projected = false;  ///< if the cell can be
};

RnnSpec small_spec(Cell cell, const LayerOptions& options) {
  return {.cell = cell,
          .input_size = 3,
          .hidden_size = 7,
          .layers = options.layers,
          .steps = 3,
          .streams = 4,
          .one_hot = options.one_hot,
          .training = true,
          .bidirectional = options.bidirectional,
          .projection_size = options.projected && describe(cell).has_cell_state ? 5 : 0,
          .ragged = options.ragged,
          .resets = options.resets};
}

constexpr LayerOptions kEveryOption{
    .layers = 2, .bidirectional = true, .ragged = true, .resets = true, .projected = true};
/// A GPU runs each of the three in another way.
constexpr std::array kPlainRaggedAndWithResets{
    LayerOptions{.layers = 2}, LayerOptions{.ragged = true},
    LayerOptions{.ragged = true, .resets = true, .projected = true}};

RnnSpec resized(RnnSpec spec, std::int64_t steps, std::int64_t streams) {
  spec.steps = steps;
  spec.streams = streams;
  return spec;
}

TEST_P(DeviceTest, OnePassFollowsOtherLengthsAndSmallerCalls) {
  for (const Cell cell : kAllCells) {
    const RnnSpec spec = small_spec(cell, {.ragged = true});
    const RnnSpec whole = small_spec(cell, {});
    RnnProblem empty = random_problem(spec);
    empty.lengths.assign(spec.streams, 0);
    expect_plans_solve(spec, {random_problem(spec), random_problem(resized(whole, 2, 3)),
                              random_problem(whole), random_problem(resized(spec, 2, 3)), empty});
  }
}

TEST_P(DeviceTest, BothDirectionsOfADeepStackMatchTheReference) {
  for (const Cell cell : kAllCells) {
    const RnnSpec deep = resized(small_spec(cell, {.layers = 3, .bidirectional = true}), 2, 2);
    expect_plans_solve(deep, {random_problem(deep)});
    const RnnSpec ragged = small_spec(cell, {.layers = 2, .bidirectional = true, .ragged = true});
    expect_plans_solve(ragged, {random_problem(ragged)});
  }
}

TEST_P(DeviceTest, ResetsCutTheStateAndItsGradientInEitherDirection) {
  for (const Cell cell : kAllCells) {
    for (const LayerOptions& options :
         {LayerOptions{.layers = 2, .resets = true}, {.bidirectional = true, .resets = true}}) {
      const RnnSpec spec = small_spec(cell, options);
      RnnProblem everywhere = random_problem(spec);
      everywhere.resets.assign(everywhere.resets.size(), 1);
      expect_plans_solve(spec, {everywhere, random_problem(spec)});
    }
    const RnnSpec spec = small_spec(cell, kEveryOption);
    expect_plans_solve(spec, {random_problem(spec), random_problem(resized(spec, 2, 3))});
  }
}

TEST_P(DeviceTest, ProjectedCellsMatchTheReference) {
  for (const Cell cell : kAllCells) {
    if (!describe(cell).has_cell_state) continue;
    for (const bool ragged : {false, true}) {
      const RnnSpec spec = small_spec(
          cell, {.layers = 2, .bidirectional = ragged, .ragged = ragged, .projected = true});
      expect_plans_solve(spec, {random_problem(spec)});
    }
  }
}

TEST_P(DeviceTest, IdsInThePaddingAreNotLookedUp) {
  for (const Cell cell : kAllCells) {
    RnnSpec spec = small_spec(cell, {.one_hot = true, .ragged = true});
    expect_plans_solve(spec, {random_problem(spec)});
    // A GPU multiplies by a narrow vocabulary, and looks a wide one up.
    spec.input_size = 31;
    spec.bidirectional = true;
    expect_plans_solve(spec, {random_problem(resized(spec, 2, 3))});
    spec.resets = true;
    expect_plans_solve(spec, {random_problem(spec)});
  }
}

// The full call comes first, so that it leaves something behind in the place of what is absent.
TEST_P(DeviceTest, AbsentInputsAreZeroAndAbsentOutputsChangeNoOther) {
  for (const Cell cell : kAllCells) {
    for (const LayerOptions& options : kPlainRaggedAndWithResets) {
      const RnnSpec spec = small_spec(cell, options);
      std::vector<RnnProblem> problems(5, random_problem(spec));
      for (LayerValues& layer : problems[1].weights) layer[kBiasIh] = layer[kBiasHh] = {};
      problems[1].dh = problems[1].dc = {};
      problems[2].h = problems[2].c = problems[2].dy = {};
      problems[3].h = problems[3].dc = {};
      problems[4].c = problems[4].dh = {};
      expect_plans_solve(spec, problems, kStrictRnnBound, [](UploadedCall& each, std::size_t i) {
        if (i < 3) return;
        const auto part = i == 3 ? &RnnState::h : &RnnState::c;
        each.call.last.*part = each.gradients.initial.*part = {};
        if (i == 3) each.gradients.x = {};
        for (RnnWeights& layer : each.weight_gradients) {
          for (std::size_t which = i % 2; which < kRnnWeightCount; which += 2) layer[which] = {};
        }
        if (i == 4) each.weight_gradients.back() = {};
      });
    }
  }
}

TEST_P(DeviceTest, TwoPassesOfOnePlanCanBeOutstanding) {
  for (const Cell cell : kAllCells) {
    for (const LayerOptions& options : kPlainRaggedAndWithResets) {
      const RnnSpec spec = small_spec(cell, options);
      std::array problems{random_problem(spec), random_problem(spec)};
      problems[1].weights = problems[0].weights;
      for (const std::unique_ptr<RnnPlan>& plan : all_plans(spec)) {
        SCOPED_TRACE(std::string(describe(cell).name) + ", " + plan->choice().algorithm);
        const std::array passes{plan->make_pass(), plan->make_pass()};
        std::array calls{upload_call(problems[0]), upload_call(problems[1])};
        plan->set_weights(upload(spec, problems[0].weights));
        for (const int i : {0, 1}) passes[i]->forward(calls[i].call);
        // The first caller has reused its output and its initial state by then, as it may.
        const RnnCall& first = calls[0].call;
        const Tensor y = blank(first.y.shape);
        kernels().scale(1, first.y, y);
        for (const Tensor& reused : {first.y, first.initial.h, first.initial.c}) {
          if (reused) kernels().scale(std::nanf(""), reused, reused);
        }
        for (const int i : {0, 1}) calls[i].backward(*passes[i]);
        calls[0].call.y = y;
        for (const int i : {0, 1}) {
          expect_results(calls[i], problems[i], solve(problems[i]),
                         bound_for(plan->choice(), kStrictRnnBound));
        }
        release_tensors();
      }
    }
  }
}

TEST_P(DeviceTest, LayerOptionsHoldForCellsThatOnlyPredict) {
  for (const Cell cell : kAllCells) {
    for (const bool resets : {false, true}) {
      RnnSpec spec = small_spec(cell, kEveryOption);
      spec.training = false;
      spec.resets = resets;
      expect_rnn_matches_reference(spec);
    }
  }
}

TEST_P(DeviceTest, LayerOptionsInBf16StayNearTheReference) {
  if (!reopen(Precision::bf16)) GTEST_SKIP() << "this device has no bf16";
  for (const Cell cell : kAllCells) {
    RnnSpec spec = small_spec(cell, {.bidirectional = true, .ragged = true, .projected = true});
    spec.hidden_size = 19;
    expect_plans_solve(spec, {random_problem(spec)}, kBf16RnnBound);
  }
}

TEST_P(DeviceTest, ACallThatItsPlanHasNoRoomForIsRefused) {
  const auto expect_refusal = [&](RnnSpec planned, const RnnSpec& called) {
    planned.algorithm = "standard";
    const RnnCall call = upload_call(random_problem(called)).call;
    EXPECT_THROW(kernels().make_rnn(planned)->make_pass()->forward(call), InputError);
  };
  const RnnSpec plain = small_spec(Cell::lstm, {});
  const RnnSpec ragged = small_spec(Cell::lstm, {.ragged = true});
  expect_refusal(plain, resized(plain, 2, 4));
  expect_refusal(plain, ragged);
  expect_refusal(ragged, resized(ragged, 4, 4));
  expect_refusal(ragged, resized(ragged, 3, 5));
  expect_refusal(plain, small_spec(Cell::lstm, {.resets = true}));
  expect_refusal(small_spec(Cell::lstm, {.resets = true}), plain);
}

// One random direction for each tensor shows a wrong element as surely as a difference for each.
TEST_P(DeviceTest, TheReferencesGradientsMatchFiniteDifferencesWithEveryOption) {
  // It leaves out the padding's NaNs.
  const auto dot = [](const Doubles& a, const Doubles& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus<>(),
                              [](double u, double v) { return std::isnan(u) ? 0 : u * v; });
  };
  for (const Cell cell : kAllCells) {
    RnnProblem problem = random_problem(small_spec(cell, kEveryOption));
    const RnnSolution solution = solve(problem);
    problem.spec.training = false;
    const auto expect_slope = [&](Doubles& values, const Doubles& gradient) {
      constexpr double kStep = 1e-6;
      if (values.empty()) return;
      const Doubles middle = values, direction = random(std::ssize(values));
      const auto loss_at = [&](double step) {
        for (std::size_t i = 0; i < values.size(); ++i) values[i] = middle[i] + step * direction[i];
        const RnnSolution moved = solve(problem);
        return dot(problem.dy, moved.y) + dot(problem.dh, moved.h) + dot(problem.dc, moved.c);
      };
      const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      values = middle;
      EXPECT_NEAR(dot(direction, gradient), slope, 1e-6 * (1 + std::abs(slope)))
          << describe(cell).name;
    };
    expect_slope(problem.x, solution.dx);
    expect_slope(problem.h, solution.dh);
    expect_slope(problem.c, solution.dc);
    for (std::size_t i = 0; i < problem.weights.size(); ++i) {
      for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
        expect_slope(problem.weights[i][which], solution.gradients[i][which]);
      }
    }
  }
}

}  // namespace
}  // namespace cairnn::testing
