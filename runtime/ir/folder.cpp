#include "runtime/ir/folder.hpp"

#include <algorithm>
#include <cmath>

#include "messages/plan/archive.hpp"
#include "messages/plan/op_traits.hpp"

namespace jumar {
namespace {

constexpr int64_t kSmallElements = 4096;             // a result of this size is folded even if its inputs are smaller
constexpr int64_t kMaxWork = int64_t{1} << 36;       // elements read and written, and multiplications
constexpr int64_t kMaxProducts = int64_t{1} << 30;   // multiplications in one matmul or convolution
constexpr int64_t kMaxGrowth = int64_t{1} << 28;     // elements that results have beyond their largest input
constexpr int64_t kMaxHeldBytes = int64_t{1} << 30;  // bytes that are computed early to end long chains
constexpr int kMaxDepth = 8;                         // the longest chain of lazy constants

bool can_fold(const Kernel& kernel) {
  const auto* call = std::get_if<HostCall>(&kernel.op);
  if (!has_trait(kernel.op, Trait::Folds) || (call && call->custom)) return false;
  auto is_fixed = [](const Type& type) {
    return type.kind == ValueKind::Tensor && type.sized && std::ranges::all_of(type.shape, &Size::is_constant);
  };
  return std::ranges::all_of(kernel.outputs, is_fixed) && is_bound(kernel.op);
}

/// An upper estimate of the multiplications, for kernels whose work grows faster than their operands. 0 for the rest.
double products_of(const Kernel& kernel) {
  const auto outputs = static_cast<double>(kernel.outputs[0].elements().value());
  if (std::holds_alternative<MatMul>(kernel.op)) return outputs * kernel.inputs[0].shape.back().value();
  if (std::holds_alternative<Conv>(kernel.op)) return outputs * kernel.inputs[1].elements().value();
  if (const auto* pool = std::get_if<Pool>(&kernel.op)) return outputs * element_count(pool->kernel);
  if (!std::holds_alternative<HostCall>(kernel.op) || kernel.inputs.empty()) return 0;
  return std::pow(std::max<double>(outputs, kernel.inputs[0].elements().value()), 2);
}

bool transposes_matrix(const Kernel& kernel) {
  const auto* view = std::get_if<View>(&kernel.op);
  if (!view || view->source != std::vector{1, 0} || view->step != Dims{1, 1}) return false;
  const Shape& shape = kernel.outputs[0].shape;
  return kernel.inputs[0].shape == Shape{shape[1], shape[0]};
}

/// Whether each element of the result is exactly an element of the input.
bool keeps_values(const Kernel& kernel) {
  return is_any<View>(kernel.op) || (is_any<Cast>(kernel.op) && kernel.outputs[0].dtype == DType::F32);
}

}  // namespace

Tensor FoldedKernel::operator()() const {
  std::vector<Value> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool large = element_count(inputs[i]->shape()) > kSmallElements;
    const Tensor tensor = large ? inputs[i]->take() : inputs[i]->tensor();
    values.emplace_back(tensor.reshaped(evaluate(kernel.inputs[i].shape)));
  }
  return run(kernel, values)[output].tensor;
}

void Folder::inherit_depth(Digest key, Digest source) {
  const auto found = depths_.find(source);
  const int depth = found == depths_.end() ? 0 : found->second;
  depths_[key] = depth + 1;
}

std::vector<ConstantPtr> Folder::fold(const Kernel& kernel, const std::vector<ConstantPtr>& inputs) {
  if (!can_fold(kernel)) return {};
  int64_t read = 0;
  int64_t largest = 0;
  int64_t written = 0;
  int64_t written_bytes = 0;
  int depth = 1;
  Digest key = digest_of(kernel);
  for (const ConstantPtr& input : inputs) {
    read += element_count(input->shape());
    largest = std::max(largest, element_count(input->shape()));
    if (const auto found = depths_.find(input->key()); found != depths_.end())
      depth = std::max(depth, found->second + 1);
    key = combine(key, input->key());
  }
  for (const Type& output : kernel.outputs) {
    written += element_count(evaluate(output.shape));
    written_bytes += output.bytes().value();
  }
  const double products = products_of(kernel);
  const int64_t growth = std::max<int64_t>(written - largest, 0);
  const bool compute_now = depth > kMaxDepth;
  if (written > std::max(read, kSmallElements) || products > kMaxProducts || work_ > kMaxWork ||
      growth_ + growth > kMaxGrowth || (compute_now && held_bytes_ + written_bytes > kMaxHeldBytes)) {
    return {};
  }
  work_ += read + written + static_cast<int64_t>(products);
  growth_ += growth;
  held_bytes_ += compute_now ? written_bytes : 0;

  std::vector<ConstantPtr> outputs;
  for (size_t index = 0; index < kernel.outputs.size(); ++index) {
    const Constant::Recipe recipe = FoldedKernel{kernel, inputs, index, context_.evaluate};
    const Digest output_key = combine(key, {index});
    const Type& type = kernel.outputs[index];
    if (compute_now) {
      // A long chain of recipes would recurse deeply, and redo the work that its branches share.
      outputs.push_back(std::make_shared<Constant>(output_key, type.dtype, evaluate(type.shape), nullptr, recipe()));
    } else {
      const ConstantPtr transpose = transposes_matrix(kernel) ? inputs[0] : nullptr;
      const DType half_type = keeps_values(kernel) ? inputs[0]->half_type() : DType::Undefined;
      outputs.push_back(Constant::derived(output_key, type.dtype, evaluate(type.shape), recipe, transpose, half_type));
    }
    depths_[output_key] = compute_now ? 0 : depth;
  }
  return outputs;
}

}  // namespace jumar
