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
    problem.dh = problem.dc = {};
    const UploadedCall uploaded = upload_call(problem);
    for (const RnnWeights& layer : uploaded.weight_gradients) {
      for (const Tensor& gradient : layer) {
        if (gradient) kernels().scale(0, gradient, gradient);
      }
    }
    const std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    const std::unique_ptr<RnnPass> pass = plan->make_pass();
    plan->set_weights(upload(spec, problem.weights));
    pass->forward(uploaded.call);
    uploaded.backward(*pass);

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
    EXPECT_TRUE(all_close(download(uploaded.gradients.x), differences(problem.x)));
    for (std::size_t layer = 0; layer < 2; ++layer) {
      for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
        const Tensor& gradient = uploaded.weight_gradients[layer][which];
        if (!gradient) continue;
        EXPECT_TRUE(all_close(download(gradient), differences(problem.weights[layer][which])))
            << describe(cell).name << ", weight " << which << " of layer " << layer;
      }
    }
  }
}

TEST_P(DeviceTest, APlanRepeatsItsBitsWithOrWithoutTheInputsGradient) {
  for (const Cell cell : kAllCells) {
    const RnnSpec spec{cell, 6, 20, 2, 3, 4, false, true};
    const RnnProblem problem = random_problem(spec);
    for (const std::unique_ptr<RnnPlan>& plan : all_plans(spec)) {
      const std::unique_ptr<RnnPass> pass = plan->make_pass();
      plan->set_weights(upload(spec, problem.weights));
      const auto first_gradient = [&](bool wants_dx) {
        UploadedCall uploaded = upload_call(problem);
        if (!wants_dx) uploaded.gradients.x = {};
        pass->forward(uploaded.call);
        uploaded.backward(*pass);
        return download(uploaded.weight_gradients[0][kWeightHh]);
      };
      const std::vector<float> expected = first_gradient(true);
      EXPECT_EQ(first_gradient(false), expected) << plan->choice().algorithm;
    }
  }
}

TEST_P(DeviceTest, ANaNWeightReachesTheCellsOutput) {
  for (const Cell cell : kAllCells) {
    const RnnSpec spec{cell, 2, 3, 1, 2, 1, false, false};
    RnnProblem problem = random_problem(spec);
    problem.weights[0][kWeightHh][0] = std::nan("");
    const RnnCall call = upload_call(problem).call;
    for (const std::unique_ptr<RnnPlan>& plan : all_plans(spec)) {
      write(call.y, Doubles(6));
      const std::unique_ptr<RnnPass> pass = plan->make_pass();
      plan->set_weights(upload(spec, problem.weights));
      pass->forward(call);
      EXPECT_TRUE(std::isnan(download(call.y).back()))
          << describe(cell).name << ", " << plan->choice().algorithm;
    }
  }
}

}  // namespace
}  // namespace cairnn::testing
