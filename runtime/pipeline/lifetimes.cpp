#include "runtime/pipeline/lifetimes.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "runtime/slice/reads.hpp"

namespace jumar {

using frontend::SourceGraph;
using frontend::SourceNode;

bool is_collective(const SourceNode& node) { return node.op->domain == "jumar" && node.op->definition; }

Lifetimes::Lifetimes(const SourceGraph& graph, std::vector<bool> is_constant)
    : graph_(graph), is_constant_(std::move(is_constant)), made_(graph.values.size(), -1), last_(last_reads(graph)) {
  for (size_t value = 0; value < graph.values.size(); ++value)
    is_constant_[value] = is_constant_[value] || graph.values[value].constant;
  for (int index = 0; index < end(); ++index) {
    const SourceNode& node = graph.nodes[index];
    bool constant = !is_collective(node);
    for_each_read(node, [&](int value) { constant &= is_constant_[value]; });
    for_each_write(node, [&](int value) { constant &= is_constant_[value]; });
    for_each_write(node, [&](int value) {
      made_[value] = index;
      is_constant_[value] = constant;
    });
    constant_nodes_.push_back(constant);
  }
}

std::vector<int> Lifetimes::crossing(int from, std::vector<int> inputs, int to) const {
  for (int index = from; index < to; ++index) {
    for_each_write(graph_.nodes[index], [&](int value) { inputs.push_back(value); });
  }
  std::erase_if(inputs, [&](int value) { return is_constant_[value] || last_[value] < to; });
  return inputs;
}

std::vector<double> Lifetimes::traffic(const std::vector<double>& bytes) const {
  std::vector<double> change(end() + 2);
  for (size_t value = 0; value < made_.size(); ++value) {
    if (is_constant_[value] || last_[value] <= made_[value]) continue;
    change[made_[value] + 1] += bytes[value];
    change[last_[value] + 1] -= bytes[value];
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return change;
}

SourcePtr Lifetimes::stage(int from, int to, const std::vector<int>& inputs, const std::vector<int>& outputs) const {
  std::set<int> chosen;
  std::vector<int> needed = outputs;
  const auto choose = [&](int index) {
    if (chosen.insert(index).second) for_each_read(graph_.nodes[index], [&](int value) { needed.push_back(value); });
  };
  for (int index = from; index < to; ++index) {
    if (!constant_nodes_[index]) choose(index);
  }
  while (!needed.empty()) {
    const int maker = made_[needed.back()];
    needed.pop_back();
    if (maker >= 0 && constant_nodes_[maker]) choose(maker);
  }
  auto stage = std::make_shared<SourceGraph>();
  for (const int index : chosen) stage->nodes.push_back(graph_.nodes[index]);

  std::unordered_map<int, int> renamed;
  const auto rename = [&](int& value) {
    const auto [entry, is_new] = renamed.try_emplace(value, static_cast<int>(stage->values.size()));
    if (is_new) {
      stage->values.push_back(graph_.values[value]);
      // Only a model's inputs are held to their declared types.
      if (made_[value] >= 0) stage->values.back().type = {};
    }
    value = entry->second;
  };
  stage->inputs = inputs;
  std::ranges::for_each(stage->inputs, rename);
  for (SourceNode& node : stage->nodes) {
    for_each_read(node, rename);
    for_each_write(node, rename);
  }
  stage->outputs = outputs;
  std::ranges::for_each(stage->outputs, rename);
  return stage;
}

}  // namespace jumar
