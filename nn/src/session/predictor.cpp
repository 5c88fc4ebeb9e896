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

void require_whole(const Input& input) {
  if (input.shape.rank() < 2) {
    throw InputError("a predictor needs [steps, streams, features], or ids [steps, streams]");
  }
  const std::size_t count = input.bytes.size() / size_of(input.dtype);
  if (count > 0 && static_cast<std::int64_t>(count) == input.shape.elements()) return;
  throw InputError(fmt::format("an input of the shape {} cannot be run with {} values",
                               input.shape.to_string(), count));
}

}  // namespace

struct Predictor::State {
  struct Recording {
    Recording(const SessionState& session, const Input& given, const Function& function)
        : recorder(session.device, session.layout, session.weights, {.streams = given.shape[1]}),
          input(recorder.input(given.shape, given.dtype)) {
      Tape tape = recorder.tape();
      output = recorder.value(function(tape, input));
      if (output.dtype != DType::f32) throw InputError("a predictor's output must be f32");
    }

    Recorder recorder;
    Var input;
    Tensor output;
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

  Recording& recording_for(const Input& given) {
    const auto found = std::ranges::find_if(recordings, [&](const Recording& each) {
      return each.input.shape() == given.shape && each.input.dtype() == given.dtype;
    });
    if (found != recordings.end()) {
      recordings.splice(recordings.begin(), recordings, found);
    } else {
      if (recordings.size() == kMostRecordings) recordings.pop_back();
      recordings.emplace_front(*session, given, function);
    }
    return recordings.front();
  }

  std::shared_ptr<const SessionState> session;
  Function function;
  std::list<Recording> recordings;  // the last used first
  Array carried;
  std::int64_t streams = 0;  // 0 after a reset
};

Predictor::Predictor(const Session& session, Function function)
    : state_(std::make_unique<State>(State{SessionState::of(session), std::move(function)})) {
  if (!state_->function) throw InputError("a predictor needs a function");
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

HostArray Predictor::run(const Input& input) {
  reset();
  return step(input);
}

HostArray Predictor::step(const Input& input) {
  require_whole(input);
  Device& device = state_->session->device;
  Stream& stream = device.compute_stream();
  auto& [recorder, var, output] = state_->recording_for(input);
  const void* values = input.bytes.data();
  if (input.dtype == DType::i32)
    recorder.require_known_ids(var, static_cast<const std::int32_t*>(values));
  state_->use_streams(input.shape[1]);
  stream.upload(recorder.value(var).data, values, input.bytes.size());
  const Tensor& carried = state_->carried.tensor();
  stream.copy(recorder.carried().data, carried.data, carried.bytes());
  recorder.run();
  stream.copy(carried.data, recorder.carried().data, carried.bytes());
  return to_host(device, output);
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
