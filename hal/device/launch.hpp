#pragma once

#include <atomic>
#include <optional>

#include "hal/device/binding.hpp"
#include "hal/device/block.hpp"

namespace jumar::hal {

/// One request's run of one binding: its operands, working memory, events and outcome. Reuse the object: once it has
/// grown, a launch allocates only the outputs that the caller did not bring.
///
///   launch.begin(binding, inputs);
///   for each stream s below launch.streams(): issue(launch, s, ...) until it returns true, then notify(...);
///   once all have answered: error(), outputs(), then end().
class Launch {
 public:
  /// `inputs` stay alive and in place until end(), each on the side that the plan reads it from. An element of `into`
  /// that has a tensor receives that output, in place of outputs(); it must fit, and its bytes must stay until end().
  /// Throws ResourceExhausted past the memory budget or the device's events, and then holds nothing.
  void begin(std::shared_ptr<const Binding> binding, std::span<const Value> inputs, std::span<const Value> into = {});
  /// Gives back the memory and events. No stream may still hold work of this launch.
  void end();

  /// How many streams to issue on: the plan's number, or 1 where the device replays it whole.
  int streams() const;

  /// Skips the kernels that have not started, and stops a Loop. The first error stays. Thread-safe.
  void fail(const Error& error);
  void cancel() { fail({ErrorCode::Cancelled, "the request was cancelled"}); }
  bool stopped() const { return stop_.load(std::memory_order_relaxed); }
  std::optional<Error> error() const;
  /// The caller may move them away.
  std::span<Value> outputs() { return outputs_; }

  // For back ends.

  const Binding& binding() const { return *binding_; }
  std::span<const Value> inputs() const { return inputs_; }
  void* address(const Location& location) const { return location.resolve(bases_.data()); }
  Event& event(int index) const { return *events_[index]; }
  const std::atomic<bool>& stop_flag() const { return stop_; }
  /// Calls `wake` when the launch is stopped, or at once if it has been.
  void on_stop(Job wake);
  /// Counts the submissions that streams hold, so that end() can tell that it came too early.
  void add_queued(int change) { queued_.fetch_add(change, std::memory_order_acq_rel); }
  /// For end() to name.
  void note_submitted(const Task& task) { last_submitted_.store(&task, std::memory_order_relaxed); }
  /// For a back end that took the device's side over: its arena, and the outputs there that the caller did not bring.
  void place_device_arena(void* data) { bases_[Layout::arena_base(Side::Device)] = data; }
  void allocate_outputs(Side side);
  bool replayed() const { return takeover_ == Device::Takeover::Replay; }
  /// What the back end keeps until end().
  std::shared_ptr<void>& attachment() { return attachment_; }

 private:
  void acquire(std::span<const Value> inputs, std::span<const Value> into);

  std::shared_ptr<const Binding> binding_;
  std::span<const Value> inputs_;
  Device::Takeover takeover_ = Device::Takeover::None;
  std::array<Block, 2> arenas_;
  std::vector<void*> bases_;
  std::vector<Value> boxes_;
  std::vector<Value> outputs_;
  std::vector<std::shared_ptr<Event>> events_;
  std::atomic<bool> stop_ = false;
  mutable std::mutex mutex_;
  std::optional<Error> error_;
  std::shared_ptr<void> attachment_;
  std::vector<Job> on_stop_;
  std::atomic<int> queued_ = 0;
  std::atomic<const Task*> last_submitted_ = nullptr;
};

/// How the issuers of a launch's streams tell each other of records, which are numbered below ResidentPlan::records.
class Handshake {
 public:
  virtual ~Handshake() = default;
  /// `record` was submitted, and the plan's stream `waiter` has a wait for it.
  virtual void announce(int record, int waiter) = 0;
  /// Whether this stream has been told of `record`.
  virtual bool heard(int record) = 0;
};

/// Submits the commands of the plan's stream `index` to `stream`, from `position`, which starts at 0. Returns false at
/// a wait whose record it has not heard of; call it again then. A stopped launch still has its records issued.
bool issue(Launch& launch, int index, Stream& stream, size_t& position, Handshake& handshake);

/// Issues all streams from one thread.
void issue_all(Launch& launch, std::span<const std::shared_ptr<Stream>> streams);

}  // namespace jumar::hal
