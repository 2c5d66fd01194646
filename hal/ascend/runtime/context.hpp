#pragma once

#include <map>

#include "hal/ascend/runtime/cann.hpp"
#include "hal/device/memory.hpp"
#include "hal/executor/thread_lane.hpp"

namespace jumar::hal::ascend {

/// Something of CANN's that is destroyed with its last owner, later and off that owner's thread. Handles are destroyed
/// in the order in which they were dropped. None may outlive its Context.
using Handle = std::shared_ptr<void>;

/// CANN's aclrtMemcpyKind, where at least one side is the device's.
constexpr int direction_of(Side from, Side to) { return from == Side::Host ? 1 : to == Side::Host ? 2 : 3; }

/// Jumar's own context on one card. It leaves the default context to CANN's other users.
class Context final : public Allocator {
 public:
  Context(std::shared_ptr<const Cann> cann, int card);
  ~Context() override;

  struct Scope : ContextScope {
    explicit Scope(const Context& context) : ContextScope(context.cann(), context.context_) {}
  };

  const Cann& cann() const { return *cann_; }

  void* allocate(size_t bytes) override;
  void free(void* data, size_t bytes) override;

  // These need the context to be current.

  /// In stop-on-error mode.
  Handle create_stream();
  Handle create_event();
  Handle allocate_pinned(size_t bytes);
  template <class Destroy>
  Handle adopt(void* object, const Destroy& destroy) {
    return {object,
            [this, &destroy](void* dropped) { destroyer_.post([&destroy, dropped] { destroy.status(dropped); }); }};
  }
  /// Holds the lock under which a device issues its collectives, and gives the group's communicator. The first call
  /// blocks until every rank has made it.
  void with_communicator(const Collective& collective, const DeviceOptions& options,
                         const std::function<void(void*)>& use);

  /// After a fault all streams of the context stand still for good.
  void mark_lost(const Error& error);
  void throw_if_lost() const;
  /// A fault stops all of a context's streams. Strict ones take turns with this, so that the one at fault reports
  /// first.
  std::recursive_mutex& strict_turn() { return strict_turn_; }

 private:
  /// Shared by a group's ranks. Once one of them is lost, all need new communicators.
  struct Root {
    HcclRootInfo info;
    std::atomic<bool> broken = false;
  };
  struct Communicator {
    std::shared_ptr<Root> root;
    Handle handle;
  };

  std::shared_ptr<const Cann> cann_;
  void* context_ = nullptr;
  ThreadLane destroyer_{"jumar-cann-free", 1};
  std::mutex collectives_mutex_;
  std::map<std::string, Communicator> communicators_;
  std::recursive_mutex strict_turn_;
  mutable std::mutex fault_mutex_;
  std::optional<Error> fault_;
  std::vector<std::shared_ptr<Root>> roots_;
};

}  // namespace jumar::hal::ascend
