#pragma once

#include "runtime/onnx/ops/idioms.hpp"

// What the operators of ai.onnx.ml share.

namespace jumar::frontend {

/// The one of `names` that the node has, a list or a tensor, as a rank-1 tensor. It is an empty F32 one if there is
/// none.
Tensor list_attribute(Context& node, std::initializer_list<std::string_view> names);
/// The same as a constant in `dtype`, or null if it is empty.
Var list_constant(Context& node, std::initializer_list<std::string_view> names, DType dtype = DType::F32);

/// The input as [N, C]. A list of features is one row.
Var feature_rows(Context& node);

enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

PostTransform post_transform_of(Context& node);
Var transformed(Context& node, PostTransform transform, Var scores);

/// A classifier's outputs: the label of each row's greatest `ranking`, and the transformed `scores` in F32.
std::vector<Var> classify(Context& node, const Tensor& labels, Var ranking, Var scores);

}  // namespace jumar::frontend
