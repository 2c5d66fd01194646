#pragma once

#include <functional>
#include <optional>

#include "runtime/ir/builder.hpp"

// Patterns describe the primitives that compute a value. Every rewrite uses them to find its work:
//
//   static const Pattern x = any();
//   static const Pattern silu = x * unary(UnaryOp::Sigmoid, x);
//   if (const std::optional<Match> found = match(silu, y)) use((*found)[x]);
//
// A pattern that appears twice, as `x` does, must match the same value both times. Patterns never change once they are
// made, so keep them in statics and share them between threads.

namespace jumar::pattern {

class Pattern {
 public:
  using Test = std::function<bool(Var)>;
  struct Definition;

  explicit Pattern(std::shared_ptr<const Definition> definition) : definition_(std::move(definition)) {}

  /// Matches what this pattern does, if the value then passes `test` too.
  Pattern where(Test test) const;

  const Definition& definition() const { return *definition_; }

 private:
  std::shared_ptr<const Definition> definition_;
};

/// Matches any value.
Pattern any();
/// Matches any constant.
Pattern constant();
/// Matches a constant of one element that is not NaN.
Pattern number();
/// Matches a constant of one element that equals `value`.
Pattern number(double value);
/// Matches a constant of one element that equals `value` within the rounding of its type.
Pattern about(double value);
/// Matches the first of `alternatives` that lets the whole match succeed.
Pattern either(std::vector<Pattern> alternatives);

/// Matches a value that passes `test` and whose producer's first inputs match `operands`.
Pattern produced(Pattern::Test test, std::vector<Pattern> operands);
/// Matches the result of a `Primitive` whose first inputs match `operands`.
template <class Primitive>
Pattern op(std::vector<Pattern> operands) {
  return produced([](Var x) { return x.made_by<Primitive>() != nullptr; }, std::move(operands));
}
Pattern unary(UnaryOp op, Pattern x);
/// Add, Mul, Min and Max match their operands in either order.
Pattern binary(BinaryOp op, Pattern a, Pattern b);

/// These match a cast of a 16-bit float to F32, and one from F32 to a 16-bit float.
Pattern widening(Pattern x);
Pattern rounding(Pattern x);
/// These match the same, or `x` with no cast. Lowerings compute much of a 16-bit model's work in F32.
inline Pattern maybe_widened(const Pattern& x) { return either({widening(x), x}); }
inline Pattern maybe_rounded(const Pattern& x) { return either({rounding(x), x}); }

inline Pattern operator+(Pattern a, Pattern b) { return binary(BinaryOp::Add, std::move(a), std::move(b)); }
inline Pattern operator-(Pattern a, Pattern b) { return binary(BinaryOp::Sub, std::move(a), std::move(b)); }
inline Pattern operator*(Pattern a, Pattern b) { return binary(BinaryOp::Mul, std::move(a), std::move(b)); }
inline Pattern operator/(Pattern a, Pattern b) { return binary(BinaryOp::Div, std::move(a), std::move(b)); }

/// The value that each part of a pattern matched.
class Match {
 public:
  /// Null if `part` lies in an alternative that was not taken.
  Var operator[](const Pattern& part) const;
  /// The value of a part made with `number` or `about`, or `otherwise` if it lies in an alternative that was not taken.
  double number(const Pattern& part, double otherwise = 0) const;
  /// The results of all the primitives that the pattern names.
  std::vector<Var> computed() const;

  /// Fixes what `part` must match, before matching starts.
  void bind(const Pattern& part, Var value) { bindings_.push_back({&part.definition(), value}); }

 private:
  friend class Matcher;
  struct Binding {
    const Pattern::Definition* part;
    Var value;
  };
  std::vector<Binding> bindings_;
};

/// A condition on a whole match. If it fails, the search goes on to other alternatives and operand orders.
using Condition = std::function<bool(const Match&)>;

/// The first way in which `value` matches `pattern` and meets `condition`. Parts may be bound already in `given`.
std::optional<Match> match(const Pattern& pattern, Var value, const Condition& condition = {}, Match given = {});

/// Calls `build` for each way in which `value` matches `pattern`, until it returns a value. Null if it never does.
Var replace(const Pattern& pattern, Var value, const std::function<Var(const Match&)>& build);

}  // namespace jumar::pattern
