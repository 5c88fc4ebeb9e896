#include "mirror/identity.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <random>

#include "files/io.h"

namespace cairnn::ckpt {
namespace {

constexpr const char* kIdentityFormat = "cairnn-mirror";
constexpr int kIdentityVersion = 1;

}  // namespace

std::optional<Identity> Identity::parse(std::string_view text) try {
  const auto json = nlohmann::json::parse(text);
  if (json.at("format") != kIdentityFormat) return std::nullopt;
  if (json.at("version").get<int>() != kIdentityVersion) {
    throw InputError(fmt::format("{} is from a later release of cairnn; upgrade", kIdentityName));
  }
  Identity identity{json.at("run")};
  if (json.contains("rewound_to")) identity.rewound_to = json["rewound_to"].get<std::int64_t>();
  return identity;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

std::string Identity::text() const {
  nlohmann::ordered_json json = {
      {"format", kIdentityFormat}, {"version", kIdentityVersion}, {"run", run}};
  if (rewound_to) json["rewound_to"] = *rewound_to;
  return json.dump() + '\n';
}

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::optional<Identity> IdentityFile::get() {
  const std::lock_guard lock(mutex_);
  return Identity::parse(read_small_file(*run_, path()).value_or(""));
}

void IdentityFile::set(const Identity& identity) {
  const std::lock_guard lock(mutex_);
  replace_file(*run_, path(), identity.text());
}

void IdentityFile::forget() {
  const std::lock_guard lock(mutex_);
  if (!is_file(*run_, path())) return;
  remove_file(*run_, path());
  sync_folder(*run_, run_->folder());
}

void IdentityFile::note_rewind(std::int64_t step) {
  const std::lock_guard lock(mutex_);
  if (const auto identity = get()) {
    set({identity->run, std::min(step, identity->rewound_to.value_or(step))});
  }
}

void IdentityFile::note_rewind_followed(std::int64_t step) {
  const std::lock_guard lock(mutex_);
  if (const auto identity = get(); identity && identity->rewound_to == step) set({identity->run});
}

}  // namespace cairnn::ckpt
