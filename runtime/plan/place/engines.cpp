#include "runtime/plan/place/engines.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "messages/values/fail.hpp"
#include "runtime/plan/place/operations.hpp"

namespace jumar {
namespace {

using hal::EngineRole;

/// On one stream, a task follows every other reader of an input that the partition made, so most can overwrite theirs.
void work_in_place(const ScheduledPartition& partition, TaskEditor& editor) {
  for (const int task : partition.tasks) editor.allow_in_place(task);
}

/// A device must issue its collectives one at a time, and in the order in which its peers do.
void serialise_collectives(TaskEditor& editor, std::string_view engine) {
  int previous = -1;
  for (int task = 0; task < editor.size(); ++task) {
    if (editor.engine(task) != engine) continue;
    if (previous >= 0) editor.order(previous, task);
    previous = task;
  }
}

Engine built_in(const hal::EngineInfo& info) {
  Engine engine{info.name, info.rank, info.side() == Side::Host, info.skip, info.attach, info.independent};
  if (info.role == EngineRole::Host || info.role == EngineRole::Vector) engine.partition_hook = work_in_place;
  if (info.role == EngineRole::Collective) {
    engine.graph_hook = [name = info.name](TaskEditor& editor) { serialise_collectives(editor, name); };
  }
  return engine;
}

bool is_built_in(const hal::Profile& profile, std::string_view name) { return profile.find_engine(name) != nullptr; }

}  // namespace

Engines::Engines(const Target& target) : target_(target), has_device_(!target.profile->is_host()) {
  std::vector<hal::EngineInfo> own = target.profile->engines;
  // Several devices with the host's profile run collectives between them too.
  if (!has_device_)
    own.push_back({.name = "collective", .role = EngineRole::Collective, .rank = 2, .independent = true});
  for (const hal::EngineInfo& info : own) engines_.push_back(built_in(info));
  for (const Engine& engine : target.extensions.engines) {
    if (engine.name.empty() || find(engine.name) >= 0 || engine.streams < 1) {
      fail(ErrorCode::InvalidArgument, "engine '{}' needs a name of its own and at least one stream", engine.name);
    }
    if (engine.run && !engine.on_host) {
      fail(ErrorCode::InvalidArgument, "engine '{}' has kernels of its own, so it must set on_host", engine.name);
    }
    engines_.push_back(engine);
  }
  std::ranges::stable_sort(engines_, {}, &Engine::rank);
  for (const hal::EngineInfo& info : own) roles_.emplace(info.role, find(info.name));
  host_ = with_role(EngineRole::Host);
  local_ = with_role(EngineRole::View);
  if (host_ < 0 || local_ < 0) fail(ErrorCode::InvalidArgument, "a profile needs the engines 'host' and 'local'");
  // Without an NPU, the host does the main work, and has no other engine's stream to join.
  if (!has_device_) {
    engines_[host_].skip = false;
    engines_[host_].attach = false;
  }
}

Engines Engines::within_loop(Side side) const {
  Engines engines = *this;
  engines.loop_side_ = side;
  return engines;
}

int Engines::find(std::string_view name) const {
  const auto found = std::ranges::find(engines_, name, &Engine::name);
  return found == engines_.end() ? -1 : static_cast<int>(found - engines_.begin());
}

int Engines::with_role(EngineRole role) const {
  const auto found = roles_.find(role);
  return found == roles_.end() ? -1 : found->second;
}

bool Engines::answers_to(int engine, std::string_view name) const {
  return !name.empty() && (engines_[engine].name == name || engines_[engine].composite == name);
}

int Engines::leader(int engine) const {
  const std::string& composite = engines_[engine].composite;
  if (composite.empty()) return engine;
  return static_cast<int>(std::ranges::find(engines_, composite, &Engine::composite) - engines_.begin());
}

std::string_view Engines::quick_refusal(int engine, const Op& op) const {
  if (engine == local_) return "it takes only views that need no task";
  const bool collective = std::holds_alternative<Collective>(op);
  if (loop_side_ && collective) return "a loop's body runs no collectives";
  if (!may_use(side(engine))) return loop_side_ == Side::Host ? "the loop is on the host" : "the loop is on the device";
  if (engines_[engine].run && !has_fixed_attributes(op)) return "an engine's own kernel cannot be told its parameters";
  if (collective != (engine == with_role(EngineRole::Collective))) {
    return collective ? "it runs no collectives" : "it runs only collectives";
  }
  return {};
}

bool Engines::needs_question(int engine) const { return side(engine) == Side::Device || engines_[engine].refusal; }

std::string Engines::device_refusal(int engine, const Kernel& bound) const {
  const std::string& name = engines_[engine].name;
  return target_.refusal ? target_.refusal(name, bound) : hal::refusal(profile(), name, bound);
}

std::string Engines::answer(int engine, const Kernel& bound) const {
  const Engine& asked = engines_[engine];
  if (is_built_in(profile(), asked.name)) return device_refusal(engine, bound);
  std::string reason;
  if (asked.refusal) {
    call_extension("the support check of engine", asked.name, [&] { reason = asked.refusal(operation_of(bound, {})); });
  }
  if (!reason.empty() || side(engine) == Side::Host) return reason;
  for (int other = 0; other < size(); ++other) {
    const bool runs_on_device = side(other) == Side::Device && is_built_in(profile(), engines_[other].name);
    if (runs_on_device && device_refusal(other, bound).empty()) return {};
  }
  return "the device has no kernel for it";
}

hal::Cost Engines::cost(int engine, const Kernel& bound) const {
  hal::Cost cost = hal::kernel_cost(profile(), side(engine), bound);
  const Engine& asked = engines_[engine];
  if (asked.cost) {
    call_extension("the cost model of engine", asked.name, [&] {
      cost.us = asked.cost(operation_of(bound, {}));
      if (!(cost.us >= 0 && cost.us < 1e15)) fail(ErrorCode::InvalidArgument, "{} is not a duration", cost.us);
    });
  }
  return cost;
}

void call_extension(std::string_view what, std::string_view name, const std::function<void()>& call) {
  try {
    call();
  } catch (...) {
    throw current_error().within(fmt::format("{} '{}' failed", what, name));
  }
}

}  // namespace jumar
