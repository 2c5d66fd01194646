#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "hal/cpu/host/forest_sweep.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/ml.hpp"

// Tree ensembles. Each of the three operators describes its trees in its own way, and all become one host kernel.

namespace jumar::frontend {
namespace {

using hal::cpu::ForestAggregate;
using hal::cpu::ForestNode;
using hal::cpu::ForestVote;

/// Numbered as in TreeEnsemble.
enum class Test : uint8_t { LessOrEqual, Less, GreaterOrEqual, Greater, Equal, NotEqual, Member };

float least_float_from(double bound) {
  const auto nearest = static_cast<float>(bound);
  return nearest < bound ? std::nextafter(nearest, std::numeric_limits<float>::infinity()) : nearest;
}

template <class T>
ForestNode node_testing(T low, T high) {
  if (!(low <= high)) return {.start = ForestNode::kNoRank};
  const int64_t start = hal::cpu::forest_rank(low);
  return {.start = start, .extent = static_cast<uint64_t>(hal::cpu::forest_rank(high)) - static_cast<uint64_t>(start)};
}

/// Builds the tables of the "Forest" kernel. Nodes may point ahead, to nodes that are set later.
class Forest {
 public:
  Forest(Context& node, size_t nodes, int64_t targets, ForestAggregate aggregate)
      : node_(node), x_(feature_rows(node)), targets_(targets), aggregate_(aggregate), nodes_(nodes) {
    require(targets > 0, "there must be a target or a class");
  }

  int32_t add_node() {
    nodes_.emplace_back();
    return static_cast<int32_t>(nodes_.size()) - 1;
  }
  void add_root(int32_t index) { roots_.push_back(index); }

  void set_branch(int32_t index, Test test, int64_t feature, double threshold, int32_t if_true, int32_t if_false,
                  int32_t if_missing) {
    require(feature >= 0 && feature < INT32_MAX, "feature {} is out of range", feature);
    require(if_true != index && if_false != index, "a tree has a cycle");
    features_ = std::max(features_, feature + 1);
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    // A strict test is the opposite of a closed one.
    const bool opposite = test == Test::Less || test == Test::Greater || test == Test::NotEqual;
    const double low = test == Test::LessOrEqual || test == Test::Greater ? -kInfinity : threshold;
    const double high = test == Test::GreaterOrEqual || test == Test::Less ? kInfinity : threshold;
    ForestNode& branch = nodes_[index];
    branch = compared_type() == DType::F32 ? node_testing(least_float_from(low), -least_float_from(-high))
                                           : node_testing(low, high);
    const auto [place, is_new] = places_.try_emplace(feature, read_features_.size());
    if (is_new) read_features_.push_back(static_cast<int32_t>(feature));
    branch.feature = place->second;
    branch.next[ForestNode::kInside] = opposite ? if_false : if_true;
    // With a threshold of NaN every value lies outside, and only NotEqual holds.
    const bool holds_outside = std::isnan(threshold) ? test == Test::NotEqual : opposite;
    branch.next[ForestNode::kOutside] = holds_outside ? if_true : if_false;
    branch.next[ForestNode::kMissing] = test == Test::NotEqual ? if_true : if_missing;
  }

  void set_leaf(int32_t index, std::span<const ForestVote> votes) {
    const size_t first = votes_.size();
    for (const ForestVote& vote : votes) {
      require(vote.target >= 0 && vote.target < targets_, "target {} is out of range", vote.target);
      if (vote.weight != 0 || !sums()) votes_.push_back(vote);
    }
    nodes_[index] = {static_cast<int64_t>(first), votes_.size() - first, 0, {index, index, index}};
  }

  /// The trees' combined votes for each row, as F64[N, targets].
  Var scores() const {
    refuse_cycles();
    require(node_.symbols().less_or_equal(features_, x_.dim(1)), "the trees read {} features", features_);
    auto table = [&](const auto& entries) {
      const auto bytes = std::as_bytes(std::span(entries));
      const DType unit = alignof(decltype(entries[0])) == sizeof(int64_t) ? DType::I64 : DType::I32;
      return node_.builder().constant(Tensor::copy_of(unit, {std::ssize(bytes) * 8 / bits_of(unit)}, bytes));
    };
    const Var x = ops::cast(x_, compared_type());
    std::vector<Var> inputs = {x, table(nodes_), table(roots_), table(votes_), table(read_features_)};
    const auto sweep = sums() && x.dtype() == DType::F32 ? hal::cpu::plan_sweep(nodes_, roots_, votes_) : std::nullopt;
    if (sweep && !sweep->branches.empty()) {
      inputs.insert(inputs.end(), {table(sweep->branches), table(sweep->steps), table(sweep->weights)});
    }
    return host_call(node_, "Forest", inputs, {DType::F64, {x.dim(0), targets_}},
                     {{"aggregate", static_cast<int64_t>(aggregate_)}});
  }

 private:
  DType compared_type() const { return is_float(x_.dtype()) ? working_type(x_) : DType::F64; }
  bool sums() const { return aggregate_ == ForestAggregate::Sum || aggregate_ == ForestAggregate::Average; }

  /// Removes nodes that have no parent, again and again. Any node that remains is part of a cycle, or below one.
  void refuse_cycles() const {
    std::vector<int32_t> parents(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const int32_t child : nodes_[i].next) {
        if (child != i) ++parents[child];  // a leaf leads to itself
      }
    }
    std::vector<int32_t> removed;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (parents[i] == 0) removed.push_back(static_cast<int32_t>(i));
    }
    for (size_t i = 0; i < removed.size(); ++i) {
      for (const int32_t child : nodes_[removed[i]].next) {
        if (child != removed[i] && --parents[child] == 0) removed.push_back(child);
      }
    }
    require(removed.size() == nodes_.size(), "a tree has a cycle");
  }

  Context& node_;
  Var x_;
  int64_t targets_;
  ForestAggregate aggregate_;
  int64_t features_ = 1;
  // A leaf reads the first feature.
  std::vector<int32_t> read_features_ = {0};
  boost::unordered_flat_map<int64_t, uint32_t> places_ = {{0, 0}};  // in that list, by feature
  std::vector<ForestNode> nodes_;
  std::vector<int32_t> roots_;
  std::vector<ForestVote> votes_;
};

/// An attribute that has an entry for each of `count` nodes or votes.
const Dims& column(Context& node, const std::string& name, size_t count) {
  const Dims& values = node.integers(name);
  require(values.size() == count, "{} must have {} entries, not {}", name, count, values.size());
  return values;
}

Tensor real_column(Context& node, const std::string& name, size_t count) {
  Tensor values = list_attribute(node, {name, name + "_as_tensor"});
  require(values.size() == count, "{} must have {} entries, not {}", name, count, values.size());
  return values;
}

Dims missing_goes_true(Context& node, size_t count) {
  node.ignore("nodes_hitrates");
  node.ignore("nodes_hitrates_as_tensor");
  const std::string name = "nodes_missing_value_tracks_true";
  return node.integers(name).empty() ? Dims(count) : column(node, name, count);
}

Test test_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(kNames, name);
  require(found != std::end(kNames), "the node mode '{}' is unknown", name);
  return static_cast<Test>(found - kNames);
}

/// The scores of TreeEnsembleRegressor or TreeEnsembleClassifier. The votes are in attributes that start with `prefix`.
Var listed_forest(Context& node, const std::string& prefix, int64_t targets, ForestAggregate aggregate) {
  const std::vector<std::string>& modes = node.texts("nodes_modes");
  const size_t count = modes.size();
  const Dims& trees = column(node, "nodes_treeids", count);
  const Dims& ids = column(node, "nodes_nodeids", count);
  boost::unordered_flat_map<std::pair<int64_t, int64_t>, int32_t> places;
  places.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    require(places.emplace(std::pair(trees[i], ids[i]), i).second, "tree {} has node {} twice", trees[i], ids[i]);
  }
  auto place_of = [&](int64_t tree, int64_t id) {
    const auto found = places.find(std::pair(tree, id));
    require(found != places.end(), "tree {} has no node {}", tree, id);
    return found->second;
  };

  const Dims& vote_targets = node.integers(prefix + "_ids");
  const Dims& vote_trees = column(node, prefix + "_treeids", vote_targets.size());
  const Dims& vote_nodes = column(node, prefix + "_nodeids", vote_targets.size());
  const Tensor weights = real_column(node, prefix + "_weights", vote_targets.size());
  // A counting sort puts each node's votes together, from its start up to the next node's.
  std::vector<int32_t> voters(vote_targets.size());
  std::vector<size_t> starts(count + 1);
  for (size_t i = 0; i < voters.size(); ++i) {
    voters[i] = place_of(vote_trees[i], vote_nodes[i]);
    ++starts[voters[i]];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<ForestVote> votes(voters.size());
  for (size_t i = voters.size(); i-- > 0;) {
    const size_t slot = --starts[voters[i]];
    votes[slot] = {weights.number_at(i), vote_targets[i]};
  }

  const Dims& features = column(node, "nodes_featureids", count);
  const Dims& if_true = column(node, "nodes_truenodeids", count);
  const Dims& if_false = column(node, "nodes_falsenodeids", count);
  const Dims missing = missing_goes_true(node, count);
  const Tensor thresholds = real_column(node, "nodes_values", count);
  Forest forest(node, count, targets, aggregate);
  std::vector<bool> is_child(count);
  for (int32_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") {
      forest.set_leaf(i, std::span(votes).subspan(starts[i], starts[i + 1] - starts[i]));
      continue;
    }
    const int32_t yes = place_of(trees[i], if_true[i]);
    const int32_t no = place_of(trees[i], if_false[i]);
    is_child[yes] = true;
    is_child[no] = true;
    forest.set_branch(i, test_named(modes[i]), features[i], thresholds.number_at(i), yes, no, missing[i] ? yes : no);
  }
  std::set<int64_t> rooted;
  for (int32_t i = 0; i < count; ++i) {
    if (!is_child[i] && rooted.insert(trees[i]).second) forest.add_root(i);
  }
  return forest.scores();
}

Var base_values(Context& node) { return list_constant(node, {"base_values", "base_values_as_tensor"}, DType::F64); }

Var tree_regressor(Context& node) {
  constexpr ForestAggregate kAggregates[] = {ForestAggregate::Sum, ForestAggregate::Average, ForestAggregate::Min,
                                             ForestAggregate::Max};
  const ForestAggregate aggregate = kAggregates[node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
  const Var scores = plus(listed_forest(node, "target", node.integer("n_targets", 1), aggregate), base_values(node));
  return transformed(node, post_transform_of(node), ops::cast(scores, DType::F32));
}

/// Five float32 weights of 0.1 add up to a little more than 0.5 in float64. Rounding the sum to the weights' type makes
/// such a vote a tie again, which the first class wins.
Var as_exact_as_weights(Var scores, const Tensor& weights) {
  return weights.dtype() == DType::F32 ? ops::cast(scores, DType::F32) : scores;
}

std::vector<Var> tree_classifier(Context& node) {
  const Tensor labels = list_attribute(node, {"classlabels_int64s", "classlabels_strings"});
  Var scores = listed_forest(node, "class", labels.size(), ForestAggregate::Sum);
  const Var base = base_values(node);
  const Dims& voted = node.integers("class_ids");
  const Tensor weights = real_column(node, "class_weights", voted.size());
  const bool votes_for_one_class = !voted.empty() && std::ranges::count(voted, voted[0]) == std::ssize(voted);
  if (labels.size() != 2 || !votes_for_one_class) {
    scores = as_exact_as_weights(plus(scores, base), weights);
    return classify(node, labels, scores, scores);
  }
  // With two classes, converters store only the second one's score: a probability, or a margin around zero.
  const Var second_base = base ? ops::slice(base, 0, base.dim(0) - 1, 1) : base;
  const Var second = as_exact_as_weights(plus(ops::slice(scores, 1, voted[0], 1), second_base), weights);
  const PostTransform transform = post_transform_of(node);
  bool is_probability = transform == PostTransform::None || transform == PostTransform::Probit;
  for (int64_t i = 0; i < weights.size(); ++i) is_probability &= weights.number_at(i) >= 0;
  scores = ops::concat({is_probability ? 1.0 - second : -second, second}, 1);
  return classify(node, labels, scores, scores);
}

Var tree_ensemble(Context& node) {
  const Dims& features = node.integers("nodes_featureids");
  const auto branches = static_cast<int32_t>(features.size());
  const Dims& targets = node.integers("leaf_targetids");
  const int64_t aggregate = node.integer("aggregate_function", 1);
  const int64_t transform = node.integer("post_transform", 0);
  require(aggregate >= 0 && aggregate <= 3 && transform >= 0 && transform <= 4,
          "aggregate_function or post_transform is out of range");
  Forest forest(node, branches + targets.size(), node.integer("n_targets", 1), static_cast<ForestAggregate>(aggregate));
  const Tensor weights = real_column(node, "leaf_weights", targets.size());
  for (size_t i = 0; i < targets.size(); ++i) forest.set_leaf(branches + i, {{{weights.number_at(i), targets[i]}}});

  auto place_of = [&](int64_t index, bool is_leaf) {
    require(index >= 0 && index < (is_leaf ? std::ssize(targets) : branches), "there is no node or leaf {}", index);
    return static_cast<int32_t>(is_leaf ? branches + index : index);
  };
  const Dims& if_true = column(node, "nodes_truenodeids", branches);
  const Dims& if_false = column(node, "nodes_falsenodeids", branches);
  const Dims& true_is_leaf = column(node, "nodes_trueleafs", branches);
  const Dims& false_is_leaf = column(node, "nodes_falseleafs", branches);
  const Dims missing = missing_goes_true(node, branches);
  const Tensor modes = real_column(node, "nodes_modes", branches);
  const Tensor thresholds = real_column(node, "nodes_splits", branches);
  const Tensor members = list_attribute(node, {"membership_values"});
  int64_t member = 0;
  for (int32_t i = 0; i < branches; ++i) {
    const int32_t yes = place_of(if_true[i], true_is_leaf[i]);
    const int32_t no = place_of(if_false[i], false_is_leaf[i]);
    const int64_t mode = modes.integer_at(i);
    require(mode >= 0 && mode <= static_cast<int>(Test::Member), "the node mode {} is unknown", mode);
    const auto test = static_cast<Test>(mode);
    if (test != Test::Member) {
      forest.set_branch(i, test, features[i], thresholds.number_at(i), yes, no, missing[i] ? yes : no);
      continue;
    }
    // A set is a chain of tests for equality. NaN ends its list, and no value equals that.
    for (int32_t link = i; link != no;) {
      require(member < members.size(), "membership_values must end each set with NaN");
      const double value = members.number_at(member++);
      const int32_t next = std::isnan(value) ? no : forest.add_node();
      forest.set_branch(link, Test::Equal, features[i], value, yes, next, missing[i] ? yes : no);
      link = next;
    }
  }
  for (const int64_t root : node.integers("tree_roots")) forest.add_root(place_of(root, false));
  return ops::cast(transformed(node, static_cast<PostTransform>(transform), forest.scores()), node.input(0).dtype());
}

}  // namespace

void add_ml_trees(Registry& registry) {
  registry.add("ai.onnx.ml.TreeEnsemble", 5, tree_ensemble);
  registry.add("ai.onnx.ml.TreeEnsembleClassifier", 1, tree_classifier, "The first class wins a tied vote.");
  registry.add("ai.onnx.ml.TreeEnsembleRegressor", 1, tree_regressor);
}

}  // namespace jumar::frontend
