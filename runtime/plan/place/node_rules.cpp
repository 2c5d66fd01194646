#include "runtime/plan/place/node_rules.hpp"

#include <algorithm>
#include <set>

namespace jumar {

NodeRules::NodeRules(const CompileOptions& options, const std::vector<Origin>& origins)
    : options_(options), origins_(origins), by_origin_(origins.size()), is_endpoint_(origins.size()) {
  std::set<std::string_view> endpoints;
  for (const auto& [name, node] : options.nodes) {
    if (!node.after.empty()) endpoints.insert(name);
    endpoints.insert(node.after.begin(), node.after.end());
  }
  for (size_t origin = 0; origin < origins.size(); ++origin) {
    const auto found = options.nodes.find(origins[origin].name);
    if (found != options.nodes.end()) by_origin_[origin] = &found->second;
    is_endpoint_[origin] = endpoints.contains(origins[origin].name);
  }
}

const NodeOptions& NodeRules::of(std::span<const int> origins) const {
  for (const int origin : origins) {
    if (by_origin_[origin]) return *by_origin_[origin];
  }
  return defaults_;
}

bool NodeRules::pinned_to_fp32(std::span<const int> origins) const {
  return std::ranges::any_of(origins, [&](int origin) { return by_origin_[origin] && by_origin_[origin]->fp32; });
}

int NodeRules::control_endpoint(std::span<const int> origins) const {
  const auto found = std::ranges::find_if(origins, [&](int origin) { return is_endpoint_[origin]; });
  return found == origins.end() ? -1 : *found;
}

std::vector<std::pair<int, int>> NodeRules::control_edges(std::span<const std::span<const int>> items) const {
  std::map<std::string_view, std::vector<int>> items_of;
  for (int item = 0; item < std::ssize(items); ++item) {
    for (const int origin : items[item]) {
      if (is_endpoint_[origin]) items_of[origins_[origin].name].push_back(item);
    }
  }
  std::vector<std::pair<int, int>> edges;
  for (const auto& [name, node] : options_.nodes) {
    for (const std::string& source : node.after) {
      const std::vector<int>& firsts = items_of[source];
      for (const int second : items_of[name]) {
        // Work that both nodes share cannot wait for itself.
        if (std::ranges::binary_search(firsts, second)) continue;
        for (const int first : firsts) edges.emplace_back(first, second);
      }
    }
  }
  return edges;
}

const std::string& NodeRules::batch_label(int origin) const {
  const NodeOptions* node = by_origin_[origin];
  return node && !node->batch_label.empty() ? node->batch_label : options_.batch_label;
}

std::vector<std::string> NodeRules::names(std::span<const int> origins) const {
  std::vector<std::string> names;
  for (const int origin : origins) names.push_back(origins_[origin].name);
  return names;
}

std::string NodeRules::describe(std::span<const int> origins) const {
  if (origins.empty()) return "a node";
  const Origin& origin = origins_[origins.front()];
  return "node '" + origin.name + "' (" + origin.op_type + ")";
}

}  // namespace jumar
