// rnn_forward and rnn_backward against plain loops. The Python package's tests add strides.

#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <thread>

#include "cairnn/cpu/rnn.h"
#include "device/device_suite.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

using Floats = std::vector<float>;

cpu::ParallelRegion region_of(int threads) {
  return [threads](const std::function<void(int)>& body) {
    std::vector<std::jthread> others;
    for (int k = 1; k < threads; ++k) others.emplace_back(body, k);
    body(0);
  };
}

/// A random problem, and its packed form in the caller's memory.
class PackedProblem {
 public:
  explicit PackedProblem(const RnnSpec& spec) : problem_{spec} {
    problem_.spec.training = true;
    const std::int64_t rows = spec.steps * spec.streams, count = spec.layers * spec.directions();
    h_ = {count, spec.streams, spec.width()};
    c_ = {count, spec.streams, describe(spec.cell).has_cell_state ? spec.hidden_size : 0};
    problem_.x = random(rows * spec.input_size);
    problem_.dy = random(rows * spec.directions() * spec.width());
    for (Doubles* each : {&problem_.h, &problem_.dh}) *each = random(h_.elements());
    for (Doubles* each : {&problem_.c, &problem_.dc}) *each = random(c_.elements());
    for (std::int64_t index = 0; index < count; ++index) add_layer(index);
    for (std::int64_t b = 0; b < spec.streams; ++b) {
      const std::int64_t lost = spec.ragged ? b * spec.steps / spec.streams : 0;
      problem_.lengths.push_back(static_cast<std::int32_t>(spec.steps - lost));
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      if (row % spec.streams == 0) batch_sizes_.push_back(0);
      problem_.resets.push_back(spec.resets && engine_() % 5 == 0 ? 1 : 0);
      if (row / spec.streams >= problem_.lengths[row % spec.streams]) continue;
      ++batch_sizes_.back();
      rows_.push_back(row);
      resets_.push_back(problem_.resets.back());
    }
    arguments = {spec.cell,
                 spec.input_size,
                 spec.hidden_size,
                 spec.layers,
                 spec.projection_size,
                 spec.bidirectional,
                 /*bias=*/true,
                 weights_,
                 spec.steps,
                 spec.streams,
                 batch_sizes_,
                 resets_,
                 values(packed(problem_.x), problem_.h, problem_.c)};
    expected_ = solve(problem_);
  }

  cpu::RnnReserve expect_forward(bool for_backward) {
    const cpu::RnnValues output = values(packed(problem_.dy), problem_.h, problem_.c);
    cpu::RnnReserve reserve = cpu::rnn_forward(arguments, output, for_backward);
    expect_values(output, expected_.y, expected_.h, expected_.c);
    return reserve;
  }

  void expect_backward(std::span<std::byte> reserve) {
    const cpu::RnnValues of_input = values(packed(problem_.x), problem_.h, problem_.c);
    std::vector<Tensor> gradients = weights_;
    for (Tensor& each : gradients) each.data = keep(Doubles(each.elements(), NAN));
    cpu::rnn_backward(arguments, reserve, values(packed(problem_.dy), problem_.dh, problem_.dc),
                      of_input, gradients);
    expect_values(of_input, expected_.dx, expected_.dh, expected_.dc);
    auto next = gradients.begin();
    for (const LayerValues& layer : expected_.gradients) {
      for (const Doubles& each : layer) {
        if (!each.empty()) expect_floats((next++)->as(), each);
      }
    }
    EXPECT_EQ(next, gradients.end());
  }

  cpu::RnnArguments arguments;

 private:
  Doubles random(std::int64_t count, double scale = 1) {
    Doubles all(count);
    for (double& each : all) each = static_cast<float>(scale * (engine_() * 0x1p-31 - 1));
    return all;
  }
  float* keep(const Doubles& all) {
    return all.empty() ? nullptr : kept_.emplace_back(to_floats(all)).data();
  }
  void add_layer(std::int64_t index) {
    const RnnSpec layer = problem_.spec.layer(index / problem_.spec.directions());
    LayerValues& all = problem_.weights.emplace_back();
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      const Shape shape = layer.weight_shape(which);
      if (shape.rank() == 0) continue;
      all[which] = random(shape.elements(), shape.rank() == 1 ? 0.5 : 1 / std::sqrt(shape[1]));
      weights_.push_back({keep(all[which]), DType::f32, shape});
    }
  }
  Doubles packed(const Doubles& padded) const {
    const std::int64_t width = std::ssize(padded) / std::ssize(problem_.resets);
    Doubles all;
    for (const std::int64_t row : rows_) {
      all.insert(all.end(), padded.begin() + row * width, padded.begin() + (row + 1) * width);
    }
    return all;
  }
  cpu::RnnValues values(const Doubles& rows, const Doubles& h, const Doubles& c) {
    return {{.data = keep(rows), .stream_stride = std::ssize(rows) / std::ssize(rows_)},
            {keep(h), DType::f32, h_},
            {keep(c), DType::f32, c_}};
  }
  static void expect_floats(const float* actual, const Doubles& expected) {
    EXPECT_TRUE(all_close(Floats(actual, actual + expected.size()), expected, kStrictRnnBound));
  }
  void expect_values(const cpu::RnnValues& actual, const Doubles& padded, const Doubles& h,
                     const Doubles& c) const {
    expect_floats(actual.sequences.data, packed(padded));
    expect_floats(actual.h.as(), h);
    if (actual.c) expect_floats(actual.c.as(), c);
  }

  std::mt19937 engine_{1};
  RnnProblem problem_;
  RnnSolution expected_;
  Shape h_, c_;
  std::vector<Floats> kept_;
  std::vector<Tensor> weights_;
  std::vector<std::int64_t> batch_sizes_, rows_;
  std::vector<std::int32_t> resets_;
};

void expect_call_solves(const RnnSpec& spec, int threads) {
  SCOPED_TRACE(std::string(describe(spec.cell).name) + " " + std::to_string(spec.hidden_size));
  PackedProblem call(spec);
  call.arguments.threads = threads;
  call.arguments.region = region_of(threads);
  EXPECT_EQ(call.expect_forward(/*for_backward=*/false).bytes, 0);
  const cpu::RnnReserve reserve = call.expect_forward(/*for_backward=*/true);
  call.expect_backward({reserve.memory.get(), reserve.bytes});
}

TEST(SingleCall, ReadsTheWeightsOfAShortCallInPlace) {
  for (const Cell cell : kAllCells) {
    expect_call_solves({cell, 5, 19, 2, 1, 1}, 1);
    expect_call_solves({.cell = cell,
                        .input_size = 70,
                        .hidden_size = 67,
                        .steps = 1,
                        .streams = 7,
                        .bidirectional = true,
                        .projection_size = describe(cell).has_cell_state ? 60 : 0},
                       2);
  }
  expect_call_solves({Cell::gru, 3, 530, 1, 2, 1}, 2);
}

TEST(SingleCall, PacksTheWeightsOfANarrowShardWhileOthersStayInPlace) {
  // Three threads take 48, 48 and 34 units, and 37 rows repay packing only the last.
  expect_call_solves({Cell::lstm, 40, 130, 2, 1, 37}, 3);
}

TEST(SingleCall, GivesEachThreadAGroupOfStreamsInChunks) {
  for (const Cell cell : kAllCells) {
    if (cell == Cell::rnn_relu) continue;  // among so many units, a rounding would cross its kink
    const bool is_plain = cell == Cell::gru || cell == Cell::rnn;
    expect_call_solves({.cell = cell,
                        .input_size = 9,
                        .hidden_size = 17,
                        .layers = 2,
                        .steps = 12,
                        .streams = 101,
                        .bidirectional = cell == Cell::lstm,
                        .ragged = !is_plain,
                        .resets = !is_plain},
                       3);
  }
}

TEST(SingleCall, RepeatsTheForwardPassForAReserveThatIsUsedOrEmpty) {
  PackedProblem call({Cell::lstm, 3, 8, 2, 4, 3});
  cpu::RnnReserve reserve = call.expect_forward(/*for_backward=*/true);
  std::vector<std::byte> moved(reserve.memory.get(), reserve.memory.get() + reserve.bytes);
  reserve = {};
  call.expect_backward(moved);
  call.expect_backward(moved);
  call.expect_backward({});
}

TEST(SingleCall, RepeatsTheForwardPassForAReserveFromOtherThreads) {
  PackedProblem call({Cell::gru, 8, 48, 1, 12, 16});
  call.arguments.region = region_of(2);
  for (const int threads : {1, 2}) {
    call.arguments.threads = threads;
    const cpu::RnnReserve reserve = call.expect_forward(/*for_backward=*/true);
    call.arguments.threads = 3 - threads;
    call.expect_backward({reserve.memory.get(), reserve.bytes});
  }
}

TEST(SingleCall, WorksWithAnyNumberOfLentThreads) {
  PackedProblem call({Cell::gru, 8, 40, 1, 30, 16});
  call.arguments.threads = 3;
  for (const int lent : {1, 2, 5}) {
    int regions = 0;
    call.arguments.region = [&](const std::function<void(int)>& body) {
      region_of(lent)(body);
      ++regions;
    };
    call.expect_forward(/*for_backward=*/false);
    EXPECT_EQ(regions, 1);
  }
}

TEST(SingleCall, RefusesArgumentsThatDoNotFit) {
  const PackedProblem call({Cell::gru, 3, 8, 2, 2, 3});
  const auto expect_refusal = [&](const char* words, const auto& spoil) {
    cpu::RnnArguments wrong = call.arguments;
    spoil(wrong);
    EXPECT_THAT(input_refusal([&] { cpu::rnn_forward(wrong, {}, true); }),
                ::testing::HasSubstr(words));
  };
  const std::vector<std::int64_t> rising{3, 4}, ended{3, 0};
  expect_refusal("too few", [](auto& a) { a.weights = a.weights.first(7); });
  expect_refusal("weight 0 must be f32 [24, 4]", [](auto& a) { a.input_size = 4; });
  expect_refusal("h must be", [](auto& a) { a.input.h.shape = {2, 2, 8}; });
  expect_refusal("has a c", [](auto& a) { a.input.c = a.input.h; });
  expect_refusal("batch_sizes", [&](auto& a) { a.batch_sizes = rising; });
  expect_refusal("batch_sizes", [&](auto& a) { a.batch_sizes = ended; });
  expect_refusal("5 resets for 6 rows", [](auto& a) { a.resets = a.resets.first(5); });
  expect_refusal("projection", [](auto& a) { a.projection_size = 2; });
  expect_refusal("at least 1", [](auto& a) { a.steps = 0; });
  expect_refusal("2^31", [](auto& a) { a.streams = std::int64_t{1} << 40; });
  expect_refusal("one thread", [](auto& a) { a.threads = 0; });
  expect_refusal("no data", [](auto& a) { a.input.sequences = {}; });
}

}  // namespace
}  // namespace cairnn::testing
