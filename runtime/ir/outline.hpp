#pragma once

#include "messages/plan/op.hpp"

namespace jumar {

/// An outline is a shape in which this number stands for each size that depends on data.
constexpr int64_t kOpenSize = 0;

/// The type of a tensor whose rank is known but some of whose sizes are not. The outline is used only to compile the
/// next slice ahead of time.
inline Type outlined(DType dtype, Shape outline) { return {dtype, std::move(outline), ValueKind::Tensor, false}; }

}  // namespace jumar
