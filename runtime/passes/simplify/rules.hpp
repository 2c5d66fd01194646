#pragma once

#include <vector>

#include "runtime/ir/ops.hpp"

// A rule looks back from a value that has just been built, and returns an equal one or a null Var.

namespace jumar::rules {

/// Which values more than one node reads. A rule that took over their producers' work would do it twice.
class Sharing {
 public:
  void mark(Var x) {
    if (x.id >= shared_.size()) shared_.resize(x.id + 1);
    shared_[x.id] = true;
  }
  bool is_shared(Var x) const { return x.id < shared_.size() && shared_[x.id]; }

 private:
  std::vector<bool> shared_;
};

struct Operands {
  Var left;
  Var right;
};

/// The operands of `x`, if `op` makes it: in both orders where `op` commutes.
std::vector<Operands> operands_of(Var x, BinaryOp op);
/// The operand of `x` if `op` makes it, or a null Var.
Var operand_of(Var x, UnaryOp op);
/// The value of a constant with one element.
std::optional<double> scalar_of(Var x);

struct Scaled {
  Var x;
  double factor = 1;
};
/// `x` as another value times a finite scalar other than 0, or as itself times 1.
Scaled unscale(Var x);

Var drop_trivial(Var x);
Var merge_transposes(Var x);
Var find_gelu(Var x);
Var find_normalize(Var x, const Sharing& sharing);
Var find_attention(Var x, const Sharing& sharing);
Var fold_into_weights(Var x, const Sharing& sharing);
Var fold_pad_into_conv(Var x);

}  // namespace jumar::rules
