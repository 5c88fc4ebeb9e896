#include "targets.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "base/slices.h"
#include "cairnn/ckpt/plain_pickle.h"
#include "ckpt/foreign/read_only_files.h"
#include "foreign/folders/checkpoint_folder.h"
#include "foreign/folders/trainer_state.h"
#include "foreign/formats.h"
#include "format/manifest.h"
#include "format/safetensors.h"
#include "format/state_file.h"
#include "import/meta_graph.h"

namespace cairnn::testing {
namespace {

void promise(bool kept, const char* what) {
  if (!kept) throw std::logic_error(what);
}

void read_everything(ckpt::Source& source) {
  const std::vector<ckpt::TensorInfo>& tensors = source.contents().tensors;
  promise(std::ranges::adjacent_find(tensors, std::greater_equal{}, &ckpt::TensorInfo::key) ==
              tensors.end(),
          "keys are sorted and distinct");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    promise(ckpt::slices_tile(tensors[i]), "slices tile their tensor");
    const bool numeric = ckpt::dtype_bits(tensors[i].dtype) > 0;
    for (std::size_t slice = 0; slice < tensors[i].slices.size(); ++slice) {
      const ckpt::Shape& shape = tensors[i].slices[slice].shape;
      const std::uint64_t expected =
          ckpt::byte_size(numeric ? tensors[i].dtype : ckpt::DType::u8, shape);
      if (expected > 1 << 16) continue;  // lawful, but slow
      std::uint64_t received = 0;
      source.read(i, slice, [&](auto piece) { received += piece.size(); });
      promise(!numeric || received == expected, "a read gives exactly the slice's bytes");
    }
  }
}

template <typename Parse>
bool is_not_refused(const Parse& parse) {
  try {
    return parse();
  } catch (const ckpt::Unsupported&) {
    throw std::logic_error("a refusal names its file");
  } catch (const ckpt::DamagedError&) {
    return false;
  } catch (const ckpt::InputError&) {
    return false;
  }
}

template <typename Open>
bool accepts(const Open& open) {
  return is_not_refused([&] {
    const std::unique_ptr<ckpt::Source> source = open();
    if (source) read_everything(*source);
    return source != nullptr;
  });
}

/// For formats of several files, the input is a two-byte length, that much data, and an index.
std::pair<std::string_view, std::string_view> data_and_index(std::string_view input) {
  if (input.size() < 2) return {};
  const std::string_view data =
      input.substr(2, std::uint8_t(input[0]) | std::uint8_t(input[1]) << 8);
  return {data, input.substr(2 + data.size())};
}

bool fuzz_safetensors(std::string_view input) {
  ReadOnlyFiles files;
  files.contents["f"] = input;
  return accepts([&] { return ckpt::open_safetensors(files, "f"); });
}

/// The input is all that follows the checksum.
bool fuzz_manifest(std::string_view input) {
  ckpt::Manifest manifest;
  try {
    manifest = ckpt::parse_manifest(ckpt::seal_manifest(input));
  } catch (const ckpt::Error&) {
    return false;
  }
  const std::string encoded = ckpt::encode_manifest(manifest.inventory, manifest.record);
  const ckpt::Manifest again = ckpt::parse_manifest(encoded);
  promise(ckpt::encode_manifest(again.inventory, again.record) == encoded,
          "what was read can be written and read again");
  return true;
}

bool fuzz_shard_index(std::string_view input) {
  ReadOnlyFiles files;
  files.contents["d/m.index.json"] = input;
  const std::string header = R"({"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
  files.contents["d/s"] = static_cast<char>(header.size()) + std::string(7, '\0') + header + "x";
  return accepts([&] { return ckpt::open_shards(files, "d/m.index.json"); });
}

/// Each line is the name of a file, which holds a tensor of its own.
bool fuzz_folder(std::string_view input) {
  constexpr std::size_t kMostFiles = 32;
  ReadOnlyFiles files;
  std::istringstream lines{std::string(input)};
  for (std::string name; files.contents.size() < kMostFiles && std::getline(lines, name);) {
    if (name.find_first_not_of('.') == name.npos || name.find('/') != name.npos) return false;
    const std::string header = "{\"" + std::to_string(files.contents.size()) +
                               R"(":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
    files.contents.emplace("d/" + name,
                           static_cast<char>(header.size()) + std::string(7, '\0') + header + "x");
  }
  try {
    const ckpt::Reader reader = ckpt::Reader::open("d", {.warn = [](auto&) {}, .files = &files});
    promise(!ckpt::is_one_foreign_checkpoint(files, "d") || !reader.left_out().empty() ||
                reader.tensors().size() + reader.side_files().size() == files.contents.size(),
            "each file of a checkpoint is accounted for");
    return !ckpt::list_checkpoints("d", ckpt::Listing::everything, files).empty();
  } catch (const ckpt::Error&) {
    return false;
  }
}

bool fuzz_trainer_state(std::string_view input) {
  ReadOnlyFiles files;
  files.contents["d/trainer_state.json"] = input;
  return is_not_refused([&] { return !ckpt::read_trainer_state(files, "d").empty(); });
}

bool fuzz_state_file(std::string_view input) {
  const ckpt::StateFile state = ckpt::parse_state_file(input);
  if (state.latest.empty()) return false;
  promise(ckpt::parse_state_file(ckpt::encode_state_file(state)).latest == state.latest,
          "what was read can be written and read again");
  return true;
}

/// Each shard has the same data.
bool fuzz_tensorflow(std::string_view input) {
  const auto [data, index] = data_and_index(input);
  ReadOnlyFiles files;
  files.contents["p.index"] = index;
  for (const char* shard : {"00000-of-00001", "00000-of-00002", "00001-of-00002"}) {
    files.contents[std::string("p.data-") + shard] = data;
  }
  return accepts([&] { return ckpt::open_tensorflow_bundle(files, "p"); });
}

/// The legacy form has no checksum to stand between the fuzzer and the pickle.
bool fuzz_pickle(std::string_view input) {
  return accepts([&] { return ckpt::open_torch_legacy(ckpt::Bytes(std::string(input)), "f"); });
}

bool fuzz_torch_zip(std::string_view input) {
  return accepts([&] { return ckpt::open_torch_zip(ckpt::Bytes(std::string(input)), "f"); });
}

bool fuzz_distributed(std::string_view input) {
  const auto [data, metadata] = data_and_index(input);
  ReadOnlyFiles files;
  files.contents = {{"d/.metadata", std::string(metadata)}, {"d/__0_0.distcp", std::string(data)}};
  return accepts([&] { return ckpt::open_distributed_checkpoint(files, "d/.metadata"); });
}

/// It goes through the telling of formats, and so covers the refusals too.
bool fuzz_numpy(std::string_view input) {
  ReadOnlyFiles files;
  files.contents["f"] = input;
  return accepts([&] { return ckpt::open_foreign(files, "f"); });
}

bool fuzz_plain_pickle(std::string_view input) {
  ReadOnlyFiles files;
  files.contents["f"] = input;
  return is_not_refused([&] { return ckpt::read_plain_pickle("f", files).has_value(); });
}

bool fuzz_meta_graph(std::string_view input) {
  const std::optional<float> bias = lm::forget_bias_in_graph(input);
  promise(!bias || std::isfinite(*bias), "a forget bias is finite");
  return bias.has_value();
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> kTargets = {{"distributed", fuzz_distributed},
                                                             {"folder", fuzz_folder},
                                                             {"manifest", fuzz_manifest},
                                                             {"meta_graph", fuzz_meta_graph},
                                                             {"numpy", fuzz_numpy},
                                                             {"pickle", fuzz_pickle},
                                                             {"plain_pickle", fuzz_plain_pickle},
                                                             {"safetensors", fuzz_safetensors},
                                                             {"shard_index", fuzz_shard_index},
                                                             {"state_file", fuzz_state_file},
                                                             {"tensorflow", fuzz_tensorflow},
                                                             {"torch_zip", fuzz_torch_zip},
                                                             {"trainer_state", fuzz_trainer_state}};
  return kTargets;
}

}  // namespace cairnn::testing
