#include <algorithm>
#include <numeric>

#include "messages/plan/tile_program.hpp"
#include "messages/values/fail.hpp"

namespace jumar {
namespace {

/// For each instruction, one member of its weakly connected component.
std::vector<int> components_of(const LoopNest& nest) {
  std::vector<int> parent(nest.instructions.size());
  std::iota(parent.begin(), parent.end(), 0);
  auto find = [&](int member) {
    while (parent[member] != member) {
      parent[member] = parent[parent[member]];  // shortens the path for later searches
      member = parent[member];
    }
    return member;
  };
  for (int i = 0; i < parent.size(); ++i) {
    for (const int source : nest.instructions[i].arguments) parent[find(source)] = find(i);
    for (const int source : nest.instructions[i].after) parent[find(source)] = find(i);
  }
  for (int i = 0; i < parent.size(); ++i) parent[i] = find(i);
  return parent;
}

std::vector<int> without_consumers(const LoopNest& nest) {
  std::vector<int> roots(nest.instructions.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const Instruction& instruction : nest.instructions) {
    for (const int argument : instruction.arguments) roots[argument] = -1;
  }
  std::erase(roots, -1);
  return roots;
}

/// Sizes each axis by the group's own repeats, and leaves an axis that the group does not use with size 1.
void refresh_axes(LoopNest& group) {
  for (size_t index = 0; index < group.axes.size(); ++index) {
    LoopAxis& axis = group.axes[index];
    bool walked = false;
    bool collapsed = false;  // some result does not vary along the axis
    for (const Instruction& instruction : group.instructions) {
      const Access& access = instruction.access;
      if (instruction.as<Instruction::Fold>()) {
        collapsed = true;
        walked |= axis.reduced;
      } else if (instruction.has_access() && access.strides[index] != 0) {
        walked = true;
        if (!access.repeats.empty()) axis.size = access.repeats[index];
      } else if (instruction.as<Instruction::Store>()) {
        collapsed = true;
      }
    }
    if (!walked) axis.size = 1;
    axis.reduced &= collapsed;
  }
  for (Instruction& instruction : group.instructions) instruction.access.repeats.clear();
}

}  // namespace

std::vector<LoopNest> schedule_groups(const LoopNest& nest, std::span<const int> roots) {
  const std::vector<int> component = components_of(nest);
  const std::vector<int> default_roots = without_consumers(nest);
  std::vector<LoopNest> groups;
  std::vector<int> group_of(component.size(), -1);
  for (const int root : roots.empty() ? default_roots : roots) {
    if (root < 0 || root >= component.size()) fail(ErrorCode::InvalidArgument, "there is no root %{}", root);
    if (group_of[component[root]] >= 0) continue;
    group_of[component[root]] = static_cast<int>(groups.size());
    groups.push_back({nest.axes, {}});
  }
  std::vector<int> renumbered(component.size());
  for (size_t i = 0; i < component.size(); ++i) {
    Instruction instruction = nest.instructions[i];
    if (group_of[component[i]] < 0) {
      fail(ErrorCode::InvalidArgument, "%{} ({}) is left over: it is connected to none of the roots", i,
           name_of(instruction));
    }
    for (int& argument : instruction.arguments) argument = renumbered[argument];
    for (int& earlier : instruction.after) earlier = renumbered[earlier];
    std::vector<Instruction>& code = groups[group_of[component[i]]].instructions;
    renumbered[i] = static_cast<int>(code.size());
    code.push_back(std::move(instruction));
  }
  for (LoopNest& group : groups) {
    refresh_axes(group);
    merge_axes(group);
  }
  return groups;
}

}  // namespace jumar
