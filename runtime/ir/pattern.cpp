#include "runtime/ir/pattern.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"

namespace jumar::pattern {

/// A value matches if it passes `test` and fits the lists below, of which at most one is not empty.
struct Pattern::Definition {
  Test test;                          // empty to pass every value
  std::vector<Pattern> alternatives;  // the value matches one of these
  std::vector<Pattern> both;          // the value matches the first of these two, and then the second
  std::vector<Pattern> operands;      // the producer's inputs match these
  bool commutes = false;
};

namespace {

constexpr size_t kMaxOperands = 4;

/// How far, relatively, a constant may be from its exact value once an exporter has printed or stored it.
double rounding_error_of(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 0x1p-8;
    case DType::F16: return 0x1p-11;
    case DType::F64: return 1e-15;
    default: return 1e-6;
  }
}

Pattern define(Pattern::Definition definition) {
  JUMAR_ASSERT(definition.operands.size() <= kMaxOperands);
  return Pattern(std::make_shared<const Pattern::Definition>(std::move(definition)));
}

bool is_16_bit_float(Var x) { return is_float(x.dtype()) && bits_of(x.dtype()) == 16; }

std::optional<double> number_in(Var x) {
  if (!x.constant() || element_count(x.constant()->shape()) != 1) return std::nullopt;
  const std::optional<double> value = ops::uniform_value(x);
  if (value && std::isnan(*value)) return std::nullopt;
  return value;
}

}  // namespace

/// A depth-first search that backtracks over alternatives and operand orders.
class Matcher {
 public:
  /// A value that still has to match a pattern. The goals form a list on the call stack.
  struct Goal {
    const Pattern* pattern = nullptr;
    Var value;
    const Goal* next = nullptr;
  };

  Matcher(Match& match, const Condition& condition) : match_(match), condition_(condition) {}

  /// Whether `goal` and all the goals after it can be met. On failure, the bindings are left as they were.
  bool solve(const Goal* goal) {
    if (!goal) return !condition_ || condition_(match_);
    if (const Var bound = match_[*goal->pattern]) return bound.id == goal->value.id && solve(goal->next);
    const Pattern::Definition& definition = goal->pattern->definition();
    if (definition.test && !definition.test(goal->value)) return false;

    match_.bind(*goal->pattern, goal->value);
    if (solve_parts(definition, *goal)) return true;
    match_.bindings_.pop_back();
    return false;
  }

 private:
  bool solve_parts(const Pattern::Definition& definition, const Goal& goal) {
    if (!definition.alternatives.empty()) {
      return std::ranges::any_of(definition.alternatives, [&](const Pattern& alternative) {
        const Goal choice{&alternative, goal.value, goal.next};
        return solve(&choice);
      });
    }
    if (!definition.both.empty()) {
      const Goal second{&definition.both.back(), goal.value, goal.next};
      const Goal first{&definition.both.front(), goal.value, &second};
      return solve(&first);
    }
    const size_t count = definition.operands.size();
    if (count == 0) return solve(goal.next);
    const Node* producer = goal.value.producer();
    if (!producer || producer->inputs.size() < count) return false;

    std::array<Goal, kMaxOperands> operands;
    for (size_t i = 0; i < count; ++i) {
      operands[i] = {&definition.operands[i], goal.value.operand(i), i + 1 < count ? &operands[i + 1] : goal.next};
    }
    if (solve(operands.data())) return true;
    if (!definition.commutes) return false;
    std::swap(operands[0].value, operands[1].value);
    return solve(operands.data());
  }

  Match& match_;
  const Condition& condition_;
};

Pattern Pattern::where(Test test) const { return define({.both = {*this, define({std::move(test)})}}); }

Pattern any() { return define({}); }

Pattern constant() {
  return define({[](Var x) { return x.constant() != nullptr; }});
}

Pattern number() {
  return define({[](Var x) { return number_in(x).has_value(); }});
}

Pattern number(double value) {
  return define({[value](Var x) { return number_in(x) == value; }});
}

Pattern about(double value) {
  return define({[value](Var x) {
    const std::optional<double> actual = number_in(x);
    return actual && std::abs(*actual - value) <= rounding_error_of(x.dtype()) * std::abs(value);
  }});
}

Pattern either(std::vector<Pattern> alternatives) { return define({.alternatives = std::move(alternatives)}); }

Pattern produced(Pattern::Test test, std::vector<Pattern> operands) {
  return define({.test = std::move(test), .operands = std::move(operands)});
}

Pattern unary(UnaryOp op, Pattern x) {
  const auto is_op = [op](Var y) { return y.made_by<Unary>() && y.made_by<Unary>()->op == op; };
  return produced(is_op, {std::move(x)});
}

Pattern binary(BinaryOp op, Pattern a, Pattern b) {
  const auto is_op = [op](Var y) { return y.made_by<Binary>() && y.made_by<Binary>()->op == op; };
  const bool commutes = op == BinaryOp::Add || op == BinaryOp::Mul || op == BinaryOp::Min || op == BinaryOp::Max;
  return define({.test = is_op, .operands = {std::move(a), std::move(b)}, .commutes = commutes});
}

Pattern widening(Pattern x) {
  return op<Cast>({std::move(x)}).where([](Var y) { return y.dtype() == DType::F32 && is_16_bit_float(y.operand(0)); });
}

Pattern rounding(Pattern x) {
  return op<Cast>({std::move(x)}).where([](Var y) { return is_16_bit_float(y) && y.operand(0).dtype() == DType::F32; });
}

Var Match::operator[](const Pattern& part) const {
  const auto found = std::ranges::find(bindings_, &part.definition(), &Binding::part);
  return found == bindings_.end() ? Var() : found->value;
}

double Match::number(const Pattern& part, double otherwise) const {
  const Var value = (*this)[part];
  return value ? number_in(value).value() : otherwise;
}

std::vector<Var> Match::computed() const {
  std::vector<Var> values;
  for (const Binding& binding : bindings_) {
    if (!binding.part->operands.empty()) values.push_back(binding.value);
  }
  return values;
}

std::optional<Match> match(const Pattern& pattern, Var value, const Condition& condition, Match given) {
  const Matcher::Goal goal{&pattern, value};
  if (!Matcher(given, condition).solve(&goal)) return std::nullopt;
  return given;
}

Var replace(const Pattern& pattern, Var value, const std::function<Var(const Match&)>& build) {
  Var replacement;
  match(pattern, value, [&](const Match& found) {
    replacement = build(found);
    return static_cast<bool>(replacement);
  });
  return replacement;
}

}  // namespace jumar::pattern
