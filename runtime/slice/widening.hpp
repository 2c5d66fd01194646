#pragma once

#include <unordered_map>

#include "runtime/ir/builder.hpp"
#include "runtime/onnx/load/source.hpp"

// Computing a 16-bit graph in F32. The tracer lowers each node on F32 copies of its 16-bit inputs, and hands the
// results on unrounded. This file says which nodes are exempt, and undoes the widening of data that is only moved.

namespace jumar {

inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// An attribute of the Cast by which a pipeline's stage takes a 16-bit value that the stage before gave as F32. Where
/// the tracer widens, that Cast does not round.
constexpr const char* kKeepsUnrounded = "__keeps_unrounded";

/// When a node with 16-bit inputs is lowered on F32 ones.
enum class Widen : uint8_t {
  Never,        // the type is part of its meaning, so it sees rounded values
  IfUnrounded,  // it only moves elements, so it keeps them in the type that they arrive in
  Always,
};

/// `output` is the type of the node's first output, as the model has it.
Widen widening_of(const frontend::SourceOperator& op, const Type& output);

/// The 16-bit `x` in F32. If transposes, broadcasts and reshapes made it, their input is converted and they are applied
/// again. Matrix kernels read through such views for nothing, whereas converting their result would copy it.
Var widen_before_views(Var x);

/// The 16-bit constant that each widened one was made from, by the widened one's key.
using HalfConstants = std::unordered_map<Digest, ConstantPtr, DigestHash>;

/// Operators that compute also move data: attention appends to its cache, and an embedding layer reads rows of a table.
/// This does such moves in 16 bits again, so that a whole cache or table is never converted.
Graph move_in_16_bits(const Graph& graph, const HalfConstants& constants, const PassContext& context);

}  // namespace jumar
