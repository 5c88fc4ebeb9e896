#include <gmock/gmock.h>

#include "cairnn/cpu/device.h"
#include "cairnn/nn/layers.h"
#include "cairnn/nn/session.h"
#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

struct Softsign : Operation {
  void forward(Device&, Stream&, std::span<const Tensor>, const Tensor&) override {}
  void backward(Device&, Stream&, std::span<const Tensor>, const Tensor&, const Tensor&,
                std::span<const Tensor>) override {}
};

std::string export_refusal(const Predictor::Function& function, const OnnxOptions& options = {},
                           const std::string& output = "y") {
  const auto device = make_cpu_device({.threads = 1});
  const Linear unused(1, 1);
  const TempDir folder;
  std::string message = input_refusal([&] {
    Session(*device, unused)
        .export_onnx(
            folder / "model.onnx", {{"x", DType::f32, 8, {2}}},
            [&](Tape& tape, const Batch& batch) {
              return Outputs{{output, function(tape, batch["x"])}};
            },
            options);
  });
  EXPECT_EQ(std::filesystem::exists(folder / "model.onnx"), message == "(accepted)");
  return message;
}

TEST(OnnxExport, NamesAnOperationOfOnesOwn) {
  EXPECT_THAT(export_refusal([](Tape& tape, const Var& x) {
                return tape.apply(std::make_unique<Softsign>(), {x});
              }),
              HasSubstr("Softsign cannot be exported"));
}

TEST(OnnxExport, RefusesWhatWouldBeRightForOneNumberOfStepsAlone) {
  const std::map<std::string, Predictor::Function> functions{
      {"scale cannot",
       [](Tape& tape, const Var& x) {
         return tape.scale(x, 1.0 / static_cast<double>(x.shape()[0]));
       }},
      {"slice cannot", [](Tape& tape, const Var& x) { return tape.slice(x, 0, x.shape()[0] / 2); }},
      {"it fails with other",
       [](Tape& tape, const Var& x) {
         return tape.reshape(x, {2, 4, x.shape()[1], 2});
       }},
      {"a loop over the steps", [](Tape& tape, const Var& x) {
         Var y = x;
         for (std::int64_t t = 0; t < x.shape()[0]; ++t) y = tape.tanh(y);
         return y;
       }}};
  for (const auto& [cause, function] : functions) {
    EXPECT_THAT(export_refusal(function), HasSubstr(cause));
    EXPECT_EQ(export_refusal(function, {.fixed_steps = {"x"}}), "(accepted)");
  }
}

TEST(OnnxExport, RefusesANameThatIsTakenOrUnknown) {
  const auto same = [](Tape&, const Var& x) { return x; };
  EXPECT_THAT(export_refusal(same, {}, "x"), HasSubstr("a name of its own"));
  EXPECT_THAT(export_refusal(same, {.fixed_steps = {"z"}}), HasSubstr("'z', which is no field"));
}

}  // namespace
}  // namespace cairnn::testing
