#include <cairnn/ckpt/restore.h>

using namespace cairnn::ckpt;

void use_restore(const Reader& reader, Trackable& model) {
  const Upload upload = [](void*, const void*, std::size_t) {};
  const RestoreOptions options{
      .mode = RestoreMode::backup, .purpose = Purpose::resume, .upload = upload, .warn = Warn()};
  std::vector<std::string> keys;
  RestoreReport report{.restored = keys,
                       .missing = keys,
                       .unused = keys,
                       .grown = keys,
                       .lost = {RestoreReport::LostSlice{.key = "a", .slice = SliceInfo{}}}};
  report = restore(reader, model);
  report = restore(reader, model, {.mode = RestoreMode::strict});
  report = restore(reader, model, {.mode = RestoreMode::partial});
  report = load_weights(reader, model);
  report = load_weights(reader, model, Weights::trained);
  report = load_weights(reader, model, Weights::averaged, options);

  const std::vector<Assignment> map{
      {.source = "a/", .target = "/"}, {"b", TensorRef{}}, {"c", std::vector<Slice>()}};
  keys = init_from_checkpoint(reader, model, map);
  keys = init_from_checkpoint(reader, model, map, upload);
  keys = init_from_checkpoint(Path("run"), model, map);
  keys = init_from_checkpoint(Path("run"), model, map, upload);
}
