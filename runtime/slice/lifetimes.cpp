#include "runtime/slice/lifetimes.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/slice/reads.hpp"

namespace jumar {

using frontend::kAbsent;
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

std::vector<int> Lifetimes::crossing(int place) const {
  std::vector<int> values;
  for (int value = 0; value < std::ssize(made_); ++value) {
    if (!is_constant_[value] && made_[value] < place && place <= last_[value]) values.push_back(value);
  }
  return values;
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
  std::vector<bool> needed(graph_.values.size());
  for (const int output : outputs) needed[output] = true;
  auto stage = std::make_shared<SourceGraph>();
  for (int index = end(); index-- > 0;) {
    const SourceNode& node = graph_.nodes[index];
    bool wanted = !constant_nodes_[index] && from <= index && index < to;
    for_each_write(node, [&](int value) { wanted |= constant_nodes_[index] && needed[value]; });
    if (!wanted) continue;
    for_each_read(node, [&](int value) { needed[value] = true; });
    stage->nodes.push_back(node);
  }
  std::ranges::reverse(stage->nodes);

  std::vector<int> renamed(graph_.values.size(), kAbsent);
  const auto rename = [&](int& value) {
    if (renamed[value] == kAbsent) {
      renamed[value] = static_cast<int>(stage->values.size());
      stage->values.push_back(graph_.values[value]);
      // Only a model's inputs are held to their declared types.
      if (made_[value] >= 0) stage->values.back().type = {};
    }
    value = renamed[value];
  };
  std::ranges::for_each(stage->inputs = inputs, rename);
  for (SourceNode& node : stage->nodes) {
    for_each_read(node, rename);
    for_each_write(node, rename);
  }
  std::ranges::for_each(stage->outputs = outputs, rename);
  return stage;
}

}  // namespace jumar
