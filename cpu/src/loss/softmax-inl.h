// The softmax of a tile of logits, in which a vector runs over the rows of a batch. So each lane
// has its own peak and sum, and a row's classes may come in any number of tiles.

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

/// Several vectors side by side hide the latency of the exponential.
template <int kVectors>
void exponentiate_columns(Matrix values, Index classes, const float* bias, float* peaks,
                          float* sums) {
  const auto logit = [&](Index c, int j) HWY_ATTR {
    const Vec product = Whole{j * kLanes}.load(values.row(c));
    return bias != nullptr ? product + splat(bias[c]) : product;
  };
  Vec peak[kVectors], sum[kVectors];
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j) {
    peak[j] = Whole{j * kLanes}.load(peaks);
    sum[j] = hn::Zero(kFloats);
  }
  for (Index c = 0; c < classes; ++c) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) peak[j] = hn::Max(peak[j], logit(c, j));
  }
  for (Index c = 0; c < classes; ++c) {
    Vec power[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) power[j] = exp_of_negative(logit(c, j) - peak[j]);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      Whole{j * kLanes}.store(power[j], values.row(c));
      sum[j] += power[j];
    }
  }
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j) {
    const Whole at{j * kLanes};
    at.store(hn::MulAdd(at.load(sums), exp_of_negative(at.load(peaks) - peak[j]), sum[j]), sums);
    at.store(peak[j], peaks);
  }
}

inline void exponentiate_tile(const LogitTile& tile, const float* bias, float* peaks, float* sums) {
  Index row = 0;
  for (; row + 4 * kLanes <= tile.rows; row += 4 * kLanes) {
    exponentiate_columns<4>(tile.values.from(0, row), tile.classes, bias, peaks + row, sums + row);
  }
  for (; row < tile.rows; row += kLanes) {
    exponentiate_columns<1>(tile.values.from(0, row), tile.classes, bias, peaks + row, sums + row);
  }
}

inline void differentiate_tile(const LogitTile& shared, const TileGradient& gradient) {
  const LogitTile tile = shared;
  const TileGradient of = gradient;
  const hn::RebindToSigned<Floats> ints;
  for (Index c = 0; c < tile.classes; ++c) {
    const auto own = hn::Set(ints, static_cast<std::int32_t>(of.first_class + c));
    Vec sum = hn::Zero(kFloats);
    for (Whole at; at.offset < tile.rows; at.offset += kLanes) {
      const auto is_target =
          hn::RebindMask(kFloats, hn::LoadU(ints, of.targets + at.offset) == own);
      const Vec slope = hn::MulSub(at.load(tile.values.row(c)), at.load(of.factors),
                                   hn::IfThenElseZero(is_target, at.load(of.weights)));
      at.store(slope, tile.values.row(c));
      sum += slope;
    }
    if (of.dbias != nullptr) of.dbias[c] += sum_of(sum);
  }
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
