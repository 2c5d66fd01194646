#pragma once

#include "runtime/onnx/source.hpp"

namespace jumar {

/// Visits the values that a SourceNode or its bodies read. Of a node that is not const, `visit` may change them.
template <class Node, class Visit>
void for_each_read(Node& node, Visit visit) {
  for (auto& input : node.inputs) {
    if (input != frontend::kAbsent) visit(input);
  }
  for (auto& [body, captures] : node.captures) {
    for (auto& capture : captures) {
      if (capture != frontend::kAbsent) visit(capture);
    }
  }
}

template <class Node, class Visit>
void for_each_write(Node& node, Visit visit) {
  for (auto& output : node.outputs) {
    if (output != frontend::kAbsent) visit(output);
  }
}

}  // namespace jumar
