// A predictor keeps a recording for each of the last few input shapes, and each recording has
// memory of its own for the carried state. The state itself is in `carried`, and is copied in and
// out.

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "session/session_state.h"

namespace cairnn {
namespace {

constexpr std::size_t kMostRecordings = 8;

void require_whole(std::span<const Input> inputs) {
  if (inputs.empty() || inputs[0].shape.rank() < 2) {
    throw InputError("a predictor needs [steps, streams, features], or ids [steps, streams]");
  }
  for (const Input& input : inputs) {
    const std::size_t count = input.bytes.size() / size_of(input.dtype);
    if (count > 0 && static_cast<std::int64_t>(count) == input.shape.elements()) continue;
    throw InputError(fmt::format("an input of the shape {} cannot be run with {} values",
                                 input.shape.to_string(), count));
  }
}

}  // namespace

struct Predictor::State {
  struct Recording {
    Recording(const SessionState& session, std::span<const Input> given,
              const Predictor::ListFunction& function)
        : recorder(session.device, session.layout, session.weights,
                   {.streams = given[0].shape[1]}) {
      for (const Input& input : given) inputs.push_back(recorder.input(input.shape, input.dtype));
      Tape tape = recorder.tape();
      outputs = function(tape, inputs);
      for (const Var& output : outputs) {
        if (recorder.value(output).dtype != DType::f32) throw InputError("an output must be f32");
      }
    }

    bool fits(std::span<const Input> given) const {
      return std::ranges::equal(inputs, given, [](const Var& var, const Input& input) {
        return var.shape() == input.shape && var.dtype() == input.dtype;
      });
    }

    Recorder recorder;
    std::vector<Var> inputs, outputs;
  };

  /// After a reset it makes a zero state of `count` streams; otherwise the count must stay.
  void use_streams(std::int64_t count) {
    const std::int64_t elements = count * session->layout.carried_per_stream();
    if (streams == 0) carried = Array(session->device, {elements});
    if (streams != 0 && streams != count) {
      throw InputError(fmt::format("the predictor's state has {} streams, not {}; reset it first",
                                   streams, count));
    }
    streams = count;
  }

  const CarriedState& find_state(std::string_view name) const {
    const auto& states = session->layout.states();
    const auto found = std::ranges::find(states, name, &Layout::StateEntry::path);
    if (found == states.end()) throw InputError(fmt::format("the model has no state '{}'", name));
    return *found->state;
  }

  Recording& recording_for(std::span<const Input> inputs) {
    const auto found =
        std::ranges::find_if(recordings, [&](const Recording& each) { return each.fits(inputs); });
    if (found != recordings.end()) {
      recordings.splice(recordings.begin(), recordings, found);
    } else {
      if (recordings.size() == kMostRecordings) recordings.pop_back();
      recordings.emplace_front(*session, inputs, function);
    }
    return recordings.front();
  }

  std::shared_ptr<const SessionState> session;
  ListFunction function;
  std::list<Recording> recordings;  // the last used first
  Array carried;
  std::int64_t streams = 0;  // 0 after a reset
};

Predictor::Predictor(const Session& session, Function function)
    : state_(std::make_unique<State>()) {
  state_->session = SessionState::of(session);
  state_->function = [one = std::move(function)](Tape& tape, std::span<const Var> inputs) {
    if (inputs.size() != 1) throw InputError("this predictor takes one input");
    return std::vector{one(tape, inputs[0])};
  };
}

Predictor Predictor::of_lists(const Session& session, ListFunction function) {
  Predictor predictor(session, {});
  predictor.state_->function = std::move(function);
  return predictor;
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

HostArray Predictor::run(const Input& input) {
  reset();
  return step(input);
}

HostArray Predictor::step(const Input& input) {
  std::vector<HostArray> outputs = step_lists({&input, 1});
  if (outputs.size() != 1) throw InputError("this predictor has not one output; use step_lists");
  return std::move(outputs[0]);
}

std::vector<HostArray> Predictor::step_lists(std::span<const Input> inputs) {
  require_whole(inputs);
  Device& device = state_->session->device;
  Stream& stream = device.compute_stream();
  State::Recording& recording = state_->recording_for(inputs);
  Recorder& recorder = recording.recorder;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Var& var = recording.inputs[i];
    const auto* ids = reinterpret_cast<const std::int32_t*>(inputs[i].bytes.data());
    if (var.dtype() == DType::i32) recorder.require_known_ids(var, ids);
    stream.upload(recorder.value(var).data, inputs[i].bytes.data(), inputs[i].bytes.size());
  }
  state_->use_streams(inputs[0].shape[1]);
  const Tensor& carried = state_->carried.tensor();
  stream.copy(recorder.carried().data, carried.data, carried.bytes());
  recorder.run();
  stream.copy(carried.data, recorder.carried().data, carried.bytes());
  std::vector<HostArray> outputs;
  outputs.reserve(recording.outputs.size());
  for (const Var& var : recording.outputs) outputs.push_back(to_host(device, recorder.value(var)));
  return outputs;
}

void Predictor::reset() { state_->streams = 0; }

HostArray Predictor::state(std::string_view name) const {
  const CarriedState& wanted = state_->find_state(name);
  if (state_->streams == 0) return {{wanted.layers, 0, wanted.width}};
  return to_host(state_->session->device,
                 state_->session->layout.view(state_->carried.tensor(), wanted, state_->streams));
}

void Predictor::set_state(std::string_view name, const HostArray& state) {
  const CarriedState& wanted = state_->find_state(name);
  const std::int64_t streams = state.shape[1];
  if (state.shape != Shape{wanted.layers, streams, wanted.width} || state.values.empty() ||
      std::ssize(state.values) != state.shape.elements()) {
    throw InputError(fmt::format("the state '{}' is [{}, streams, {}], but got {} with {} values",
                                 name, wanted.layers, wanted.width, state.shape.to_string(),
                                 state.values.size()));
  }
  state_->use_streams(streams);
  const Tensor target = state_->session->layout.view(state_->carried.tensor(), wanted, streams);
  state_->session->device.compute_stream().upload(target.data, state.values.data(), target.bytes());
}

}  // namespace cairnn
