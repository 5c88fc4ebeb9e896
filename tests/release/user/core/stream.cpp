#include <cairnn/core/stream.h>

using namespace cairnn;

void* use_stream(Stream& stream, Event& event, Graph& graph, void* to, const void* from) {
  stream.upload(to, from, 1);
  stream.download(to, from, 1);
  stream.copy(to, from, 1);
  stream.zero(to, 1);
  stream.record(event);
  stream.wait(event);
  stream.synchronize();
  event.synchronize();
  graph.launch();
  return stream.native();
}
