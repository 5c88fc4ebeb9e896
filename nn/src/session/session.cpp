#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cairnn/ckpt/host_device.h"
#include "cairnn/ckpt/run_files.h"
#include "cairnn/text/printable.h"
#include "session/batch_runner.h"
#include "session/session_state.h"

namespace cairnn {
namespace {

void visit_module(const SessionState& state, const Module& module, ckpt::Visitor& visitor) {
  for (const Parameter& parameter : module.parameters()) {
    visitor.tensor(parameter.name, device_ref(state.layout.view(state.values(), parameter)));
  }
  for (const Module::Child& child : module.children()) {
    visitor.group(child.name,
                  [&](ckpt::Visitor& inner) { visit_module(state, *child.module, inner); });
  }
}

}  // namespace

ckpt::TensorRef device_ref(const Tensor& tensor) {
  return {tensor.data, ckpt::DType::f32, {tensor.shape.begin(), tensor.shape.end()}, true};
}

ckpt::Upload uploader(Device& device) {
  if (device.is_host()) return ckpt::HostUpload();
  return std::bind_front(&Stream::upload, &device.compute_stream());
}

HostArray to_host(Device& device, const Tensor& tensor) {
  HostArray host{tensor.shape, std::vector<float>(tensor.elements())};
  if (!host.values.empty()) {
    device.compute_stream().download(host.values.data(), tensor.data, tensor.bytes());
  }
  device.compute_stream().synchronize();
  return host;
}

Session SessionState::zeros(Device& device, const Module& model) {
  Session session;
  session.state_ = std::make_shared<SessionState>(device, model);
  return session;
}

Tensor SessionState::parameter(std::string_view name) const {
  std::vector<std::string> others;
  for (const Layout::Entry& entry : layout.entries()) {
    if (entry.path == name) return values().view(entry.offset, entry.parameter->shape);
    others.push_back(entry.path);
  }
  throw InputError(
      fmt::format("the model has no parameter '{}'; it has {}", name, text::some_names(others)));
}

void SessionState::require_finite(const std::filesystem::path& origin) const {
  for (const Layout::Entry& entry : layout.entries()) {
    const Tensor tensor = values().view(entry.offset, entry.parameter->shape);
    const HostArray copy = device.is_host() ? HostArray() : to_host(device, tensor);
    const std::span all(device.is_host() ? tensor.as<float>() : copy.values.data(),
                        tensor.elements());
    if (std::ranges::all_of(all, [](float value) { return std::isfinite(value); })) continue;
    throw Error(fmt::format("{} has non-finite weights in {}; use an earlier checkpoint",
                            origin.string(), entry.path));
  }
}

void SessionState::visit(ckpt::Visitor& visitor) { visit_module(*this, layout.root(), visitor); }

Session::Session(Device& device, const Module& model, std::uint64_t seed)
    : state_(std::make_shared<SessionState>(device, model)) {
  const std::vector<float> values = state_->layout.initial_values(seed);
  if (values.empty()) return;
  device.compute_stream().upload(state_->values().data, values.data(), state_->values().bytes());
}

Session Session::load(Device& device, const Module& model, const std::filesystem::path& path,
                      const LoadOptions& options) {
  const ckpt::Reader checkpoint =
      ckpt::Reader::open(path, {.prefer_best = options.prefer_best, .warn = options.warn});
  Session session = SessionState::zeros(device, model);
  ckpt::load_weights(checkpoint, *session.state_, options.weights,
                     {.upload = uploader(device), .warn = options.warn, .one_pass = true});
  session.state_->require_finite(checkpoint.path());
  return session;
}

std::vector<std::string> Session::parameter_names() const {
  std::vector<std::string> names;
  for (const Layout::Entry& entry : state_->layout.entries()) names.push_back(entry.path);
  return names;
}

HostArray Session::parameter(std::string_view name) const {
  return to_host(state_->device, state_->parameter(name));
}

void Session::set_parameter(std::string_view name, std::span<const float> values) {
  const Tensor target = state_->parameter(name);
  if (std::ssize(values) != target.elements()) {
    throw InputError(fmt::format("the parameter '{}' is {}, but {} values were given", name,
                                 target.shape.to_string(), values.size()));
  }
  state_->device.compute_stream().upload(target.data, values.data(), target.bytes());
  ++state_->weights.version;
}

Metrics Session::evaluate(BatchSource& source) const {
  return Evaluator(*this, source, {0, source.streams()}).finish().value();
}

void Session::save(const std::filesystem::path& folder, ckpt::SaveOptions options) const {
  Stream& stream = state_->device.compute_stream();
  const auto download = [&](std::span<const ckpt::Copy> copies) {
    for (const ckpt::Copy& copy : copies) stream.download(copy.slot, copy.source, copy.bytes);
    stream.synchronize();
    return std::function<void()>();
  };
  // The ticket throws a failure, so it needs no warning.
  ckpt::Writer writer({.download = download, .warn = [](const std::string&) {}});
  writer.save(ckpt::Plan(*state_), folder, std::move(options)).wait();
}

void Session::save_state_dict(const std::filesystem::path& file) const {
  HostArray host = to_host(state_->device, state_->values());
  std::vector<std::pair<std::string, ckpt::TensorRef>> tensors;
  for (const Layout::Entry& entry : state_->layout.entries()) {
    const Shape& shape = entry.parameter->shape;
    tensors.push_back(
        {entry.path, {&host.values[entry.offset], ckpt::DType::f32, {shape.begin(), shape.end()}}});
    std::ranges::replace(tensors.back().first, '/', '.');
  }
  ckpt::replace_file(ckpt::system_files(), file,
                     ckpt::safetensors_bytes(tensors, {{"format", "pt"}}));
}

}  // namespace cairnn
