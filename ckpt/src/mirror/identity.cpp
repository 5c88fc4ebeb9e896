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
  if (json.contains("rewind"))
    identity.rewind = {json["rewind"].at("from"), json["rewind"].at("to")};
  identity.unclaimed = json.value("unclaimed", "");
  return identity;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

std::string Identity::text() const {
  nlohmann::ordered_json json = {
      {"format", kIdentityFormat}, {"version", kIdentityVersion}, {"run", run}};
  if (rewind) json["rewind"] = {{"from", rewind->from}, {"to", rewind->to}};
  if (!unclaimed.empty()) json["unclaimed"] = unclaimed;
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

void IdentityFile::note_rewind(Identity::Rewind rewind) {
  const std::lock_guard lock(mutex_);
  std::optional<Identity> identity = get();
  if (!identity || rewind.from <= rewind.to) return;
  const Identity::Rewind earlier = identity->rewind.value_or(rewind);
  identity->rewind = {std::max(rewind.from, earlier.from), std::min(rewind.to, earlier.to)};
  set(*identity);
}

void IdentityFile::note_followed(const Identity::Rewind& rewind) {
  const std::lock_guard lock(mutex_);
  std::optional<Identity> identity = get();
  if (!identity || identity->rewind != rewind) return;
  identity->rewind.reset();
  set(*identity);
}

}  // namespace cairnn::ckpt
