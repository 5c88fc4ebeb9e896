#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "cairnn/core/device.h"
#include "cairnn/core/rnn_plan.h"
#include "device/bounds.h"
#include "device/reference.h"

namespace cairnn::testing {

struct DeviceCase {
  std::string name;  ///< letters, digits and underscores
  /// Returns null if this machine lacks the device or the precision, which skips the test.
  std::function<std::unique_ptr<Device>(Precision)> open;

  friend void PrintTo(const DeviceCase& each, std::ostream* out) { *out << each.name; }
};

/// Each executable that links the suite defines this.
std::vector<DeviceCase> devices_under_test();

/// Whether all |actual - expected| <= tolerance * max(1, the largest |expected|).
::testing::AssertionResult all_close(const std::vector<float>& actual, const Doubles& expected,
                                     double tolerance = kSumBound);

/// The bound for a plan's results, given that for the standard algorithm in the run's precision.
double bound_for(const RnnChoice& plan, double standard_bound);

/// Whether the environment bars the other algorithms, as on a GPU where one of them hangs.
bool only_standard_is_allowed();

/// A problem's tensors on a device.
struct UploadedCall {
  RnnCall call;
  RnnGradients gradients;  ///< but for its weights
  /// They start as the weights' values, to show that they are added to.
  std::vector<RnnWeights> weight_gradients;

  void backward(RnnPass& pass) const {
    RnnGradients all = gradients;
    all.weights = weight_gradients;
    pass.backward(call, all);
  }
};

/// Write a test for all devices as TEST_P(DeviceTest, ...), in any file of the executable. It must
/// reach the device's memory only through these functions or a stream.
class DeviceTest : public ::testing::TestWithParam<DeviceCase> {
 protected:
  void SetUp() override;
  /// Also fails the test if a guard beside any of its tensors was overwritten, and records the
  /// properties share_of_bound, the most of its tolerance that any all_close used; plans, the
  /// algorithms that all_plans gave; and refusal, the last reason why it left one out.
  void TearDown() override;

  /// Replaces the device, before any tensor is made. Returns false if there is none.
  /// `algorithm` is given to it as CAIRNN_RNN_ALGORITHM.
  bool reopen(Precision precision, const std::string& algorithm = "auto");

  Device& device() { return *device_; }
  Kernels& kernels() { return device_->kernels(); }

  /// A tensor that lasts for the test. It is aligned only to its element, and lies between guards.
  /// Until it is written, its floats are NaN.
  Tensor blank(const Shape& shape, DType dtype = DType::f32);
  /// Checks the guards of all but the oldest few, and frees them. The simulator slows down with
  /// each one that lives.
  void release_tensors(std::size_t kept = 0);
  /// From now on they are aligned for vector loads instead.
  void align_tensors() { aligned_ = true; }

  template <class T>
  Tensor upload(const std::vector<T>& values, const Shape& shape, DType dtype) {
    const Tensor tensor = blank(shape, dtype);
    write(tensor, values.data(), values.size() * sizeof(T));
    return tensor;
  }
  Tensor upload(const Doubles& values, const Shape& shape);
  Tensor upload(const std::vector<std::int32_t>& ids, const Shape& shape) {
    return upload(ids, shape, DType::i32);
  }
  /// A copy of a struct on the device.
  template <class T>
  T* upload_struct(const T& value) {
    const Shape words{(sizeof(T) + 7) / 8};
    const Tensor tensor = blank(words, DType::i64);
    device().compute_stream().upload(tensor.data, &value, sizeof(T));
    return tensor.as<T>();
  }

  template <class T = float>
  std::vector<T> download(const Tensor& tensor) {
    std::vector<T> values(tensor.bytes() / sizeof(T));
    read(values.data(), tensor.data, tensor.bytes());
    return values;
  }
  template <class T>
  T download_struct(const T* on_device) {
    T value;
    read(&value, on_device, sizeof(T));
    return value;
  }

  void write(const Tensor& tensor, const void* values, std::size_t bytes);
  void write(const Tensor& tensor, const Doubles& values);

  /// Uniform in [-scale, scale], and exact as floats. Every test gets the same sequence.
  Doubles random(std::int64_t count, double scale = 1);
  std::vector<std::int32_t> random_ids(std::int64_t count, std::int64_t limit);

  std::vector<RnnWeights> upload(const RnnSpec& spec, const std::vector<LayerValues>& layers);
  /// It has every input that the spec allows. Its lengths are unsorted, and from three streams on
  /// include the most and 0. Its padding holds NaNs, and ids far outside any table.
  RnnProblem random_problem(const RnnSpec& spec);
  /// It has every output that the spec allows.
  UploadedCall upload_call(const RnnProblem& problem);
  /// Checks the outputs that are present.
  void expect_results(const UploadedCall& uploaded, const RnnProblem& problem,
                      const RnnSolution& expected, double tolerance);
  /// A plan with each algorithm that the device can use for the shape, whichever is fastest. It
  /// fails the test if the device refuses one for its wrong results, or `resident` for
  /// anything but its width.
  std::vector<std::unique_ptr<RnnPlan>> all_plans(RnnSpec spec);
  /// Takes one pass of each of all_plans through the problems, and checks it against the reference.
  /// `adjust` may change the tensors of each call, which it is given with the problem's index.
  void expect_plans_solve(const RnnSpec& spec, const std::vector<RnnProblem>& problems,
                          double standard_bound = kStrictRnnBound,
                          const std::function<void(UploadedCall&, std::size_t)>& adjust = {});
  /// The same for given plans.
  void expect_plans_solve(std::span<const std::unique_ptr<RnnPlan>> plans, const RnnSpec& spec,
                          const std::vector<RnnProblem>& problems, double standard_bound,
                          const std::function<void(UploadedCall&, std::size_t)>& adjust = {});
  /// The same for a random problem whose state is carried in place, and has no gradients.
  void expect_rnn_matches_reference(const RnnSpec& spec, double standard_bound = kStrictRnnBound);
  /// The same for a linear layer.
  void expect_linear_matches_reference(std::int64_t rows, std::int64_t inputs, std::int64_t outputs,
                                       double tolerance = kSumBound);

 private:
  LayerValues random_layer(const RnnSpec& layer);
  void read(void* host, const void* on_device, std::size_t bytes);
  std::uint32_t next_random();

  struct Guarded {
    Memory memory;
    Tensor tensor;
  };

  std::unique_ptr<Device> device_;
  Precision precision_ = Precision::fp32;
  std::vector<Guarded> tensors_;
  std::string plans_given_, refusal_;
  std::uint64_t random_state_ = 1;
  bool aligned_ = false;
};

}  // namespace cairnn::testing
