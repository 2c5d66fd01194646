#pragma once

#include <map>

#include "hal/ascend/runtime/cann.hpp"
#include "hal/device/memory.hpp"
#include "hal/executor/blocking_pool.hpp"

namespace jumar::hal::ascend {

/// Something of CANN's that is destroyed with its last owner, later and off that owner's thread. Handles are destroyed
/// in the order in which they were dropped. None may outlive its Context.
using Handle = std::shared_ptr<void>;

/// CANN's aclrtMemcpyKind, where at least one side is the device's.
constexpr int direction_of(Side from, Side to) {
  constexpr int kHostToDevice = 1;
  constexpr int kDeviceToHost = 2;
  constexpr int kDeviceToDevice = 3;
  if (from == Side::Host) return kHostToDevice;
  return to == Side::Host ? kDeviceToHost : kDeviceToDevice;
}

/// CANN's manuals ask that both ends of an asynchronous copy be aligned to this.
constexpr size_t kCopyAlignment = 64;
inline bool is_aligned_for_copy(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kCopyAlignment == 0;
}

/// Jumar's own context on one card. It leaves the default context to CANN's other users.
class Context final : public Allocator {
 public:
  Context(std::shared_ptr<const Cann> cann, int card);
  ~Context() override;

  struct Scope : ContextScope {
    explicit Scope(const Context& context) : ContextScope(context.cann(), context.context_) {}
  };

  const Cann& cann() const { return *cann_; }

  /// Runs `work` with this context current, and waits for it. The calling thread's own context stays as it was, even
  /// if it had none: PyTorch takes any context on a thread to be its own.
  void call(const Job& work);

  void* allocate(size_t bytes) override;
  void free(void* data, size_t bytes) override;
  /// A blocking copy, which is not ordered with any stream.
  void copy_now(void* to, Side to_side, const void* from, Side from_side, size_t bytes);
  /// Whether these bytes lie in memory from allocate_pinned().
  bool is_pinned(const void* data, size_t bytes) const;

  // These need the context to be current.

  /// The stream stops at its first error.
  Handle create_stream();
  Handle create_event();
  Handle allocate_pinned(size_t bytes);
  /// Takes over `object`, which the CANN function `destroy` will destroy.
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
  /// A fault stops all of a context's streams. Under `strict`, a stream holds this lock while its task runs, so that
  /// the stream at fault is the first to report.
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

  void destroy_communicator(void* communicator) const;

  std::shared_ptr<const Cann> cann_;
  void* context_ = nullptr;
  mutable std::mutex pinned_mutex_;
  std::map<uintptr_t, size_t> pinned_;  // the bytes of each block, by its address
  BlockingPool destroyer_{"jumar-cann-free", 1};
  BlockingPool callers_{"jumar-cann-call", 4};  // for threads that have no context
  std::mutex collectives_mutex_;
  std::map<std::string, Communicator> communicators_;
  std::recursive_mutex strict_turn_;
  mutable std::mutex fault_mutex_;
  std::optional<Error> fault_;
  std::vector<std::shared_ptr<Root>> roots_;
};

}  // namespace jumar::hal::ascend
