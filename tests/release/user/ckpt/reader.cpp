#include <cairnn/ckpt/reader.h>

using namespace cairnn::ckpt;

void use_reader(Path path) {
  Reader reader = Reader::open(path);
  reader = Reader::open(path, OpenOptions{.prefer_best = true,
                                          .verify = false,
                                          .replica_loss = ReplicaLoss::tolerated,
                                          .warn = Warn(),
                                          .files = &system_files()});
  path = reader.path();
  const std::string& key = reader.format();
  const std::optional<std::int64_t> step = reader.step();
  const std::optional<double> metric = reader.metric();
  const std::vector<TensorInfo>& tensors = reader.tensors();
  const TensorInfo* info = reader.find(key);
  info = &reader.tensor(key);
  info = &reader.averaged(key);
  const std::map<std::string, Scalar>& scalars = reader.scalars();
  const std::vector<std::string>& names = reader.side_files();
  const std::optional<std::string> side_file = reader.side_file(key);
  HostTensor tensor{.dtype = DType::f32, .shape = {1}, .bytes = std::vector<std::byte>(4)};
  tensor = reader.load(key);
  tensor = load_variable(path, key);
  const std::vector<double> values = tensor.to_doubles();
  reader.stream(key, Sink([](std::span<const std::byte>) {}));
  const std::vector<SliceInfo> lost = reader.read_overlap(key, TensorRef{});
  reader.verify();
  reader.verify(ReplicaLoss::damages);

  std::vector<CheckpointInfo> all = list_checkpoints(path);
  all = list_checkpoints(path, Listing::distinct);
  all = list_checkpoints(path, Listing::every_copy, system_files());
  all.push_back({.path = path,
                 .step = step,
                 .metric = metric,
                 .best = true,
                 .bytes = 1,
                 .damage = "",
                 .better = Better::higher});
  all.back().better = Better::lower;
  std::optional<Path> latest = latest_checkpoint(path);
  latest = latest_checkpoint(path, "state");
  const std::vector<std::pair<std::string, Shape>> variables = list_variables(path);
}
