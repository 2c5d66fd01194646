#include "actors/device/device_actor.hpp"

#include <deque>
#include <map>

#include "actors/core/stage.hpp"
#include "actors/device/stream_actor.hpp"

namespace jumar::actors {
namespace {

// A device that needs more resets than this within the window is given up.
constexpr size_t kMaxResets = 3;
constexpr std::chrono::seconds kResetWindow{60};

class DeviceActor final : public Actor {
 public:
  DeviceActor(int index, std::shared_ptr<DeviceSlot> slot) : index_(index), slot_(std::move(slot)) {}

 private:
  struct Grant {
    Address holder;
    std::shared_ptr<const Lane> lane;
    int epoch = 0;
  };

  void receive(const Message& message) override {
    switch (message.kind()) {
      case fb::Body::Load: return opening_ ? deferred_.push_back(message) : load(message);
      case fb::Body::Lease: asks_.push_back(message); break;
      case fb::Body::Release: take_back(message.body<fb::Release>().lease()); break;
      case fb::Body::Leave: forget(message.sender); break;
      case fb::Body::DeviceFault: reset(message.body<fb::DeviceFault>()); break;
      case fb::Body::DeviceOpened: opened(error_of(message.body<fb::DeviceOpened>().failure())); break;
      case fb::Body::Inspect: return message.reply->give(status());
      case fb::Body::Trim: return trim(message.reply);
      case fb::Body::Stop: return stop();
      default: unexpected(message);
    }
    grant_leases();
  }

  void load(const Message& message) {
    const auto& load = message.body<fb::Load>();
    if (std::ranges::find(graphs_, message.sender) == graphs_.end()) graphs_.push_back(message.sender);
    const auto answer = [message, from = self(), index = index_, epoch = epoch_](const std::optional<Error>& error) {
      const auto& load = message.body<fb::Load>();
      Message loaded = Message::of<fb::Loaded>(index, epoch, load.step(), load.plan(), load.bind(), error);
      send(from, message.sender, std::move(loaded).with(message.cargo<PlanLoad>()));
    };
    if (failure_ || load.epoch() != epoch_) return answer(failure_);
    stage().executor().post_slow([answer, job = message.cargo<PlanLoad>(), device = slot_->current(), plans = plans_,
                                  symbols = std::vector(load.symbols()->begin(), load.symbols()->end())] {
      try {
        if (job->loaded) {
          job->binding = job->loaded->bind(symbols);
        } else {
          job->loaded = {new hal::LoadedPlan(device, job->plan), [plans](const auto* plan) { delete plan; }};
          job->then();
        }
      } catch (...) {
        return answer(current_error());
      }
      answer(std::nullopt);
    });
  }

  /// In order, and each lease whole, so that two graphs never hold half of what each needs.
  void grant_leases() {
    while (!opening_ && !asks_.empty() && answer_lease(asks_.front())) asks_.pop_front();
  }

  bool answer_lease(const Message& message) {
    const auto& ask = message.body<fb::Lease>();
    const auto answer = [&](uint64_t lease, const std::optional<Error>& error) {
      return Message::of<fb::Leased>(index_, epoch_, ask.step(), lease, static_cast<int>(idle_.size()), error);
    };
    const std::optional<Error> error = failure_ ? failure_ : ask.epoch() == epoch_ ? grow(ask.streams()) : std::nullopt;
    if (error && !failure_ && !grants_.empty()) {
      if (!std::exchange(recalled_, true)) recall();
      return false;
    }
    recalled_ = false;
    if (error || ask.epoch() != epoch_) {
      tell(message.sender, answer(0, error));
      return true;
    }
    const auto first = idle_.end() - ask.streams();
    const auto lane = std::make_shared<const Lane>(++leases_, std::vector(first, idle_.end()));
    idle_.erase(first, idle_.end());
    grants_[lane->lease] = {message.sender, lane, epoch_};
    tell(message.sender, answer(lane->lease, std::nullopt).with(lane));
    return true;
  }

  std::optional<Error> grow(size_t count) {
    try {
      while (idle_.size() < count) {
        auto actor = make_stream_actor(slot_->current()->create_stream());
        idle_.push_back(stage().spawn(self()->name() + " stream " + std::to_string(streams_++), std::move(actor)));
      }
    } catch (...) {
      return current_error();
    }
    return std::nullopt;
  }

  void recall() {
    for (const Address& graph : graphs_) tell(graph, Message::of<fb::Recall>(index_, epoch_));
  }

  void take_back(uint64_t lease) {
    const auto entry = grants_.extract(lease);
    JUMAR_ASSERT(entry);
    const std::vector<Address>& streams = entry.mapped().lane->streams;
    entry.mapped().epoch == epoch_ ? void(idle_.insert(idle_.end(), streams.begin(), streams.end())) : retire(streams);
  }

  void forget(const Address& graph) {
    std::erase(graphs_, graph);
    std::erase_if(asks_, [&](const Message& ask) { return ask.sender == graph; });
    std::erase_if(deferred_, [&](const Message& load) { return load.sender == graph; });
    for (auto grant = grants_.begin(); grant != grants_.end();) {
      const auto current = grant++;
      if (current->second.holder == graph) take_back(current->first);
    }
  }

  void retire(const std::vector<Address>& streams) {
    for (const Address& stream : streams) tell(stream, Message::of<fb::Stop>());
  }

  void reset(const fb::DeviceFault& fault) {
    if (fault.epoch() != epoch_) return;
    ++epoch_;
    slot_->current()->retire();
    retire(std::exchange(idle_, {}));
    recall();
    hal::Executor& executor = stage().executor();
    std::erase_if(resets_, [&](hal::Duration time) { return executor.now() - time > kResetWindow; });
    resets_.push_back(executor.now());
    const Error cause = *error_of(fault.failure());
    if (resets_.size() > kMaxResets) return opened(cause.within("it keeps failing after resets"));
    stage().log(LogLevel::Warning, cause.within("resetting " + self()->name()).what());
    opening_ = true;
    executor.post_slow([slot = slot_, self = self(), &executor] {
      std::optional<Error> error;
      try {
        slot->reopen(executor);
      } catch (...) {
        error = current_error();
      }
      send(self, self, Message::of<fb::DeviceOpened>(error));
    });
  }

  void opened(const std::optional<Error>& error) {
    opening_ = false;
    if (error) {
      failure_.emplace(ErrorCode::Unavailable, error->within(self()->name() + " is unavailable").what());
      stage().log(LogLevel::Warning, failure_->what());
    }
    for (const Message& message : std::exchange(deferred_, {})) load(message);
  }

  DeviceStatus status() const {
    const auto device = slot_->current();
    const hal::MemoryUse use = device->memory_use();
    DeviceStatus status{.name = slot_->options().name,
                        .description = device->profile().name,
                        .available = !failure_,
                        .reason = failure_ ? failure_->what() : "",
                        .memory_bytes = use.limit,
                        .used_bytes = use.weights + use.working + use.idle,
                        .loaded_plans = static_cast<int>(plans_.use_count() - 1),
                        .resets = epoch_};
    for (const auto& [lease, grant] : grants_) status.leased_streams += std::ssize(grant.lane->streams);
    return status;
  }

  void trim(const ReplyPtr& reply) {
    stage().executor().post_slow([reply, device = slot_->current()] {
      device->trim();
      reply->give();
    });
  }

  void stop() {
    while (!grants_.empty()) take_back(grants_.begin()->first);
    retire(idle_);
    quit();
  }

  int index_;
  std::shared_ptr<DeviceSlot> slot_;
  std::vector<Address> graphs_;
  std::shared_ptr<int> plans_ = std::make_shared<int>();  // each loaded plan holds a copy

  std::vector<Address> idle_;
  std::map<uint64_t, Grant> grants_;
  std::deque<Message> asks_;
  bool recalled_ = false;  // for the first of asks_
  uint64_t leases_ = 0;
  int streams_ = 0;

  int epoch_ = 0;
  std::vector<hal::Duration> resets_;
  bool opening_ = false;
  std::vector<Message> deferred_;
  std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<Actor> make_device_actor(int index, std::shared_ptr<DeviceSlot> slot) {
  return std::make_unique<DeviceActor>(index, std::move(slot));
}

}  // namespace jumar::actors
