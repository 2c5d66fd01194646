#pragma once

#include <vector>

#include "messages/plan/plan.hpp"

namespace jumar {

struct PassContext;
struct TracedSlice;

/// Where the bytes of a slice's input or output lie. The default is dense, in the host's memory.
struct Placement {
  Side side = Side::Host;
  /// The axis that is stored outermost, so that the tensor can grow along it at the end of its bytes.
  int leading_axis = 0;
  /// For an input. In a request, the plan may choose the leading axis. In a plan, it has done so.
  bool movable = false;
  /// For an output. In a request, it may extend the bytes of this input in place. In a plan, it does.
  int grows_from = -1;

  /// Whether the host can read it as a Tensor.
  bool is_plain() const { return side == Side::Host && leading_axis == 0; }
  bool operator==(const Placement&) const = default;
};

/// What a request asks for, by its region's inputs and outputs; or what a plan does, by its own. Missing entries are
/// the default.
struct Boundary {
  std::vector<Placement> inputs;
  std::vector<Placement> outputs;

  Placement input(size_t index) const { return index < inputs.size() ? inputs[index] : Placement(); }
  Placement output(size_t index) const { return index < outputs.size() ? outputs[index] : Placement(); }
};

/// Rewrites `slice` to read and write its operands as they are stored, and returns where that is. An output that may
/// grow from an input, and is a Concat of it, is stored with that axis leading. Types keep their logical shapes.
Boundary fit_to_boundary(TracedSlice& slice, const Boundary& asked, bool has_device, const PassContext& context);

}  // namespace jumar
