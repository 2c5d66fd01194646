#include "hal/cpu/host/shared_list.hpp"

#include <algorithm>

namespace jumar::hal::cpu {

/// A node of an AVL tree. `size` counts the elements of its whole subtree.
struct SharedList::Node {
  std::shared_ptr<Node> before;
  std::shared_ptr<const Value> element;
  std::shared_ptr<Node> after;
  int64_t size;
  int height;
};

namespace {

using Tree = std::shared_ptr<SharedList::Node>;
using Element = std::shared_ptr<const Value>;

int64_t size_of(const Tree& tree) { return tree ? tree->size : 0; }
int height_of(const Tree& tree) { return tree ? tree->height : 0; }

Tree joined(Tree before, Element element, Tree after) {
  const int64_t size = size_of(before) + 1 + size_of(after);
  const int height = 1 + std::max(height_of(before), height_of(after));
  return std::make_shared<SharedList::Node>(
      SharedList::Node{std::move(before), std::move(element), std::move(after), size, height});
}

/// Joins trees whose heights differ by up to 2, with the rotation that restores the balance.
Tree balanced(const Tree& before, const Element& element, const Tree& after) {
  if (height_of(before) > height_of(after) + 1) {
    const Tree& inner = before->after;
    if (height_of(inner) <= height_of(before->before)) {
      return joined(before->before, before->element, joined(inner, element, after));
    }
    return joined(joined(before->before, before->element, inner->before), inner->element,
                  joined(inner->after, element, after));
  }
  if (height_of(after) > height_of(before) + 1) {
    const Tree& inner = after->before;
    if (height_of(inner) <= height_of(after->after)) {
      return joined(joined(before, element, inner), after->element, after->after);
    }
    return joined(joined(before, element, inner->before), inner->element,
                  joined(inner->after, after->element, after->after));
  }
  return joined(before, element, after);
}

Tree tree_of(std::span<const Value> elements) {
  if (elements.empty()) return nullptr;
  const size_t middle = elements.size() / 2;
  return joined(tree_of(elements.first(middle)), std::make_shared<const Value>(elements[middle]),
                tree_of(elements.subspan(middle + 1)));
}

const Element& element_at(const Tree& tree, int64_t index) {
  const int64_t own = size_of(tree->before);
  if (index == own) return tree->element;
  return index < own ? element_at(tree->before, index) : element_at(tree->after, index - own - 1);
}

/// A copy of `tree` with `element` inserted at `index`.
Tree with(const Tree& tree, int64_t index, const Element& element) {
  if (!tree) return joined(nullptr, element, nullptr);
  const int64_t own = size_of(tree->before);
  if (index <= own) return balanced(with(tree->before, index, element), tree->element, tree->after);
  return balanced(tree->before, tree->element, with(tree->after, index - own - 1, element));
}

Tree without(const Tree& tree, int64_t index) {
  const int64_t own = size_of(tree->before);
  if (index < own) return balanced(without(tree->before, index), tree->element, tree->after);
  if (index > own) return balanced(tree->before, tree->element, without(tree->after, index - own - 1));
  if (!tree->after) return tree->before;
  // The next element takes the place of the erased one.
  return balanced(tree->before, element_at(tree->after, 0), without(tree->after, 0));
}

void list(const Tree& tree, std::vector<Value>& elements) {
  if (!tree) return;
  list(tree->before, elements);
  elements.push_back(*tree->element);
  list(tree->after, elements);
}

}  // namespace

SharedList::SharedList(const Value& sequence)
    : root_(is_in(sequence) ? std::static_pointer_cast<Node>(sequence.tensor.storage()) : tree_of(sequence.items)) {}

Value SharedList::as_value() const {
  Value sequence(ValueKind::Sequence, {});
  if (!root_) return sequence;
  sequence.tensor = Tensor(DType::Undefined, {}, root_);
  sequence.items.push_back(at(0));
  return sequence;
}

int64_t SharedList::size() const { return size_of(root_); }
const Value& SharedList::at(int64_t index) const { return *element_at(root_, index); }

std::vector<Value> SharedList::elements() const {
  std::vector<Value> elements;
  elements.reserve(size());
  list(root_, elements);
  return elements;
}

SharedList SharedList::inserted(int64_t index, Value element) const {
  return SharedList(with(root_, index, std::make_shared<const Value>(std::move(element))));
}

SharedList SharedList::erased(int64_t index) const { return SharedList(without(root_, index)); }

}  // namespace jumar::hal::cpu
