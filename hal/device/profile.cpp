#include "hal/device/profile.hpp"

#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "messages/values/fail.hpp"

namespace jumar::hal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceLimits, streams, events, notifies, queue_depth, memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, cube_cores, vector_cores, combined_cores, cube_fp16_tflops, cube_fp32_tflops,
                                   cube_efficiency, vector_gbps, memory_gbps, l2_gbps, l2_bytes, link_gbps,
                                   collective_gbps, cube_start_us, vector_start_us, aicpu_start_us, copy_start_us,
                                   event_us, enqueue_us)

namespace {

struct BuiltInProfile {
  std::string_view name;
  std::string_view text;
};

constexpr BuiltInProfile kBuiltIn[] = {
#include "hal/profiles.inc"
};

/// An event on the host is a message between two stream actors, and may wake a thread.
constexpr double kHostEventUs = 10;

void read_npu(Profile& profile, const nlohmann::json& data) {
  data.at("soc").get_to(profile.soc);
  data.at("limits").get_to(profile.limits);
  data.at("timing").get_to(profile.timing);
  for (const char* engine : {"cube", "vector", "aicpu", "collective"}) profile.types[engine];
  for (const auto& [owner, names] : data.at("types").items()) {
    std::vector<DType>& types = profile.types[owner];
    for (const nlohmann::json& name : names) {
      const std::optional<DType> dtype = dtype_named(name.get<std::string>());
      if (!dtype) fail(ErrorCode::InvalidArgument, "{} is not an element type", name.dump());
      types.push_back(*dtype);
    }
  }
  const Timing& timing = profile.timing;
  const double least = std::min({1.0 * timing.cube_cores, 1.0 * timing.vector_cores, timing.cube_fp16_tflops,
                                 timing.cube_efficiency, timing.vector_gbps, timing.memory_gbps, timing.l2_gbps,
                                 timing.link_gbps, timing.collective_gbps, 1.0 * profile.limits.streams});
  if (least <= 0 || profile.soc.empty()) {
    fail(ErrorCode::InvalidArgument, "soc must have a name, and cores, rates and streams must be above zero");
  }
  if (std::min({timing.cube_fp32_tflops, timing.l2_bytes, timing.cube_start_us, timing.vector_start_us,
                timing.aicpu_start_us, timing.copy_start_us, timing.event_us, timing.enqueue_us}) < 0) {
    fail(ErrorCode::InvalidArgument, "no size or time may be negative");
  }
  profile.engines.insert(profile.engines.begin(), {{"cube", 1, Side::Device},
                                                   {"vector", 2, Side::Device},
                                                   {"collective", 2, Side::Device, false, false, true},
                                                   {"aicpu", 3, Side::Device, false, true}});
}

}  // namespace

std::vector<std::string> profile_names() {
  std::vector<std::string> names = {"host"};
  for (const BuiltInProfile& built_in : kBuiltIn) names.emplace_back(built_in.name);
  return names;
}

Profile load_profile(std::string_view name, int threads) {
  Profile profile{.name = std::string(name), .threads = threads};
  profile.engines = {{"local", 9, Side::Host, true, true}, {"host", 10, Side::Host, true, true}};
  profile.timing.event_us = kHostEventUs;
  if (name == "host") return profile;

  const auto* built_in = std::ranges::find(kBuiltIn, name, &BuiltInProfile::name);
  std::ifstream file;
  if (name.ends_with(".json")) file.open(profile.name);
  if (built_in == std::end(kBuiltIn) && !file.is_open()) {
    fail(ErrorCode::NotFound, "no device profile '{}': give one of {}, or a .json file that exists", name,
         fmt::join(profile_names(), ", "));
  }
  try {
    read_npu(profile, file.is_open() ? nlohmann::json::parse(file) : nlohmann::json::parse(built_in->text));
  } catch (const std::exception& error) {
    fail(ErrorCode::InvalidArgument, "device profile '{}': {}", name, error.what());
  }
  return profile;
}

}  // namespace jumar::hal
