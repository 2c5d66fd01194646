#pragma once

#include "messages/plan/op.hpp"

namespace jumar {

/// In an outline, stands for a size that depends on data.
constexpr int64_t kOpenSize = 0;

/// Of a tensor whose rank is known, but not all of whose sizes. The outline serves only to compile what follows ahead.
inline Type outlined(DType dtype, Shape outline) { return {dtype, std::move(outline), ValueKind::Tensor, false}; }

}  // namespace jumar
