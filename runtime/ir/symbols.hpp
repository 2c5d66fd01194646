#pragma once

#include <set>
#include <string>
#include <vector>

#include "messages/values/size.hpp"

namespace jumar {

/// A fact about sizes that a plan relies on.
struct Guard {
  enum class Relation : uint8_t { Zero, NonZero, NonNegative };
  Size expression;
  Relation relation = Relation::Zero;

  bool holds(std::span<const int64_t> symbols) const;
  std::string describe(std::span<const std::string> names) const;
};

/// The symbols of one compilation. Each has a hint, its value in the request that is being compiled. A question that
/// algebra cannot settle is answered from the hints, and the answer becomes a guard. Each guard narrows the sizes that
/// a plan serves, so ask only what the result depends on; a choice that affects speed alone reads hint().
class Symbols {
 public:
  Size add(std::string name, int64_t hint, bool non_negative = true);

  int64_t hint(const Size& size) const { return size.evaluate(hints_); }
  Dims hint(const Shape& shape) const { return evaluate(shape, hints_); }

  bool equal(const Size& a, const Size& b);
  bool less(const Size& a, const Size& b);
  bool less_or_equal(const Size& a, const Size& b) { return !less(b, a); }
  /// The hint, under a guard that pins it.
  int64_t pin(const Size& size);

  const std::vector<int64_t>& hints() const { return hints_; }
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Guard>& guards() const { return guards_; }

 private:
  struct GuardOrder {
    bool operator()(const Guard& a, const Guard& b) const;
  };
  void record(Size expression, Guard::Relation relation);

  std::vector<int64_t> hints_;
  std::vector<std::string> names_;
  std::vector<Guard> guards_;
  std::set<Guard, GuardOrder> recorded_;
};

}  // namespace jumar
