#pragma once

#include <set>

#include "messages/values/polynomial.hpp"

namespace jumar {

/// The indices of the symbols that `size` depends on.
inline std::set<int> symbols_in(const Size& size) {
  std::set<int> symbols;
  if (size.is_constant()) return symbols;
  const Polynomial polynomial = size.polynomial();
  for (const Term& term : polynomial.terms) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::Dimension || atom.kind == Atom::Kind::Element) symbols.insert(atom.symbol);
      symbols.merge(symbols_in(atom.left));
      symbols.merge(symbols_in(atom.right));
    }
  }
  return symbols;
}

}  // namespace jumar
