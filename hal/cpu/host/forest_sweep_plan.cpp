#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "hal/cpu/host/forest_sweep.hpp"

namespace jumar::hal::cpu {
namespace {

/// A sweep's cost grows with a tree's branches, and a walk's only with its depth.
constexpr size_t kMaxMeanBranches = 256;
constexpr int kMaxDepth = 256;
/// A tree has a weight for each leaf and each target that it votes for, even where most are zero.
constexpr size_t kMaxWeightsPerVote = 16;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr uint32_t kMissingKey = 0;
constexpr uint32_t kHalfCircle = 0x80000000;

float float_of_rank(int64_t rank) {
  const auto magnitude = std::bit_cast<float>(static_cast<int32_t>(std::abs(rank)));
  return rank < 0 ? -magnitude : magnitude;
}

/// The keys from `first` up to `last`, wrapping around.
struct KeyRange {
  uint32_t first = 0;
  uint32_t last = 0;
};

/// The keys of the values that go to the node's kInside child. None if they are not one range.
std::optional<KeyRange> keys_inside(const ForestNode& node) {
  if (node.start == ForestNode::kNoRank) return std::nullopt;
  const float low = float_of_rank(node.start);
  const float high = float_of_rank(node.start + static_cast<int64_t>(node.extent));
  const int32_t if_missing = node.next[ForestNode::kMissing];
  const bool takes_missing = if_missing == node.next[ForestNode::kInside];
  if (!takes_missing) {
    if (if_missing != node.next[ForestNode::kOutside]) return std::nullopt;
    return KeyRange{sweep_key(low), sweep_key(high)};
  }
  if (low == -kInfinity) return KeyRange{kMissingKey, sweep_key(high)};
  if (high == kInfinity) return KeyRange{sweep_key(low), kMissingKey};
  return std::nullopt;
}

class SweepPlanner {
 public:
  SweepPlanner(std::span<const ForestNode> nodes, std::span<const ForestVote> votes, size_t trees)
      : nodes_(nodes),
        votes_(votes),
        // Nodes that have several parents are listed once for each, which could go on for ever.
        max_branches_(std::min(kMaxMeanBranches * trees, 4 * nodes.size())),
        max_weights_(std::min<size_t>(kMaxWeightsPerVote * (votes.size() + nodes.size()), INT32_MAX)) {}

  /// This and add_subtree() return false if the forest cannot be swept.
  bool add_tree(int32_t root) {
    const size_t first_branch = tables_.branches.size();
    leaves_.clear();
    if (!add_subtree(root, 0)) return false;

    std::map<int64_t, size_t> first_weights;  // by target
    for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      const ForestNode& node = nodes_[leaves_[leaf]];
      for (const ForestVote& vote : votes_.subspan(node.start, node.extent)) {
        const auto [entry, is_new] = first_weights.try_emplace(vote.target, tables_.weights.size());
        if (is_new) tables_.weights.resize(tables_.weights.size() + leaves_.size());
        if (tables_.weights.size() > max_weights_) return false;
        tables_.weights[entry->second + leaf] += vote.weight;
      }
    }
    if (first_weights.empty()) tables_.branches.resize(first_branch);
    auto branches = static_cast<int32_t>(tables_.branches.size() - first_branch);
    for (const auto& [target, first_weight] : first_weights) {
      tables_.steps.push_back({branches, static_cast<int32_t>(target), static_cast<int32_t>(first_weight)});
      branches = SweepStep::kSameTree;
    }
    return true;
  }

  SweepTables<OwnedList> take_tables() { return std::move(tables_); }

 private:
  bool add_subtree(int32_t index, int depth) {
    const ForestNode& node = nodes_[index];
    if (node.next[ForestNode::kInside] == index) {
      leaves_.push_back(index);
      return true;
    }
    const std::optional<KeyRange> inside = keys_inside(node);
    if (!inside || depth == kMaxDepth || ++visited_branches_ > max_branches_) return false;
    const size_t branch = tables_.branches.size();
    // Half a circle turns the comparison of unsigned distances into a signed one, which every instruction set has.
    tables_.branches.push_back({.column = static_cast<int32_t>(node.feature),
                                .start = static_cast<int32_t>(inside->first + kHalfCircle),
                                .limit = static_cast<int32_t>(inside->last - inside->first + kHalfCircle),
                                .first_leaf = static_cast<int32_t>(leaves_.size())});
    if (!add_subtree(node.next[ForestNode::kInside], depth + 1)) return false;
    tables_.branches[branch].right_leaf = static_cast<int32_t>(leaves_.size());
    return add_subtree(node.next[ForestNode::kOutside], depth + 1);
  }

  std::span<const ForestNode> nodes_;
  std::span<const ForestVote> votes_;
  size_t max_branches_;
  size_t max_weights_;
  size_t visited_branches_ = 0;
  SweepTables<OwnedList> tables_;
  std::vector<int32_t> leaves_;  // of the current tree
};

}  // namespace

std::optional<SweepTables<OwnedList>> plan_sweep(std::span<const ForestNode> nodes, std::span<const int32_t> roots,
                                                 std::span<const ForestVote> votes) {
  SweepPlanner planner(nodes, votes, roots.size());
  for (const int32_t root : roots) {
    if (!planner.add_tree(root)) return std::nullopt;
  }
  return planner.take_tables();
}

}  // namespace jumar::hal::cpu
