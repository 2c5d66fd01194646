#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

struct TuneOptions {
  /// Rounds the operands of F32 matrix work to BF16 inside its kernels. Sums and tensors stay F32.
  bool bf16 = false;
};

/// Turns matrix work into the host's Tuned kernels (messages/plan/tuned.hpp): it packs weights, keeps convolution
/// chains channels-last, reads views in place and attaches tails. It adds no guard, and leaves Loop bodies to the
/// caller.
Graph tune(const Graph& graph, const PassContext& context, const TuneOptions& options = {});

}  // namespace jumar
