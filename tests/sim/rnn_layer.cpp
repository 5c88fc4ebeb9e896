#include "sim/rnn_layer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sim/device_math.h"

namespace cairnn::sim {
namespace {

Dense with_bias(Dense products, const Dense& bias) {
  for (int i = 0; i < products.rows; ++i) {
    for (int j = 0; j < products.columns; ++j) products(i, j) += bias(0, j);
  }
  return products;
}

}  // namespace

RnnLayer::RnnLayer(cudnnRNNMode_t cell, Arithmetic arithmetic, Affine input, Affine recurrent,
                   Dense projection)
    : cell_(cell),
      arithmetic_(arithmetic),
      input_(std::move(input)),
      recurrent_(std::move(recurrent)),
      projection_(std::move(projection)),
      hidden_((projection_.rows > 0 ? projection_ : recurrent_.matrix).columns) {}

float RnnLayer::tanh(float x) const {
  return arithmetic_.approximate_tanh ? approximate_tanh(x) : off_by_ulps(std::tanh(x), 2);
}

Dense RnnLayer::multiply(const Dense& a, const Dense& b) const {
  return stored(product(a, b, arithmetic_.products));
}

Dense RnnLayer::stored(Dense values) const {
  for (float& value : values.values) value = round_to(arithmetic_.storage, value);
  return values;
}

Dense RnnLayer::forward(const Dense& x, Dense& h, Dense& c) {
  x_ = x;
  streams_ = h.rows;
  from_input_ = with_bias(multiply(x, input_.matrix.transposed()), input_.bias);
  from_state_ = Dense(x.rows, from_input_.columns);
  c_before_ = unprojected_ = Dense(x.rows, hidden_);
  Dense y = h_before_ = Dense(x.rows, h.columns);
  const Dense recurrent = recurrent_.matrix.transposed();
  for (int first = 0; first < x.rows; first += streams_) {
    h_before_.set_rows(first, h);
    c_before_.set_rows(first, c);
    from_state_.set_rows(first, with_bias(multiply(h, recurrent), recurrent_.bias));
    if (projection_.rows > 0) h = Dense(streams_, hidden_);
    for (int stream = 0; stream < streams_; ++stream) {
      for (int unit = 0; unit < hidden_; ++unit) {
        step_forward(first + stream, unit, h(stream, unit), c(stream, unit));
      }
    }
    h = stored(h);
    unprojected_.set_rows(first, h);
    if (projection_.rows > 0) h = multiply(h, projection_.transposed());
    c = stored(c);
    y.set_rows(first, h);
  }
  return y;
}

void RnnLayer::step_forward(int row, int unit, float& h, float& c) const {
  const auto a = [&](int gate) { return from_input_(row, gate * hidden_ + unit); };
  const auto b = [&](int gate) { return from_state_(row, gate * hidden_ + unit); };
  if (cell_ == CUDNN_LSTM) {
    c = logistic(a(1) + b(1)) * c + logistic(a(0) + b(0)) * tanh(a(2) + b(2));
    h = logistic(a(3) + b(3)) * tanh(c);
  } else if (cell_ == CUDNN_GRU) {
    const float update = logistic(a(1) + b(1));
    h = (1 - update) * tanh(a(2) + logistic(a(0) + b(0)) * b(2)) + update * h;
  } else if (cell_ == CUDNN_RNN_RELU) {
    h = std::max(a(0) + b(0), 0.0F);
  } else {
    h = tanh(a(0) + b(0));
  }
}

Dense RnnLayer::backward(const Dense& dy, Dense& dh, Dense& dc) {
  dfrom_input_ = dfrom_state_ = Dense(dy.rows, from_input_.columns);
  dprojected_ = dy;
  for (int first = dy.rows - streams_; first >= 0; first -= streams_) {
    const Dense doutput = dy.slice(first, streams_);
    for (std::size_t i = 0; i < dh.values.size(); ++i) dh.values[i] += doutput.values[i];
    dprojected_.set_rows(first, dh);
    if (projection_.rows > 0) dh = multiply(dh, projection_);
    for (int stream = 0; stream < streams_; ++stream) {
      for (int unit = 0; unit < hidden_; ++unit) {
        step_backward(first + stream, unit, dh(stream, unit), dc(stream, unit));
      }
    }
    if (projection_.rows > 0) dh = Dense(streams_, projection_.rows);
    const Dense indirect = multiply(dfrom_state_.slice(first, streams_), recurrent_.matrix);
    for (std::size_t i = 0; i < dh.values.size(); ++i) dh.values[i] += indirect.values[i];
    dh = stored(dh);
    dc = stored(dc);
  }
  return multiply(dfrom_input_, input_.matrix);
}

void RnnLayer::step_backward(int row, int unit, float& dh, float& dc) {
  const auto b = [&](int gate) { return from_state_(row, gate * hidden_ + unit); };
  const auto a = [&](int gate) { return from_input_(row, gate * hidden_ + unit); };
  const auto set = [&](int gate, float gradient, float state_share = 1) {
    dfrom_input_(row, gate * hidden_ + unit) = gradient;
    dfrom_state_(row, gate * hidden_ + unit) = gradient * state_share;
  };
  const float dafter = std::exchange(dh, 0);
  if (cell_ == CUDNN_LSTM) {
    const float input = logistic(a(0) + b(0));
    const float forget = logistic(a(1) + b(1));
    const float candidate = tanh(a(2) + b(2));
    const float output = logistic(a(3) + b(3));
    const float squashed = tanh(forget * c_before_(row, unit) + input * candidate);
    dc += dafter * output * (1 - squashed * squashed);
    set(0, dc * candidate * input * (1 - input));
    set(1, dc * c_before_(row, unit) * forget * (1 - forget));
    set(2, dc * input * (1 - candidate * candidate));
    set(3, dafter * squashed * output * (1 - output));
    dc *= forget;
  } else if (cell_ == CUDNN_GRU) {
    const float reset = logistic(a(0) + b(0));
    const float update = logistic(a(1) + b(1));
    const float candidate = tanh(a(2) + reset * b(2));
    const float dcandidate = dafter * (1 - update) * (1 - candidate * candidate);
    set(0, dcandidate * b(2) * reset * (1 - reset));
    set(1, dafter * (h_before_(row, unit) - candidate) * update * (1 - update));
    set(2, dcandidate, reset);
    dh = dafter * update;
  } else if (cell_ == CUDNN_RNN_RELU) {
    set(0, a(0) + b(0) > 0 ? dafter : 0);
  } else {
    const float after = tanh(a(0) + b(0));
    set(0, dafter * (1 - after * after));
  }
}

Affine RnnLayer::input_gradient() const {
  return {multiply(dfrom_input_.transposed(), x_), dfrom_input_.column_sums()};
}

Affine RnnLayer::recurrent_gradient() const {
  return {multiply(dfrom_state_.transposed(), h_before_), dfrom_state_.column_sums()};
}

}  // namespace cairnn::sim
