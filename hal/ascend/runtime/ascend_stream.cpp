#include "hal/ascend/runtime/ascend_stream.hpp"

#include <cstring>
#include <future>

#include "hal/ascend/runtime/replay.hpp"
#include "hal/ascend/runtime/staging.hpp"
#include "hal/device/fabric.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

/// A stream synchronises when this many kernels have flags that it has not read yet.
constexpr size_t kIndexFlags = 1024;

/// Each record gets a CANN event of its own, once its stream's thread has really submitted it. So no wait can be
/// issued before its record, or after the next one.
struct AscendEvent final : Event {
  explicit AscendEvent(std::shared_ptr<Context> context) : context(std::move(context)) {}

  std::shared_ptr<Context> context;
  std::mutex mutex;
  std::shared_future<Handle> latest;
};

/// Any CANN call may block, so each stream has a thread that makes its calls and runs its host kernels.
class AscendStream final : public Stream {
 public:
  AscendStream(std::shared_ptr<Context> context, bool strict) : context_(std::move(context)), strict_(strict) {}
  ~AscendStream() override {
    if (!used_) return;
    thread_.post([this] { executors_.clear(); });
    thread_.drain();
  }

  bool owns_this_thread() { return thread_.owns_this_thread(); }

  void submit(Launch& launch, std::span<const Task> tasks) override {
    launch.add_queued(1);
    post([this, &launch, tasks] { run(launch, tasks); });
  }

  void copy(void* to, Side to_side, const void* from, Side from_side, size_t bytes) override {
    post_guarded([=, this] {
      if (to_side == Side::Device || from_side == Side::Device) return copy_safely(to, to_side, from, from_side, bytes);
      synchronize();
      if (bytes > 0) std::memmove(to, from, bytes);
    });
  }

  void record(Event& event) override {
    auto& own = static_cast<AscendEvent&>(event);
    const auto submitted = std::make_shared<std::promise<Handle>>();
    {
      const std::lock_guard lock(own.mutex);
      own.latest = submitted->get_future().share();
    }
    post([this, submitted] {
      Handle fresh;
      guard([&] {
        void* stream = device().stream();
        fresh = context_->create_event();
        context_->cann().aclrtRecordEvent(fresh.get(), stream);
      });
      if (broken_) {
        submitted->set_exception(std::make_exception_ptr(*broken_));
      } else {
        submitted->set_value(fresh);
      }
    });
  }

  void wait(Event& event) override {
    auto& own = static_cast<AscendEvent&>(event);
    const std::lock_guard lock(own.mutex);
    if (!own.latest.valid()) return;
    post_guarded(
        [this, record = own.latest] { context_->cann().aclrtStreamWaitEvent(device().stream(), record.get().get()); });
  }

  void notify(Job done) override {
    post([this, done = std::move(done)] {
      guard([this] { synchronize(); });
      for (Launch* launch : std::exchange(launches_, {})) launch->add_queued(-1);
      broken_.reset();
      done();
    });
  }

  std::optional<Error> take_error() override {
    const std::lock_guard lock(error_mutex_);
    return std::exchange(error_, std::nullopt);
  }

 private:
  /// Tasks of one launch that the device may not have finished.
  struct Unconfirmed {
    Launch* launch;
    const Task* first;
    const Task* last;
    std::vector<IndexCheck> checks;
    const Replay* replay = nullptr;
  };

  void post(Job job) {
    used_ = true;
    thread_.post(std::move(job));
  }
  void post_guarded(Job action) {
    post([this, action = std::move(action)] { guard(action); });
  }

  /// An error outside a task leaves the order of the work in doubt, so all launches up to the next notify() fail.
  void guard(const Job& action) {
    try {
      action();
    } catch (...) {
      const Error error = note(current_error());
      if (!broken_) broken_ = error;
      for (Launch* launch : launches_) launch->fail(error);
      const std::lock_guard lock(error_mutex_);
      if (!error_) error_ = error;
    }
  }

  /// Marks the context as lost if `error` is a fault.
  Error note(const Error& error) {
    if (error.code() != ErrorCode::DeviceFault) return error;
    const std::lock_guard turn(context_->strict_turn());
    context_->mark_lost(error);
    return error;
  }

  /// The CANN stream, for a caller that is about to give it work.
  Submitter& device() {
    context_->throw_if_lost();
    Submitter& submitter = open();
    has_work_ = true;
    return submitter;
  }

  Submitter& open() {
    if (!scope_) scope_.emplace(*context_);
    if (!submitter_) submitter_.emplace(*context_);
    return *submitter_;
  }

  void run(Launch& launch, std::span<const Task> tasks) {
    launches_.push_back(&launch);
    if (broken_) launch.fail(*broken_);
    auto& state = *static_cast<LaunchState*>(launch.attachment().get());
    std::call_once(state.started, [&] { attempt(launch, tasks.front(), [&] { start(launch, state); }); });
    if (state.replay) {
      return attempt(launch, tasks.front(), [&] {
        state.replay->launch(launch, device());
        unconfirmed_.push_back({&launch, &tasks.front(), &tasks.back(), {}, state.replay.get()});
      });
    }
    for (const Task& task : tasks) {
      const TaskKind kind = kind_of(launch.binding().plan(), *task.command);
      const bool waits = kind == TaskKind::OnHost || kind == TaskKind::Collective || flags_used_ == kIndexFlags;
      if (waits || strict_) guard([this] { synchronize(); });
      if (kind == TaskKind::Collective) meet(launch, task);
      std::unique_lock turn(context_->strict_turn(), std::defer_lock);
      // Host kernels and collectives may wait for other streams, so they must not hold the lock.
      if (strict_ && kind != TaskKind::OnHost && kind != TaskKind::Collective) turn.lock();
      attempt(launch, task, [&] { run_task(launch, task, kind); });
      if (strict_) guard([this] { synchronize(); });
    }
  }

  void attempt(Launch& launch, const Task& task, const Job& action) {
    if (launch.stopped()) return;
    try {
      action();
    } catch (...) {
      launch.fail(note(current_error()).within(launch.binding().describe(task)));
    }
  }

  void start(Launch& launch, LaunchState& state) {
    context_->throw_if_lost();
    open();
    launch.allocate_outputs(Side::Device);
    if (state.replay) return;
    const Binding& binding = launch.binding();
    state.arena = binding.resident().device->memory().arena(binding.arena_bytes(Side::Device), Side::Device);
    launch.place_device_arena(state.arena.data());
    if (state.capture) std::exchange(state.capture, nullptr)();
  }

  void run_task(Launch& launch, const Task& task, TaskKind kind) {
    if (kind == TaskKind::OnHost) return open().run_on_host(launch, task);
    Submitter& submitter = device();
    if (unconfirmed_.empty() || unconfirmed_.back().launch != &launch) unconfirmed_.push_back({&launch, &task});
    unconfirmed_.back().last = &task;
    if (kind == TaskKind::Collective) return submitter.run_collective(launch, task);
    if (kind != TaskKind::DeviceKernel) {
      return copy_safely(launch.address(task.operands[1]), kind == TaskKind::Download ? Side::Host : Side::Device,
                         launch.address(task.operands[0]), kind == TaskKind::Upload ? Side::Host : Side::Device,
                         task.bytes);
    }
    if (!static_cast<const AclKernel&>(*task.kernel).checks_indices()) {
      return submitter.run_on_device(launch, task, nullptr, &executors_);
    }
    if (!flags_) flags_ = context_->allocate_pinned(kIndexFlags * kCopyAlignment);
    uint8_t* flag = static_cast<uint8_t*>(flags_.get()) + kCopyAlignment * flags_used_++;
    submitter.run_on_device(launch, task, flag, &executors_);
    unconfirmed_.back().checks.push_back({flag, static_cast<size_t>(&task - launch.binding().tasks().data())});
  }

  /// Copies between any addresses, in the stream's order. CANN's asynchronous copy takes only pinned, aligned memory.
  void copy_safely(void* to, Side to_side, const void* from, Side from_side, size_t bytes) {
    const auto suits_cann = [&](const void* address, Side side) {
      return is_aligned_for_copy(address) && (side == Side::Device || context_->is_pinned(address, bytes));
    };
    const bool to_suits = suits_cann(to, to_side);
    const bool from_suits = suits_cann(from, from_side);
    if (to_suits && from_suits) return device().copy(to, to_side, from, from_side, bytes);
    if (to_suits && from_side == Side::Host) return upload(to, from, bytes);
    if (from_suits && to_side == Side::Host) return download(to, from, bytes);
    synchronize();
    context_->copy_now(to, to_side, from, from_side, bytes);
  }

  std::byte* stage(size_t bytes) {
    open();
    if (std::byte* place = staging_.take(*context_, bytes)) return place;
    synchronize();
    return staging_.take(*context_, bytes);
  }

  void upload(void* to, const void* from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += StagingBuffer::kBytes) {
      const size_t part = std::min(bytes - done, StagingBuffer::kBytes);
      std::byte* pinned = stage(part);
      std::memcpy(pinned, static_cast<const std::byte*>(from) + done, part);
      device().copy(static_cast<std::byte*>(to) + done, Side::Device, pinned, Side::Host, part);
    }
  }

  /// It waits for the bytes, since another stream may read them as soon as this one has submitted its next record.
  void download(void* to, const void* from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += StagingBuffer::kBytes) {
      const size_t part = std::min(bytes - done, StagingBuffer::kBytes);
      std::byte* pinned = stage(part);
      device().copy(pinned, Side::Host, static_cast<const std::byte*>(from) + done, Side::Device, part);
      synchronize();
      std::memcpy(static_cast<std::byte*>(to) + done, pinned, part);
    }
  }

  /// HCCL waits half an hour for a rank that never comes, so the ranks first meet on the host, where one can give up.
  void meet(Launch& launch, const Task& task) {
    const Binding& binding = launch.binding();
    const DeviceOptions& options = binding.resident().device->options();
    const auto woken = std::make_shared<Latch>();
    const Job wake = [woken] { woken->open(); };
    try {
      const auto ticket =
          options.fabric->arrive({&static_cast<const CollectiveKernel&>(*task.kernel).kernel, options.rank, nullptr,
                                  nullptr, binding.describe(task), launch.stopped() ? nullptr : wake});
      launch.on_stop(wake);
      woken->wait();
      options.fabric->abandon(*ticket);
      // Once all have met, the others go ahead, so even a cancelled launch must.
      if (options.fabric->ended(*ticket) && launch.stopped()) device().run_collective(launch, task);
    } catch (...) {
      launch.fail(note(current_error()).within(binding.describe(task)));
    }
  }

  /// Waits for the device, and hands each launch its results or its fault.
  void synchronize() {
    staging_.reset();
    if (!std::exchange(has_work_, false)) return;
    flags_used_ = 0;
    const std::vector<Unconfirmed> work = std::exchange(unconfirmed_, {});
    try {
      context_->throw_if_lost();
      context_->cann().aclrtSynchronizeStream(submitter_->stream());
    } catch (const Error& error) {
      // The work may still be running, as after a timeout. Destroying the stream ends it before its memory is freed.
      submitter_.reset();
      const Error fault = note({ErrorCode::DeviceFault, error.what()});
      for (const Unconfirmed& tasks : work) tasks.launch->fail(fault.within(describe(tasks)));
      throw Error(fault);
    }
    for (const Unconfirmed& tasks : work) {
      for (const IndexCheck& check : tasks.checks) check.apply(*tasks.launch);
      if (tasks.replay != nullptr) tasks.replay->collect(*tasks.launch);
    }
  }

  /// CANN reports a fault late, and does not say in which task.
  static std::string describe(const Unconfirmed& tasks) {
    const Binding& binding = tasks.launch->binding();
    const Task* first = tasks.first;
    const Task* last = tasks.last;
    while (first < last && first->kernel == nullptr) ++first;
    while (first < last && last->kernel == nullptr) --last;
    if (first == last) return binding.describe(*first);
    return "between " + binding.describe(*first) + " and " + binding.describe(*last) + " (--strict finds the node)";
  }

  const std::shared_ptr<Context> context_;
  const bool strict_;
  bool used_ = false;
  std::mutex error_mutex_;
  std::optional<Error> error_;

  // Only the stream's own thread uses the rest.
  std::optional<Context::Scope> scope_;
  Handle flags_;
  size_t flags_used_ = 0;
  StagingBuffer staging_;
  std::optional<Submitter> submitter_;
  ExecutorCache executors_;
  bool has_work_ = false;
  std::vector<Launch*> launches_;  // one per submit() since the last notify()
  std::vector<Unconfirmed> unconfirmed_;
  std::optional<Error> broken_;

  BlockingPool thread_{"jumar-cann", 1};
};

}  // namespace

std::shared_ptr<Stream> make_stream(std::shared_ptr<Context> context, const DeviceOptions& options,
                                    Executor& executor) {
  // The last owner may be a job of the stream itself, and a thread cannot wait for its own end.
  const auto destroy = [&executor](AscendStream* stream) {
    if (stream->owns_this_thread()) {
      executor.post_slow([stream] { delete stream; });
    } else {
      delete stream;
    }
  };
  return std::shared_ptr<AscendStream>(new AscendStream(std::move(context), options.strict), destroy);
}

std::shared_ptr<Event> make_event(std::shared_ptr<Context> context) {
  return std::make_shared<AscendEvent>(std::move(context));
}

}  // namespace jumar::hal::ascend
