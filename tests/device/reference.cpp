#include "reference.h"

#include <Random123/philox.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace cairnn::testing {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Doubles slice(const Doubles& all, std::int64_t index, std::int64_t size) {
  return {all.begin() + index * size, all.begin() + (index + 1) * size};
}

void put(const Doubles& part, std::int64_t index, Doubles& all) {
  std::copy(part.begin(), part.end(), all.begin() + index * std::ssize(part));
}

/// One stream's step through one layer, with what its backward pass needs.
struct CellStep {
  Doubles x, h, c;  // what came in
  Doubles a, b;     // the two affine maps
  Doubles reset_h;  // gru_reset_before's r h
  Doubles next_h, next_c;

  double sum(std::size_t gate, std::size_t j) const {
    return a[gate * h.size() + j] + b[gate * h.size() + j];
  }

  void forward(Cell cell, const LayerValues& w) {
    const std::size_t n = h.size();
    a = affine(x, w.weight_ih, w.bias_ih);
    b = affine(h, w.weight_hh, w.bias_hh);
    if (cell == Cell::gru_reset_before) {
      for (std::size_t j = 0; j < n; ++j) reset_h.push_back(logistic(sum(0, j)) * h[j]);
      put(slice(affine(reset_h, w.weight_hh, w.bias_hh), 2, std::ssize(h)), 2, b);
    }
    next_h = h;
    next_c = c;
    for (std::size_t j = 0; j < n; ++j) {
      if (cell == Cell::rnn) {
        next_h[j] = std::tanh(sum(0, j));
      } else if (cell == Cell::lstm) {
        next_c[j] = logistic(sum(1, j)) * c[j] + logistic(sum(0, j)) * std::tanh(sum(2, j));
        next_h[j] = logistic(sum(3, j)) * std::tanh(next_c[j]);
      } else {
        const double z = logistic(sum(1, j));
        next_h[j] = z * h[j] + (1 - z) * candidate(cell, j);
      }
    }
  }

  double candidate(Cell cell, std::size_t j) const {
    const std::size_t at = 2 * h.size() + j;
    return std::tanh(a[at] + (cell == Cell::gru ? logistic(sum(0, j)) : 1) * b[at]);
  }

  /// Turns dh and dc from the gradients of what went out into those of what came in. Returns dx.
  Doubles backward(Cell cell, const LayerValues& w, Doubles& dh, Doubles& dc,
                   LayerValues& gradients) const {
    const std::size_t n = h.size();
    Doubles da(a.size()), direct(n);
    for (std::size_t j = 0; j < n; ++j) {
      if (cell == Cell::rnn) {
        da[j] = dh[j] * (1 - next_h[j] * next_h[j]);
      } else if (cell == Cell::lstm) {
        const double i = logistic(sum(0, j)), f = logistic(sum(1, j)), g = std::tanh(sum(2, j));
        const double o = logistic(sum(3, j)), squashed = std::tanh(next_c[j]);
        dc[j] += dh[j] * o * (1 - squashed * squashed);
        da[j] = dc[j] * g * i * (1 - i);
        da[n + j] = dc[j] * c[j] * f * (1 - f);
        da[2 * n + j] = dc[j] * i * (1 - g * g);
        da[3 * n + j] = dh[j] * squashed * o * (1 - o);
        dc[j] *= f;
      } else {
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
          affine_backward(reset_h, w.weight_hh, db_n, gradients.weight_hh, gradients.bias_hh);
    }
    for (std::size_t j = 0; describe(cell).gates == 3 && j < n; ++j) {
      const double r = logistic(sum(0, j));
      const double dr = cell == Cell::gru ? da[2 * n + j] * b[2 * n + j] : d_reset_h[j] * h[j];
      da[j] = db[j] = dr * r * (1 - r);
      db[2 * n + j] *= cell == Cell::gru ? r : 0;
      if (cell != Cell::gru) direct[j] += d_reset_h[j] * r;
    }
    dh = affine_backward(h, w.weight_hh, db, gradients.weight_hh, gradients.bias_hh);
    for (std::size_t j = 0; j < n; ++j) dh[j] += direct[j];
    return affine_backward(x, w.weight_ih, da, gradients.weight_ih, gradients.bias_ih);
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

void solve_stream(const RnnProblem& problem, std::int64_t stream, RnnSolution& solution) {
  const RnnSpec& spec = problem.spec;
  const std::int64_t hidden = spec.hidden_size;
  std::vector<Doubles> flow;  // the sequence between two layers
  for (std::int64_t row = stream; row < spec.steps * spec.streams; row += spec.streams) {
    flow.push_back(spec.one_hot ? Doubles(spec.input_size)
                                : slice(problem.x, row, spec.input_size));
    if (spec.one_hot) flow.back()[problem.ids[row]] = 1;
  }
  std::vector<CellStep> steps;
  for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
    const std::int64_t row = layer * spec.streams + stream;
    Doubles h = slice(problem.h, row, hidden), c = slice(problem.c, row, hidden);
    drop_below(problem, layer, stream, flow);
    for (Doubles& x : flow) {
      steps.push_back({x, h, c});
      steps.back().forward(spec.cell, problem.weights[layer]);
      x = h = steps.back().next_h;
      c = steps.back().next_c;
    }
    put(h, row, solution.h);
    put(c, row, solution.c);
  }
  for (std::int64_t t = 0; t < spec.steps; ++t) {
    put(flow[t], t * spec.streams + stream, solution.y);
    flow[t] = slice(problem.dy, t * spec.streams + stream, hidden);
  }
  if (!spec.training) return;

  for (std::int64_t layer = spec.layers - 1; layer >= 0; --layer) {
    Doubles dh(hidden), dc(hidden);
    for (std::int64_t t = spec.steps - 1; t >= 0; --t) {
      for (std::int64_t j = 0; j < hidden; ++j) dh[j] += flow[t][j];
      flow[t] = steps[layer * spec.steps + t].backward(spec.cell, problem.weights[layer], dh, dc,
                                                       solution.gradients[layer]);
    }
    drop_below(problem, layer, stream, flow);
  }
  for (std::int64_t t = 0; t < spec.steps; ++t)
    put(flow[t], t * spec.streams + stream, solution.dx);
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

RnnSolution solve(const RnnProblem& problem) {
  const RnnSpec& spec = problem.spec;
  RnnSolution solution{problem.dy, problem.h, problem.c,
                       Doubles(spec.steps * spec.streams * spec.input_size), problem.weights};
  for (LayerValues& layer : solution.gradients) {
    for (const WeightField& field : kWeightFields) {
      std::fill((layer.*field.values).begin(), (layer.*field.values).end(), 0);
    }
  }
  for (std::int64_t stream = 0; stream < spec.streams; ++stream) {
    solve_stream(problem, stream, solution);
  }
  return solution;
}

bool is_kept(const DropoutMask& mask, std::uint32_t batch_count, std::uint32_t step,
             std::uint32_t stream, std::uint32_t feature) {
  const philox4x32_ctr_t counter{{feature / 8, step, mask.first_stream + stream, batch_count}};
  const philox4x32_key_t key{
      {static_cast<std::uint32_t>(mask.key), static_cast<std::uint32_t>(mask.key >> 32)}};
  const std::uint32_t word = philox4x32_R(7, counter, key).v[feature % 8 / 2];
  return (feature % 2 == 0 ? word & 0xFFFF : word >> 16) >= std::round(mask.rate * 65536.0);
}

}  // namespace cairnn::testing
