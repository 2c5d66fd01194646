#include "hal/cpu/host/forest_sweep.hpp"

#include <array>

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/host/forest_sweep.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "hal/cpu/simd/dispatch.hpp"

#ifndef JUMAR_SWEEP_FUNCTIONS
#define JUMAR_SWEEP_FUNCTIONS
namespace jumar::hal::cpu {

struct SweepFunctions {
  /// Adds to `sums`[targets, kSweepRows] the votes for `keys`[columns, kSweepRows].
  void (*add_votes)(const SweepTables<BorrowedList>& tables, const int32_t* keys, double* sums);
  int64_t lanes;
};

}  // namespace jumar::hal::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Four vectors of rows share each branch's loads, and hide each other's latency.
constexpr int kVectors = 4;
using Integers = hn::CappedTag<int32_t, kSweepRows / kVectors>;

/// Finds the leaves of kVectors vectors of rows.
HWY_INLINE void find_leaves(std::span<const SweepBranch> branches, const int32_t* keys, int32_t* leaves) {
  const Integers d;
  const size_t lanes = hn::Lanes(d);
  auto at0 = hn::Zero(d);
  auto at1 = hn::Zero(d);
  auto at2 = hn::Zero(d);
  auto at3 = hn::Zero(d);
  for (const SweepBranch& branch : branches) {
    const int32_t* column = keys + branch.column * kSweepRows;
    const auto start = hn::Set(d, branch.start);
    const auto limit = hn::Set(d, branch.limit);
    const auto first_leaf = hn::Set(d, branch.first_leaf);
    const auto right_leaf = hn::Set(d, branch.right_leaf);
    const auto test = [&](auto at, size_t vector) HWY_ATTR {
      const auto goes_right = hn::Gt(hn::Sub(hn::LoadU(d, column + vector * lanes), start), limit);
      return hn::IfThenElse(hn::And(goes_right, hn::Eq(at, first_leaf)), right_leaf, at);
    };
    at0 = test(at0, 0);
    at1 = test(at1, 1);
    at2 = test(at2, 2);
    at3 = test(at3, 3);
  }
  hn::StoreU(at0, d, leaves);
  hn::StoreU(at1, d, leaves + lanes);
  hn::StoreU(at2, d, leaves + 2 * lanes);
  hn::StoreU(at3, d, leaves + 3 * lanes);
}

void add_votes(const SweepTables<BorrowedList>& tables, const int32_t* keys, double* sums) {
  const size_t rows_at_once = kVectors * hn::Lanes(Integers());
  const SweepBranch* next_branch = tables.branches.data();
  HWY_ALIGN std::array<int32_t, kSweepRows> leaves{};
  for (const SweepStep& step : tables.steps) {
    if (step.branches != SweepStep::kSameTree) {
      for (size_t row = 0; row < kSweepRows; row += rows_at_once) {
        find_leaves({next_branch, next_branch + step.branches}, keys + row, leaves.data() + row);
      }
      next_branch += step.branches;
    }
    const double* HWY_RESTRICT weights = tables.weights.data() + step.first_weight;
    double* HWY_RESTRICT target_sums = sums + step.target * kSweepRows;
#pragma GCC unroll 8
    for (int row = 0; row < kSweepRows; ++row) target_sums[row] += weights[leaves[row]];
  }
}

}  // namespace

static SweepFunctions exported() { return {add_votes, static_cast<int64_t>(hn::Lanes(Integers()))}; }

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

int64_t sweep_lanes() { return JUMAR_BEST_VERSION().lanes; }

void sweep(const SweepTables<BorrowedList>& tables, const SweepRows& rows, SweepScratch& scratch) {
  // A short block's spare rows keep old keys, and their sums are not read.
  scratch.keys.resize(rows.features.size() * kSweepRows);
  int32_t* keys = scratch.keys.data();
  for (const int32_t feature : rows.features) {
    for (int64_t row = 0; row < rows.count; ++row) {
      keys[row] = static_cast<int32_t>(sweep_key(rows.values[row * rows.width + feature]));
    }
    keys += kSweepRows;
  }
  scratch.sums.assign(rows.targets * kSweepRows, 0);
  JUMAR_BEST_VERSION().add_votes(tables, scratch.keys.data(), scratch.sums.data());
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t target = 0; target < rows.targets; ++target) {
      rows.scores[row * rows.targets + target] = scratch.sums[target * kSweepRows + row];
    }
  }
}

}  // namespace jumar::hal::cpu
#endif
