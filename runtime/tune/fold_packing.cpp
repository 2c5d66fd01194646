#include <algorithm>

#include "messages/archive.hpp"
#include "runtime/tune/passes.hpp"

namespace jumar::tuning {
namespace {

bool is_transposed(Var w) { return w.constant()->transpose() && w.constant()->shape() == evaluate(w.shape()); }

/// Packing reads a matrix in either layout, so it takes transposed ones from where they came.
void skip_transposes(Kernel& kernel, PackWeights work, std::vector<ConstantPtr>& sources) {
  work.depth_first = !work.depth_first;
  kernel.op = Tuned{std::make_shared<TunedKernel>(work)};
  for (Type& type : kernel.inputs) std::ranges::reverse(type.shape);
  for (ConstantPtr& source : sources) source = ConstantPtr(source->transpose());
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
      std::vector<Value> values;
      for (const ConstantPtr& source : sources) values.emplace_back(source->take());
      return run(kernel, values)[0].tensor;
    };
    const Type& packed = kernel.outputs[0];
    return replace_with(builder.constant(Constant::derived(key, packed.dtype, evaluate(packed.shape), recipe)));
  });
}

}  // namespace jumar::tuning
