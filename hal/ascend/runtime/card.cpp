#include "hal/ascend/runtime/card.hpp"

#include <algorithm>

#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kHighBandwidthMemory = 1;
// What aclGetDeviceCapability can be asked.
constexpr int kCubeCores = 0;
constexpr int kVectorCores = 1;
constexpr int kL2Bytes = 2;

/// Returns 0 if CANN does not know.
int64_t capability(const Cann& cann, int card, int what) {
  int64_t value = 0;
  return cann.aclGetDeviceCapability.succeeds(card, what, &value) ? value : 0;
}

/// A bare "Ascend910B" is a first-generation chip, and "Ascend910_9..." is an A3, which has the 910B2's limits.
bool has_built_in_limits(std::string_view soc) {
  return (soc.starts_with("Ascend910B") && soc != "Ascend910B") || soc.starts_with("Ascend910_9") ||
         soc.starts_with("Ascend310P");
}

void scale_to_cores(ChipTiming& timing, int64_t cube_cores, int64_t vector_cores) {
  if (cube_cores <= 0) return;
  const double cube_scale = static_cast<double>(cube_cores) / timing.cube_cores;
  timing.cube_cores = static_cast<int>(cube_cores);
  timing.cube_fp16_tflops *= cube_scale;
  timing.cube_fp32_tflops *= cube_scale;
  // Where vector work runs on the cube's cores, CANN counts only the extra cores that aclnn does not use.
  if (timing.combined_cores || vector_cores <= 0) {
    vector_cores = std::max<int64_t>(1, static_cast<int64_t>(timing.vector_cores * cube_scale));
  }
  timing.vector_gbps *= static_cast<double>(vector_cores) / timing.vector_cores;
  timing.vector_cores = static_cast<int>(vector_cores);
}

void ask_for_limits(const Cann& cann, int card, Chip& chip) {
  if (const int64_t bytes = capability(cann, card, kL2Bytes); bytes > 0)
    chip.timing.l2_bytes = static_cast<double>(bytes);
  const auto as_limit = [](uint32_t count) { return static_cast<int>(std::clamp<uint32_t>(count, 1, INT32_MAX)); };
  uint32_t count = 0;
  if (cann.aclrtGetStreamAvailableNum.succeeds(&count)) chip.limits.streams = as_limit(count);
  if (cann.aclrtGetEventAvailNum.succeeds(&count)) chip.limits.events = as_limit(count);
}

}  // namespace

uint32_t count_cards(const Cann& cann) {
  uint32_t count = 0;
  try {
    cann.aclrtGetDeviceCount(&count);
  } catch (const Error& error) {
    throw Error(ErrorCode::Unavailable, error.what());
  }
  if (count == 0) fail(ErrorCode::Unavailable, "CANN sees no card; check the driver and ASCEND_RT_VISIBLE_DEVICES");
  return count;
}

std::string soc_of(const Cann& cann) {
  const char* name = cann.aclrtGetSocName();
  return name != nullptr && *name != '\0' ? name : "an unknown Ascend chip";
}

Chip describe_card(Context& context, int card) {
  const Cann& cann = context.cann();
  Chip chip;
  context.call([&] {
    // An unknown chip starts from the one with the most types, since CANN itself will refuse those that it lacks.
    const std::string soc = soc_of(cann);
    chip = find_chip(soc.starts_with("Ascend310") ? "310p3" : "910b2").value();
    chip.soc = soc;
    chip.software = cann.installation();
    scale_to_cores(chip.timing, capability(cann, card, kCubeCores), capability(cann, card, kVectorCores));
    size_t unused = 0;
    cann.aclrtGetMemInfo(kHighBandwidthMemory, &unused, &chip.limits.memory);
    if (!has_built_in_limits(soc)) ask_for_limits(cann, card, chip);
  });
  return chip;
}

}  // namespace jumar::hal::ascend
