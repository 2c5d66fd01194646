#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "hal/cpu/host/forest.hpp"

// A second way through a forest, for many rows of float32 and small trees. A walk takes one row down one path. A sweep
// tests every branch of a tree, for a whole vector of rows at once, and has no load that depends on the data.
//
// Leaves are numbered from left to right, and each row starts at leaf 0. Branches are tested in preorder. A row that is
// at a branch's first leaf has reached that branch, and if it goes right it moves to the right side's first leaf.

namespace jumar::hal::cpu {

/// Values are compared as keys: integers in the order of the floats, on a circle where NaN lies between the two
/// infinities. So one range of keys can say where missing values go too.
struct SweepBranch {
  int32_t column = 0;  // in the forest's list of features
  int32_t start = 0;   // a row goes right if its key minus this, wrapped around, is more than `limit`
  int32_t limit = 0;
  int32_t first_leaf = 0;
  int32_t right_leaf = 0;
};

/// What one tree adds to one target. A tree's further targets follow it, and have no branches of their own.
struct SweepStep {
  int32_t branches = 0;  // how many of the next branches to test first; kSameTree keeps the rows' leaves
  int32_t target = 0;
  int32_t first_weight = 0;  // one weight for each leaf

  static constexpr int32_t kSameTree = -1;
};

template <template <class> class List>
struct SweepTables {
  List<SweepBranch> branches;
  List<SweepStep> steps;
  List<double> weights;
};

template <class T>
using OwnedList = std::vector<T>;
template <class T>
using BorrowedList = std::span<const T>;

/// The tables for summing a forest's votes. None if its trees are so large that walks are quicker, or if a split is
/// not one range of keys. The trees must have no cycle.
std::optional<SweepTables<OwnedList>> plan_sweep(std::span<const ForestNode> nodes, std::span<const int32_t> roots,
                                                 std::span<const ForestVote> votes);

/// The most rows that sweep() takes.
constexpr int64_t kSweepRows = 64;

struct SweepRows {
  const float* values;  // [count, width]
  int64_t count;
  int64_t width;
  std::span<const int32_t> features;
  double* scores;  // [count, targets], which it overwrites
  int64_t targets;
};

/// Keeps its working memory from one block of rows to the next.
struct SweepScratch {
  std::vector<int32_t> keys;
  std::vector<double> sums;
};

void sweep(const SweepTables<BorrowedList>& tables, const SweepRows& rows, SweepScratch& scratch);

/// The number of 32-bit lanes in the vectors that sweep() uses on this CPU.
int64_t sweep_lanes();

/// The key of a value.
inline uint32_t sweep_key(float value) {
  constexpr uint32_t kSign = 0x80000000;
  if (value != value) return 0;
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);  // the sum turns -0 into 0
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

}  // namespace jumar::hal::cpu
