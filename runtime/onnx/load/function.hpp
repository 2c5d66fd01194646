#pragma once

#include <functional>

#include "messages/plan/op.hpp"
#include "runtime/onnx/load/source.hpp"

namespace jumar::frontend {

/// One call of an ONNX function, with its attributes bound. The calling node has no absent input or output.
/// A remainder (runtime/slice/remainder.hpp) shares its graph in this form too.
struct SourceFunction {
  std::shared_ptr<const SourceGraph> body;
  /// In place of `body`, for a standard function that depends on its inputs' types.
  std::function<std::shared_ptr<const SourceGraph>(std::span<const Type* const> inputs)> body_for;
  Digest key;  // of all that decides `body_for`; or of `body`, if that is known already
  /// With `body_for`: the call as the model states it. Its values are positions among the calling node's.
  SourceNode stated;
  /// Of a remainder: for each of the body's values, the last node that reads it.
  std::vector<int> last_reads;
};

}  // namespace jumar::frontend
