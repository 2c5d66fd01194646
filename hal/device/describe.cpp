#include "hal/device/describe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace jumar::hal {

std::string describe_nodes(const Plan& plan, const Command& command) {
  constexpr size_t kMostNamed = 8;
  const size_t count = plan.origins.empty() ? 0 : command.origins.size();
  const bool is_kernel = command.kind == Command::Kind::Kernel;
  if (count == 0) return is_kernel ? "kernel " + name_of(plan.kernels[command.kernel].op) : "a copy";
  std::string text = fmt::format("{}node{}", is_kernel ? "" : "a copy for ", count > 1 ? "s" : "");
  for (size_t i = 0; i < std::min(count, kMostNamed); ++i) {
    const Origin& origin = plan.origins[command.origins[i]];
    text += fmt::format("{} '{}' ({})", i > 0 ? "," : "", origin.name, origin.op_type);
  }
  return count > kMostNamed ? fmt::format("{} and {} more", text, count - kMostNamed) : text;
}

std::string describe_operands(const Plan& plan, const Command& command, std::span<const int64_t> symbols) {
  if (command.kind != Command::Kind::Kernel) return fmt::format("{} bytes", command.bytes.evaluate(symbols));
  const Kernel& kernel = plan.kernels[command.kernel];
  std::string text;
  for (Type type : kernel.inputs.empty() ? kernel.outputs : kernel.inputs) {
    type.shape = shape_of(evaluate(type.shape, symbols));
    text += (text.empty() ? "" : ", ") + type.describe();
  }
  return text;
}

std::string describe(const Plan& plan, const Command& command, std::span<const int64_t> symbols) {
  return fmt::format("{} with {} on stream {}", describe_nodes(plan, command),
                     describe_operands(plan, command, symbols), command.stream);
}

std::string describe_with_source(const Plan& plan, const Command& command, std::span<const int64_t> symbols) {
  const auto is_read = [&](const Operand& written) {
    return std::ranges::count(command.inputs, written.buffer, &Operand::buffer) > 0;
  };
  for (const Command& earlier : std::span(plan.commands.data(), &command) | std::views::reverse) {
    if (std::ranges::none_of(earlier.outputs, is_read)) continue;
    return describe(plan, command, symbols) + ", which reads the result of " + describe(plan, earlier, symbols);
  }
  return describe(plan, command, symbols);
}

}  // namespace jumar::hal
