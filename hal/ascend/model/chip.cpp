#include "hal/ascend/model/chip.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "hal/ascend/model/cost.hpp"
#include "hal/ascend/model/layouts.hpp"
#include "hal/ascend/model/support.hpp"
#include "hal/device/kernel_generator.hpp"
#include "hal/device/weight_tiling.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceLimits, streams, events, notifies, queue_depth, memory)

namespace ascend {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChipTiming, cube_cores, vector_cores, combined_cores, cube_fp16_tflops,
                                   cube_fp32_tflops, cube_efficiency, vector_gbps, memory_gbps, l2_gbps, l2_bytes,
                                   link_gbps, collective_gbps, cube_start_us, vector_start_us, aicpu_start_us,
                                   copy_start_us, event_us, enqueue_us)

namespace {

struct BuiltInChip {
  std::string_view name;
  std::string_view json;
};

constexpr BuiltInChip kBuiltIn[] = {
#include "hal/ascend/profiles.inc"
};

const std::vector<EngineInfo>& device_engines() {
  static const std::vector<EngineInfo> engines = {
      {.name = "cube", .role = EngineRole::Matrix, .rank = 1},
      {.name = "vector", .role = EngineRole::Vector, .rank = 2},
      {.name = "collective", .role = EngineRole::Collective, .rank = 2, .independent = true},
      {.name = "aicpu", .role = EngineRole::Scalar, .rank = 3, .attach = true}};
  return engines;
}

void check_constants(const Chip& chip) {
  const ChipTiming& timing = chip.timing;
  const double least = std::min({1.0 * timing.cube_cores, 1.0 * timing.vector_cores, timing.cube_fp16_tflops,
                                 timing.cube_efficiency, timing.vector_gbps, timing.memory_gbps, timing.l2_gbps,
                                 timing.link_gbps, timing.collective_gbps, 1.0 * chip.limits.streams});
  if (least <= 0 || chip.soc.empty()) {
    fail(ErrorCode::InvalidArgument, "soc must have a name, and cores, rates and streams must be above zero");
  }
  if (std::min({timing.cube_fp32_tflops, timing.l2_bytes, timing.cube_start_us, timing.vector_start_us,
                timing.aicpu_start_us, timing.copy_start_us, timing.event_us, timing.enqueue_us}) < 0) {
    fail(ErrorCode::InvalidArgument, "no size or time may be negative");
  }
}

Chip read_chip(std::string_view name, const nlohmann::json& data) {
  Chip chip{.name = std::string(name)};
  data.at("soc").get_to(chip.soc);
  data.at("limits").get_to(chip.limits);
  data.at("timing").get_to(chip.timing);
  chip.timing.converts_layouts = data.at("timing").value("converts_layouts", true);
  if (!data.value("has_compiler", true)) chip.no_compiler = "the profile has no compiler";
  // An engine that the file leaves out takes no type.
  for (const EngineInfo& engine : device_engines()) chip.types.try_emplace(engine.name);
  for (const auto& [owner, type_names] : data.at("types").items()) {
    std::vector<DType>& types = chip.types[owner];
    for (const nlohmann::json& type_name : type_names) {
      const std::optional<DType> dtype = dtype_named(type_name.get<std::string>());
      if (!dtype) fail(ErrorCode::InvalidArgument, "{} is not an element type", type_name.dump());
      types.push_back(*dtype);
    }
  }
  check_constants(chip);
  return chip;
}

class ChipModel final : public DeviceModel, public KernelGenerator, public WeightTiling {
 public:
  explicit ChipModel(Chip chip) : chip_(std::move(chip)) {}

  EngineRole role_for(const Kernel& kernel) const override { return ascend::role_for(chip_, kernel); }
  std::string refusal(EngineRole role, const Kernel& kernel) const override {
    return ascend::refusal(chip_, role, kernel);
  }
  Cost kernel_cost(const Kernel& kernel) const override { return ascend::kernel_cost(chip_, kernel); }
  Cost copy_cost(bool crosses_link, double bytes) const override {
    return ascend::copy_cost(chip_.timing, crosses_link, bytes);
  }
  Layer fusable_part(const Kernel& layer) const override { return ascend::fusable_part(chip_, layer); }
  Digest identity() const override {
    return digest_text(nlohmann::json{chip_.soc, chip_.timing, chip_.timing.converts_layouts, chip_.types,
                                      chip_.software, chip_.no_compiler}
                           .dump());
  }

  bool wants_tiled_weights(const Kernel& layer) const override { return ascend::wants_tiled_weights(chip_, layer); }

  std::string unavailable() const override { return why_no_generated_kernels(chip_); }
  GeneratedKernel generate(const Kernel& fused) const override {
    codegen::KernelSource source = source_if_faster(chip_, fused);
    if (source.refusal != nullptr) return {.refusal = source.refusal};
    return {.source = std::move(source.text), .us = generated_cost(chip_.timing, source.work).us};
  }
  std::string_view source_extension() const override { return ".mlir"; }

 private:
  Chip chip_;
};

}  // namespace

std::vector<std::string> built_in_chips() {
  std::vector<std::string> names;
  for (const BuiltInChip& chip : kBuiltIn) names.emplace_back(chip.name);
  return names;
}

std::optional<Chip> find_chip(std::string_view name) {
  const auto* built_in = std::ranges::find(kBuiltIn, name, &BuiltInChip::name);
  if (built_in != std::end(kBuiltIn)) return read_chip(name, nlohmann::json::parse(built_in->json));
  if (!name.ends_with(".json")) return std::nullopt;
  std::ifstream file{std::string(name)};
  if (!file.is_open()) return std::nullopt;
  try {
    return read_chip(name, nlohmann::json::parse(file));
  } catch (const std::exception& error) {
    fail(ErrorCode::InvalidArgument, "device profile '{}': {}", name, error.what());
  }
}

std::string why_no_generated_kernels(const Chip& chip) {
  if (!codegen::is_compiler_target(chip.soc)) return "Jumar has no target of Huawei's compiler for the " + chip.soc;
  return chip.no_compiler;
}

std::string_view engine_name(EngineRole role) {
  const auto engine = std::ranges::find(device_engines(), role, &EngineInfo::role);
  JUMAR_ASSERT(engine != device_engines().end());
  return engine->name;
}

Profile profile_of(const Chip& chip, int threads) {
  Profile profile = host_profile(threads);
  profile.name = chip.name;
  profile.soc = chip.soc;
  profile.engines.insert(profile.engines.begin(), device_engines().begin(), device_engines().end());
  profile.limits = chip.limits;
  profile.timing = {.event_us = chip.timing.event_us, .enqueue_us = chip.timing.enqueue_us};
  profile.model = std::make_shared<ChipModel>(chip);
  return profile;
}

}  // namespace ascend
}  // namespace jumar::hal
