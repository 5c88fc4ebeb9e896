#include <cairnn/core/device.h>

using namespace cairnn;

void use_device(Device& device) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    const DeviceOptions options{.threads = 1, .precision = precision, .tuning = device.tuning()};
  }
  const std::string text = device.name() + device.description();
  const bool flags = device.is_host() && device.can_capture();
  Memory memory = device.allocate(64);
  memory = device.allocate_host(64);
  const std::byte* bytes = memory.get();
  Kernels& kernels = device.kernels();
  Stream* streams[] = {&device.compute_stream(), &device.copy_stream()};
  const std::unique_ptr<Event> event = device.make_event();
  const std::unique_ptr<Graph> graph = device.capture([] {});
  const auto make_collective = &Device::make_collective;  // its result is the library's own
  const Runtime runtime{.control = std::unique_ptr<Control>(), .device = std::unique_ptr<Device>()};
  Array array;
  array = Array(device, {2, 3});
  array = Array(device, {2, 3}, DType::i32);
  const Tensor& tensor = array.tensor();
}
