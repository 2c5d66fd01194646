#include <algorithm>
#include <cmath>

#include "hal/profile.hpp"
#include "messages/tuned.hpp"

// The timing model; docs/simulator.md states it. Rates in GB/s are bytes per nanosecond.

namespace jumar::hal {
namespace {

// The host, per thread.
constexpr double kHostGflops = 100;
constexpr double kHostGbps = 20;
constexpr double kHostStartUs = 0.05;
constexpr double kHostSpreadsFromUs = 10;

// An NPU.
constexpr double kCubeEdge = 16;
constexpr double kCubeTileRows = 128;
constexpr double kCubeTileColumns = 256;
constexpr double kBytesPerVectorCore = 32 << 10;
constexpr double kAicpuGbps = 4;
constexpr double kAicpuCores = 6;

double microseconds(double amount, double per_nanosecond) { return amount / per_nanosecond / 1e3; }
double round_up(double value, double step) { return std::ceil(value / step) * step; }
double count_of(std::span<const Size> sizes) { return static_cast<double>(product(sizes).value()); }
double bytes_of(const Type& type) { return type.boxed() ? 0 : static_cast<double>(type.bytes().value()); }

/// The bytes that a kernel moves. Those that pick from their first input read only what they write.
double traffic_of(const Kernel& kernel) {
  double written = 0;
  for (const Type& type : kernel.outputs) written += bytes_of(type);
  double read = 0;
  for (const Type& type : kernel.inputs) read += bytes_of(type);
  const bool picks = std::holds_alternative<View>(kernel.op) || std::holds_alternative<Gather>(kernel.op);
  return written + (picks ? std::min(read, written) : read);
}

/// Matrix work, as `batch` products of [rows, depth] by [depth, columns].
struct Products {
  double batch = 0;
  double rows = 1;
  double columns = 1;
  double depth = 1;

  double flops() const { return 2 * batch * rows * columns * depth; }
};

double flops_of(const TunedKernel& tuned, const Kernel& kernel) {
  const Type& output = kernel.outputs[0];
  if (const auto* conv = std::get_if<PackedConv>(&tuned.work)) {
    const double channels = static_cast<double>(kernel.inputs[0].shape.back().value()) / conv->groups;
    return 2 * count_of(output.shape) * channels * static_cast<double>(element_count(conv->kernel));
  }
  if (const auto* conv = std::get_if<DepthwiseConv>(&tuned.work)) {
    return 2 * count_of(output.shape) * static_cast<double>(element_count(conv->kernel));
  }
  if (const auto* matmul = std::get_if<StridedMatMul>(&tuned.work)) {
    return 2 * count_of(output.shape) * static_cast<double>(matmul->depth.value());
  }
  const auto* attention = std::get_if<StridedAttention>(&tuned.work);
  return attention == nullptr ? 0 : 4 * count_of(attention->shape) * static_cast<double>(attention->keys.value());
}

Products products_of(const Kernel& kernel) {
  auto size = [](const Size& value) { return static_cast<double>(value.value()); };
  if (kernel.outputs.empty() || kernel.outputs[0].boxed()) return {};
  const std::span<const Size> out = kernel.outputs[0].shape;
  if (std::holds_alternative<MatMul>(kernel.op)) {
    const double batch = count_of(out.first(out.size() - 2));
    const Products each{batch, size(out[out.size() - 2]), size(out.back()), size(kernel.inputs[0].shape.back())};
    return kernel.inputs[1].rank() == 2 ? Products{1, batch * each.rows, each.columns, each.depth} : each;
  }
  if (const auto* conv = std::get_if<Conv>(&kernel.op)) {
    const std::span<const Size> weights = kernel.inputs[1].shape;
    const std::span<const Size> image = conv->transposed ? std::span<const Size>(kernel.inputs[0].shape) : out;
    const auto groups = static_cast<double>(conv->groups);
    const Products each{groups, size(image[0]) * count_of(image.subspan(2)), size(weights[0]) / groups,
                        count_of(weights.subspan(1))};
    // Narrow groups share a fractal, along its diagonal.
    const double packed = std::clamp(std::floor(kCubeEdge / std::max(1.0, each.columns)), 1.0, groups);
    return {std::ceil(groups / packed), each.rows, each.columns * packed, each.depth * packed};
  }
  if (std::holds_alternative<Attention>(kernel.op)) {
    const Shape& keys = kernel.inputs[1].shape;
    return {count_of(out.first(out.size() - 2)), size(out[out.size() - 2]), size(keys[keys.size() - 2]),
            size(keys.back()) + size(out.back())};
  }
  return {};
}

/// How often the vector unit passes over a kernel's largest operand.
double passes_of(const Kernel& kernel) {
  if (std::holds_alternative<Softmax>(kernel.op) || std::holds_alternative<Normalize>(kernel.op)) return 6;
  if (const auto* unary = std::get_if<Unary>(&kernel.op)) {
    return unary->op >= UnaryOp::Expm1 && unary->op <= UnaryOp::GeluTanh && unary->op != UnaryOp::Relu ? 8 : 1;
  }
  const auto* pool = std::get_if<Pool>(&kernel.op);
  if (pool == nullptr) return 1;
  return static_cast<double>(element_count(pool->kernel)) * count_of(kernel.outputs[0].shape) /
         std::max(1.0, count_of(kernel.inputs[0].shape));
}

Cost host_cost(const Profile& profile, double flops, double bytes) {
  const double alone = microseconds(flops, kHostGflops) + microseconds(bytes, kHostGbps);
  const double threads = std::clamp(std::floor(alone / kHostSpreadsFromUs), 1.0, 1.0 * profile.threads);
  return {.us = kHostStartUs + alone / threads, .host = threads / profile.threads};
}

Cost loop_cost(const Profile& profile, const Loop& loop, const Kernel& kernel) {
  Cost cost = host_cost(profile, 0, 0);
  // The number of trips is data, unless rows tell it.
  const Type* rows = loop.scanned > 0 ? &kernel.inputs[2 + loop.carried] : nullptr;
  if (kernel.outputs.size() > loop.carried) rows = &kernel.outputs.back();
  const double trips = rows != nullptr ? static_cast<double>(rows->shape[0].value()) : 1;
  for (const Command& command : loop.body->commands) {
    if (command.kind != Command::Kind::Kernel) continue;
    const Cost each = kernel_cost(profile, Side::Host, loop.body->kernels[command.kernel]);
    cost.us += trips * each.us;
    cost.host = std::max(cost.host, each.host);
  }
  return cost;
}

/// A kernel on `cores` of an engine's cores, as a share, which also have that share of the bandwidth.
Cost on_cores(const Timing& timing, double start_us, double compute_us, double bytes, double cores) {
  const double gbps = bytes <= timing.l2_bytes ? timing.l2_gbps : timing.memory_gbps;
  const double memory_us = microseconds(bytes, gbps);
  const double us = start_us + std::max(compute_us, memory_us / cores);
  return {.us = us, .memory = us > 0 ? memory_us / us : 0};
}

Cost cube_cost(const Timing& timing, const Kernel& kernel) {
  const Products work = products_of(kernel);
  const double tiles =
      std::max(1.0, work.batch * std::ceil(work.rows / kCubeTileRows) * std::ceil(work.columns / kCubeTileColumns));
  const Products padded{work.batch, round_up(work.rows, kCubeEdge), round_up(work.columns, kCubeEdge),
                        round_up(work.depth, kCubeEdge)};
  const bool fp32 = kernel.inputs[0].dtype == DType::F32 && timing.cube_fp32_tflops > 0;
  const double gflops = 1e3 * timing.cube_efficiency * (fp32 ? timing.cube_fp32_tflops : timing.cube_fp16_tflops);
  const double busy = tiles / round_up(tiles, timing.cube_cores);
  const double cores = std::min(1.0, tiles / timing.cube_cores);
  Cost cost =
      on_cores(timing, timing.cube_start_us, microseconds(padded.flops(), gflops * busy), traffic_of(kernel), cores);
  cost.cube = cores;
  return cost;
}

Cost vector_cost(const Timing& timing, double bytes, double largest, double passes) {
  const double cores =
      std::clamp(std::ceil(largest / kBytesPerVectorCore), 1.0, 1.0 * timing.vector_cores) / timing.vector_cores;
  Cost cost = on_cores(timing, timing.vector_start_us, microseconds(largest * passes, timing.vector_gbps * cores),
                       bytes, cores);
  (timing.combined_cores ? cost.cube : cost.vector) = cores;
  return cost;
}

}  // namespace

Cost kernel_cost(const Profile& profile, Side side, const Kernel& kernel) {
  const Timing& timing = profile.timing;
  const double bytes = traffic_of(kernel);
  if (const auto* loop = std::get_if<Loop>(&kernel.op)) return loop_cost(profile, *loop, kernel);
  if (side == Side::Host || profile.is_host()) {
    const auto* tuned = std::get_if<Tuned>(&kernel.op);
    return host_cost(profile, tuned != nullptr ? flops_of(*tuned->kernel, kernel) : products_of(kernel).flops(), bytes);
  }
  const std::string_view engine = natural_engine(kernel.op);
  if (engine == "cube") return cube_cost(timing, kernel);
  if (engine == "collective") {
    return {.us = timing.aicpu_start_us + microseconds(bytes_of(kernel.outputs[0]), timing.collective_gbps), .link = 1};
  }
  if (!refusal(profile, "vector", kernel).empty() && refusal(profile, "aicpu", kernel).empty()) {
    return {.us = timing.aicpu_start_us + microseconds(bytes, kAicpuGbps), .host = 1 / kAicpuCores};
  }
  double largest = 0;
  for (const Type& type : kernel.inputs) largest = std::max(largest, std::min(bytes, bytes_of(type)));
  for (const Type& type : kernel.outputs) largest = std::max(largest, bytes_of(type));
  return vector_cost(timing, bytes, largest, passes_of(kernel));
}

Cost copy_cost(const Profile& profile, Side from, Side to, int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (profile.is_host() || (from == Side::Host && to == Side::Host)) return host_cost(profile, 0, 2 * amount);
  const Timing& timing = profile.timing;
  if (from == to) return on_cores(timing, timing.vector_start_us, 0, 2 * amount, 1);
  const double moving_us = microseconds(amount, timing.link_gbps);
  const double us = timing.copy_start_us + moving_us;
  return {.us = us, .link = us > 0 ? moving_us / us : 0};
}

}  // namespace jumar::hal
