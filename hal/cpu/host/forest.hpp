#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

// A tree ensemble as the "Forest" kernel reads it. Its lowering builds the tables as constants, and checks them.
//   (x[N, F] in F32 or F64, nodes, I32 roots[trees], votes, I32 features) -> F64[N, targets]
// `features` lists the columns of x that the trees read.
// The three tables of forest_sweep.hpp may follow, where x is F32 and the votes are summed or averaged.

namespace jumar::hal::cpu {

/// An integer that orders as the float or double does, and is quicker to compare. Both zeros give 0, and
/// NaN lies beyond the infinities.
template <class T>
constexpr int64_t forest_rank(T value) {
  using Bits = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;
  const int64_t bits = std::bit_cast<Bits>(value);
  const int64_t sign = bits >> 63;  // all ones or all zeros, so that it negates without a branch
  return ((bits & std::numeric_limits<Bits>::max()) ^ sign) - sign;
}

/// Every kind of split is a test for a closed interval, so a walk needs no branch. A leaf leads only to itself.
struct ForestNode {
  enum Outcome : uint8_t { kOutside, kInside, kMissing };

  /// The start of an interval that holds no number.
  static constexpr int64_t kNoRank = std::numeric_limits<int64_t>::max();

  /// The interval is the ranks of x's type from `start` to `start + extent`. A leaf has `extent` votes from `start`.
  int64_t start = 0;
  uint64_t extent = 0;
  uint32_t feature = 0;  // a place in the list of features
  int32_t next[3] = {};  // the node to go to, by Outcome
};

struct ForestVote {
  double weight = 0;
  int64_t target = 0;
};

/// The "aggregate" attribute, numbered as in TreeEnsemble. A target that gets no vote is 0.
enum class ForestAggregate : uint8_t { Average, Sum, Min, Max };

}  // namespace jumar::hal::cpu
