#include "hal/cpu/host/forest.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <cmath>
#include <limits>

#include "hal/cpu/host/forest_sweep.hpp"
#include "hal/cpu/host/host.hpp"

namespace jumar::hal::cpu {
namespace {

/// This many trees are walked together, so that their loads from memory overlap.
constexpr int kWalks = 10;
/// This many rows visit a group of trees while it is in the cache.
constexpr int64_t kRowBlock = 64;
/// A block has fewer rows if their ranks would be more than this many.
constexpr int64_t kMostRanks = 32 << 10;
/// It stands for NaN, which has many ranks.
constexpr int64_t kMissingRank = std::numeric_limits<int64_t>::min();
/// The operations in one row's walk down one tree.
constexpr double kWalkCost = 32;
constexpr size_t kFeatureTable = 4;
constexpr size_t kFirstSweepTable = 5;
constexpr int64_t kMinSweptRows = 4;

/// Writes the ranks of those features of `count` rows, and returns whether any is missing.
template <class T>
bool rank_rows(const T* rows, int64_t count, int64_t width, std::span<const int32_t> features, int64_t* ranks) {
  bool any_missing = false;
  for (int64_t row = 0; row < count; ++row) {
    for (const int32_t feature : features) {
      const T value = rows[row * width + feature];
      *ranks++ = std::isnan(value) ? kMissingRank : forest_rank(value);
      any_missing |= std::isnan(value);
    }
  }
  return any_missing;
}

template <bool kMayBeMissing>
[[gnu::always_inline]] inline uint32_t child_of(const ForestNode& node, const int64_t* ranks) {
  const int64_t rank = ranks[node.feature];
  size_t outcome = static_cast<uint64_t>(rank) - static_cast<uint64_t>(node.start) <= node.extent;
  if constexpr (kMayBeMissing) outcome += ForestNode::kMissing * size_t{rank == kMissingRank};
  return node.next[outcome];
}

/// Moves each of the nodes in `at` down its tree, two steps at a time, until none moves. The loop over them has no
/// branch.
template <bool kMayBeMissing>
[[gnu::noinline]] void walk_to_leaves(const ForestNode* nodes, const int64_t* ranks, uint32_t (&at)[kWalks]) {
  for (uint32_t moved = 1; moved != 0;) {
    moved = 0;
#pragma GCC unroll 16
    for (uint32_t& index : at) index = child_of<kMayBeMissing>(nodes[index], ranks);
#pragma GCC unroll 16
    for (uint32_t& index : at) {
      const uint32_t child = child_of<kMayBeMissing>(nodes[index], ranks);
      moved |= index ^ child;
      index = child;
    }
  }
}

void add_votes(const ForestNode& leaf, const ForestVote* votes, ForestAggregate aggregate, double* scores) {
  const ForestVote* end = votes + leaf.start + leaf.extent;
  for (const ForestVote* vote = votes + leaf.start; vote != end; ++vote) {
    double& score = scores[vote->target];
    if (aggregate == ForestAggregate::Min) {
      score = std::fmin(score, vote->weight);
    } else if (aggregate == ForestAggregate::Max) {
      score = std::fmax(score, vote->weight);
    } else {
      score += vote->weight;
    }
  }
}

void walk_forest(const Operands& io) {
  const Tensor x = io.input(0);
  const auto* nodes = data_of<ForestNode>(io.input(1));
  const std::span roots = io.input(2).values<int32_t>();
  const auto* votes = data_of<ForestVote>(io.input(3));
  const Tensor y = io.output(0);
  const auto aggregate = static_cast<ForestAggregate>(io.integer("aggregate"));
  const bool extreme = aggregate == ForestAggregate::Min || aggregate == ForestAggregate::Max;
  const std::span<const int32_t> features = io.input(kFeatureTable).values<int32_t>();
  const int64_t width = x.shape()[1];
  const int64_t block_rows = std::clamp<int64_t>(kMostRanks / std::ssize(features), 1, kRowBlock);
  const int64_t targets = y.shape()[1];
  const int64_t trees = std::ssize(roots);

  io.for_ranges(x.shape()[0], kWalkCost * trees, [&](int64_t begin, int64_t end) {
    const std::span scores = y.values<double>().subspan(begin * targets, (end - begin) * targets);
    // For a minimum or a maximum, NaN stands for no vote so far: fmin and fmax ignore it.
    std::ranges::fill(scores, extreme ? std::numeric_limits<double>::quiet_NaN() : 0);
    boost::container::small_vector<int64_t, 256> ranks(std::min(block_rows, end - begin) * features.size(),
                                                       boost::container::default_init);
    for (int64_t block = begin; block < end; block += block_rows) {
      const int64_t rows = std::min(block_rows, end - block);
      const bool any_missing = x.dtype() == DType::F32
                                   ? rank_rows(data_of<float>(x) + block * width, rows, width, features, ranks.data())
                                   : rank_rows(data_of<double>(x) + block * width, rows, width, features, ranks.data());
      const auto walk = any_missing ? walk_to_leaves<true> : walk_to_leaves<false>;
      for (int64_t tree = 0; tree < trees; tree += kWalks) {
        io.poll();
        const int64_t walks = std::min<int64_t>(kWalks, trees - tree);
        for (int64_t row = 0; row < rows; ++row) {
          // Spare walks repeat the first tree, and their votes are not counted.
          uint32_t at[kWalks];
          for (int i = 0; i < kWalks; ++i) at[i] = roots[tree + (i < walks ? i : 0)];
          walk(nodes, ranks.data() + row * features.size(), at);
          double* row_scores = data_of<double>(y) + (block + row) * targets;
          for (int i = 0; i < walks; ++i) add_votes(nodes[at[i]], votes, aggregate, row_scores);
        }
      }
    }
    for (double& score : scores) {
      if (extreme && std::isnan(score)) score = 0;
    }
  });
}

template <class T>
std::span<const T> table_in(const Tensor& tensor) {
  return {data_of<T>(tensor), tensor.byte_size() / sizeof(T)};
}

/// Returns false, and does nothing, where walking is quicker.
bool try_to_sweep(const Operands& io) {
  if (io.input_count() <= kFirstSweepTable) return false;
  const Tensor x = io.input(0);
  const int64_t rows = x.shape()[0];
  if (rows < kMinSweptRows) return false;
  const SweepTables<BorrowedList> tables{table_in<SweepBranch>(io.input(kFirstSweepTable)),
                                         table_in<SweepStep>(io.input(kFirstSweepTable + 1)),
                                         table_in<double>(io.input(kFirstSweepTable + 2))};
  const int64_t blocks = (rows + kSweepRows - 1) / kSweepRows;
  const double block_cost = kSweepRows * (2.0 * tables.branches.size() / sweep_lanes() + tables.steps.size());
  if (block_cost * blocks > kWalkCost * io.input(2).size() * rows) return false;

  const Tensor y = io.output(0);
  const int64_t width = x.shape()[1];
  const int64_t targets = y.shape()[1];
  const std::span<const int32_t> features = io.input(kFeatureTable).values<int32_t>();
  io.for_ranges(blocks, block_cost, [&](int64_t begin, int64_t end) {
    SweepScratch scratch;
    for (int64_t first = begin * kSweepRows; first < end * kSweepRows; first += kSweepRows) {
      const int64_t count = std::min(kSweepRows, rows - first);
      sweep(tables,
            {data_of<float>(x) + first * width, count, width, features, data_of<double>(y) + first * targets, targets},
            scratch);
    }
  });
  return true;
}

void forest(const Operands& io) {
  if (!try_to_sweep(io)) walk_forest(io);
  if (static_cast<ForestAggregate>(io.integer("aggregate")) != ForestAggregate::Average) return;
  const int64_t trees = io.input(2).size();
  for (double& score : io.output(0).values<double>()) score /= std::max<int64_t>(trees, 1);
}

}  // namespace

HostKernels forest_kernels() { return {{"Forest", forest}}; }

}  // namespace jumar::hal::cpu
