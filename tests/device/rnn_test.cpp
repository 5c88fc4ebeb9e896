#include <cmath>
#include <numeric>

#include "cairnn/core/rnn_plan.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

TEST_P(DeviceTest, CellsOnDenseInputMatchTheReference) {
  for (const Cell cell : kAllCells) {
    expect_rnn_matches_reference({cell, 1, 1, 1, 1, 1, false, true});
    expect_rnn_matches_reference({cell, 7, 19, 1, 4, 5, false, true});
    expect_rnn_matches_reference({cell, 21, 16, 3, 3, 2, false, true});
  }
}

TEST_P(DeviceTest, CellsOnOneHotInputMatchTheReference) {
  for (const Cell cell : kAllCells) {
    expect_rnn_matches_reference({cell, 65, 13, 2, 4, 3, true, true});
    expect_rnn_matches_reference({cell, 2, 35, 1, 2, 7, true, true});
    expect_rnn_matches_reference({cell, 3001, 3, 1, 2, 2, true, true});
  }
}

TEST_P(DeviceTest, CellsThatOnlyPredictMatchTheReference) {
  for (const Cell cell : kAllCells) {
    expect_rnn_matches_reference({cell, 11, 18, 2, 1, 1, true, false});
    expect_rnn_matches_reference({cell, 5, 9, 2, 12, 1, false, false});
  }
}

TEST_P(DeviceTest, CellsInBf16StayNearTheReference) {
  if (!reopen(Precision::bf16)) GTEST_SKIP() << "this device has no bf16";
  for (const Cell cell : kAllCells) {
    expect_rnn_matches_reference({cell, 7, 19, 2, 3, 5, false, true}, kBf16RnnBound);
    expect_rnn_matches_reference({cell, 9, 16, 1, 3, 2, true, true}, kBf16RnnBound);
  }
}

TEST_P(DeviceTest, CellGradientsMatchFiniteDifferences) {
  for (const Cell cell : kAllCells) {
    const RnnSpec spec{cell, 3, 5, 2, 3, 2, false, true, {}, "standard"};
    RnnProblem problem = random_problem(spec);
    const Tensor x = upload(problem.x, {3, 2, 3}), y = blank({3, 2, 5}), dx = blank(x.shape);
    const Tensor c = describe(cell).has_cell_state ? upload(problem.c, {2, 2, 5}) : Tensor{};
    const std::vector<RnnWeights> gradients = upload(spec, problem.weights);
    for (const RnnWeights& layer : gradients) {
      for (const WeightField& field : kWeightFields) {
        kernels().scale(0, layer.*field.tensor, layer.*field.tensor);
      }
    }
    const std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    plan->set_weights(upload(spec, problem.weights));
    plan->forward(x, {upload(problem.h, {2, 2, 5}), c}, y);
    plan->backward(x, y, upload(problem.dy, y.shape), dx, gradients);

    // The differences are of the reference's forward pass, as fp32 is too coarse for them.
    problem.spec.training = false;
    const auto differences = [&](Doubles& values) {
      constexpr double kStep = 1e-5;
      Doubles slopes;
      for (double& value : values) {
        const double middle = value;
        const auto loss_at = [&](double moved) {
          value = moved;
          return std::inner_product(problem.dy.begin(), problem.dy.end(), solve(problem).y.begin(),
                                    0.0);
        };
        slopes.push_back((loss_at(middle + kStep) - loss_at(middle - kStep)) / (2 * kStep));
        value = middle;
      }
      return slopes;
    };
    EXPECT_TRUE(all_close(download(dx), differences(problem.x)));
    for (std::size_t layer = 0; layer < 2; ++layer) {
      for (const WeightField& field : kWeightFields) {
        EXPECT_TRUE(all_close(download(gradients[layer].*field.tensor),
                              differences(problem.weights[layer].*field.values)))
            << "cell " << static_cast<int>(cell) << ", " << field.name << " of layer " << layer;
      }
    }
  }
}

TEST_P(DeviceTest, APlanRepeatsItsBitsWithOrWithoutTheInputsGradient) {
  for (const Cell cell : kAllCells) {
    const RnnSpec spec{cell, 6, 20, 2, 3, 4, false, true};
    const RnnProblem problem = random_problem(spec);
    const Tensor x = upload(problem.x, {3, 4, 6}), y = blank({3, 4, 20});
    for (const std::unique_ptr<RnnPlan>& plan : all_plans(spec)) {
      plan->set_weights(upload(spec, problem.weights));
      const auto first_gradient = [&](const Tensor& dx) {
        const Tensor c = describe(cell).has_cell_state ? upload(problem.c, {2, 4, 20}) : Tensor{};
        const std::vector<RnnWeights> gradients = upload(spec, problem.weights);
        plan->forward(x, {upload(problem.h, {2, 4, 20}), c}, y);
        plan->backward(x, y, upload(problem.dy, y.shape), dx, gradients);
        return download(gradients[0].weight_hh);
      };
      const std::vector<float> expected = first_gradient(blank(x.shape));
      EXPECT_EQ(first_gradient({}), expected) << plan->choice().algorithm;
    }
  }
}

TEST_P(DeviceTest, ANaNWeightReachesTheCellsOutput) {
  for (const Cell cell : kAllCells) {
    const RnnSpec spec{cell, 2, 3, 1, 2, 1, false, false};
    RnnProblem problem = random_problem(spec);
    problem.weights[0].weight_hh[0] = std::nan("");
    const Tensor y = upload(Doubles(6), {2, 1, 3});
    const Tensor c = describe(cell).has_cell_state ? upload(problem.c, {1, 1, 3}) : Tensor{};
    const std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    plan->set_weights(upload(spec, problem.weights));
    plan->forward(upload(problem.x, {2, 1, 2}), {upload(problem.h, {1, 1, 3}), c}, y);
    EXPECT_TRUE(std::isnan(download(y).back())) << static_cast<int>(cell);
  }
}

}  // namespace
}  // namespace cairnn::testing
