#include "runtime/ir/symbols.hpp"

#include "messages/values/polynomial.hpp"

namespace jumar {

bool Guard::holds(std::span<const int64_t> symbols) const {
  const int64_t value = expression.evaluate(symbols);
  if (relation == Relation::Zero) return value == 0;
  if (relation == Relation::NonZero) return value != 0;
  return value >= 0;
}

std::string Guard::describe(std::span<const std::string> names) const {
  // Negative terms go to the right, so that "a-b == 0" reads "a == b".
  Polynomial right = (-expression).polynomial();
  right.constant = std::max<int64_t>(right.constant, 0);
  std::erase_if(right.terms, [](const Term& term) { return term.coefficient < 0; });
  const Size right_side(std::move(right));
  const char* sign = " >= ";
  if (relation == Relation::Zero) sign = " == ";
  if (relation == Relation::NonZero) sign = " != ";
  return (expression + right_side).to_string(names) + sign + right_side.to_string(names);
}

Size Symbols::add(std::string name, int64_t hint, bool non_negative) {
  hints_.push_back(hint);
  names_.push_back(std::move(name));
  return Size::symbol(static_cast<int>(hints_.size()) - 1, non_negative);
}

bool Symbols::equal(const Size& a, const Size& b) {
  if (a == b) return true;
  if (a.upper_bound() < b.lower_bound() || b.upper_bound() < a.lower_bound()) return false;
  const bool answer = hint(a) == hint(b);
  record(a - b, answer ? Guard::Relation::Zero : Guard::Relation::NonZero);
  return answer;
}

bool Symbols::less(const Size& a, const Size& b) {
  if (a.upper_bound() < b.lower_bound()) return true;
  if (a.lower_bound() >= b.upper_bound()) return false;
  const bool answer = hint(a) < hint(b);
  record(answer ? b - a - 1 : a - b, Guard::Relation::NonNegative);
  return answer;
}

int64_t Symbols::pin(const Size& size) {
  const int64_t value = hint(size);
  equal(size, value);
  return value;
}

bool Symbols::GuardOrder::operator()(const Guard& a, const Guard& b) const {
  return a.relation != b.relation ? a.relation < b.relation : a.expression.compare(b.expression) < 0;
}

void Symbols::record(Size expression, Guard::Relation relation) {
  const bool always_holds =
      expression.is_constant() || (relation == Guard::Relation::NonNegative && expression.lower_bound() >= 0) ||
      (relation == Guard::Relation::NonZero && (expression.lower_bound() > 0 || expression.upper_bound() < 0));
  if (always_holds) return;
  const Guard guard{std::move(expression), relation};
  if (recorded_.insert(guard).second) guards_.push_back(guard);
}

}  // namespace jumar
