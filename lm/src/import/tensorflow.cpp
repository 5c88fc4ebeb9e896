// Brings the variables of tensorflow-char-rnn and of char-rnn-tensorflow into PyTorch's layout.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <set>

#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "import/offer.h"

namespace cairnn::lm {
namespace {

/// Where a program keeps its variables.
struct VariableNames {
  TensorFlowProgram program;
  const char* title;
  const char* softmax_w;
  const char* softmax_b;
  const char* cells;
  const char* old_cells;  ///< before TensorFlow 1.0
};

constexpr std::array<VariableNames, 2> kVariableNames = {{
    {TensorFlowProgram::tensorflow_char_rnn, "tensorflow-char-rnn", "softmax/softmax_w",
     "softmax/softmax_b", "rnn/multi_rnn_cell/cell_", "RNN/MultiRNNCell/Cell"},
    {TensorFlowProgram::char_rnn_tensorflow, "char-rnn-tensorflow", "rnnlm/softmax_w",
     "rnnlm/softmax_b", "rnnlm/multi_rnn_cell/cell_", "rnnlm/MultiRNNCell/Cell"},
}};

const VariableNames* find_variable_names(const ckpt::Reader& checkpoint) {
  for (const VariableNames& names : kVariableNames) {
    if (checkpoint.find(names.softmax_w)) return &names;
  }
  return nullptr;
}

/// One product of a cell, [x, h] * kernel + bias, and which of our gates each of its own is.
struct CellProduct {
  const char* scope;
  const char* old_scope;  ///< before TensorFlow 1.0
  std::vector<std::int64_t> gates;
};

const std::map<Cell, std::vector<CellProduct>>& cell_products() {
  static const std::map<Cell, std::vector<CellProduct>> kProducts = {
      {Cell::rnn, {{"basic_rnn_cell", "BasicRNNCell", {0}}}},
      {Cell::lstm, {{"basic_lstm_cell", "BasicLSTMCell", {0, 2, 1, 3}}}},
      {Cell::gru_reset_before,
       {{"gru_cell/gates", "GRUCell/Gates", {0, 1}},
        {"gru_cell/candidate", "GRUCell/Candidate", {2}}}}};
  return kProducts;
}

struct ProductKeys {
  std::string kernel, bias;
};

std::optional<ProductKeys> find_product(const ckpt::Reader& checkpoint, const VariableNames& names,
                                        std::int64_t layer, const CellProduct& product) {
  const std::string scope = fmt::format("{}{}/{}/", names.cells, layer, product.scope);
  // LSTMCell, without its options, has BasicLSTMCell's variables.
  const std::string full =
      product.gates.size() == 4 ? fmt::format("{}{}/lstm_cell/", names.cells, layer) : scope;
  const std::string old = fmt::format("{}{}/{}/Linear/", names.old_cells, layer, product.old_scope);
  for (const ProductKeys& keys :
       {ProductKeys{scope + "kernel", scope + "bias"},
        ProductKeys{scope + "weights", scope + "biases"},
        ProductKeys{full + "kernel", full + "bias"}, ProductKeys{full + "weights", full + "biases"},
        ProductKeys{old + "Matrix", old + "Bias"}}) {
    if (checkpoint.find(keys.kernel)) return keys;
  }
  return {};
}

std::optional<Cell> find_tensorflow_cell(const ckpt::Reader& checkpoint,
                                         const VariableNames& names) {
  for (const auto& [cell, products] : cell_products()) {
    if (find_product(checkpoint, names, 0, products[0])) return cell;
  }
  return {};
}

/// Columns of a stored matrix that become rows of a parameter. A vector is a matrix of one row.
struct TransposedBlock {
  std::string key;
  std::int64_t first_row, first_column, columns, to_row;
};

class TensorFlowImport {
 public:
  TensorFlowImport(WeightReader& reader, const ModelRequest& request, const VariableNames& names)
      : reader_(reader), checkpoint_(reader.checkpoint()), names_(names), taken_{names.softmax_w} {
    offer_.cell = find_tensorflow_cell(checkpoint_, names);
    if (offer_.cell && describe(*offer_.cell).has_cell_state)
      forget_bias_ = recorded_forget_bias(checkpoint_, request);
    if (request.use != Use::training) return;
    offer_.step = checkpoint_.step().value_or(0);
    if (checkpoint_.find("global_step")) {
      const double step = checkpoint_.load(require_shape("global_step", {})).to_doubles().at(0);
      if (step >= 0 && step < 1e18) offer_.step = static_cast<std::int64_t>(step);
    }
    if (find_slot(checkpoint_, names.softmax_w, "/Adam")) {
      offer_.adam_updates = offer_.step;
      if (names.program == TensorFlowProgram::char_rnn_tensorflow) read_uncounted_adam();
    } else if (offer_.step > 0) {
      warn_of(request,
              checkpoint_.path().string() + " has no state of Adam's, which starts afresh");
    }
  }

  Offer run() {
    const ckpt::Shape& softmax = matrix_shape(names_.softmax_w);
    const std::int64_t hidden = softmax[0], vocabulary = softmax[1];
    add("output/weight", {vocabulary, hidden}, {{names_.softmax_w, 0, 0, vocabulary, 0}});
    add("output/bias", {vocabulary},
        {{require_shape(names_.softmax_b, {vocabulary}), 0, 0, vocabulary, 0}});
    std::int64_t input = vocabulary;
    const std::string embedding = checkpoint_.find("embedding") ? "embedding" : "rnnlm/embedding";
    if (checkpoint_.find(embedding)) {
      input = matrix_shape(embedding)[1];
      add_parts("embedding/weight", {vocabulary, input},
                [&reader = reader_, key = require_shape(embedding, {vocabulary, input})](
                    const std::string& slot) { return load_slot(reader, key, slot); });
    }
    for (std::int64_t layer = 0; add_layer(layer, input, hidden); ++layer) input = hidden;
    list_other_variables();
    return std::move(offer_);
  }

 private:
  double positive_number(const std::string& key) const {
    const ckpt::TensorInfo* tensor = checkpoint_.find(key);
    if (tensor == nullptr || !tensor->shape.empty() || tensor->dtype != ckpt::DType::f32) return 0;
    const double value = checkpoint_.load(key).to_doubles().at(0);
    return value > 0 && std::isfinite(value) ? value : 0;
  }

  /// char-rnn-tensorflow numbers its files from 0, and anew when a run is continued. But Adam keeps
  /// 0.999 to the power of one more than its updates, and by the time that underflows the count no
  /// longer matters. The unnamed variable is the learning rate.
  void read_uncounted_adam() {
    offer_.adam_updates = offer_.step + 1;
    if (const double power = positive_number("beta2_power"); power > 0) {
      offer_.adam_updates =
          std::max(std::llround(std::log(power) / std::log(double{0.999F})) - 1, 0LL);
    }
    if (const double rate = positive_number("Variable"); rate > 0) {
      // The shortest decimal that gives this float is what the user typed.
      offer_.learning_rate = std::strtod(fmt::to_string(static_cast<float>(rate)).c_str(), nullptr);
    }
  }

  /// Early versions put slots under the name scope that the optimizer was made in.
  static const ckpt::TensorInfo* find_slot(const ckpt::Reader& checkpoint, const std::string& key,
                                           const std::string& slot) {
    const ckpt::TensorInfo* found = checkpoint.find(key + slot);
    return found != nullptr ? found : checkpoint.find("training/" + key + slot);
  }

  static std::vector<float> load_slot(WeightReader& reader, const std::string& key,
                                      const std::string& slot) {
    if (slot.empty()) return reader.weights(key);
    const ckpt::Reader& checkpoint = reader.checkpoint();
    const ckpt::TensorInfo* found = find_slot(checkpoint, key, slot);
    if (found == nullptr || found->shape != checkpoint.tensor(key).shape) {
      throw InputError(
          phrase("{}: {}{} is missing, or differs in shape from its variable; add `weights_only`",
                 checkpoint.path().string(), key, slot));
    }
    return reader.moments(found->key);
  }

  /// What a fork has added, such as peepholes. Counters and optimizers' slots change no score.
  void list_other_variables() {
    for (const ckpt::TensorInfo& tensor : checkpoint_.tensors()) {
      const std::string owner = tensor.key.substr(0, tensor.key.rfind('/'));
      const bool is_slot =
          owner != tensor.key &&
          (checkpoint_.find(owner) ||
           (owner.starts_with("training/") && checkpoint_.find(owner.substr(owner.find('/') + 1))));
      if (tensor.shape.empty() || is_slot || taken_.contains(tensor.key)) continue;
      offer_.members.push_back(tensor.key);
    }
    for (const ckpt::LeftOut& part : checkpoint_.left_out()) {
      if (part.may_hold_tensors) offer_.bystanders.push_back(part.name);
    }
  }

  [[noreturn]] void refuse_shape(const std::string& key, const std::string& wanted) const {
    throw InputError(fmt::format("{} is not a model of {}: {} is {}, not {}",
                                 checkpoint_.path().string(), names_.title, key,
                                 ckpt::shape_text(checkpoint_.tensor(key).shape), wanted));
  }

  const ckpt::Shape& matrix_shape(const std::string& key) const {
    const ckpt::Shape& shape = checkpoint_.tensor(key).shape;
    if (shape.size() != 2 || shape[0] == 0 || shape[1] == 0) refuse_shape(key, "a matrix");
    return shape;
  }

  std::string require_shape(const std::string& key, const ckpt::Shape& shape) {
    if (checkpoint_.tensor(key).shape != shape) refuse_shape(key, ckpt::shape_text(shape));
    taken_.insert(key);
    return key;
  }

  bool add_layer(std::int64_t layer, std::int64_t input, std::int64_t hidden) {
    const Cell cell = offer_.cell.value();
    std::vector<TransposedBlock> from_input, from_state, biases;
    for (const CellProduct& product : cell_products().at(cell)) {
      const std::optional<ProductKeys> keys = find_product(checkpoint_, names_, layer, product);
      if (!keys && biases.empty()) return false;
      if (!keys) {
        throw InputError(fmt::format("{} lacks {} of layer {}", checkpoint_.path().string(),
                                     product.scope, layer));
      }
      const std::int64_t width = hidden * std::ssize(product.gates);
      require_shape(keys->kernel, {input + hidden, width});
      require_shape(keys->bias, {width});
      for (std::int64_t gate = 0; gate < std::ssize(product.gates); ++gate) {
        const std::int64_t to_row = product.gates[gate] * hidden;
        from_input.push_back({keys->kernel, 0, gate * hidden, hidden, to_row});
        from_state.push_back({keys->kernel, input, gate * hidden, hidden, to_row});
        biases.push_back({keys->bias, 0, gate * hidden, hidden, to_row});
      }
    }
    const std::int64_t rows = describe(cell).gates * hidden;
    const auto path = [&](const char* name) { return fmt::format("rnn/{}_l{}", name, layer); };
    add(path("weight_ih"), {rows, input}, from_input);
    add(path("weight_hh"), {rows, hidden}, from_state);
    add(path("bias_ih"), {rows}, biases);
    // The second bias starts as what an LSTM adds to its forget gate, or zero. It has the first
    // one's gradient, and so its moments.
    offer_.tensors[path("bias_hh")] = {
        {rows}, [load = offer_.tensors[path("bias_ih")].load, hidden, forget = forget_bias_] {
          SavedParameter bias = load();
          std::ranges::fill(bias.values, 0.0F);
          if (forget != 0) std::fill_n(bias.values.begin() + hidden, hidden, forget);
          return bias;
        }};
    return true;
  }

  void add(const std::string& path, const ckpt::Shape& shape,
           const std::vector<TransposedBlock>& blocks) {
    add_parts(path, shape, [&reader = reader_, shape, blocks](const std::string& slot) {
      const std::int64_t width = shape.size() == 2 ? shape[1] : 1;
      std::vector<float> values, stored;
      for (std::size_t i = 0; i < blocks.size(); ++i) {
        const TransposedBlock& block = blocks[i];
        if (i == 0 || block.key != blocks[i - 1].key) stored = load_slot(reader, block.key, slot);
        values.resize(shape[0] * width);
        const std::int64_t stored_width = reader.checkpoint().tensor(block.key).shape.back();
        for (std::int64_t row = 0; row < block.columns; ++row) {
          for (std::int64_t column = 0; column < width; ++column) {
            values[(block.to_row + row) * width + column] =
                stored[(block.first_row + column) * stored_width + block.first_column + row];
          }
        }
      }
      return values;
    });
  }

  /// `load` takes the suffix of a slot's key, which is empty for the variable itself.
  void add_parts(const std::string& path, const ckpt::Shape& shape,
                 const std::function<std::vector<float>(const std::string&)>& load) {
    offer_.tensors[path] = {shape, [load, with_adam = offer_.adam_updates > 0] {
                              if (!with_adam) return SavedParameter{load("")};
                              return SavedParameter{load(""), load("/Adam"), load("/Adam_1")};
                            }};
  }

  WeightReader& reader_;
  const ckpt::Reader& checkpoint_;
  const VariableNames& names_;
  Offer offer_;
  std::set<std::string> taken_;
  float forget_bias_ = 0;
};

}  // namespace

std::optional<TensorFlowProgram> tensorflow_program(const ckpt::Reader& checkpoint) {
  const VariableNames* names = find_variable_names(checkpoint);
  if (names == nullptr || !find_tensorflow_cell(checkpoint, *names)) return {};
  return names->program;
}

void refuse_tensorflow_model(const ckpt::Reader& checkpoint) {
  std::string problem =
      "is not a model of tensorflow-char-rnn, which has softmax/softmax_w and cells under "
      "rnn/multi_rnn_cell/, or of char-rnn-tensorflow, which has its variables under rnnlm/";
  if (const VariableNames* names = find_variable_names(checkpoint)) {
    for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
      if (!tensor.key.starts_with(names->cells) && !tensor.key.starts_with(names->old_cells))
        continue;
      problem = fmt::format(
          "is a model of {} with {} ({}), but cairnn has only lstm, gru and rnn cells",
          names->title,
          tensor.key.find("/nas_") != std::string::npos ? "nas cells" : "cells of another kind",
          tensor.key);
      break;
    }
  }
  throw InputError(fmt::format(
      "{} {}; 'cairnn ckpt show' lists its tensors, and 'cairnn ckpt convert' extracts them",
      checkpoint.path().string(), problem));
}

Offer tensorflow_offer(WeightReader& reader, const ModelRequest& request) {
  return TensorFlowImport(reader, request, *find_variable_names(reader.checkpoint())).run();
}

}  // namespace cairnn::lm
