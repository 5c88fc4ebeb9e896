#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cairnn::sim {

/// A way in which the simulated machine is broken or limited.
enum class Fault {
  none,
  no_driver,
  old_driver,
  no_gpu,
  no_capture,             ///< every capture fails at its end
  no_persistent,          ///< cuDNN's persistent algorithms fail, but only in the backward pass
  no_persistent_capture,  ///< they run, but cannot be captured
  wrong_persistent,       ///< they run, but their outputs are a quarter too large
  slow_persistent,        ///< they are right, but slower than the standard algorithm
  unsteady_persistent,    ///< they are nearly right, but never repeat their bits
  slow_cudnn,             ///< all its algorithms are slower than the resident kernels
  slow_resident,          ///< those are slower than the stepwise ones
  no_resident,            ///< their launches are refused
  stopped_clock,          ///< no time passes between events, so all timings tie
  wrong_bf16,             ///< cuDNN's outputs in bf16 are a quarter too large
  wrong_products,         ///< cuBLAS returns results that are a quarter too large
  stuck_abort,  ///< ncclCommAbort never returns, as beside a stopped replica of the same host
};

/// Each starts from the environment variable CAIRNN_SIM_<NAME>. A test may change them while no
/// simulated device is open.
struct Settings {
  /// When queued work runs. "lazy": only what a wait needs, as late as can be. "eager": all at
  /// once. "compute", "copy" or "exchange": that stream at once, and the others lazily.
  std::string schedule = "lazy";
  /// Whether the blocks, warps and lanes of a kernel run from last to first.
  bool reverse = false;
  /// How long another thread's wait leaves work queued, while the driving thread runs ahead.
  int hold_ms = 5;
  Fault fault = Fault::none;
  int gpus = 8;
  int capability = 80;
  std::size_t memory_mib = 4096;
  /// A file that gets a line "queue|run STREAM WORK" for each piece of work, and for each forward
  /// pass of cuDNN a line "cudnn ALGORITHM PRECISION LAYERS" with what really ran.
  std::string trace;
};

Settings& settings();

/// Reports the breaking of a rule and ends the process, so that no handler can hide it.
[[noreturn]] void violation(std::string_view what);

inline void require(bool kept, std::string_view rule) {
  if (!kept) violation(rule);
}

}  // namespace cairnn::sim
