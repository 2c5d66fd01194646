#include <algorithm>
#include <cmath>

#include "hal/cpu/costs.hpp"
#include "hal/device/profile.hpp"
#include "messages/plan/tile_program.hpp"
#include "messages/plan/tuned.hpp"

// The costs of whole kernels and copies: on the host from hal/cpu/costs.hpp, and on a device from its model.

namespace jumar::hal {
namespace {

namespace costs = cpu::costs;

constexpr double kNanosecondsPerUs = 1000;
/// The count of a loop's tasks must fit an int.
constexpr double kMostLoopTasks = 1e6;

double count_of(std::span<const Size> sizes) { return static_cast<double>(product(sizes).value()); }
double bytes_of(const Type& type) { return type.boxed() ? 0 : static_cast<double>(type.bytes().value()); }

/// Whether a kernel picks from an input, and so reads no more of it than it writes.
bool picks_from(const Kernel& kernel, int input) {
  const auto* fused = std::get_if<Fused>(&kernel.op);
  if (fused == nullptr) {
    return input == 0 && (std::holds_alternative<View>(kernel.op) || std::holds_alternative<Gather>(kernel.op));
  }
  return std::ranges::any_of(fused->program->groups, [&](const LoopNest& group) {
    return std::ranges::any_of(group.instructions, [&](const Instruction& step) {
      return step.as<Instruction::Load>() && step.access.operand == input && !step.arguments.empty();
    });
  });
}

/// The bytes that a kernel moves.
double traffic_of(const Kernel& kernel) {
  double written = 0;
  for (const Type& type : kernel.outputs) written += bytes_of(type);
  double read = 0;
  for (int input = 0; input < std::ssize(kernel.inputs); ++input) {
    const double bytes = bytes_of(kernel.inputs[input]);
    read += bytes > written && picks_from(kernel, input) ? written : bytes;
  }
  return written + read;
}

double flops_of(const TunedKernel& tuned, const Kernel& kernel) {
  const Type& output = kernel.outputs[0];
  if (const auto* conv = std::get_if<PackedConv>(&tuned.work)) {
    const double channels = static_cast<double>(kernel.inputs[0].shape.back().value()) / conv->groups;
    return 2 * count_of(output.shape) * channels * static_cast<double>(element_count(conv->kernel));
  }
  if (const auto* conv = std::get_if<DepthwiseConv>(&tuned.work)) {
    const int64_t expanded = conv->expansion ? kernel.inputs[0].shape.back().value() : 0;
    return 2 * count_of(output.shape) * static_cast<double>(element_count(conv->kernel) * conv->group_width + expanded);
  }
  if (std::holds_alternative<BlockedMatMul>(tuned.work)) {
    return 2 * count_of(output.shape) * static_cast<double>(kernel.inputs[0].shape.back().value());
  }
  if (const auto* matmul = std::get_if<StridedMatMul>(&tuned.work)) {
    return 2 * count_of(output.shape) * static_cast<double>(matmul->depth.value());
  }
  const auto* attention = std::get_if<StridedAttention>(&tuned.work);
  return attention == nullptr ? 0 : 4 * count_of(attention->shape) * static_cast<double>(attention->keys.value());
}

double flops_of(const Kernel& kernel) {
  if (const auto* tuned = std::get_if<Tuned>(&kernel.op)) return flops_of(*tuned->kernel, kernel);
  if (std::holds_alternative<MatMul>(kernel.op)) {
    return 2 * count_of(kernel.outputs[0].shape) * static_cast<double>(kernel.inputs[0].shape.back().value());
  }
  const auto* conv = std::get_if<Conv>(&kernel.op);
  if (conv == nullptr) return 0;
  const Type& image = conv->transposed ? kernel.inputs[0] : kernel.outputs[0];
  return 2 * count_of(image.shape) * count_of(std::span(kernel.inputs[1].shape).subspan(1));
}

Cost host_cost(const Profile& profile, double flops, double bytes) {
  const double alone = flops * costs::kMatrixFlop + bytes * costs::kByte;
  const double threads = std::clamp(std::floor(alone / costs::kWorthAThread), 1.0, 1.0 * profile.threads);
  return {.us = (costs::kKernel + alone / threads) / kNanosecondsPerUs, .host = threads / profile.threads};
}

Cost loop_cost(const Profile& profile, Side side, const Loop& loop, const Kernel& kernel) {
  // If the number of trips depends on data, the rows of a scanned input or a stacked output may still tell it.
  const Type* rows = loop.scanned > 0 ? &kernel.inputs[2 + loop.carried] : nullptr;
  if (kernel.outputs.size() > loop.carried) rows = &kernel.outputs.back();
  const auto trips = static_cast<double>(loop.trips.value_or(rows != nullptr ? rows->shape[0] : 1).value());
  std::vector<Cost> steps;
  for (const Command& command : loop.body->commands) {
    if (command.kind == Command::Kind::Kernel) {
      steps.push_back(kernel_cost(profile, side, loop.body->kernels[command.kernel]));
    } else if (command.kind == Command::Kind::Copy) {
      steps.push_back(copy_cost(profile, side, side, command.bytes.value()));
    }
  }
  Cost cost = in_sequence(steps);
  cost.us = costs::kKernel / kNanosecondsPerUs + trips * cost.us;
  cost.tasks = side == Side::Host ? 1 : std::max(1, static_cast<int>(std::min(trips * cost.tasks, kMostLoopTasks)));
  return cost;
}

}  // namespace

Cost in_sequence(std::span<const Cost> steps) {
  Cost total{.tasks = 0};
  for (const Cost& step : steps) {
    total.us += step.us;
    total.tasks += step.tasks;
    for (const auto share : kShares) total.*share += step.*share * step.us;
  }
  // Each share becomes its mean over the whole time.
  for (const auto share : kShares) total.*share = total.us > 0 ? total.*share / total.us : 0;
  return total;
}

Cost kernel_cost(const Profile& profile, Side side, const Kernel& kernel) {
  if (const auto* loop = std::get_if<Loop>(&kernel.op)) return loop_cost(profile, side, *loop, kernel);
  if (side == Side::Device && !profile.is_host()) return profile.model->kernel_cost(kernel);
  return host_cost(profile, flops_of(kernel), traffic_of(kernel));
}

Cost copy_cost(const Profile& profile, Side from, Side to, int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (profile.is_host() || (from == Side::Host && to == Side::Host)) return host_cost(profile, 0, 2 * amount);
  return profile.model->copy_cost(from != to, amount);
}

}  // namespace jumar::hal
