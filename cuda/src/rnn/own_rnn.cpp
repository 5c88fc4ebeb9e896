// The recurrent layers of a plan, from cuBLAS products and our own kernels. Only the recurrent
// products stay in the time loop; the others are made once for the whole sequence.
//
// A small layer's time goes to launches. So each layer reads the one below in place, and all that
// passes between the caller's tensors and ours moves in one launch at each end of a pass.

#include <deque>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "rnn/cells.h"
#include "rnn/matrix_pool.h"
#include "rnn/time_loop.h"

namespace cairnn::cuda {
namespace {

struct OwnLayer {
  OwnLayer(Context& context, RnnSpec one_layer, const RnnMethod& method)
      : spec(std::move(one_layer)),
        loop(method.algorithm == RnnAlgorithm::resident
                 ? make_resident_loop(context, spec)
                 : make_stepwise_loop(context, spec, method.precision)),
        pool(context) {}

  RnnSpec spec;
  std::unique_ptr<TimeLoop> loop;
  MatrixPool pool;
  /// For one-hot input, weight_ih transposed.
  Matrix table = pool.zeros(spec.one_hot ? spec.input_size : 0, spec.gate_units());
  RnnWeights weights;
};

struct OwnRnn final : RnnPlan {
  OwnRnn(Context& on, RnnSpec stack, const RnnMethod& how)
      : context(on), spec(std::move(stack)), method(how) {
    for (std::int64_t i = 0; i < spec.layers; ++i) layers.emplace_back(on, spec.layer(i), method);
    // A plan's first pass may already be captured, and then cannot make the scratch space grow.
    if (spec.training) {
      context.scratch<float>(column_sums_scratch(spec.steps * spec.streams, spec.gate_units()));
    }
  }

  RnnChoice choice() const override {
    return {std::string(name_of(method.algorithm)), method.precision,
            context.would_gain_from_tf32(spec.hidden_size)};
  }
  void set_weights(std::span<const RnnWeights> weights) override {
    for (std::size_t i = 0; i < layers.size(); ++i) {
      OwnLayer& layer = layers[i];
      layer.weights = weights[i];
      layer.loop->set_weights(weights[i]);
      if (layer.spec.one_hot) transpose(context, weights[i][kWeightIh], layer.table);
    }
  }
  std::unique_ptr<RnnPass> make_pass() override;

  Context& context;
  RnnSpec spec;
  RnnMethod method;
  CellKernels cell = gpu_cell(spec.cell).kernels();
  std::deque<OwnLayer> layers;
  MatrixPool pool{context};
  /// It stands for an absent vector, and for each row of an absent matrix.
  Matrix zeros = pool.zeros(1, spec.gate_units());
};

class OwnPass final : public RnnPass {
 public:
  explicit OwnPass(const OwnRnn& plan) : plan_(plan) {
    for (std::int64_t i = 0; i < spec_.layers; ++i) {
      sweeps_.push_back(make_sweep());
      const bool is_dropped = i > 0 && !spec_.dropout.empty();
      if (i > 0) inputs_.push_back(is_dropped ? pool_.zeros(rows_, width_) : sweeps_[i - 1].h);
    }
  }

  void forward(const RnnCall& call) override {
    require_fit(spec_, call);
    list_states(call.initial, &Sweep::initial_h, &Sweep::initial_c, &OwnPass::list_input);
    copy_listed();
    for (std::size_t i = 0; i < sweeps_.size(); ++i) {
      const OwnLayer& layer = plan_.layers[i];
      if (i > 0) drop(i - 1, sweeps_[i - 1].h, inputs_[i - 1]);
      const Matrix products = from_input(sweeps_[i]);
      if (layer.spec.one_hot) {
        look_up(context_, layer.table, call.x, view_of(products));
      } else {
        multiply(Transpose::second, input_of(i, call), layer.weights[kWeightIh], Write::overwrite,
                 products);
      }
      layer.loop->forward(sweep_for(i, call));
    }
    list_output(call.y, 0, sweeps_.back().h);
    list_states(call.last, &Sweep::h, &Sweep::c, &OwnPass::list_output);
    copy_listed();
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    list_input(gradients.y, 0, dy_);
    list_states(gradients.last, &Sweep::dh, &Sweep::dc, &OwnPass::list_input);
    copy_listed();
    for (std::size_t i = sweeps_.size(); i-- > 0;) {
      const OwnLayer& layer = plan_.layers[i];
      layer.loop->backward(sweep_for(i, call));
      add_matrix_gradients(i, call, gradients.weights[i]);
      add_vector_gradients(sweeps_[i], gradients.weights[i]);
      if (i == 0 && (!gradients.x || spec_.one_hot)) break;
      multiply(Transpose::none, from_input(sweeps_[i]), layer.weights[kWeightIh], Write::overwrite,
               i == 0 ? gradients.x : dy_);
      if (i > 0) drop(i - 1, dy_, dy_);
    }
    list_states(gradients.initial, &Sweep::dh, &Sweep::dc, &OwnPass::list_output);
    copy_listed();
  }

 private:
  static MatrixView view_of(const Matrix& matrix) { return {matrix.data, matrix.stride}; }

  Sweep make_sweep() {
    const std::int64_t streams = spec_.streams, hidden = spec_.hidden_size;
    // The initial state, and then each step's.
    const Matrix h = pool_.zeros(streams + rows_, width_);
    const Matrix c = pool_.zeros(h.rows, describe(spec_.cell).has_cell_state ? hidden : 0);
    const auto before = [&](const Matrix& all) {
      return spec_.resets ? pool_.zeros(rows_, all.columns) : all.row_range(0, rows_);
    };
    return {.steps = spec_.steps,
            .streams = streams,
            .hidden = hidden,
            .slots = pool_.zeros(rows_, plan_.cell.slots * hidden),
            .h_before = before(h),
            .c_before = before(c),
            .h = h.row_range(streams, rows_),
            .c = c.row_range(streams, rows_),
            .initial_h = h.row_range(0, streams),
            .initial_c = c.row_range(0, streams),
            .unprojected = pool_.zeros(rows_, spec_.projection_size > 0 ? hidden : 0),
            .dy = dy_,
            .dh = pool_.zeros(streams, h.columns),
            .dc = pool_.zeros(streams, c.columns)};
  }

  Sweep sweep_for(std::size_t layer, const RnnCall& call) const {
    const auto or_zeros = [&](std::size_t which) {
      const Tensor& given = plan_.layers[layer].weights[which];
      return given ? given.as() : plan_.zeros.data;
    };
    Sweep sweep = sweeps_[layer];
    sweep.bias_ih = or_zeros(kBiasIh);
    sweep.bias_hh = or_zeros(kBiasHh);
    for (std::size_t k = 0; k < kMostCellVectors; ++k) {
      sweep.vectors[k] = or_zeros(kFirstCellVector + k);
    }
    sweep.lengths = call.lengths.as<int>();
    sweep.resets = call.resets.as<int>();
    return sweep;
  }

  Matrix from_input(const Sweep& sweep) const { return slot_range(sweep, 0, gates_); }
  Matrix input_of(std::size_t layer, const RnnCall& call) const {
    return layer == 0 ? call.x : inputs_[layer - 1];
  }
  void multiply(Transpose transpose, const Matrix& a, const Matrix& b, Write write,
                const Matrix& c) {
    context_.multiply(transpose, a, b, write, c, plan_.method.precision);
  }
  /// Applies the mask between layer `lower` and the next, if there is one.
  void drop(std::size_t lower, const Matrix& from, const Matrix& to) {
    if (spec_.dropout.empty()) return;
    dropout(context_.stream(), spec_.dropout[lower], {spec_.steps, spec_.streams, width_}, 0,
            view_of(from), view_of(to));
  }

  // These list a copy between our matrix and the caller's tensor, from that row of it on.
  void list_input(const Tensor& tensor, std::int64_t row, const Matrix& ours) {
    const MatrixView from = tensor ? MatrixView::of(tensor).at(row) : MatrixView{plan_.zeros.data};
    copies_.push_back({from, view_of(ours), ours.rows, ours.columns});
  }
  void list_output(const Tensor& tensor, std::int64_t row, const Matrix& ours) {
    if (!tensor) return;
    copies_.push_back({view_of(ours), MatrixView::of(tensor).at(row), ours.rows, ours.columns});
  }
  /// Ours is the last step that each layer's `h` and `c` hold.
  void list_states(const RnnState& state, Matrix Sweep::*h, Matrix Sweep::*c,
                   void (OwnPass::*list)(const Tensor&, std::int64_t, const Matrix&)) {
    const auto last = [streams = spec_.streams](const Matrix& all) {
      return all.row_range(all.rows - streams, streams);
    };
    std::int64_t row = 0;
    for (const Sweep& sweep : sweeps_) {
      (this->*list)(state.h, row, last(sweep.*h));
      if (sweep.c.columns > 0) (this->*list)(state.c, row, last(sweep.*c));
      row += spec_.streams;
    }
  }
  void copy_listed() { copy_blocks(context_, std::exchange(copies_, {})); }

  void add_matrix_gradients(std::size_t layer, const RnnCall& call, const RnnWeights& gradients) {
    const Sweep& sweep = sweeps_[layer];
    if (const Tensor& dweight = gradients[kWeightIh]; dweight && plan_.layers[layer].spec.one_hot) {
      add_by_id(context_, call.x, view_of(from_input(sweep)), Table::of_columns(dweight));
    } else if (dweight) {
      multiply(Transpose::first, from_input(sweep), input_of(layer, call), Write::add, dweight);
    }
    for (const CellStage& stage : plan_.cell.stages) {
      if (!gradients[kWeightHh]) break;
      multiply(Transpose::first, product_of(stage, gates_, sweep), operand_of(stage, sweep),
               Write::add, rows_of(stage, sweep.hidden, gradients[kWeightHh]));
    }
    if (!gradients[kWeightHr]) return;
    multiply(Transpose::first, dy_, sweep.unprojected, Write::add, gradients[kWeightHr]);
  }

  void add_vector_gradients(const Sweep& sweep, const RnnWeights& gradients) {
    const auto add_sums = [&](const Tensor& gradient, std::int64_t slot) {
      if (!gradient) return;
      add_column_sums(context_, sweep.slots.column_range(slot * sweep.hidden, gradient.elements()),
                      gradient.as());
    };
    add_sums(gradients[kBiasIh], plan_.cell.bias_slots[0]);
    add_sums(gradients[kBiasHh], plan_.cell.bias_slots[1]);
    for (std::size_t k = 0; k < kMostCellVectors; ++k) {
      add_sums(gradients[kFirstCellVector + k], plan_.cell.vector_slots[k]);
    }
  }

  const OwnRnn& plan_;
  Context& context_ = plan_.context;
  const RnnSpec& spec_ = plan_.spec;
  std::int64_t gates_ = describe(spec_.cell).gates, width_ = spec_.width();
  std::int64_t rows_ = spec_.steps * spec_.streams;

  MatrixPool pool_{context_};
  /// The gradient of each layer's output in turn.
  Matrix dy_ = pool_.zeros(spec_.training ? rows_ : 0, width_);
  std::vector<Sweep> sweeps_;
  std::vector<Matrix> inputs_;  ///< of each layer but the lowest
  std::vector<BlockCopy> copies_;
};

std::unique_ptr<RnnPass> OwnRnn::make_pass() { return std::make_unique<OwnPass>(*this); }

}  // namespace

std::unique_ptr<RnnPlan> make_own_rnn(Context& context, const RnnSpec& spec,
                                      const RnnMethod& method) {
  return std::make_unique<OwnRnn>(context, spec, method);
}

}  // namespace cairnn::cuda
