#pragma once

#include "messages/values/size.hpp"

// How a Size that is not constant is stored: as a sum of terms, each a coefficient times a product of atoms.

namespace jumar {

/// No tensor has a larger size or more elements, so `min(size, INT64_MAX)` is provably `size`.
constexpr int64_t kMaxDimension = int64_t{1} << 48;

/// A factor that algebra does not look into.
struct Atom {
  enum class Kind : uint8_t { Dimension, Element, FloorDiv, Min, Max };
  Kind kind = Kind::Dimension;
  int symbol = 0;
  Size left;
  Size right;
};

struct Term {
  int64_t coefficient = 1;
  std::vector<Atom> factors;  // sorted
};

struct Polynomial {
  int64_t constant = 0;
  std::vector<Term> terms;  // sorted by their factors
  // Size's constructor works these out.
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t weight = 0;
};

/// How many atoms `size` has, counting repeats: the cost of evaluating it.
int64_t weight_of(const Size& size);

}  // namespace jumar
