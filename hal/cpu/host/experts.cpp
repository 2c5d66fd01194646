#include <algorithm>
#include <numeric>

#include "hal/cpu/host/host.hpp"
#include "hal/cpu/tuned.hpp"

// The products of a mixture of experts. runtime/onnx/ops/expert_weights.hpp describes the operands.

namespace jumar::hal::cpu {
namespace {

/// (x [tokens, 1 or k, depth], chosen experts [tokens, k], weights [experts, ...]) -> [tokens, k, columns].
/// It collects the rows that chose an expert and hands them to an ordinary matrix kernel. So each chosen expert's
/// weights are read once, and the others not at all.
class ExpertProduct final : public CpuKernel {
 public:
  ExpertProduct(const Kernel& kernel, int threads)
      : work_(std::make_shared<const TunedKernel>(work_of(kernel))),
        threads_(threads),
        experts_(kernel.inputs[2].shape[0].value()),
        weights_{kernel.inputs[2].dtype, {kernel.inputs[2].shape.begin() + 1, kernel.inputs[2].shape.end()}},
        choices_(kernel.inputs[1].elements().value()),
        choices_per_row_(kernel.inputs[1].shape[1].value() / kernel.inputs[0].shape[1].value()),
        depth_(kernel.inputs[0].shape[2].value()),
        columns_(kernel.outputs[0].shape[2].value()),
        rows_at_once_(std::min(kernel.inputs[0].shape[0].value(), kMaxRowsAtOnce)),
        one_row_(product_of(1)),
        scratch_(1),
        order_(scratch_.shared(choices_ * sizeof(int64_t))),
        rows_(scratch_.shared(rows_at_once_ * depth_ * sizeof(float))),
        results_(scratch_.shared(rows_at_once_ * columns_ * sizeof(float))) {}

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return one_row_->implementation() + " for each expert"; }

  void run(const Call& call) const override {
    const auto* chosen = static_cast<const int64_t*>(call.inputs[1]);
    const std::span order(scratch_.at<int64_t>(call, order_), choices_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t choice) { return std::pair(chosen[choice], choice); });

    Tensor product_scratch;
    for (int64_t first = 0, end = 0; first < choices_; first = end) {
      call.poll();
      const int64_t expert = chosen[order[first]];
      if (expert < 0 || expert >= experts_) fail(ErrorCode::InvalidArgument, "there is no expert {}", expert);
      while (end < choices_ && end - first < rows_at_once_ && chosen[order[end]] == expert) ++end;
      run_expert(call, expert, order.subspan(first, end - first), product_scratch);
    }
  }

 private:
  static constexpr int64_t kMaxRowsAtOnce = 384;

  /// The weights are plain matrices [columns, depth], or packed floats, or packed integers of a few bits.
  static TunedKernel work_of(const Kernel& kernel) {
    if (kernel.inputs[2].dtype == DType::F32) {
      const Size depth = kernel.inputs[0].shape[2];
      return {StridedMatMul{.depth = depth, .a = {.strides = {depth, 1}}, .b = {.strides = {1, depth}}}};
    }
    if (!find_attribute(kernel, "bits")) return {PackedConv{}};
    return {BlockedMatMul{.bits = attribute_of<int64_t>(kernel, "bits"),
                          .block_size = attribute_of<int64_t>(kernel, "block_size"),
                          .rounds_input = attribute_of<int64_t>(kernel, "rounds_input") != 0}};
  }

  CpuKernelPtr product_of(int64_t rows) const {
    return prepare_tuned({Tuned{work_}, {{DType::F32, {rows, depth_}}, weights_}, {{DType::F32, {rows, columns_}}}},
                         threads_);
  }

  /// The number of rows depends on data, so the product is prepared here, and `product_scratch` grows to fit it.
  void run_expert(const Call& call, int64_t expert, std::span<const int64_t> choices, Tensor& product_scratch) const {
    const int64_t count = std::ssize(choices);
    const CpuKernelPtr product = count == 1 ? one_row_ : product_of(count);
    const auto needed = static_cast<int64_t>(product->scratch_bytes());
    if (product_scratch.size() < needed) product_scratch = Tensor(DType::U8, {needed});

    const auto* x = static_cast<const float*>(call.inputs[0]);
    auto* rows = scratch_.at<float>(call, rows_);
    auto* results = scratch_.at<float>(call, results_);
    for (int64_t row = 0; row < count; ++row) {
      std::copy_n(x + choices[row] / choices_per_row_ * depth_, depth_, rows + row * depth_);
    }
    void* const inputs[] = {rows, static_cast<std::byte*>(call.inputs[2]) + expert * weights_.bytes().value()};
    void* const outputs[] = {results};
    product->run({inputs, outputs, product_scratch.data(), call.workers, call.stop});
    auto* y = static_cast<float*>(call.outputs[0]);
    for (int64_t row = 0; row < count; ++row) {
      std::copy_n(results + row * columns_, columns_, y + choices[row] * columns_);
    }
  }

  std::shared_ptr<const TunedKernel> work_;
  int threads_;
  int64_t experts_;
  Type weights_;             // of one expert
  int64_t choices_;          // tokens times k
  int64_t choices_per_row_;  // of x: k where a token's experts share their input, and 1 otherwise
  int64_t depth_;
  int64_t columns_;
  int64_t rows_at_once_;
  CpuKernelPtr one_row_;  // kept, because decoding needs no other
  ScratchLayout scratch_;
  ScratchLayout::Slot order_;
  ScratchLayout::Slot rows_;
  ScratchLayout::Slot results_;
};

}  // namespace

CpuKernelPtr prepare_expert_product(const Kernel& kernel, int threads) {
  return std::make_shared<ExpertProduct>(kernel, threads);
}

}  // namespace jumar::hal::cpu
