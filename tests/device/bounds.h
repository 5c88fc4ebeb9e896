#pragma once

// How far a sound device may lie from a reference in double precision, as all_close measures it.
// Each follows from what the hardware may do, not from what one device happened to give. One
// rounding in fp32 is u = 6e-8.

namespace cairnn::testing {

/// One expression. A GPU fuses products with sums, and its expf and tanhf are off by up to 4 u.
constexpr double kPointwiseBound = 2e-6;
/// A sum of up to 1,000 terms in any order, as cuBLAS is free to choose: about sqrt(1000) u = 2e-6.
constexpr double kSumBound = 1e-5;
/// A few layers and steps of such sums and functions, forward and back.
constexpr double kStrictRnnBound = 2e-5;
/// The same with the tanh of cuDNN's persistent kernels. It is typically off by 1e-5, which passes
/// through every gate of every step, and grows in the slope 1 - y^2 of a saturated unit.
constexpr double kPersistentRnnBound = 2e-4;
/// Ten Adam steps. Adam divides a gradient by its own size, so a small one's error counts in full.
constexpr double kTrainingBound = 1e-4;

/// Tensor cores may cut both factors of a product short by up to 2^-10. That always shrinks them,
/// so the errors of a sum do not cancel: 2e-3 at most.
constexpr double kTf32ProductBound = 5e-3;
/// A gradient passes through a chain of such products, each shrinking it by 7e-4 on average.
constexpr double kTf32RnnBound = 5e-3;

/// bf16 rounds both factors to the nearest, by up to 2^-8 each, and those errors mostly cancel.
constexpr double kBf16ProductBound = 1e-2;
/// cuDNN also keeps each step's gates, states and gradients in bf16: some tens of such roundings.
constexpr double kBf16RnnBound = 3e-2;

}  // namespace cairnn::testing
