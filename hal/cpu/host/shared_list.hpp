#pragma once

#include <jumar/tensor.hpp>

namespace jumar::hal::cpu {

/// A sequence's elements in a balanced tree that never changes. An edited list shares all but one path with the old
/// one, so a loop's sequence is handed on in constant time, and edited in logarithmic time.
///
/// As a Value, its `tensor` holds the tree, and its `items` only the first element, which shows the type. Such values
/// pass between a model's slices, and are listed in full before they leave it.
class SharedList {
 public:
  struct Node;

  /// Whether `sequence` is in this shared form.
  static bool is_in(const Value& sequence) { return sequence.tensor.data() != nullptr; }
  /// From a sequence in either form.
  explicit SharedList(const Value& sequence);
  Value as_value() const;

  int64_t size() const;
  const Value& at(int64_t index) const;
  std::vector<Value> elements() const;
  SharedList inserted(int64_t index, Value element) const;
  SharedList erased(int64_t index) const;

 private:
  explicit SharedList(std::shared_ptr<Node> root) : root_(std::move(root)) {}

  std::shared_ptr<Node> root_;
};

}  // namespace jumar::hal::cpu
