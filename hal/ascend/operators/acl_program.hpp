#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "messages/plan/op.hpp"

// A kernel as aclnn calls. It is plain data, so the simulator plans and times the same calls that a card would run.

namespace jumar::hal::ascend {

/// CANN's aclFormat.
enum class Format : int { NCHW = 0, ND = 2, FractalZ = 4, FractalNZ = 29, NCDHW = 30, NCL = 47 };

/// A view of an operand. Operands are numbered: the kernel's inputs, then its outputs, then the program's temporaries.
struct AclTensor {
  int operand = -1;  // -1 for an optional argument that is left out
  DType dtype = DType::Undefined;
  Dims shape;
  Dims strides;
  int64_t offset = 0;
  Dims storage;
  Format format = Format::ND;
  int64_t storage_start = 0;  // in bytes from the operand's address

  bool is_given() const { return operand >= 0; }
  /// Tiled weights (messages/plan/tiled_weights.hpp) have the shape and strides of plain ones, and their own `storage`.
  bool is_tiled() const { return format == Format::FractalZ || format == Format::FractalNZ; }
};

struct AclScalar {
  DType dtype;  // I64 or F32
  double value;
};

/// An array on the host with the number of keys that each token of a PagedAttention sees. Each launch fills it in.
struct KeyCounts {
  int64_t tokens = 0;  // 0 for an argument that is left out
  int64_t most = 0;
};

using AclArgument = std::variant<AclTensor, std::vector<AclTensor>, AclScalar, Dims, KeyCounts, int64_t, int, int8_t,
                                 bool, double, std::string>;

struct AclCall {
  /// Calls a first phase with this call's signature. `handles` has a descriptor for each argument that needs one.
  using Invoker = int (*)(void* function, const AclCall& call, void* const* handles, uint64_t* workspace,
                          void** executor);

  std::string name;  // such as "aclnnAdd"
  std::vector<AclArgument> arguments;
  Invoker invoke = nullptr;

  /// The tensors that are given, in order, with those of lists among them.
  std::vector<const AclTensor*> tensors() const;
  /// Null unless the call is given them.
  const KeyCounts* key_counts() const;
};

/// What a lowering may assume of the card.
struct Features {
  bool is_310 = false;
  /// Whether to use CANN's fused operators. A card that refuses one gets the same kernel again without them.
  bool fused_operators = true;
};

struct AclProgram {
  Kernel kernel;
  std::vector<AclCall> calls;
  std::vector<size_t> temporaries;  // their bytes
  int bad_index_flag = -1;          // an operand of one Bool that is true if an index was out of range
  std::string refusal;              // why there are no calls for the kernel
};

/// The one table from primitives and composites to aclnn operators. `kernel` is bound.
AclProgram lower_to_aclnn(const Kernel& kernel, Features features = {});

/// CANN's aclDataType, or -1 where it has none.
int acl_type(DType dtype);

}  // namespace jumar::hal::ascend
