#include "fallbacks.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace jumar::cli {
namespace {

/// Fall-backs are heavy if they take this share of all tasks' modelled time, and at least this long.
constexpr double kHeavyShare = 0.1;
constexpr double kHeavyUs = 100;
constexpr size_t kMostReasonsShown = 10;

/// The tasks that fell back for one reason.
struct Group {
  std::string reason;
  std::string first_node;
  size_t tasks = 0;
  double us = 0;
};

struct Summary {
  std::vector<Group> groups;  // the costliest first
  size_t tasks = 0;
  double us = 0;
  double copies_us = 0;  // between the host and the device, within the plan
  double all_tasks_us = 0;
};

Summary summarise(const Json& plan) {
  Summary summary;
  std::map<std::string, Group> by_reason;
  for (const Json& slice : plan.at("slices")) {
    for (const Json& task : slice.at("tasks")) {
      const double us = task.value("duration_us", 0.0);
      const std::string op = task.value("op", "");
      const std::string reason = task.value("fallback", "");
      summary.all_tasks_us += us;
      if (op == "CopyToHost" || op == "CopyToDevice") {
        summary.copies_us += us;
      } else if (!reason.empty()) {
        Group& group = by_reason.try_emplace(reason, Group{reason, abridged(task.at("nodes"))}).first->second;
        ++group.tasks;
        group.us += us;
        ++summary.tasks;
        summary.us += us;
      }
    }
  }
  for (auto& [reason, group] : by_reason) summary.groups.push_back(std::move(group));
  std::ranges::stable_sort(summary.groups, std::greater(), &Group::us);
  return summary;
}

}  // namespace

void print_fallbacks(const Json& plan) {
  const Summary summary = summarise(plan);
  if (summary.groups.empty()) return;
  print(fmt::format("fall-backs to the host: {}, modelled at {:.1f} us, and {:.1f} us of copies",
                    counted(summary.tasks, "task"), summary.us, summary.copies_us));
  const size_t shown = std::min(summary.groups.size(), kMostReasonsShown);
  for (const Group& group : std::span(summary.groups).first(shown)) {
    print(fmt::format("  {:>9.1f} us  {}, first for {}: {}", group.us, counted(group.tasks, "task"), group.first_node,
                      group.reason));
  }
  if (shown < summary.groups.size()) print("  and " + counted(summary.groups.size() - shown, "other reason"));
}

void warn_of_heavy_fallbacks(const GraphHandle& graph, const SessionOptions& options) {
  const auto is_host = [](const std::string& device) { return device == "cpu" || device == "sim"; };
  // Other nodes keep their plans to themselves.
  if (std::ranges::all_of(options.devices, is_host) || !options.nodes.empty()) return;
  const Summary summary = summarise(Json::parse(graph.explain()));
  const double us = summary.us + summary.copies_us;
  if (summary.us < kHeavyUs || us < kHeavyShare * summary.all_tasks_us) return;
  const Group& costliest = summary.groups.front();
  note(fmt::format(
      "warning: work that falls back to the host takes {:.0f}% of the modelled time. The costliest is that of "
      "{} ({}). `jumar explain` lists it all",
      100 * us / summary.all_tasks_us, costliest.first_node, costliest.reason));
}

}  // namespace jumar::cli
