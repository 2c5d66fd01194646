#include "hal/device/profile.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace jumar::hal {
namespace {

/// An event on the host is a message between two stream actors, and may wake a thread.
constexpr double kHostEventUs = 10;

}  // namespace

const EngineInfo* Profile::find_engine(std::string_view engine) const {
  const auto found = std::ranges::find(engines, engine, &EngineInfo::name);
  return found == engines.end() ? nullptr : &*found;
}

Profile host_profile(int threads) {
  return {.name = "host",
          .engines = {{.name = "local", .role = EngineRole::View, .rank = 9, .skip = true, .attach = true},
                      {.name = "host", .role = EngineRole::Host, .rank = 10, .skip = true, .attach = true}},
          .timing = {.event_us = kHostEventUs},
          .threads = threads};
}

std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel) {
  const EngineInfo* info = profile.find_engine(engine);
  if (info == nullptr || info->role == EngineRole::View) {
    return fmt::format("{} has no engine '{}' that runs kernels", profile.name, engine);
  }
  if (info->role != EngineRole::Host) return profile.model->refusal(info->role, kernel);
  if (std::holds_alternative<Collective>(kernel.op) && !profile.is_host()) return "collectives run on the device";
  return {};
}

}  // namespace jumar::hal
