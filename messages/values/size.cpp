#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "messages/values/fail.hpp"
#include "messages/values/polynomial.hpp"

namespace jumar {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

[[noreturn]] void overflow() { fail(ErrorCode::LimitExceeded, "a size overflows 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) overflow();
  return a;
}

int64_t checked_mul(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) overflow();
  return a;
}

/// Guards are checked after sizes that they protect may have been evaluated, so a zero divisor must not trap.
int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <class T>
int order(const T& a, const T& b) {
  if (a < b) return -1;
  return b < a ? 1 : 0;
}

int compare_atoms(const Atom& a, const Atom& b) {
  if (const int result = order(std::pair(a.kind, a.symbol), std::pair(b.kind, b.symbol))) return result;
  if (const int result = a.left.compare(b.left)) return result;
  return a.right.compare(b.right);
}

bool atom_less(const Atom& a, const Atom& b) { return compare_atoms(a, b) < 0; }

int compare_factors(const Term& a, const Term& b) {
  if (const int result = order(a.factors.size(), b.factors.size())) return result;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const int result = compare_atoms(a.factors[i], b.factors[i])) return result;
  }
  return 0;
}

/// A closed range. Its arithmetic saturates, and the ends of int64_t stand for infinity.
struct Range {
  int64_t lower;
  int64_t upper;
};

int64_t saturate(__int128 value) { return static_cast<int64_t>(std::clamp<__int128>(value, kLowest, kHighest)); }

Range operator+(Range a, Range b) {
  return {a.lower == kLowest || b.lower == kLowest ? kLowest : saturate(__int128{a.lower} + b.lower),
          a.upper == kHighest || b.upper == kHighest ? kHighest : saturate(__int128{a.upper} + b.upper)};
}

Range operator*(Range a, Range b) {
  auto times = [](int64_t x, int64_t y) {
    const bool infinite = x == kLowest || x == kHighest || y == kLowest || y == kHighest;
    return saturate(infinite ? __int128{order<int64_t>(x, 0) * order<int64_t>(y, 0)} * (__int128{1} << 64)
                             : __int128{x} * y);
  };
  const auto [lower, upper] =
      std::minmax({times(a.lower, b.lower), times(a.lower, b.upper), times(a.upper, b.lower), times(a.upper, b.upper)});
  return {lower, upper};
}

Range range_of(const Atom& atom) {
  const Range a{atom.left.lower_bound(), atom.left.upper_bound()};
  const Range b{atom.right.lower_bound(), atom.right.upper_bound()};
  switch (atom.kind) {
    case Atom::Kind::Dimension: return {0, kMaxDimension};
    case Atom::Kind::Min: return {std::min(a.lower, b.lower), std::min(a.upper, b.upper)};
    case Atom::Kind::Max: return {std::max(a.lower, b.lower), std::max(a.upper, b.upper)};
    case Atom::Kind::FloorDiv:
      if (b.lower == b.upper && b.lower > 0) {
        return {a.lower == kLowest ? kLowest : floor_divide(a.lower, b.lower),
                a.upper == kHighest ? kHighest : floor_divide(a.upper, b.lower)};
      }
      if (a.lower >= 0 && b.lower >= 0) return {0, a.upper};
      break;
    case Atom::Kind::Element: break;
  }
  return {kLowest, kHighest};
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols) {
  if (atom.kind == Atom::Kind::Dimension || atom.kind == Atom::Kind::Element) {
    JUMAR_ASSERT(static_cast<size_t>(atom.symbol) < symbols.size());
    return symbols[atom.symbol];
  }
  const int64_t a = atom.left.evaluate(symbols);
  const int64_t b = atom.right.evaluate(symbols);
  if (atom.kind == Atom::Kind::Min) return std::min(a, b);
  if (atom.kind == Atom::Kind::Max) return std::max(a, b);
  return floor_divide(a, b);
}

std::string atom_text(const Atom& atom, std::span<const std::string> names) {
  if (atom.kind == Atom::Kind::Dimension || atom.kind == Atom::Kind::Element) {
    return atom.symbol < names.size() ? names[atom.symbol] : fmt::format("s{}", atom.symbol);
  }
  const char* function = "div";
  if (atom.kind == Atom::Kind::Min) function = "min";
  if (atom.kind == Atom::Kind::Max) function = "max";
  return fmt::format("{}({},{})", function, atom.left.to_string(names), atom.right.to_string(names));
}

Size size_of(Atom atom) { return Size(Polynomial{.terms = {{1, {std::move(atom)}}}}); }

/// The terms, with the constant as one that has no factors.
std::vector<Term> all_terms(const Size& size) {
  Polynomial polynomial = size.polynomial();
  if (polynomial.constant != 0) polynomial.terms.insert(polynomial.terms.begin(), {polynomial.constant, {}});
  return std::move(polynomial.terms);
}

/// Whether a <= b for all symbols.
bool provably_at_most(const Size& a, const Size& b) {
  if (a.upper_bound() <= b.lower_bound()) return true;
  return !a.is_constant() && !b.is_constant() && (b - a).lower_bound() >= 0;
}

Size extreme(Atom::Kind kind, const Size& a, const Size& b) {
  if (provably_at_most(a, b)) return kind == Atom::Kind::Min ? a : b;
  if (provably_at_most(b, a)) return kind == Atom::Kind::Min ? b : a;
  return a.compare(b) < 0 ? size_of({kind, 0, a, b}) : size_of({kind, 0, b, a});
}

/// `a` is not constant, and `divisor` is above 1.
Size floor_div_by_constant(const Size& a, int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  int64_t common = divisor;
  for (Term& term : all_terms(a)) {
    if (term.factors.empty()) {
      whole.constant = floor_divide(term.coefficient, divisor);
      rest.constant = (term.coefficient % divisor + divisor) % divisor;
    } else if (term.coefficient % divisor == 0) {
      whole.terms.push_back({term.coefficient / divisor, std::move(term.factors)});
    } else {
      common = std::gcd(common, term.coefficient % divisor);
      rest.terms.push_back(std::move(term));
    }
  }
  if (rest.terms.empty()) return Size(std::move(whole));
  for (Term& term : rest.terms) term.coefficient /= common;
  rest.constant /= common;
  divisor /= common;
  // div(div(x, m) + c, n) is div(x + c m, m n), which keeps the sizes along a chain of strides flat.
  if (const Term& term = rest.terms[0]; rest.terms.size() == 1 && term.coefficient == 1 && term.factors.size() == 1) {
    const Atom& inner = term.factors[0];
    if (inner.kind == Atom::Kind::FloorDiv && inner.right.is_constant() && inner.right.value() > 0 &&
        inner.right.value() < kMaxDimension / divisor) {
      return Size(std::move(whole)) + floor_div(inner.left + inner.right * rest.constant, inner.right * divisor);
    }
  }
  return Size(std::move(whole)) + size_of({Atom::Kind::FloorDiv, 0, Size(std::move(rest)), divisor});
}

}  // namespace

Size::Size(Polynomial polynomial) : constant_(polynomial.constant) {
  std::ranges::sort(polynomial.terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> terms;
  for (Term& term : polynomial.terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!terms.empty() && compare_factors(terms.back(), term) == 0) {
      terms.back().coefficient = checked_add(terms.back().coefficient, term.coefficient);
    } else {
      terms.push_back(std::move(term));
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (terms.empty()) return;
  Range sum{constant_, constant_};
  int64_t weight = 0;
  for (const Term& term : terms) {
    Range range{term.coefficient, term.coefficient};
    for (const Atom& atom : term.factors) {
      range = range * range_of(atom);
      weight = saturate(__int128{weight} + 1 + weight_of(atom.left) + weight_of(atom.right));
    }
    sum = sum + range;
  }
  polynomial_ = std::make_shared<Polynomial>(Polynomial{constant_, std::move(terms), sum.lower, sum.upper, weight});
}

Size Size::symbol(int index, bool non_negative) {
  return size_of({non_negative ? Atom::Kind::Dimension : Atom::Kind::Element, index});
}

Polynomial Size::polynomial() const { return polynomial_ ? *polynomial_ : Polynomial{constant_}; }
int64_t Size::lower_bound() const { return polynomial_ ? polynomial_->lower : constant_; }
int64_t Size::upper_bound() const { return polynomial_ ? polynomial_->upper : constant_; }
int64_t Size::not_constant() const { fail(ErrorCode::Internal, "the size {} is not a constant", to_string()); }
int64_t weight_of(const Size& size) { return size.is_constant() ? 0 : size.polynomial().weight; }

std::optional<int> Size::as_symbol() const {
  if (!polynomial_ || constant_ != 0 || polynomial_->weight != 1 || polynomial_->terms[0].coefficient != 1) return {};
  return polynomial_->terms[0].factors[0].symbol;
}

int64_t Size::evaluate_polynomial(std::span<const int64_t> symbols) const {
  int64_t sum = constant_;
  for (const Term& term : polynomial_->terms) {
    int64_t value = term.coefficient;
    for (const Atom& atom : term.factors) value = checked_mul(value, evaluate_atom(atom, symbols));
    sum = checked_add(sum, value);
  }
  return sum;
}

int Size::compare(const Size& other) const {
  if (const int result = order(constant_, other.constant_)) return result;
  if (polynomial_ == other.polynomial_) return 0;
  if (!polynomial_ || !other.polynomial_) return polynomial_ ? 1 : -1;
  const auto& a = polynomial_->terms;
  const auto& b = other.polynomial_->terms;
  if (const int result = order(a.size(), b.size())) return result;
  for (size_t i = 0; i < a.size(); ++i) {
    if (const int result = order(a[i].coefficient, b[i].coefficient)) return result;
    if (const int result = compare_factors(a[i], b[i])) return result;
  }
  return 0;
}

std::optional<Size> Size::divided_exactly(const Size& divisor) const {
  if (divisor == 0) return {};
  if (divisor == 1) return *this;
  if (divisor == -1) return -*this;
  if (is_constant() && divisor.is_constant()) {
    return constant_ % divisor.constant_ == 0 ? std::optional<Size>(constant_ / divisor.constant_) : std::nullopt;
  }
  // Long division. Terms are ordered by degree and then by factors, so the last one leads.
  const Term lead = all_terms(divisor).back();
  Size quotient;
  for (Size rest = *this; rest != 0;) {
    const Term top = all_terms(rest).back();
    if (top.coefficient == kLowest || top.coefficient % lead.coefficient != 0 ||
        !std::ranges::includes(top.factors, lead.factors, atom_less)) {
      return {};
    }
    Term term{top.coefficient / lead.coefficient, {}};
    std::ranges::set_difference(top.factors, lead.factors, std::back_inserter(term.factors), atom_less);
    const Size part(Polynomial{.terms = {std::move(term)}});
    quotient += part;
    rest = rest - part * divisor;
  }
  return quotient;
}

std::string Size::to_string(std::span<const std::string> names) const {
  if (!polynomial_) return std::to_string(constant_);
  std::string text;
  for (const Term& term : polynomial_->terms) {
    if (term.coefficient > 0 && !text.empty()) text += '+';
    if (term.coefficient != 1) text += term.coefficient == -1 ? "-" : fmt::format("{}*", term.coefficient);
    for (const Atom& atom : term.factors) text += atom_text(atom, names) + '*';
    text.pop_back();
  }
  return constant_ == 0 ? text : fmt::format("{}{:+}", text, constant_);
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.constant_, b.constant_);
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Polynomial sum = a.polynomial();
  sum.constant = checked_add(a.constant_, b.constant_);
  if (b.polynomial_) sum.terms.insert(sum.terms.end(), b.polynomial_->terms.begin(), b.polynomial_->terms.end());
  return Size(std::move(sum));
}

Size operator-(const Size& a, const Size& b) { return a == b ? Size() : a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  Polynomial result;
  const std::vector<Term> right = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term& term = result.terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_less);
    }
  }
  return Size(std::move(result));
}

Size floor_div(const Size& a, const Size& b) {
  if (b == 0) fail(ErrorCode::InvalidModel, "a size is divided by zero");
  if (a.is_constant() && b.is_constant()) return floor_divide(a.value(), b.value());
  if (auto quotient = a.divided_exactly(b)) return *quotient;
  if (!b.is_constant()) return size_of({Atom::Kind::FloorDiv, 0, a, b});
  return b.value() > 0 ? floor_div_by_constant(a, b.value()) : floor_div(-a, -b);
}

Size ceil_div(const Size& a, const Size& b) {
  if (!a.is_constant() && b.is_constant() && b.value() > 0 && b.value() < kMaxDimension) return floor_div(a + b - 1, b);
  return -floor_div(-a, b);
}

Size floor_mod(const Size& a, const Size& b) { return a - floor_div(a, b) * b; }
Size min(const Size& a, const Size& b) { return extreme(Atom::Kind::Min, a, b); }
Size max(const Size& a, const Size& b) { return extreme(Atom::Kind::Max, a, b); }

Size product(std::span<const Size> sizes) {
  // The constants are multiplied apart from the rest, because that needs no allocation.
  Size constant = 1;
  Size symbolic = 1;
  for (const Size& size : sizes) {
    if (size.is_constant()) {
      constant *= size;
    } else {
      symbolic *= size;
    }
  }
  return constant * symbolic;
}

Shape shape_of(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

Dims evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Dims dims(shape.size());
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = shape[i].evaluate(symbols);
  return dims;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

std::string to_string(const Shape& shape, std::span<const std::string> names) {
  std::string text;
  for (const Size& size : shape) text += (text.empty() ? "" : ",") + size.to_string(names);
  return '[' + text + ']';
}

}  // namespace jumar
