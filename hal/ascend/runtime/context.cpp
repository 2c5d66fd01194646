#include "hal/ascend/runtime/context.hpp"

#include <chrono>
#include <future>

#include "hal/device/fabric.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kHugePagesFirst = 0;
constexpr uint64_t kStopOnError = 1;
/// HCCL_E_AGAIN: the communicator is still busy.
constexpr int kTryAgain = 20;

}  // namespace

Context::Context(std::shared_ptr<const Cann> cann, int card) : cann_(std::move(cann)) {
  // Creating a context makes it current, so that is done on a thread of Jumar's own.
  std::exception_ptr error;
  destroyer_.post([&] {
    try {
      cann_->aclrtCreateContext(&context_, card);
    } catch (...) {
      error = std::current_exception();
    }
  });
  destroyer_.drain();
  if (error) std::rethrow_exception(error);
}

Context::~Context() {
  communicators_.clear();
  destroyer_.post([this] { cann_->aclrtDestroyContext.status(context_); });
  destroyer_.drain();
}

void Context::call(const Job& work) {
  const auto in_scope = [&] {
    const Scope scope(*this);
    work();
  };
  if (cann_->current_context() != nullptr) return in_scope();
  const auto task = std::make_shared<std::packaged_task<void()>>(in_scope);
  std::future<void> done = task->get_future();
  callers_.post([task] { (*task)(); });
  done.get();
}

void* Context::allocate(size_t bytes) {
  destroyer_.drain();  // Memory that was given back must really be free by now.
  void* data = nullptr;
  call([&] { cann_->aclrtMalloc(&data, bytes, kHugePagesFirst); });
  return data;
}

void Context::copy_now(void* to, Side to_side, const void* from, Side from_side, size_t bytes) {
  if (bytes > 0) call([&] { cann_->aclrtMemcpy(to, bytes, from, bytes, direction_of(from_side, to_side)); });
}

bool Context::is_pinned(const void* data, size_t bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const std::lock_guard lock(pinned_mutex_);
  const auto after = pinned_.upper_bound(address);
  if (after == pinned_.begin()) return false;
  const auto& [first, size] = *std::prev(after);
  return address + bytes <= first + size;
}

void Context::free(void* data, size_t /*bytes*/) {
  destroyer_.post([this, data] { cann_->aclrtFree.status(data); });
}

Handle Context::create_stream() {
  void* raw = nullptr;
  cann_->aclrtCreateStream(&raw);
  Handle stream = adopt(raw, cann_->aclrtDestroyStreamForce);
  cann_->aclrtSetStreamFailureMode(raw, kStopOnError);
  return stream;
}

Handle Context::create_event() {
  void* raw = nullptr;
  cann_->aclrtCreateEventExWithFlag(&raw, kEventForStreams);
  return adopt(raw, cann_->aclrtDestroyEvent);
}

Handle Context::allocate_pinned(size_t bytes) {
  void* raw = nullptr;
  cann_->aclrtMallocHost(&raw, std::max<size_t>(bytes, 1));
  const std::lock_guard lock(pinned_mutex_);
  pinned_[reinterpret_cast<uintptr_t>(raw)] = bytes;
  return {raw, [this](void* dropped) {
            {
              const std::lock_guard erase_lock(pinned_mutex_);
              pinned_.erase(reinterpret_cast<uintptr_t>(dropped));
            }
            destroyer_.post([this, dropped] { cann_->aclrtFreeHost.status(dropped); });
          }};
}

/// HCCL does not wait for a communicator that another thread is still using, as may happen after a fault.
void Context::destroy_communicator(void* communicator) const {
  constexpr int kAttempts = 100;
  constexpr std::chrono::milliseconds kPause{20};
  for (int attempt = 0; attempt < kAttempts && cann_->HcclCommDestroy.status(communicator) == kTryAgain; ++attempt) {
    std::this_thread::sleep_for(kPause);
  }
}

void Context::with_communicator(const Collective& collective, const DeviceOptions& options,
                                const std::function<void(void*)>& use) {
  const std::lock_guard lock(collectives_mutex_);
  Communicator& communicator = communicators_[collective.group];
  auto make_root = [this] {
    const auto root = std::make_shared<Root>();
    cann_->HcclGetRootInfo(&root->info);
    return root;
  };
  while (!communicator.root || communicator.root->broken) {
    communicator = {
        std::static_pointer_cast<Root>(options.fabric->agree(collective.group, communicator.root.get(), make_root))};
    const std::lock_guard fault_lock(fault_mutex_);
    roots_.push_back(communicator.root);
  }
  if (!communicator.handle) {
    void* raw = nullptr;
    cann_->HcclCommInitRootInfo(collective.ranks, &communicator.root->info, options.rank, &raw);
    communicator.handle = {
        raw, [this](void* dropped) { destroyer_.post([this, dropped] { destroy_communicator(dropped); }); }};
  }
  use(communicator.handle.get());
}

void Context::mark_lost(const Error& error) {
  const std::lock_guard lock(fault_mutex_);
  if (!fault_) fault_ = error;
  for (const auto& root : roots_) root->broken = true;
}

void Context::throw_if_lost() const {
  const std::lock_guard lock(fault_mutex_);
  if (fault_) throw Error(ErrorCode::DeviceFault, fault_->what()).within("the device stopped at an earlier fault");
}

}  // namespace jumar::hal::ascend
