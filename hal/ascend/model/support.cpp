#include "hal/ascend/model/support.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hal/ascend/operators/acl_program.hpp"

namespace jumar::hal {
namespace {

/// The first operand's type that `owner`'s list lacks.
std::optional<DType> unlisted(const Profile& profile, std::string_view owner, const Kernel& kernel) {
  const auto listed = profile.types.find(owner);
  if (listed == profile.types.end()) return std::nullopt;
  // Indices only address, so their type does not choose the engine.
  const std::span<const Type> inputs(kernel.inputs.data(),
                                     std::holds_alternative<Gather>(kernel.op) ? 1 : kernel.inputs.size());
  for (const std::span<const Type> operands : {inputs, std::span(kernel.outputs)}) {
    for (const Type& type : operands) {
      if (std::ranges::count(listed->second, type.dtype) == 0) return type.dtype;
    }
  }
  return std::nullopt;
}

std::string type_refusal(const Profile& profile, std::string_view owner, const Kernel& kernel) {
  const std::optional<DType> dtype = unlisted(profile, owner, kernel);
  return dtype ? fmt::format("{} has no {} {}", profile.soc, name_of(*dtype), name_of(kernel.op)) : "";
}

}  // namespace

std::string_view engine_for(const Profile& profile, const Kernel& kernel) {
  if (std::holds_alternative<MatMul>(kernel.op) || std::holds_alternative<Conv>(kernel.op) ||
      std::holds_alternative<Attention>(kernel.op) || std::holds_alternative<Layer>(kernel.op)) {
    return "cube";
  }
  if (const auto* loop = std::get_if<Loop>(&kernel.op)) {
    const auto on_cube = [&](const Kernel& step) { return engine_for(profile, step) == "cube"; };
    return loop->body && std::ranges::any_of(loop->body->kernels, on_cube) ? "cube" : "vector";
  }
  if (std::holds_alternative<Collective>(kernel.op)) return "collective";
  return unlisted(profile, "vector", kernel) ? "aicpu" : "vector";
}

std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel, const CallCheck& check) {
  const std::string_view own = engine_for(profile, kernel);
  if (engine == "host") return own == "collective" && !profile.is_host() ? "collectives run on the device" : "";
  if (!profile.types.contains(engine)) return fmt::format("{} has no engine '{}'", profile.name, engine);
  if (engine == "vector" && own == "aicpu") return type_refusal(profile, engine, kernel);
  if (engine != own) return "it has no kernel for " + name_of(kernel.op);
  if (own == "collective") {
    const Collective::Kind kind = std::get<Collective>(kernel.op).kind;
    const bool everywhere = kind == Collective::Kind::AllReduce || kind == Collective::Kind::AllGather;
    if (!everywhere && profile.soc.starts_with("Ascend310")) return profile.soc + " has only all-reduce and all-gather";
    return type_refusal(profile, engine, kernel);
  }

  const ascend::AclProgram program = ascend::lower_to_aclnn(kernel);
  if (!program.refusal.empty()) return program.refusal;
  if (const auto* loop = std::get_if<Loop>(&kernel.op)) {
    for (const Kernel& step : loop->body->kernels) {
      if (std::string reason = refusal(profile, engine_for(profile, step), step, check); !reason.empty()) return reason;
    }
    return {};
  }
  std::string reason = check(program);
  if (reason.empty() || kernel.outputs[0].dtype != DType::F32) return reason;
  Kernel halved = kernel;
  for (auto* operands : {&halved.inputs, &halved.outputs}) {
    for (Type& type : *operands) type.dtype = type.dtype == DType::F32 ? DType::F16 : type.dtype;
  }
  return check(ascend::lower_to_aclnn(halved)).empty() ? reason + "; --precision fp16 would put it on the device"
                                                       : reason;
}

std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel) {
  return refusal(profile, engine, kernel, [&](const ascend::AclProgram& program) {
    std::string reason = type_refusal(profile, engine_for(profile, program.kernel), program.kernel);
    for (const ascend::AclCall& call : program.calls) {
      if (reason.empty()) reason = type_refusal(profile, call.name, program.kernel);
    }
    return reason;
  });
}

}  // namespace jumar::hal
