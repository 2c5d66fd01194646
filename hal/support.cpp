#include <fmt/format.h>

#include <algorithm>

#include "hal/profile.hpp"

namespace jumar::hal {
namespace {

template <class... Kinds>
bool is_any(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace

std::string_view natural_engine(const Op& op) {
  if (is_any<MatMul, Conv>(op)) return "cube";
  if (is_any<Collective>(op)) return "collective";
  return is_any<Sizes, HostCall, Loop, Tuned, Fused, Attention>(op) ? "host" : "vector";
}

std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel) {
  const std::string name = name_of(kernel.op);
  if (engine == "local") return is_any<Reshape>(kernel.op) ? "" : name + " needs a task";
  const std::string_view natural = natural_engine(kernel.op);
  if (engine == "host") return natural == "collective" && !profile.is_host() ? "collectives run on the device" : "";
  const auto types = profile.types.find(engine);
  if (types == profile.types.end()) return fmt::format("{} has no engine '{}'", profile.name, engine);
  if (natural != (engine == "aicpu" ? "vector" : engine)) return fmt::format("it has no kernel for {}", name);
  for (const auto* operands : {&kernel.inputs, &kernel.outputs}) {
    for (const Type& type : *operands) {
      if (std::ranges::count(types->second, type.dtype) > 0) continue;
      return fmt::format("{} has no {} {}{}", profile.soc, name_of(type.dtype), name,
                         engine == "cube" && type.dtype == DType::F32 ? "; --precision fp16 would put it there" : "");
    }
  }
  return {};
}

}  // namespace jumar::hal
