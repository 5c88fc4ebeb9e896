#include <cairnn/ckpt/writer.h>

using namespace cairnn::ckpt;

void use_writer(const Plan& plan, const Path& folder) {
  const Copy copy{.source = nullptr, .slot = nullptr, .bytes = 0};
  Writer().wait();
  Writer writer(
      WriterOptions{.allocate = [](std::size_t) { return SlotMemory(nullptr, [](std::byte*) {}); },
                    .download = [](std::span<const Copy>) { return std::function<void()>(); },
                    .warn = Warn(),
                    .files = &system_files()});
  writer.reserve(plan);
  Ticket ticket = writer.save(plan, folder);
  ticket = writer.save(plan, folder,
                       SaveOptions{.step = 1,
                                   .metric = 1.5,
                                   .side_files = {{"a", "b"}},
                                   .keep_forever = true,
                                   .provisional = true,
                                   .adopted = true});
  std::vector<SaveResult> results = writer.poll();
  if (ticket.done()) results.push_back(ticket.wait());
  results.push_back({.path = folder,
                     .step = 1,
                     .bytes = 1,
                     .stall_ms = ticket.stall_ms(),
                     .slot_wait_ms = ticket.slot_wait_ms(),
                     .durable_ms = 0.5,
                     .error = ""});
}
