#include "actors/device/device_actor.hpp"

#include <atomic>
#include <map>
#include <unordered_set>

#include "actors/core/background.hpp"
#include "actors/core/ready_queue.hpp"
#include "actors/device/stream_actor.hpp"
#include "hal/device/binding.hpp"
#include "runtime/slice/remainder.hpp"

namespace jumar::actors {
namespace {

// A device that needs more resets than this within the window is given up.
constexpr size_t kMaxResets = 3;
constexpr std::chrono::seconds kResetWindow{60};

using PlanCounter = std::shared_ptr<std::atomic<int>>;

/// Frees the model's own copy of each weight that the loaded plan has replaced. Packing a weight does that too, but a
/// plan may have found its weights packed already.
void release_sources(const Region& region, const CompiledSlice& slice) {
  std::unordered_set<const Constant*> read_later;
  for (const Continuation& next : slice.routing.next) {
    for (const SharedGraph& graph : graphs_shared_by(next.region)) {
      if (graph->key == region.key) return;  // later slices go on reading this very region
    }
    for (const frontend::SourceValue& value : next.region.graph->values) read_later.insert(value.constant.get());
  }
  for (const frontend::SourceValue& value : region.graph->values) {
    if (value.constant && !read_later.contains(value.constant.get())) value.constant->release();
  }
}

/// The plan counts in `counter` until its last holder lets go of it.
std::shared_ptr<hal::LoadedPlan> load_plan(const std::shared_ptr<hal::Device>& device, const PlanToLoad& plan,
                                           const PlanCounter& counter) {
  auto loaded = std::make_unique<hal::LoadedPlan>(device, std::shared_ptr<const Plan>(plan.slice, &plan.slice->plan));
  release_sources(plan.region, *plan.slice);
  ++*counter;
  const auto unload = [counter](const hal::LoadedPlan* unused) {
    delete unused;
    --*counter;
  };
  return {loaded.release(), unload};
}

class DeviceActor final : public Actor {
 public:
  DeviceActor(int index, std::shared_ptr<DeviceSlot> slot) : index_(index), slot_(std::move(slot)) {}

 private:
  struct WantedLease {
    Address graph;
    fb::LeaseFields fields;
  };
  struct GrantedLease {
    Address graph;
    Addresses streams;
    int epoch = 0;
  };

  void receive(Message& message) override {
    switch (message.kind()) {
      case fb::Body::Load: load(message); break;
      case fb::Body::Lease: queue_lease(message); break;
      case fb::Body::Release: take_back(message.body<fb::Release>().lease()); break;
      case fb::Body::Leave: forget(message.sender); break;
      case fb::Body::DeviceFault: reset(message.body<fb::DeviceFault>()); break;
      case fb::Body::DeviceOpened: opened(error_in(message.body<fb::DeviceOpened>())); break;
      case fb::Body::InspectDevices: answer<fb::InspectDevices>(message.sender, {}, std::vector{status()}); break;
      case fb::Body::Trim: trim(message.sender); break;
      case fb::Body::Stop: return stop();
      default: unexpected(message);
    }
    grant_leases();
  }

  // ---- Plans

  void load(Message& message) {
    if (resetting_) {
      loads_after_reset_.push_back(std::move(message));
      return;
    }
    const Address& graph = message.sender;
    if (std::ranges::find(graphs_, graph) == graphs_.end()) graphs_.push_back(graph);

    const fb::LoadFields load = message.fields<fb::Load>();
    const fb::LoadedFields loaded{
        .device = index_, .epoch = epoch_, .ticket = load.ticket, .bind = load.bind, .outcome = outcome_of(failure_)};
    if (failure_ || load.epoch != epoch_) {
      tell(graph, Message::of<fb::Loaded>(loaded, {}));
      return;
    }
    auto work = [load, plan = std::move(message.payload<fb::Load>()), device = slot_->current(),
                 counter = loaded_plans_](JobResult<fb::Loaded>& result) {
      if (load.bind) {
        JUMAR_ASSERT(plan.loaded);
        result.payload.binding = plan.loaded->bind(load.symbols);
      } else {
        JUMAR_ASSERT(plan.slice);
        result.payload.loaded = load_plan(device, plan, counter);
      }
    };
    run_in_background<fb::Loaded>(*this, graph, loaded, std::move(work));
  }

  // ---- Leases

  void queue_lease(const Message& message) {
    const fb::LeaseFields lease = message.fields<fb::Lease>();
    wanted_.push({message.sender, lease}, {.priority = lease.priority, .since = context().executor().now()});
  }

  /// Each lease is granted whole and in its turn, so that two graphs never hold half of what each needs.
  void grant_leases() {
    while (!resetting_ && !wanted_.empty()) {
      const auto next = wanted_.next(context().executor());
      if (!try_to_answer(next->item)) return;
      wanted_.erase(next);
      has_recalled_ = false;
    }
  }

  /// Returns false if the lease must wait for other leases to come back.
  bool try_to_answer(const WantedLease& wanted) {
    fb::LeasedFields answer{.device = index_, .epoch = epoch_, .ticket = wanted.fields.ticket};
    if (failure_ || wanted.fields.epoch != epoch_) {
      answer.outcome = outcome_of(failure_);
      tell(wanted.graph, Message::of<fb::Leased>(answer, {}));
      return true;
    }
    const std::optional<Error> shortage = create_streams(wanted.fields.streams);
    if (shortage && !granted_.empty()) {
      if (!has_recalled_) recall_leases();
      has_recalled_ = true;
      return false;
    }
    if (shortage) {
      answer.available = static_cast<int>(idle_streams_.size());
      answer.outcome = outcome_of(shortage);
      tell(wanted.graph, Message::of<fb::Leased>(answer, {}));
      return true;
    }
    const auto first = idle_streams_.end() - wanted.fields.streams;
    Addresses streams(first, idle_streams_.end());
    idle_streams_.erase(first, idle_streams_.end());
    answer.lease = ++last_lease_;
    granted_[answer.lease] = {wanted.graph, streams, epoch_};
    tell(wanted.graph, Message::of<fb::Leased>(answer, std::move(streams)));
    return true;
  }

  /// Adds streams until `count` are idle. Returns the error if the device has no more.
  std::optional<Error> create_streams(int count) {
    try {
      while (std::ssize(idle_streams_) < count) {
        std::unique_ptr<Actor> actor = make_stream_actor(slot_->current()->create_stream());
        const std::string name = self()->name() + " stream " + std::to_string(streams_created_++);
        idle_streams_.push_back(context().spawn(name, std::move(actor)));
      }
    } catch (...) {
      return current_error();
    }
    return std::nullopt;
  }

  void recall_leases() {
    for (const Address& graph : graphs_) tell(graph, Message::of<fb::Recall>({.device = index_, .epoch = epoch_}));
  }

  void take_back(uint64_t lease) {
    const auto entry = granted_.extract(lease);
    JUMAR_ASSERT(entry);
    const GrantedLease& granted = entry.mapped();
    if (granted.epoch == epoch_) {
      idle_streams_.insert(idle_streams_.end(), granted.streams.begin(), granted.streams.end());
    } else {
      stop_streams(granted.streams);
    }
  }

  void forget(const Address& graph) {
    std::erase(graphs_, graph);
    wanted_.erase_if([&](const WantedLease& wanted) { return wanted.graph == graph; });
    std::erase_if(loads_after_reset_, [&](const Message& load) { return load.sender == graph; });
    for (auto next = granted_.begin(); next != granted_.end();) {
      const auto current = next++;
      if (current->second.graph == graph) take_back(current->first);
    }
  }

  void stop_streams(const Addresses& streams) {
    for (const Address& stream : streams) tell(stream, Message::of<fb::Stop>());
  }

  // ---- Resets

  void reset(const fb::DeviceFault& fault) {
    if (fault.epoch() != epoch_) return;  // another launch has reported this fault already
    const Error cause = error_in(fault).value();
    ++epoch_;
    slot_->current()->retire();
    stop_streams(std::exchange(idle_streams_, {}));
    recall_leases();

    hal::Executor& executor = context().executor();
    std::erase_if(recent_resets_, [&](hal::Duration time) { return executor.now() - time > kResetWindow; });
    recent_resets_.push_back(executor.now());
    if (recent_resets_.size() > kMaxResets) {
      opened(cause.within("it keeps failing after resets"));
      return;
    }
    context().log(LogLevel::Warning, cause.within("resetting " + self()->name()).what());
    resetting_ = true;
    run_in_background<fb::DeviceOpened>(*this, self(), {},
                                        [slot = slot_, &executor](auto& /*result*/) { slot->reopen(executor); });
  }

  void opened(const std::optional<Error>& error) {
    resetting_ = false;
    if (error) {
      failure_.emplace(ErrorCode::Unavailable, error->within(self()->name() + " is unavailable").what());
      context().log(LogLevel::Warning, failure_->what());
    }
    for (Message& message : std::exchange(loads_after_reset_, {})) load(message);
  }

  // ---- The host's questions

  DeviceStatus status() const {
    const std::shared_ptr<hal::Device> device = slot_->current();
    const hal::MemoryUse use = device->memory_use();
    DeviceStatus status{.name = slot_->options().name,
                        .description = device->profile().name,
                        .available = !failure_,
                        .reason = failure_ ? failure_->what() : "",
                        .memory_bytes = use.limit,
                        .used_bytes = use.weights + use.working + use.idle,
                        .loaded_plans = *loaded_plans_,
                        .resets = epoch_};
    for (const auto& [id, lease] : granted_) status.leased_streams += static_cast<int>(lease.streams.size());
    return status;
  }

  void trim(const Address& asker) {
    run_in_background<fb::Trimmed>(*this, asker, {}, [device = slot_->current()](auto& /*result*/) { device->trim(); });
  }

  void stop() {
    while (!granted_.empty()) take_back(granted_.begin()->first);
    stop_streams(idle_streams_);
    quit();
  }

  int index_;
  std::shared_ptr<DeviceSlot> slot_;
  Addresses graphs_;  // those that have loaded a plan here
  PlanCounter loaded_plans_ = std::make_shared<std::atomic<int>>(0);

  Addresses idle_streams_;
  std::map<uint64_t, GrantedLease> granted_;
  ReadyQueue<WantedLease> wanted_;
  bool has_recalled_ = false;  // for the lease that is next
  uint64_t last_lease_ = 0;
  int streams_created_ = 0;

  int epoch_ = 0;
  std::vector<hal::Duration> recent_resets_;
  bool resetting_ = false;
  std::vector<Message> loads_after_reset_;
  std::optional<Error> failure_;  // once the device is given up
};

}  // namespace

std::unique_ptr<Actor> make_device_actor(int index, std::shared_ptr<DeviceSlot> slot) {
  return std::make_unique<DeviceActor>(index, std::move(slot));
}

}  // namespace jumar::actors
