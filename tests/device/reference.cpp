#include "reference.h"

#include <Random123/philox.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace cairnn::testing {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// All that is absent is zero.
Doubles slice(const Doubles& all, std::int64_t index, std::int64_t size) {
  if (all.empty()) return Doubles(size);
  return {all.begin() + index * size, all.begin() + (index + 1) * size};
}

void add_to(Doubles& sum, const Doubles& term) {
  for (std::size_t i = 0; i < term.size(); ++i) sum[i] += term[i];
}

void put(const Doubles& part, std::int64_t index, Doubles& all) {
  std::copy(part.begin(), part.end(), all.begin() + index * std::ssize(part));
}

/// gain norm(x) + bias.
struct Norm {
  Doubles normalized;
  double deviation = 0;

  Doubles forward(const Doubles& x, const Doubles& gain, Doubles bias) {
    const auto count = static_cast<double>(x.size());
    const double mean = std::accumulate(x.begin(), x.end(), 0.0) / count;
    double variance = 0;
    for (const double value : x) variance += (value - mean) * (value - mean) / count;
    deviation = std::sqrt(variance + 1e-5);
    for (std::size_t i = 0; i < x.size(); ++i) {
      normalized.push_back((x[i] - mean) / deviation);
      bias[i] += gain[i] * normalized[i];
    }
    return bias;
  }

  Doubles backward(Doubles d, const Doubles& gain, Doubles& dgain, Doubles& dbias) const {
    const auto count = static_cast<double>(d.size());
    double mean = 0, along = 0;
    add_to(dbias, d);
    for (std::size_t i = 0; i < d.size(); ++i) {
      dgain[i] += d[i] * normalized[i];
      d[i] *= gain[i];
      mean += d[i] / count;
      along += d[i] * normalized[i] / count;
    }
    for (std::size_t i = 0; i < d.size(); ++i) {
      d[i] = (d[i] - mean - along * normalized[i]) / deviation;
    }
    return d;
  }
};

constexpr std::size_t kGainIh = kFirstCellVector, kGainHh = kGainIh + 1, kGainC = kGainIh + 2,
                      kBiasC = kGainIh + 3;

Doubles product(const Doubles& x, const Doubles& weight) {
  return affine(x, weight, Doubles(weight.size() / x.size()));
}

Doubles product_backward(const Doubles& x, const Doubles& weight, const Doubles& dy,
                         Doubles& dweight) {
  Doubles unused(dy.size());
  return affine_backward(x, weight, dy, dweight, unused);
}

/// One stream's step through one layer, with what its backward pass needs.
struct CellStep {
  Doubles x, h, c;  // what came in; c is hidden_size wide even in a cell that ignores it
  Doubles a, b;     // the two affine maps
  Doubles reset_h;  // gru_reset_before's r h
  Norm of_a, of_b, of_c;
  Doubles shown_c;  // what an LSTM's last tanh takes
  Doubles unprojected, next_h, next_c;

  double sum(std::size_t gate, std::size_t j) const {
    return a[gate * c.size() + j] + b[gate * c.size() + j];
  }

  void forward(Cell cell, const LayerValues& w) {
    const std::size_t n = c.size();
    const bool normalizes = cell == Cell::layer_norm_lstm;
    a = normalizes ? of_a.forward(product(x, w[kWeightIh]), w[kGainIh], w[kBiasIh])
                   : affine(x, w[kWeightIh], w[kBiasIh]);
    b = normalizes ? of_b.forward(product(h, w[kWeightHh]), w[kGainHh], w[kBiasHh])
                   : affine(h, w[kWeightHh], w[kBiasHh]);
    if (cell == Cell::gru_reset_before) {
      for (std::size_t j = 0; j < n; ++j) reset_h.push_back(logistic(sum(0, j)) * h[j]);
      put(slice(affine(reset_h, w[kWeightHh], w[kBiasHh]), 2, std::ssize(h)), 2, b);
    }
    next_c = c;
    for (std::size_t j = 0; describe(cell).has_cell_state && j < n; ++j) {
      next_c[j] = logistic(sum(1, j)) * c[j] + logistic(sum(0, j)) * std::tanh(sum(2, j));
    }
    shown_c = normalizes ? of_c.forward(next_c, w[kGainC], w[kBiasC]) : next_c;
    for (std::size_t j = 0; j < n; ++j) unprojected.push_back(output(cell, j));
    next_h = w[kWeightHr].empty() ? unprojected : product(unprojected, w[kWeightHr]);
  }

  double output(Cell cell, std::size_t j) const {
    switch (cell) {
      case Cell::rnn:
        return std::tanh(sum(0, j));
      case Cell::rnn_relu:
        return std::max(sum(0, j), 0.0);
      case Cell::lstm:
      case Cell::layer_norm_lstm:
        return logistic(sum(3, j)) * std::tanh(shown_c[j]);
      case Cell::gru:
      case Cell::gru_reset_before:
        break;
    }
    const double z = logistic(sum(1, j));
    return z * h[j] + (1 - z) * candidate(cell, j);
  }

  double candidate(Cell cell, std::size_t j) const {
    const std::size_t at = 2 * h.size() + j;
    return std::tanh(a[at] + (cell == Cell::gru ? logistic(sum(0, j)) : 1) * b[at]);
  }

  /// The gradient of an LSTM's a + b. It takes dc a step back.
  Doubles lstm_backward(Cell cell, const LayerValues& w, const Doubles& dh, Doubles& dc,
                        LayerValues& gradients) const {
    const std::size_t n = c.size();
    Doubles da(4 * n), dshown(n);
    for (std::size_t j = 0; j < n; ++j) {
      const double o = logistic(sum(3, j)), squashed = std::tanh(shown_c[j]);
      dshown[j] = dh[j] * o * (1 - squashed * squashed);
      da[3 * n + j] = dh[j] * squashed * o * (1 - o);
    }
    if (cell == Cell::layer_norm_lstm) {
      dshown = of_c.backward(dshown, w[kGainC], gradients[kGainC], gradients[kBiasC]);
    }
    add_to(dc, dshown);
    for (std::size_t j = 0; j < n; ++j) {
      const double i = logistic(sum(0, j)), f = logistic(sum(1, j)), g = std::tanh(sum(2, j));
      da[j] = dc[j] * g * i * (1 - i);
      da[n + j] = dc[j] * c[j] * f * (1 - f);
      da[2 * n + j] = dc[j] * i * (1 - g * g);
      dc[j] *= f;
    }
    return da;
  }

  /// Turns dh and dc from the gradients of what went out into those of what came in. Returns dx.
  Doubles backward(Cell cell, const LayerValues& w, Doubles& dh, Doubles& dc,
                   LayerValues& gradients) const {
    const std::size_t n = c.size();
    if (!w[kWeightHr].empty()) {
      dh = product_backward(unprojected, w[kWeightHr], dh, gradients[kWeightHr]);
    }
    Doubles da(a.size()), direct(h.size());
    if (describe(cell).has_cell_state) da = lstm_backward(cell, w, dh, dc, gradients);
    if (cell == Cell::layer_norm_lstm) {
      const Doubles db = of_b.backward(da, w[kGainHh], gradients[kGainHh], gradients[kBiasHh]);
      da = of_a.backward(da, w[kGainIh], gradients[kGainIh], gradients[kBiasIh]);
      dh = product_backward(h, w[kWeightHh], db, gradients[kWeightHh]);
      return product_backward(x, w[kWeightIh], da, gradients[kWeightIh]);
    }
    for (std::size_t j = 0; j < n; ++j) {
      if (cell == Cell::rnn) {
        da[j] = dh[j] * (1 - next_h[j] * next_h[j]);
      } else if (cell == Cell::rnn_relu) {
        da[j] = next_h[j] > 0 ? dh[j] : 0;
      } else if (describe(cell).gates == 3) {
        const double z = logistic(sum(1, j)), m = candidate(cell, j);
        da[n + j] = dh[j] * (h[j] - m) * z * (1 - z);
        da[2 * n + j] = dh[j] * (1 - z) * (1 - m * m);
        direct[j] = dh[j] * z;
      }
    }
    Doubles db = da;
    Doubles d_reset_h;
    if (cell == Cell::gru_reset_before) {
      Doubles db_n = da;
      std::fill_n(db_n.begin(), 2 * n, 0);
      d_reset_h =
          affine_backward(reset_h, w[kWeightHh], db_n, gradients[kWeightHh], gradients[kBiasHh]);
    }
    for (std::size_t j = 0; describe(cell).gates == 3 && j < n; ++j) {
      const double r = logistic(sum(0, j));
      const double dr = cell == Cell::gru ? da[2 * n + j] * b[2 * n + j] : d_reset_h[j] * h[j];
      da[j] = db[j] = dr * r * (1 - r);
      db[2 * n + j] *= cell == Cell::gru ? r : 0;
      if (cell != Cell::gru) direct[j] += d_reset_h[j] * r;
    }
    dh = affine_backward(h, w[kWeightHh], db, gradients[kWeightHh], gradients[kBiasHh]);
    add_to(dh, direct);
    return affine_backward(x, w[kWeightIh], da, gradients[kWeightIh], gradients[kBiasIh]);
  }
};

/// Drops out, if the spec says so, one stream's input to a layer, or that input's gradient.
void drop_below(const RnnProblem& problem, std::int64_t layer, std::int64_t stream,
                std::vector<Doubles>& flow) {
  if (layer == 0 || problem.spec.dropout.empty()) return;
  const DropoutMask& mask = problem.spec.dropout[layer - 1];
  for (std::size_t t = 0; t < flow.size(); ++t) {
    for (std::size_t j = 0; j < flow[t].size(); ++j) {
      flow[t][j] *= is_kept(mask, problem.batch_count, t, stream, j) ? 1 / (1.0 - mask.rate) : 0;
    }
  }
}

/// One stream's way through one direction of one layer.
class Sweep {
 public:
  Sweep(const RnnProblem& problem, std::int64_t index, std::int64_t stream)
      : problem_(problem), index_(index), stream_(stream) {}

  /// Appends its output to each step of y.
  void forward(const std::vector<Doubles>& x, std::vector<Doubles>& y, RnnSolution& solution) {
    Doubles h = slice(problem_.h, state_row(), spec_.width());
    Doubles c = slice(problem_.c, state_row(), spec_.hidden_size);
    steps_.resize(x.size());
    for (std::int64_t i = 0; i < std::ssize(x); ++i) {
      const std::int64_t t = time_of(i);
      reset_before(i, h, c);
      steps_[i] = {x[t], h, c};
      steps_[i].forward(spec_.cell, problem_.weights[index_]);
      h = steps_[i].next_h;
      c = steps_[i].next_c;
      y[t].insert(y[t].end(), h.begin(), h.end());
    }
    put(h, state_row(), solution.h);
    put(c, state_row(), solution.c);
  }

  /// Adds to dx.
  void backward(const std::vector<Doubles>& dy, std::vector<Doubles>& dx,
                RnnSolution& solution) const {
    Doubles dh = slice(problem_.dh, state_row(), spec_.width());
    Doubles dc = slice(problem_.dc, state_row(), spec_.hidden_size);
    for (std::int64_t i = std::ssize(dy) - 1; i >= 0; --i) {
      const std::int64_t t = time_of(i);
      add_to(dh, slice(dy[t], is_reverse() ? 1 : 0, spec_.width()));
      add_to(dx[t], steps_[i].backward(spec_.cell, problem_.weights[index_], dh, dc,
                                       solution.gradients[index_]));
      reset_before(i, dh, dc);
    }
    put(dh, state_row(), solution.dh);
    put(dc, state_row(), solution.dc);
  }

 private:
  bool is_reverse() const { return index_ % spec_.directions() == 1; }
  std::int64_t state_row() const { return index_ * spec_.streams + stream_; }
  std::int64_t time_of(std::int64_t i) const {
    return is_reverse() ? std::ssize(steps_) - 1 - i : i;
  }

  /// A flag stands between its time and the one before, so in reverse it is the last step's.
  void reset_before(std::int64_t i, Doubles& h, Doubles& c) const {
    if (problem_.resets.empty() || (is_reverse() && i == 0)) return;
    if (problem_.resets[time_of(is_reverse() ? i - 1 : i) * spec_.streams + stream_] == 0) return;
    h.assign(h.size(), 0);
    c.assign(c.size(), 0);
  }

  const RnnProblem& problem_;
  const RnnSpec& spec_ = problem_.spec;
  std::int64_t index_, stream_;
  std::vector<CellStep> steps_;
};

void solve_stream(const RnnProblem& problem, std::int64_t stream, RnnSolution& solution) {
  const RnnSpec& spec = problem.spec;
  const std::int64_t length = problem.lengths.empty() ? spec.steps : problem.lengths[stream];
  const auto row = [&](std::int64_t t) { return t * spec.streams + stream; };
  std::vector<Doubles> flow;  // the sequence between two layers
  for (std::int64_t t = 0; t < length; ++t) {
    flow.push_back(slice(problem.x, row(t), spec.input_size));
    if (spec.one_hot) flow.back()[problem.ids[row(t)]] = 1;
  }
  std::vector<Sweep> sweeps;
  for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
    drop_below(problem, layer, stream, flow);
    std::vector<Doubles> y(length);
    for (std::int64_t way = 0; way < spec.directions(); ++way) {
      sweeps.emplace_back(problem, std::ssize(sweeps), stream).forward(flow, y, solution);
    }
    flow = std::move(y);
  }
  for (std::int64_t t = 0; t < length; ++t) {
    put(flow[t], row(t), solution.y);
    flow[t] = slice(problem.dy, row(t), spec.directions() * spec.width());
  }
  if (!spec.training) return;

  for (std::int64_t layer = spec.layers - 1; layer >= 0; --layer) {
    std::vector<Doubles> dx(length, Doubles(spec.layer(layer).input_size));
    for (std::int64_t way = 0; way < spec.directions(); ++way) {
      sweeps[layer * spec.directions() + way].backward(flow, dx, solution);
    }
    flow = std::move(dx);
    drop_below(problem, layer, stream, flow);
  }
  for (std::int64_t t = 0; t < length; ++t) put(flow[t], row(t), solution.dx);
}

}  // namespace

std::vector<float> to_floats(const Doubles& values) { return {values.begin(), values.end()}; }

Mismatch worst_mismatch(const std::vector<float>& actual, const Doubles& expected) {
  double largest = 1;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  Mismatch worst;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]) / largest;
    if (std::isnan(error)) return {i, std::numeric_limits<double>::infinity()};
    if (error > worst.error) worst = {i, error};
  }
  return worst;
}

Doubles affine(const Doubles& x, const Doubles& weight, const Doubles& bias) {
  const std::size_t outputs = bias.size(), inputs = weight.size() / outputs;
  Doubles y(x.size() / inputs * outputs);
  for (std::size_t i = 0; i < y.size(); ++i) {
    const double* x_row = &x[i / outputs * inputs];
    const double* weight_row = &weight[i % outputs * inputs];
    double sum = bias[i % outputs];
    for (std::size_t k = 0; k < inputs; ++k) sum += x_row[k] * weight_row[k];
    y[i] = sum;
  }
  return y;
}

Doubles affine_backward(const Doubles& x, const Doubles& weight, const Doubles& dy,
                        Doubles& dweight, Doubles& dbias) {
  const std::size_t outputs = dbias.size(), inputs = weight.size() / outputs;
  Doubles dx(x.size());
  for (std::size_t i = 0; i < dy.size(); ++i) {
    const std::size_t x_row = i / outputs * inputs, weight_row = i % outputs * inputs;
    const double gradient = dy[i];
    dbias[i % outputs] += gradient;
    for (std::size_t k = 0; k < inputs; ++k) {
      dx[x_row + k] += gradient * weight[weight_row + k];
      dweight[weight_row + k] += gradient * x[x_row + k];
    }
  }
  return dx;
}

LinearLossSolution linear_loss(const LinearLossValues& values, double factor, Doubles& dweight,
                               Doubles& dbias) {
  const std::size_t classes = values.bias.size();
  const Doubles logits = affine(values.x, values.weight, values.bias);
  Doubles dlogits(logits.size());
  LinearLossSolution solution;
  for (std::size_t row = 0; row < values.targets.size(); ++row) {
    if (values.targets[row] < 0) continue;
    const double weight = values.weights.empty() ? 1 : values.weights[row];
    const std::size_t first = row * classes, chosen = first + values.targets[row];
    double sum = 0;
    for (std::size_t i = first; i < first + classes; ++i) sum += std::exp(logits[i]);
    for (std::size_t i = first; i < first + classes; ++i) {
      dlogits[i] = factor * weight * (std::exp(logits[i]) / sum - (i == chosen ? 1 : 0));
    }
    solution.loss += weight * (std::log(sum) - logits[chosen]);
    solution.count += std::abs(weight);
  }
  solution.dx = affine_backward(values.x, values.weight, dlogits, dweight, dbias);
  return solution;
}

RnnSolution solve(const RnnProblem& problem) {
  const RnnSpec& spec = problem.spec;
  const std::int64_t rows = spec.steps * spec.streams;
  const std::int64_t states = spec.layers * spec.directions() * spec.streams;
  const Doubles h(states * spec.width()), c(states * spec.hidden_size);
  RnnSolution solution{Doubles(rows * spec.directions() * spec.width()),
                       h,
                       c,
                       Doubles(rows * spec.input_size),
                       h,
                       c};
  RnnProblem filled = problem;
  for (LayerValues& layer : filled.weights) {
    LayerValues& gradients = solution.gradients.emplace_back();
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      const Shape shape = spec.weight_shape(which);
      if (shape.rank() == 1) layer[which].resize(shape.elements());
      gradients[which].resize(layer[which].size());
    }
  }
  for (std::int64_t stream = 0; stream < spec.streams; ++stream) {
    solve_stream(filled, stream, solution);
  }
  return solution;
}

bool is_kept(const DropoutMask& mask, std::uint32_t batch_count, std::uint32_t step,
             std::uint32_t stream, std::uint32_t feature) {
  const philox4x32_ctr_t counter{
      {feature / 8, mask.locked ? 0 : step, mask.first_stream + stream, batch_count}};
  const philox4x32_key_t key{
      {static_cast<std::uint32_t>(mask.key), static_cast<std::uint32_t>(mask.key >> 32)}};
  const std::uint32_t word = philox4x32_R(7, counter, key).v[feature % 8 / 2];
  return (feature % 2 == 0 ? word & 0xFFFF : word >> 16) >= std::round(mask.rate * 65536.0);
}

}  // namespace cairnn::testing
