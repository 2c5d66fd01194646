#include "runtime/passes/offload/halves.hpp"

#include "runtime/ir/ops.hpp"

namespace jumar::offloading {

// A slice of a transposed value is a single View of what was transposed, so the whole may have to be built again.
Var whole_of(Var first, Var second, bool interleaved) {
  const auto* front = first.made_by<View>();
  const auto* back = second.made_by<View>();
  if (!front || !back || first.rank() == 0) return {};
  const Size& half = first.dim(-1);
  const int axis = front->source.back();
  const bool are_alike = first.operand(0).id == second.operand(0).id && first.shape() == second.shape() &&
                         front->source == back->source && front->step == back->step;
  if (!are_alike || axis < 0 || !half.is_constant() || half.value() < 2) return {};

  View whole = *front;
  int64_t& step = whole.step.back();
  if (interleaved && step % 2 != 0) return {};
  if (interleaved) step /= 2;
  std::vector<Size> second_start = whole.start;
  second_start[axis] += interleaved ? Size(step) : half * step;
  if (second_start != back->start) return {};

  Shape shape = first.shape();
  shape.back() = 2 * half;
  return ops::view(first.operand(0), std::move(whole), std::move(shape));
}

}  // namespace jumar::offloading
