#include <algorithm>

#include "device.h"
#include "gemm/gemm.h"
#include "gemm/gradients.h"
#include "loss/counted_rows.h"
#include "loss/linear_loss.h"
#include "pointwise/adam.h"
#include "rnn/layer.h"
#include "strided/strided.h"

namespace cairnn::cpu {
namespace {

/// The rows of `columns` elements that make up `elements`.
Index rows_in(Index elements, Index columns) { return elements / std::max<Index>(columns, 1); }

/// Divides each kernel among the team.
class CpuKernels final : public Kernels {
 public:
  CpuKernels(const Simd& simd, Team& team, Precision precision)
      : simd_(simd), team_(team), gemm_(simd, team, precision) {}

  std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec) override {
    return make_rnn_plan(gemm_, spec);
  }

  StridedKernels& strided() override { return *strided_; }

  void gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                      const Tensor& targets) override {
    const Index length = tokens.elements();
    const Index batch = starts.elements();
    const Index count = inputs.elements();
    const auto gather = [&](const auto* text) {
      for (Index sequence = 0; sequence < batch; ++sequence) {
        Index position = starts.as<std::int64_t>()[sequence] % length;
        for (Index i = sequence; i < count; i += batch) {
          inputs.as<std::int32_t>()[i] = text[position];
          if (++position == length) position = 0;
          targets.as<std::int32_t>()[i] = text[position];
        }
      }
    };
    if (tokens.dtype == DType::u8) return gather(tokens.as<std::uint8_t>());
    if (tokens.dtype == DType::u16) return gather(tokens.as<std::uint16_t>());
    gather(tokens.as<std::int32_t>());
  }

  void embedding(const Tensor& table, const Tensor& ids, const Tensor& y) override {
    const Index width = table.columns();
    team_.for_shares(ids.elements(), rows_in(kLeastElements, width), 1, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        std::copy_n(table.as() + ids.as<std::int32_t>()[row] * width, width, y.as() + row * width);
      }
    });
  }

  void embedding_backward(const Tensor& ids, const Tensor& dy, const Tensor& dtable) override {
    const Index rows = ids.elements();
    team_.for_shares(dtable.columns(), rows_in(kLeastElements, rows), kLine, [&](Range columns) {
      simd_.scatter_rows(matrix_of(dy).from(0, columns.begin), rows, columns.size(),
                         ids.as<std::int32_t>(), matrix_of(dtable).from(0, columns.begin));
    });
  }

  void linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& y) override {
    if (x.rows() != 1 || gemm_.format() != Format::fp32) {
      pack_and_multiply(x, weight, true, bias.as(), y);
      return;
    }
    const Index inputs = x.columns();
    team_.for_shares(y.columns(), rows_in(kLeastElements, inputs), kLine, [&](Range outputs) {
      simd_.multiply_vector(matrix_of(weight).from(outputs.begin), outputs.size(), inputs, x.as(),
                            bias ? bias.as() + outputs.begin : nullptr, y.as() + outputs.begin);
    });
  }

  void linear_backward(const Tensor& x, const Tensor& weight, const Tensor& dy, const Tensor& dx,
                       const Tensor& dweight, const Tensor& dbias) override {
    const WeightGradient gradient{matrix_of(dy), matrix_of(x), matrix_of(dweight),
                                  dbias.as(),    dy.columns(), weight.columns()};
    if (dweight || dbias) add_gradients(gemm_, {&gradient, 1}, dy.rows());
    if (dx) pack_and_multiply(dy, weight, false, nullptr, dx);
  }

  void dropout(const DropoutMask& mask, const Tensor& x, const Tensor& y) override {
    const Index batch = x.shape[1];
    const Index width = x.columns();
    team_.for_shares(x.rows(), rows_in(kLeastElements / 2, width), 1, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        simd_.dropout(mask, mask.drawn_step(row / batch), static_cast<std::uint32_t>(row % batch),
                      x.as() + row * width, width, y.as() + row * width);
      }
    });
  }

  void unary(Unary op, const Tensor& x, const Tensor& y) override {
    team_.for_shares(x.elements(), kLeastElements, kLine, [&](Range part) {
      simd_.unary(op, x.as() + part.begin, part.size(), y.as() + part.begin);
    });
  }

  void unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) override {
    team_.for_shares(y.elements(), kLeastElements, kLine, [&](Range part) {
      simd_.unary_backward(op, y.as() + part.begin, dy.as() + part.begin, part.size(),
                           dx.as() + part.begin);
    });
  }

  void binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) override {
    team_.for_shares(a.elements(), kLeastElements, kLine, [&](Range part) {
      simd_.binary(op, a.as() + part.begin, b.as() + part.begin, part.size(), y.as() + part.begin);
    });
  }

  void scale(float factor, const Tensor& x, const Tensor& y) override {
    team_.for_shares(x.elements(), kLeastElements, kLine, [&](Range part) {
      simd_.scale(factor, x.as() + part.begin, part.size(), y.as() + part.begin);
    });
  }

  void copy_columns(const Tensor& from, std::int64_t from_column, const Tensor& to,
                    std::int64_t to_column, std::int64_t count) override {
    team_.for_shares(from.rows(), rows_in(kLeastElements, count), 1, [&](Range rows) {
      copy_rows(matrix_of(from).from(rows.begin, from_column), rows.size(), count,
                matrix_of(to).from(rows.begin, to_column));
    });
  }

  void weighted_softmax_loss(const Tensor& logits, const Tensor& targets, const Tensor& weights,
                             const Tensor& totals, const Tensor& dlogits) override {
    const Index classes = logits.columns();
    const Index count = logits.rows();
    const std::int32_t* wanted = targets.as<std::int32_t>();
    const double loss =
        team_.sum_shares(count, rows_in(kLeastElements / 4, classes), 1, [&](Range rows) {
          double sum = 0;
          for (Index row = rows.begin; row < rows.end; ++row) {
            float* gradient = dlogits ? dlogits.as() + row * classes : nullptr;
            if (const float weight = weight_of_row(targets, weights, row); weight != 0) {
              sum += weight * simd_.cross_entropy(logits.as() + row * classes, classes, wanted[row],
                                                  gradient);
              if (gradient != nullptr && weight != 1)
                simd_.scale(weight, gradient, classes, gradient);
            } else if (gradient != nullptr) {
              std::fill_n(gradient, classes, 0.0F);
            }
          }
          return sum;
        });
    double counted = 0;
    for (Index row = 0; row < count; ++row)
      counted += std::abs(weight_of_row(targets, weights, row));
    totals.as()[0] = static_cast<float>(loss);
    totals.as()[1] = static_cast<float>(counted);
  }

  void linear_softmax_loss(const LinearLoss& problem) override { linear_loss_.run(problem); }

  void adam_update(const AdamUpdate& update) override {
    update_by_adam(simd_, team_, update, squares_);
  }

 private:
  /// y = x right + bias, where right is `weight` or its transpose.
  void pack_and_multiply(const Tensor& x, const Tensor& weight, bool transposed, float* bias,
                         const Tensor& y) {
    Packed right = gemm_.layout(x.columns(), gemm_.cut(y.columns()));
    if (packed_.size() < right.size()) packed_ = Buffer(1, right.size());
    right.data = packed_.data();
    const Index least = rows_in(kLeastElements, right.panel_size);
    team_.for_shares(right.panels.count, least, 1, [&](Range panels) {
      if (transposed) {
        gemm_.pack_transposed(matrix_of(weight), right, panels);
      } else {
        gemm_.pack(matrix_of(weight), right, panels);
      }
    });
    gemm_.multiply({matrix_of(x), right, bias, matrix_of(y), x.rows()});
  }

  const Simd& simd_;
  Team& team_;
  Gemm gemm_;
  std::unique_ptr<StridedKernels> strided_ = make_strided_kernels(gemm_);
  LinearLossKernel linear_loss_{gemm_};
  Buffer packed_;  ///< grows to the largest linear layer
  std::vector<double> squares_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(const Simd& simd, Team& team, Precision precision) {
  return std::make_unique<CpuKernels>(simd, team, precision);
}

}  // namespace cairnn::cpu
