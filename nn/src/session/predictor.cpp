// A predictor keeps a recording for each of the last few input shapes, and each recording has
// memory of its own for the carried state. The state itself is in `carried`, and is copied in and
// out.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>

#include "session/recorded_function.h"

namespace cairnn {
namespace {

constexpr std::size_t kMostRecordings = 8;

// The names that a plain Function's input and output get.
constexpr const char* kOnlyInput = "inputs";
constexpr const char* kOnlyOutput = "outputs";

std::int64_t streams_of(const Input& input) { return input.shape[input.is_sequence ? 1 : 0]; }

void require_whole(const Input& input) {
  if (input.shape.rank() < (input.is_sequence ? 2 : 1)) {
    throw InputError("a predictor needs [steps, streams, features], or ids [steps, streams]");
  }
  const std::size_t count = input.bytes.size() / size_of(input.dtype);
  if (count == 0 || static_cast<std::int64_t>(count) != input.shape.elements()) {
    throw InputError(fmt::format("an input of the shape {} cannot be run with {} values",
                                 input.shape.to_string(), count));
  }
  if (input.lengths.empty() || std::ssize(input.lengths) == streams_of(input)) return;
  throw InputError(fmt::format("an input of {} streams cannot have {} lengths", streams_of(input),
                               input.lengths.size()));
}

/// Inputs as a batch's fields, with the bytes of each.
struct GivenBatch {
  void add(std::string_view name, const Input& input) {
    require_whole(input);
    if (!fields.empty() && streams != streams_of(input)) {
      throw InputError(
          fmt::format("one input has {} streams, and another {}", streams, streams_of(input)));
    }
    streams = streams_of(input);
    const Shape step = input.is_sequence ? input.shape.without_axis(0) : input.shape;
    Field field{std::string(name), input.dtype, input.is_sequence ? input.shape[0] : 0,
                step.without_axis(0)};
    if (!input.lengths.empty()) field.lengths = field_of_lengths(field.name, input.lengths);
    fields.push_back(std::move(field));
    values.push_back(input.bytes);
  }

  /// Inputs that were given the same span share the field, so the tape may combine their steps.
  std::string field_of_lengths(const std::string& input, std::span<const std::int32_t> lengths) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (values[i].data() == std::as_bytes(lengths).data()) return fields[i].name;
    }
    values.push_back(std::as_bytes(lengths));
    return fields.emplace_back(Field{input + "_lengths", DType::i32}).name;
  }

  std::vector<Field> fields;
  std::vector<std::span<const std::byte>> values;
  std::int64_t streams = 0;
};

BatchFunction of_only_input(Predictor::Function function) {
  if (!function) return {};
  return [one = std::move(function)](Tape& tape, const Batch& batch) {
    return Outputs{{kOnlyOutput, one(tape, batch[kOnlyInput])}};
  };
}

}  // namespace

struct Predictor::State {
  struct Recording : RecordedFunction {
    Recording(const SessionState& session, const GivenBatch& given, const BatchFunction& function)
        : RecordedFunction(session, given.fields, function, {.streams = given.streams}),
          fields(given.fields) {}

    std::vector<Field> fields;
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

  Recording& recording_for(const GivenBatch& given) {
    const auto found = std::ranges::find_if(recordings, [&](const Recording& each) {
      return each.fields == given.fields && each.recorder.options().streams == given.streams;
    });
    if (found != recordings.end()) {
      recordings.splice(recordings.begin(), recordings, found);
    } else {
      if (recordings.size() == kMostRecordings) recordings.pop_back();
      recordings.emplace_front(*session, given, function);
    }
    return recordings.front();
  }

  Recording& run(const GivenBatch& given) {
    if (given.fields.empty()) throw InputError("a predictor needs an input");
    Recording& recording = recording_for(given);
    for (std::size_t i = 0; i < given.values.size(); ++i) {
      std::memcpy(recording.inputs.host()[i].data, given.values[i].data(), given.values[i].size());
    }
    recording.inputs.upload(given.streams);
    use_streams(given.streams);
    Stream& stream = session->device.compute_stream();
    const Tensor& own = recording.recorder.carried();
    stream.copy(own.data, carried.tensor().data, own.bytes());
    recording.recorder.run();
    stream.copy(carried.tensor().data, own.data, own.bytes());
    return recording;
  }

  static HostArray result_of(Recording& recording, const Var& output) {
    HostArray result = recording.download(output);
    if (output.dtype() != DType::i32) return result;
    for (float& value : result.values)
      value = static_cast<float>(std::bit_cast<std::int32_t>(value));
    return result;
  }

  std::shared_ptr<const SessionState> session;
  BatchFunction function;
  std::list<Recording> recordings;  // the last used first
  Array carried;
  std::int64_t streams = 0;  // 0 after a reset
};

Predictor::Predictor(std::unique_ptr<State> state) : state_(std::move(state)) {}

Predictor::Predictor(const Session& session, Function function)
    : Predictor(of_batches(session, of_only_input(std::move(function)))) {}

Predictor Predictor::of_batches(const Session& session, BatchFunction function) {
  if (!function) throw InputError("a predictor needs a function");
  return Predictor(std::make_unique<State>(State{SessionState::of(session), std::move(function)}));
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

HostArray Predictor::run(const Input& input) {
  reset();
  return step(input);
}

Results Predictor::run_named(const Inputs& inputs) {
  reset();
  return step_named(inputs);
}

HostArray Predictor::step(const Input& input) {
  GivenBatch given;
  given.add(kOnlyInput, input);
  State::Recording& recording = state_->run(given);
  if (recording.outputs.size() > 1)
    throw InputError("a function with several outputs needs named inputs");
  return State::result_of(recording, recording.outputs.begin()->second);
}

Results Predictor::step_named(const Inputs& inputs) {
  GivenBatch given;
  for (const auto& [name, input] : inputs) given.add(name, input);
  State::Recording& recording = state_->run(given);
  Results results;
  for (const auto& [name, output] : recording.outputs)
    results[name] = State::result_of(recording, output);
  return results;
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
