// Exports models, each with a .json of calls and what cairnn gives for them, for run_models.py.
//
//   write_onnx_models FOLDER

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "cairnn/core/cell.h"
#include "cairnn/cpu/device.h"
#include "support/operation_cases.h"
#include "support/sequence_task.h"

namespace cairnn::testing {
namespace {

class ModelWriter {
 public:
  explicit ModelWriter(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// The calls of one batch size follow each other, with the carried state.
  void write(const std::string& name, const Module& model, const std::vector<Field>& fields,
             const BatchFunction& function, const OnnxOptions& options = {}) {
    Session session(*device_, model);
    for (const std::string& each : session.parameter_names()) {
      session.set_parameter(each, noise(session.parameter(each).shape.elements()));
    }
    session.export_onnx(folder_ / (name + ".onnx"), fields, function, options);
    Predictor predictor = Predictor::of_batches(session, function);
    nlohmann::json runs;
    for (const std::int64_t streams : {1, 3}) {
      predictor.reset();
      nlohmann::json calls;
      for (const std::int64_t more : {-1, 4}) {
        calls.push_back(call(predictor, fields, streams, options.fixed_steps.empty() ? more : 0));
      }
      runs.push_back(calls);
    }
    std::ofstream(folder_ / (name + ".json")) << runs;
  }

 private:
  std::vector<float> noise(std::int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random_() % 1401) / 1000 - 0.7F;
    return values;
  }

  static nlohmann::json array(const Shape& shape, const nlohmann::json& values) {
    return {{"shape", std::vector(shape.begin(), shape.end())}, {"values", values}};
  }

  nlohmann::json call(Predictor& predictor, const std::vector<Field>& fields, std::int64_t streams,
                      std::int64_t more_steps) {
    std::map<std::string, std::vector<float>> floats;
    std::map<std::string, std::vector<std::int32_t>> integers;
    Inputs inputs;
    nlohmann::json given, expected;
    for (const Field& field : fields) {
      if (field.name.ends_with("_lengths")) continue;
      const std::int64_t steps = field.steps + more_steps;
      const Shape row = field.features.with_axis(0, streams),
                  shape = field.steps > 0 ? row.with_axis(0, steps) : row;
      std::vector<float>& values = floats[field.name] = noise(shape.elements());
      std::vector<std::int32_t>& ids = integers[field.name];
      for (float& value : values) {
        ids.push_back(value < 0 ? 0 : static_cast<std::int32_t>(value * 4));
        if (field.name == "mask") value = static_cast<float>(ids.back());
      }
      const bool is_float = field.dtype == DType::f32;
      Input& input = inputs.emplace(field.name, is_float ? Input(shape, values) : Input(shape, ids))
                         .first->second;
      input.is_sequence = field.steps > 0;
      given[field.name] = array(shape, is_float ? nlohmann::json(values) : nlohmann::json(ids));
      if (field.lengths.empty()) continue;
      const std::vector<std::int32_t> lengths{2, static_cast<std::int32_t>(steps), 0};
      input.lengths =
          integers.try_emplace(field.lengths, lengths.begin(), lengths.begin() + streams)
              .first->second;
      given[field.lengths] = array({streams}, integers.at(field.lengths));
    }
    for (const auto& [name, result] : predictor.step_named(inputs))
      expected[name] = array(result.shape, result.values);
    return {{"inputs", given}, {"outputs", expected}};
  }

  std::filesystem::path folder_;
  std::unique_ptr<Device> device_ = make_cpu_device({.threads = 1});
  std::mt19937 random_{1};
};

void write_cell(ModelWriter& writer, const CellDescription& cell) {
  const std::string name(cell.name);
  const Recurrent carried({.cell = cell.cell,
                           .input_size = 3,
                           .hidden_size = 5,
                           .layers = 2,
                           .initial_state = InitialState::carried});
  writer.write(name + "_carried", carried, {{"ids", DType::i32, 2}},
               [&](Tape& tape, const Batch& batch) {
                 return Outputs{{"y", carried(tape, batch["ids"]).y}};
               });
  for (const bool is_plain : {true, false}) {
    const SequenceTask task({cell.cell, 3, 4, 2, true, cell.has_cell_state && !is_plain ? 2 : 0,
                             is_plain, 0, 0,
                             is_plain ? InitialState::zeros : InitialState::learned});
    writer.write(name + (is_plain ? "_ragged" : "_with_options"), task,
                 example_batches(sequence_examples(5))->fields(),
                 [&](Tape& tape, const Batch& batch) { return task.outputs(tape, batch); });
  }
}

struct OneMatrix : Module {
  const Parameter& w = add_parameter("w", {4, 4}, Init::zeros);
};

}  // namespace
}  // namespace cairnn::testing

int main(int argc, char** argv) try {
  using namespace cairnn;
  using namespace cairnn::testing;
  ModelWriter writer(argc == 2 ? argv[1] : ".");
  for (const CellDescription& cell : kCells) write_cell(writer, cell);
  const OneMatrix model;
  for (const OperationCase& each : operation_cases()) {
    const auto function = [&](Tape& tape, const Batch& batch) {
      return Outputs{{"y", each.compute(tape, operands_of(batch, tape.parameter(model.w)))}};
    };
    writer.write(each.name, model, operand_fields(), function,
                 each.name.starts_with("own_cell") ? OnnxOptions{{"x"}} : OnnxOptions{});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
