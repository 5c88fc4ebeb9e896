#pragma once

// The steps that the tape's operations are made of. Their callers have checked the arguments, and
// `operation` is the name that the user called, for messages.

#include <string>
#include <string_view>
#include <vector>

#include "graph/recorder.h"
#include "ops/checks.h"

namespace cairnn::ops {

// padding.cpp

/// Throws InputError unless x is [steps, streams, ...].
void require_sequences(Recorder& r, const Var& x, const std::string& operation);
bool same_padding(const Axes& a, const Axes& b);
Axes with_axis(const Axes& axes, int axis);
Axes without_axis(const Axes& axes, int axis);
/// The axes of a result that is padding wherever one of two operands of its rank is.
Axes merged(Recorder& r, const Axes& a, const Axes& b, std::string_view operation);
/// For an operation that mixes the elements along an axis. Throws InputError if that is a padded
/// axis of streams; one that is not just loses its meaning.
Axes mixing(Recorder& r, const Var& x, int axis, std::string_view operation);
/// For one that works on rows. It also refuses lengths on the last axis.
Axes row_axes(Recorder& r, const Var& x, std::string_view operation);
/// clamp(min(a, b) - skipped, 0, most), for an axis of `x`.
Var cut_lengths(Recorder& r, const Var& a, const Var& b, std::int64_t skipped, std::int64_t most,
                const Var& x = {}, int axis = 0);
/// x with other padding. What was padding and is no longer becomes 0.
Var repad(Recorder& r, const Var& x, const Axes& axes);
/// An axis of size 1, such as one step of a loop, gives its lengths up for zeros. Any other that
/// has lengths is refused.
Var without_lengths(Recorder& r, const Var& x, int axis, std::string_view operation);
/// Ones, with x's padding, and size 1 on each axis that has no part in that.
Var valid_ones(Recorder& r, const Var& x);

// shapes.cpp

/// The same memory.
Var view(Recorder& r, const Var& x, const Shape& shape, const Axes& axes);
Var with_rank(Recorder& r, Var x, int rank);
/// One that is left with no axes has the shape [1].
Var squeeze(Recorder& r, const Var& x, int axis);
/// `like` has the sizes that x lacks.
Var broadcast(Recorder& r, const Var& x, const Shape& shape, const Axes& axes, const Var& like);

// pointwise.cpp

Var map(Recorder& r, Map op, const Var& x, float k = 0);
Var map(Recorder& r, Map op, Var a, Var b, std::string_view operation, float k = 0);
/// A mask or weights as f32 with x's rank, and with no gradient.
Var lined_up(Recorder& r, const Var& mask, const Var& x, std::string_view operation);
/// Gives `x` its gradient, from `share`, which is laid out as the result `y` that x was broadcast
/// to. It may keep `share`.
void fold_gradient(Recorder& r, const Var& x, const Var& y, const Tensor& share);

// reductions.cpp

/// The sum of all that is not padding, as [1].
Var total(Recorder& r, const Var& x);

// losses.cpp

/// Multiplies a gradient that a fused kernel gave during the forward pass, and hands it on.
void scale_and_adopt(Recorder& r, const Var& x, const Tensor& dx, const View& factors);

// cross_entropy.cpp

/// i32 targets with the shape of the logits' rows.
Var classes_for(Recorder& r, const Var& logits, const Var& targets, std::string_view operation);

}  // namespace cairnn::ops
