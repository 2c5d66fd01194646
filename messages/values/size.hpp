#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <jumar/tensor.hpp>

namespace jumar {

struct Polynomial;

/// An integer expression over symbols, kept in a canonical form so that `==` proves equality.
/// Arithmetic that overflows throws.
class Size {
 public:
  Size(int64_t value = 0) : constant_(value) {}
  explicit Size(Polynomial polynomial);
  /// A dimension is never negative; a symbol that stands for a tensor's element may be.
  static Size symbol(int index, bool non_negative = true);

  bool is_constant() const { return !polynomial_; }
  /// The value of a constant. Every size of a bound kernel is one.
  int64_t value() const { return polynomial_ ? not_constant() : constant_; }
  int64_t evaluate(std::span<const int64_t> symbols) const {
    return polynomial_ ? evaluate_polynomial(symbols) : constant_;
  }
  /// The index, where this is one bare symbol.
  std::optional<int> as_symbol() const;
  /// Bounds that hold for all values of the symbols; INT64_MIN and INT64_MAX stand for none.
  int64_t lower_bound() const;
  int64_t upper_bound() const;
  /// This over `divisor`, where that provably leaves no remainder.
  std::optional<Size> divided_exactly(const Size& divisor) const;
  /// Symbols without a name print as s0, s1, ...
  std::string to_string(std::span<const std::string> names = {}) const;
  Polynomial polynomial() const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  Size operator-() const { return Size() - *this; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

  /// True only where both are equal for all symbols. Symbols::equal decides the rest.
  bool operator==(const Size& other) const { return compare(other) == 0; }
  /// An arbitrary total order for maps and sorting. It says nothing of values.
  int compare(const Size& other) const;

 private:
  [[noreturn]] int64_t not_constant() const;
  int64_t evaluate_polynomial(std::span<const int64_t> symbols) const;

  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

Size floor_div(const Size& a, const Size& b);
Size ceil_div(const Size& a, const Size& b);
Size floor_mod(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);

using Shape = std::vector<Size>;

Size product(std::span<const Size> sizes);
Shape shape_of(std::span<const int64_t> dims);
Dims evaluate(const Shape& shape, std::span<const int64_t> symbols = {});
/// Row-major strides, in elements.
Shape strides_of(const Shape& shape);
/// Such as "[batch,3,2*s1]".
std::string to_string(const Shape& shape, std::span<const std::string> names = {});

}  // namespace jumar
