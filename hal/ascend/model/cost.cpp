#include "hal/ascend/model/cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "hal/ascend/codegen/refusal.hpp"
#include "hal/ascend/model/layouts.hpp"
#include "hal/ascend/model/support.hpp"
#include "hal/ascend/operators/acl_program.hpp"
#include "messages/plan/tile_program.hpp"

// The timing model of an NPU. docs/simulator.md states it, and what in it was measured, fitted or assumed.

namespace jumar::hal::ascend {
namespace {

constexpr double kCubeEdge = 16;
constexpr double kCubeTileRows = 128;
constexpr double kCubeTileColumns = 256;
constexpr double kBytesPerVectorCore = 32 << 10;
/// To issue one instruction of a generated kernel and wait for the one before it, however little data it has.
constexpr double kInstructionUs = 0.02;
constexpr double kAicpuGbps = 4;
constexpr double kAicpuCores = 6;
/// The vector unit passes over the data this often for the operators below, which no single instruction does.
constexpr double kLongPasses = 6;
// clang-format off
constexpr std::array kLongOperators = std::to_array<std::string_view>({
    "GridSampler2D", "GridSampler3D", "UpsampleBilinear2d",
    "Softmax", "LayerNorm", "RmsNorm", "AddRmsNorm", "AddLayerNorm", "GroupNorm",
    "GeluV2", "Sigmoid", "Softplus", "Silu", "Mish", "SwiGlu", "Erf", "Expm1", "Log1p", "PowTensorTensor",
    "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"});
// clang-format on

bool is_long(const AclCall& call) {
  constexpr std::string_view kPrefix = "aclnn";
  return std::ranges::count(kLongOperators, std::string_view(call.name).substr(kPrefix.size())) > 0;
}

double round_up(double value, double step) { return std::ceil(value / step) * step; }
double count_of(std::span<const int64_t> sizes) { return static_cast<double>(element_count(sizes)); }
double bytes_of(const AclTensor& tensor) {
  return tensor.is_given() ? count_of(tensor.shape) * bits_of(tensor.dtype) / 8 : 0;
}
const AclTensor& tensor_at(const AclCall& call, size_t index) { return std::get<AclTensor>(call.arguments[index]); }

struct Traffic {
  double total = 0;
  double largest = 0;
  double stored = 0;    // with each part of a larger tensor counted as all of that
  double in_parts = 0;  // of `total`
};

Traffic traffic_of(const AclCall& call) {
  Traffic traffic;
  auto add = [&](const AclTensor& tensor) {
    traffic.total += bytes_of(tensor);
    traffic.largest = std::max(traffic.largest, bytes_of(tensor));
    const double stored = tensor.is_given() ? count_of(tensor.storage) * bits_of(tensor.dtype) / 8 : 0;
    traffic.stored += stored;
    if (stored > bytes_of(tensor) && !tensor.is_tiled()) traffic.in_parts += bytes_of(tensor);
  };
  std::vector<const AclTensor*> tensors = call.tensors();
  // These touch only as much of their first tensor as their last one holds.
  if (call.name == "aclnnGatherV2" || call.name == "aclnnInplaceIndexCopy") tensors.front() = tensors.back();
  for (const AclTensor* tensor : tensors) add(*tensor);
  return traffic;
}

/// Matrix work, as `batch` products of [rows, depth] by [depth, columns].
struct Products {
  double batch;
  double rows;
  double columns;
  double depth;
};

Products matmul_products(const AclTensor& a, const AclTensor& b, std::span<const int64_t> out) {
  const double rows = count_of(out.first(out.size() - 1));
  const double batch = b.shape.size() == 2 ? 1 : count_of(out.first(out.size() - 2));
  return {batch, rows / batch, static_cast<double>(out.back()), static_cast<double>(a.shape.back())};
}

Products convolution_products(const AclCall& call) {
  enum Argument : uint8_t { kInput = 0, kFilter = 1, kTransposed = 6, kGroups = 8, kOutput = 9 };
  const std::span<const int64_t> weights = tensor_at(call, kFilter).shape;
  const bool transposed = std::get<bool>(call.arguments[kTransposed]);
  const auto groups = static_cast<double>(std::get<int64_t>(call.arguments[kGroups]));
  const std::span<const int64_t> image = tensor_at(call, transposed ? kInput : kOutput).shape;
  const double columns = static_cast<double>(weights[0]) / groups;
  // Narrow groups share a fractal, along its diagonal.
  const double packed = std::clamp(std::floor(kCubeEdge / columns), 1.0, groups);
  return {std::ceil(groups / packed), count_of(image) / static_cast<double>(image[1]), columns * packed,
          count_of(weights.subspan(1)) * packed};
}

/// The bytes that come from memory and not from the L2 cache. Where only the parts that a call touches fit, the tensors
/// that they are parts of do not.
double uncached_bytes(const ChipTiming& timing, const Traffic& traffic) {
  if (traffic.total > timing.l2_bytes) return traffic.total;
  return traffic.stored > timing.l2_bytes ? traffic.in_parts : 0;
}

/// Work on a share of an engine's cores, which have that share of the bandwidth too.
Cost on_cores(const ChipTiming& timing, double start_us, double compute_us, const Traffic& traffic, double cores) {
  const double uncached = uncached_bytes(timing, traffic);
  const double memory_us =
      microseconds(uncached, timing.memory_gbps) + microseconds(traffic.total - uncached, timing.l2_gbps);
  const double us = start_us + std::max(compute_us, memory_us / cores);
  return {.us = us, .memory = us > 0 ? memory_us / us : 0};
}

Cost cube_cost(const ChipTiming& timing, const AclCall& call, const Products& work) {
  const double tiles = work.batch * std::ceil(work.rows / kCubeTileRows) * std::ceil(work.columns / kCubeTileColumns);
  const double flops = 2 * work.batch * round_up(work.rows, kCubeEdge) * round_up(work.columns, kCubeEdge) *
                       round_up(work.depth, kCubeEdge);
  const bool fp32 = call.tensors()[0]->dtype == DType::F32 && timing.cube_fp32_tflops > 0;
  const double gflops = 1e3 * timing.cube_efficiency * (fp32 ? timing.cube_fp32_tflops : timing.cube_fp16_tflops);
  const double busy = tiles / round_up(tiles, timing.cube_cores);
  const double cores = std::min(1.0, tiles / timing.cube_cores);
  Cost cost = on_cores(timing, timing.cube_start_us, microseconds(flops, gflops * busy), traffic_of(call), cores);
  cost.matrix = cores;
  return cost;
}

Cost vector_cost(const ChipTiming& timing, const AclCall& call) {
  const Traffic traffic = traffic_of(call);
  const double largest = traffic.largest;
  double worked = is_long(call) ? kLongPasses * largest : largest;
  if (call.name == "aclnnMaxPool" || call.name == "aclnnAvgPool2d") {
    worked = bytes_of(std::get<AclTensor>(call.arguments.back())) * count_of(std::get<Dims>(call.arguments[1]));
  }
  // A merge sort passes over the data once for each doubling of the sorted length.
  if (call.name == "aclnnSort") {
    const int64_t length = tensor_at(call, 0).shape[std::get<int64_t>(call.arguments[2])];
    worked = largest * std::log2(static_cast<double>(length) + 1);
  }
  const double cores =
      std::clamp(std::ceil(largest / kBytesPerVectorCore), 1.0, 1.0 * timing.vector_cores) / timing.vector_cores;
  Cost cost =
      on_cores(timing, timing.vector_start_us, microseconds(worked, timing.vector_gbps * cores), traffic, cores);
  if (timing.combined_cores) {
    cost.matrix = cores;
  } else {
    cost.vector = cores;
  }
  return cost;
}

/// The two products, and the softmax on the vector cores beside them. The scores never leave the chip.
Cost attention_cost(const ChipTiming& timing, AclCall call) {
  // A paged call's lengths are data. It is charged for reading the whole table once, and for using it for each token.
  if (const KeyCounts* counts = call.key_counts()) {
    for (const size_t index : {1, 2}) {
      Dims& shape = std::get<std::vector<AclTensor>>(call.arguments[index]).front().shape;
      shape = {1, shape[1], counts->most, shape[3]};
    }
  }
  const Dims& queries = call.tensors()[0]->shape;
  const Dims& keys = call.tensors()[1]->shape;
  // The query heads of one key head count as rows of one product.
  const double batch = static_cast<double>(queries[0] * keys[1]);
  const double rows = static_cast<double>(queries[1] * queries[2]) / static_cast<double>(keys[1]);
  const auto length = static_cast<double>(keys[2]);
  Cost cost = cube_cost(timing, call, {batch, rows, length, 2 * static_cast<double>(queries[3])});
  const double score_bytes = batch * rows * length * sizeof(float);
  const double softmax_us = microseconds(kLongPasses * score_bytes, timing.vector_gbps * cost.matrix);
  const double us = std::max(cost.us, timing.cube_start_us + softmax_us);
  cost.memory *= cost.us / us;
  cost.vector = cost.matrix;
  cost.us = us;
  return cost;
}

/// One pass that reads the tensor and writes a copy.
Cost conversion_cost(const ChipTiming& timing, const AclTensor& tensor) {
  AclTensor copy = tensor;
  copy.storage = copy.shape;
  return vector_cost(timing, {"aclnnTransData", {tensor, copy}});
}

/// The vector cores expand the weights, and hand them to the cube through the L2 cache.
Cost packed_product_cost(const ChipTiming& timing, const AclCall& call, const Products& work) {
  const double expanded_bytes = work.batch * work.depth * work.columns * bits_of(call.tensors()[0]->dtype) / 8;
  const double expanding_us = microseconds(2 * expanded_bytes, timing.l2_gbps);  // they are written, and then read
  const Cost expansion{.us = expanding_us, .vector = 1, .memory = 1, .tasks = 0};
  return in_sequence(std::array{expansion, cube_cost(timing, call, work)});
}

/// Which experts are chosen depends on data. As many as can be are charged, with equal shares of the rows.
Cost grouped_product_cost(const ChipTiming& timing, AclCall call) {
  const AclTensor rows = *call.tensors().front();
  const AclTensor weights = *call.tensors()[1];
  const int64_t chosen = std::min(rows.shape[0], weights.shape[0]);
  constexpr std::array<size_t, 3> kWeightsScalesAndOffsets = {1, 5, 6};
  for (const size_t index : kWeightsScalesAndOffsets) {
    if (auto* list = std::get_if<std::vector<AclTensor>>(&call.arguments[index])) list->front().shape[0] = chosen;
  }
  const auto groups = static_cast<double>(chosen);
  const Products work{groups, std::ceil(static_cast<double>(rows.shape[0]) / groups),
                      static_cast<double>(call.tensors().back()->shape[1]), static_cast<double>(rows.shape[1])};
  return is_float(weights.dtype) ? cube_cost(timing, call, work) : packed_product_cost(timing, call, work);
}

Cost call_cost(const ChipTiming& timing, const AclCall& call, bool on_aicpu) {
  // No rate has been measured for int8, so it is charged that of fp16.
  const bool is_packed = call.name == "aclnnWeightQuantBatchMatmulV2";
  if (call.name == "aclnnMatmul" || call.name == "aclnnQuantMatmulV4" || is_packed) {
    const Products work = matmul_products(tensor_at(call, 0), tensor_at(call, 1), call.tensors().back()->shape);
    return is_packed ? packed_product_cost(timing, call, work) : cube_cost(timing, call, work);
  }
  if (call.name == "aclnnGroupedMatmulV4") return grouped_product_cost(timing, call);
  if (call.name == "aclnnAddmm") {
    return cube_cost(timing, call, matmul_products(tensor_at(call, 1), tensor_at(call, 2), tensor_at(call, 5).shape));
  }
  if (call.name == "aclnnConvolution") return cube_cost(timing, call, convolution_products(call));
  if (call.name == "aclnnFusedInferAttentionScoreV2") return attention_cost(timing, call);
  const auto is_double = [](const AclTensor* tensor) { return tensor->dtype == DType::F64; };
  if (!on_aicpu && std::ranges::none_of(call.tensors(), is_double)) return vector_cost(timing, call);
  return {.us = timing.aicpu_start_us + microseconds(traffic_of(call).total, kAicpuGbps), .scalar = 1 / kAicpuCores};
}

Cost cost_of_calls(const Chip& chip, const Kernel& kernel) {
  const ChipTiming& timing = chip.timing;
  const EngineRole role = role_for(chip, kernel);
  if (role == EngineRole::Collective) {
    const auto bytes = static_cast<double>(kernel.outputs[0].bytes().value());
    return {.us = timing.aicpu_start_us + microseconds(bytes, timing.collective_gbps), .link = 1};
  }
  const AclProgram program = program_for(chip, kernel);
  std::vector<Cost> calls;
  for (const AclCall& call : program.calls) {
    calls.push_back(call_cost(timing, call, role == EngineRole::Scalar));
    for (const AclTensor* tensor : converted_tensors(chip, call)) calls.push_back(conversion_cost(timing, *tensor));
  }
  Cost total = in_sequence(calls);
  total.tasks = std::max(1, total.tasks + (program.bad_index_flag >= 0 ? 1 : 0));
  return total;
}

}  // namespace

Cost generated_cost(const ChipTiming& timing, const codegen::KernelWork& work) {
  const double useful = std::min(std::ceil(work.largest_bytes / kBytesPerVectorCore), work.most_cores);
  const double cores = std::clamp(useful, 1.0, 1.0 * timing.vector_cores) / timing.vector_cores;
  const double compute_us =
      work.instructions * kInstructionUs + microseconds(work.vector_bytes, timing.vector_gbps * cores);
  Cost cost = on_cores(timing, timing.vector_start_us, compute_us, {.total = work.moved_bytes}, cores);
  cost.vector = cores;
  return cost;
}

codegen::KernelSource source_if_faster(const Chip& chip, const Kernel& fused) {
  codegen::KernelSource source = codegen::print_kernel(chip, fused);
  // The fusion pass asks about groups that have no unfused kernels yet, and compares the costs itself.
  if (source.refusal != nullptr || std::get<Fused>(fused.op).program->unfused.empty()) return source;
  if (generated_cost(chip.timing, source.work).us <= cost_of_calls(chip, fused).us) return source;
  return {.refusal = codegen::kSlower};
}

Cost kernel_cost(const Chip& chip, const Kernel& kernel) {
  if (!is_any<Fused>(kernel.op)) return cost_of_calls(chip, kernel);
  const codegen::KernelSource source = source_if_faster(chip, kernel);
  return source.refusal == nullptr ? generated_cost(chip.timing, source.work) : cost_of_calls(chip, kernel);
}

Cost copy_cost(const ChipTiming& timing, bool crosses_link, double bytes) {
  if (!crosses_link) return on_cores(timing, timing.vector_start_us, 0, {.total = 2 * bytes}, 1);
  const double moving_us = microseconds(bytes, timing.link_gbps);
  const double us = timing.copy_start_us + moving_us;
  return {.us = us, .link = us > 0 ? moving_us / us : 0};
}

}  // namespace jumar::hal::ascend
