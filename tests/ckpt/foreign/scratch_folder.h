#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "ckpt/foreign/file_makers.h"
#include "ckpt/foreign/helpers.h"

namespace cairnn::testing {

/// A folder in which a test lays out other programs' files.
class ScratchFolder : public ::testing::Test {
 protected:
  /// Returns the copy.
  std::filesystem::path copy_of(const std::string& fixture_name, const std::string& name) const {
    std::filesystem::copy(foreign_fixture(fixture_name), dir_ / name,
                          std::filesystem::copy_options::recursive);
    return dir_ / name;
  }

  /// A safetensors file whose tensors are one float each.
  void write_floats(const std::string& name, const std::map<std::string, float>& tensors,
                    const std::map<std::string, std::string>& metadata = {}) const {
    nlohmann::json header{{"__metadata__", metadata}};
    std::string data;
    for (const auto& [key, value] : tensors) {
      header[key] = {{"dtype", "F32"},
                     {"shape", {1}},
                     {"data_offsets", {data.size(), data.size() + sizeof value}}};
      data.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    write_file(dir_ / name, safetensors_file(header.dump()) + data);
  }

  void cut_short(const std::string& name) const {
    std::filesystem::resize_file(dir_ / name, std::filesystem::file_size(dir_ / name) - 3);
  }

  ckpt::Reader open(const std::string& name, bool prefer_best = false) {
    return ckpt::Reader::open(dir_ / name,
                              {.prefer_best = prefer_best,
                               .warn = [&](const std::string& text) { warnings_ += text + '\n'; }});
  }

  static std::vector<std::string> keys_of(const ckpt::Reader& reader) {
    std::vector<std::string> keys;
    keys.reserve(reader.tensors().size());
    for (const ckpt::TensorInfo& tensor : reader.tensors()) keys.push_back(tensor.key);
    return keys;
  }

  /// The names of what is left out and may hold tensors.
  static std::vector<std::string> unread_of(const ckpt::Reader& reader) {
    std::vector<std::string> names;
    for (const ckpt::LeftOut& one : reader.left_out()) {
      if (one.may_hold_tensors) names.push_back(one.name);
    }
    return names;
  }

  TempDir dir_;
  std::string warnings_;
};

}  // namespace cairnn::testing
