#include <algorithm>
#include <cstring>

#include "messages/base/pages.hpp"
#include "messages/plan/archive.hpp"
#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;
constexpr int64_t kPackedInPiecesFrom = 8 << 20;

bool is_transposed(Var w) { return w.constant()->transpose() && w.constant()->shape() == evaluate(w.shape()); }

/// Packing reads a matrix in either layout, so it takes transposed ones from where they came.
void skip_transposes(Kernel& kernel, PackWeights work, std::vector<ConstantPtr>& sources) {
  work.depth_first = !work.depth_first;
  kernel.op = Tuned{std::make_shared<TunedKernel>(work)};
  for (Type& type : kernel.inputs) std::ranges::reverse(type.shape);
  for (ConstantPtr& source : sources) source = ConstantPtr(source->transpose());
}

/// Whether the weight is large, and each panel comes from one stretch of it.
bool suits_pieces(const Kernel& kernel) {
  const auto& work = std::get<PackWeights>(std::get<Tuned>(kernel.op).kernel->work);
  return !work.depth_first && work.groups == 1 && kernel.inputs.size() == 1 &&
         kernel.inputs[0].bytes().value() >= kPackedInPiecesFrom;
}

/// The source shrinks while the result grows, so that the weight is never in memory twice.
Tensor pack_in_pieces(Kernel kernel, const Constant& weight, const auto& run) {
  PagePool pages;  // a shared pool would keep the source's discarded pages as if they were still resident
  const PagePool::Use use(pages);
  const auto [source, alone] = weight.seize();
  const Type packed = kernel.outputs[0];
  const std::shared_ptr<void> result = allocate_untouched_pages(packed.bytes().value());
  auto* to = static_cast<std::byte*>(result.get());

  const int64_t columns = kernel.inputs[0].shape[0].value();
  const int64_t column_bytes = kernel.inputs[0].bytes().value() / columns;
  const int64_t step = (kPieceBytes / (column_bytes * kPanelColumns) + 1) * kPanelColumns;
  for (int64_t first = 0; first < columns; first += step) {
    const int64_t count = std::min(step, columns - first);
    kernel.inputs[0].shape[0] = count;
    kernel.outputs[0].shape[1] = ceil_div(Size(count), kPanelColumns);
    const Value part =
        Tensor::borrow(source.dtype(), evaluate(kernel.inputs[0].shape), source.data() + first * column_bytes);
    const Tensor piece = run(kernel, {&part, 1})[0].tensor;
    if (alone) discard_pages(source.data(), (first + count) * column_bytes);
    fault_in(to, piece.byte_size());
    std::memcpy(to, piece.data(), piece.byte_size());
    to += piece.byte_size();
  }
  return {packed.dtype, evaluate(packed.shape), result};
}

}  // namespace

Graph fold_packing(const Graph& graph, const PassContext& context) {
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    const auto* work = work_of<PackWeights>(&node);
    if (!work || !std::ranges::all_of(inputs, [](Var w) { return w.constant() != nullptr; })) return {};
    Kernel kernel = kernel_of(graph, node);
    Digest key = digest_of(kernel);
    std::vector<ConstantPtr> sources;
    for (const Var w : inputs) {
      sources.push_back(w.constant());
      key = combine(key, w.constant()->key());
    }
    if (std::ranges::all_of(inputs, is_transposed)) skip_transposes(kernel, *work, sources);
    auto recipe = [kernel, sources, run = context.evaluate] {
      if (suits_pieces(kernel)) return pack_in_pieces(kernel, *sources[0], run);
      std::vector<Value> values;
      for (const ConstantPtr& source : sources) values.emplace_back(source->take());
      return run(kernel, values)[0].tensor;
    };
    const Type& packed = kernel.outputs[0];
    return replace_with(builder.constant(Constant::derived(key, packed.dtype, evaluate(packed.shape), recipe)));
  });
}

}  // namespace jumar::tuning
