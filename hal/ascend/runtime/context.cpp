#include "hal/ascend/runtime/context.hpp"

#include "hal/device/fabric.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kHugePagesFirst = 0;
constexpr uint64_t kStopOnError = 1;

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

void* Context::allocate(size_t bytes) {
  destroyer_.drain();  // so that what was freed is free
  const Scope scope(*this);
  void* data = nullptr;
  cann_->aclrtMalloc(&data, bytes, kHugePagesFirst);
  return data;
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
  return adopt(raw, cann_->aclrtFreeHost);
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
    communicator.handle = adopt(raw, cann_->HcclCommDestroy);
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
