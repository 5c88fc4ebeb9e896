#include <algorithm>
#include <cmath>
#include <limits>

#include "cairnn/core/dropout_mask.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

using Ids = std::vector<std::int32_t>;

template <class Function>
Doubles mapped(const Doubles& a, const Doubles& b, const Function& function) {
  Doubles result(a.size());
  std::transform(a.begin(), a.end(), b.begin(), result.begin(), function);
  return result;
}

TEST_P(DeviceTest, WindowsWrapAroundTheText) {
  const Tensor starts = upload(std::vector<std::int64_t>{0, 3, 5'000'000'004}, {3}, DType::i64);
  const auto expect_windows = [&](const Tensor& tokens, std::int32_t last) {
    const Tensor inputs = blank({2, 3}, DType::i32), targets = blank({2, 3}, DType::i32);
    kernels().gather_windows(tokens, starts, inputs, targets);
    EXPECT_EQ(download<std::int32_t>(inputs), (Ids{10, 13, last, 11, last, 10}));
    EXPECT_EQ(download<std::int32_t>(targets), (Ids{11, last, 10, 12, 10, 11}));
  };
  expect_windows(upload(std::vector<std::uint8_t>{10, 11, 12, 13, 255}, {5}, DType::u8), 255);
  expect_windows(upload(std::vector<std::uint16_t>{10, 11, 12, 13, 65535}, {5}, DType::u16), 65535);
  expect_windows(upload(Ids{10, 11, 12, 13, 70000}, {5}), 70000);
}

TEST_P(DeviceTest, EmbeddingLooksRowsUpAndSumsTheGradientsOfRepeatedIds) {
  constexpr std::int64_t kSymbols = 7, kWidth = 37, kRows = 30;
  const Doubles table = random(kSymbols * kWidth), dy = random(kRows * kWidth);
  const Ids ids = random_ids(kRows, kSymbols);
  Doubles dtable = random(kSymbols * kWidth);
  const Tensor ids_tensor = upload(ids, {5, 6});
  const Tensor y = blank({5, 6, kWidth});
  const Tensor dtable_tensor = upload(dtable, {kSymbols, kWidth});
  kernels().embedding(upload(table, {kSymbols, kWidth}), ids_tensor, y);
  kernels().embedding_backward(ids_tensor, upload(dy, {5, 6, kWidth}), dtable_tensor);

  Doubles expected;
  for (std::int64_t i = 0; i < kRows * kWidth; ++i) {
    const std::int64_t at = ids[i / kWidth] * kWidth + i % kWidth;
    expected.push_back(table[at]);
    dtable[at] += dy[i];
  }
  EXPECT_TRUE(all_close(download(y), expected, 0));
  EXPECT_TRUE(all_close(download(dtable_tensor), dtable));
}

TEST_P(DeviceTest, LinearLayersOfOddSizesMatchTheReference) {
  expect_linear_matches_reference(1, 1, 1);
  expect_linear_matches_reference(1, 37, 19);
  expect_linear_matches_reference(7, 16, 32);
  expect_linear_matches_reference(23, 70, 65);
}

TEST_P(DeviceTest, LinearLayersTakeAbsentArguments) {
  const Tensor x = upload(Doubles{1, 2, 3, 4}, {2, 2});
  const Tensor weight = upload(Doubles{5, 6}, {1, 2});
  const Tensor y = blank({2, 1}), dy = upload(Doubles{1, 10}, {2, 1});
  const Tensor dx = blank({2, 2});
  const Tensor dweight = upload(Doubles{0, 0}, {1, 2}), dbias = upload(Doubles{0}, {1});
  kernels().linear(x, weight, {}, y);
  kernels().linear_backward(x, weight, dy, dx, {}, {});
  kernels().linear_backward(x, weight, dy, {}, dweight, {});
  kernels().linear_backward(x, weight, dy, {}, {}, dbias);
  EXPECT_TRUE(all_close(download(y), {17, 39}, 0));
  EXPECT_TRUE(all_close(download(dx), {5, 6, 50, 60}, 0));
  EXPECT_TRUE(all_close(download(dweight), {31, 42}, 0));
  EXPECT_TRUE(all_close(download(dbias), {11}, 0));
}

TEST_P(DeviceTest, DropoutMasksAreRandom123sPhilox) {
  constexpr std::uint32_t kSteps = 3, kStreams = 4, kWidth = 141, kBatch = 77;
  for (const bool locked : {false, true}) {
    const DropoutMask mask{0.3F, 0x0123456789ABCDEF, 5, upload_struct(kBatch), locked};
    Doubles values = random(kSteps * kStreams * kWidth);
    const Tensor x = upload(values, {kSteps, kStreams, kWidth});
    const Tensor y = blank(x.shape);
    kernels().dropout(mask, x, y);
    kernels().dropout(mask, x, x);
    for (std::uint32_t i = 0; i < values.size(); ++i) {
      const std::uint32_t row = i / kWidth;
      values[i] *= is_kept(mask, kBatch, row / kStreams, row % kStreams, i % kWidth) ? 1 / 0.7 : 0;
    }
    EXPECT_TRUE(all_close(download(y), values, 1e-6)) << "locked: " << locked;
    EXPECT_TRUE(all_close(download(x), values, 1e-6)) << "locked: " << locked;
  }
}

TEST_P(DeviceTest, ActivationsAndTheirGradientsMatchTheStandardLibrary) {
  Doubles values = random(300, 8);
  values.insert(values.end(), {0, 1e-20, -1e-4, 50, -50, 100, -100, 1e30, -1e30});
  const Doubles dy = random(std::ssize(values));
  const Shape shape{std::ssize(values)};
  const auto expect = [&](Unary op, double (*function)(double), double (*slope)(double)) {
    const Tensor y = upload(values, shape), dx = upload(dy, shape);
    kernels().unary(op, y, y);
    kernels().unary_backward(op, y, dx, dx);
    const Doubles expected = mapped(values, dy, [&](double x, double) { return function(x); });
    const std::vector<float> actual = download(y);
    for (std::size_t i = 0; i < values.size(); ++i) {
      EXPECT_NEAR(actual[i], expected[i], kPointwiseBound * std::max(1.0, expected[i]))
          << values[i];
    }
    EXPECT_TRUE(all_close(download(dx),
                          mapped(expected, dy, [&](double v, double d) { return d * slope(v); })));
  };
  expect(
      Unary::tanh, [](double x) { return std::tanh(x); }, [](double y) { return 1 - y * y; });
  expect(
      Unary::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); },
      [](double y) { return y * (1 - y); });
  expect(
      Unary::relu, [](double x) { return std::max(x, 0.0); },
      [](double y) { return y > 0 ? 1.0 : 0.0; });
}

TEST_P(DeviceTest, ActivationsKeepANaN) {
  for (const Unary op : {Unary::tanh, Unary::sigmoid, Unary::relu}) {
    const Tensor x = upload(Doubles{std::nan("")}, {1});
    kernels().unary(op, x, x);
    EXPECT_TRUE(std::isnan(download(x)[0])) << static_cast<int>(op);
  }
}

TEST_P(DeviceTest, PointwiseArithmeticMayOverwriteAnInput) {
  const Doubles a = random(101), b = random(101);
  const auto result = [&](Binary op) {
    const Tensor second = upload(b, {101});
    kernels().binary(op, upload(a, {101}), second, second);
    kernels().scale(-2, second, second);
    return download(second);
  };
  const Doubles scaled = mapped(a, a, [](double u, double) { return -2 * u; });
  EXPECT_TRUE(all_close(result(Binary::add),
                        mapped(a, b, [](double u, double v) { return -2 * (u + v); })));
  EXPECT_TRUE(all_close(result(Binary::subtract),
                        mapped(a, b, [](double u, double v) { return -2 * (u - v); })));
  EXPECT_TRUE(all_close(result(Binary::multiply), mapped(scaled, b, std::multiplies<>())));
}

TEST_P(DeviceTest, CopyingColumnsLeavesTheOthers) {
  const Tensor to = upload(Doubles(8, 9), {2, 4});
  kernels().copy_columns(upload(Doubles{1, 2, 3, 4, 5, 6}, {2, 3}), 1, to, 2, 2);
  EXPECT_TRUE(all_close(download(to), {9, 9, 2, 3, 9, 9, 5, 6}, 0));
}

TEST_P(DeviceTest, SoftmaxLossSumsTheRowsThatHaveATarget) {
  constexpr std::int64_t kRows = 9;
  for (const std::int64_t classes : {1, 65, 1031}) {
    Doubles logits = random(kRows * classes, 6);
    for (std::int64_t i = 0; i < classes; ++i) logits[i] = std::round(logits[i]) - 500;
    Ids targets = random_ids(kRows, classes);
    targets[4] = -1;
    double loss = 0;
    Doubles gradient(logits.size());
    for (std::int64_t row = 0; row < kRows; ++row) {
      if (targets[row] < 0) continue;
      const std::int64_t first = row * classes;
      double sum = 0;
      for (std::int64_t i = first; i < first + classes; ++i) sum += std::exp(logits[i]);
      for (std::int64_t i = first; i < first + classes; ++i) {
        gradient[i] = std::exp(logits[i]) / sum;
      }
      gradient[first + targets[row]] -= 1;
      loss += std::log(sum) - logits[first + targets[row]];
    }
    const Tensor logits_tensor = upload(logits, {kRows, classes});
    const Tensor targets_tensor = upload(targets, {kRows});
    const Tensor dlogits = blank({kRows, classes});
    for (const Tensor& wanted : {dlogits, Tensor{}}) {
      const Tensor totals = blank({2});
      kernels().softmax_loss(logits_tensor, targets_tensor, totals, wanted);
      EXPECT_TRUE(all_close(download(totals), {loss, kRows - 1}, kPointwiseBound)) << classes;
    }
    EXPECT_TRUE(all_close(download(dlogits), gradient, kPointwiseBound)) << classes;
  }
}

TEST_P(DeviceTest, AWeightedRowCountsAsOftenAsItsWeightSaysAndOneOfWeightZeroIsNotRead) {
  constexpr std::int64_t kRows = 6, kClasses = 37;
  const Doubles weights{0.5, 0, 3, 2, 1, 0.25};
  const Ids targets{36, 1, 0, -1, 17, 5};
  Doubles logits = random(kRows * kClasses, 4), gradient(logits.size());
  logits[kClasses] = std::nan("");
  double loss = 0;
  for (const std::int64_t row : {0, 2, 4, 5}) {
    const std::int64_t first = row * kClasses;
    double sum = 0;
    for (std::int64_t i = first; i < first + kClasses; ++i) sum += std::exp(logits[i]);
    for (std::int64_t i = first; i < first + kClasses; ++i) {
      gradient[i] = weights[row] * std::exp(logits[i]) / sum;
    }
    gradient[first + targets[row]] -= weights[row];
    loss += weights[row] * (std::log(sum) - logits[first + targets[row]]);
  }
  const Tensor dlogits = blank({kRows, kClasses});
  for (const Tensor& wanted : {dlogits, Tensor{}}) {
    const Tensor totals = blank({2});
    kernels().weighted_softmax_loss(upload(logits, dlogits.shape), upload(targets, {kRows}),
                                    upload(weights, {kRows}), totals, wanted);
    EXPECT_TRUE(all_close(download(totals), {loss, 4.75}, kPointwiseBound));
  }
  EXPECT_TRUE(all_close(download(dlogits), gradient, kPointwiseBound));
}

TEST_P(DeviceTest, ALogitThatIsNotFiniteReachesTheLoss) {
  for (const double bad : {std::nan(""), std::numeric_limits<double>::infinity()}) {
    for (const int position : {0, 20, 34}) {
      Doubles logits = random(35);
      logits[position] = bad;
      const Tensor totals = upload(Doubles{0, 0}, {2});
      kernels().softmax_loss(upload(logits, {1, 35}), upload(Ids{3}, {1}), totals, {});
      EXPECT_FALSE(std::isfinite(download(totals)[0])) << bad << " at " << position;
    }
  }
}

TEST_P(DeviceTest, Bf16RoundsTheInputsOfProductsAndSumsInFp32) {
  if (!reopen(Precision::bf16)) GTEST_SKIP() << "this device has no bf16";
  // bf16 has 8 significant bits, so 257 rounds to the even 256, and 259 to 260. cuBLAS may keep
  // more bits, but the half is there either way.
  const Tensor y = blank({2, 1});
  kernels().linear(upload(Doubles{257, 1, 259, 1}, {2, 2}), upload(Doubles{1, 0.5}, {1, 2}), {}, y);
  const bool unrounded = !device().is_host() && download(y) == std::vector{257.5F, 259.5F};
  EXPECT_TRUE(unrounded || all_close(download(y), {256.5, 260.5}, 0));
  expect_linear_matches_reference(23, 71, 65, kBf16ProductBound);
}

}  // namespace
}  // namespace cairnn::testing
