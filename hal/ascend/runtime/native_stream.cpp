#include "hal/ascend/runtime/native_stream.hpp"

#include "hal/ascend/runtime/cann.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kEventComplete = 1;

/// Runs `clean_up` in `context`, unless the host has destroyed that already, and with it all that was made there.
template <class CleanUp>
void clean_up_in(const Cann& cann, void* context, const CleanUp& clean_up) {
  try {
    const ContextScope scope(cann, context);
    clean_up();
    cann.aclGetRecentErrMsg();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing is left to free
  }
}

/// Only an event from aclrtCreateEventWithFlag holds a stream back when it is waited for before its record. An idle
/// stream records it, which opens the gate at once.
class CannFence final : public Fence {
 public:
  CannFence(const Cann& cann, void* context, void* opener) : cann_(cann), context_(context), opener_(opener) {}
  CannFence(const CannFence&) = delete;
  ~CannFence() override {
    clean_up_in(cann_, context_, [this] {
      if (closed_) cann_.aclrtRecordEvent.status(gate_, opener_);
      for (void* event : {reached_, gate_}) {
        if (event != nullptr) cann_.aclrtDestroyEvent.status(event);
      }
    });
  }

  void put_on(void* stream) {
    const ContextScope scope(cann_, context_);
    cann_.aclrtCreateEventExWithFlag(&reached_, kEventForStreams | kEventForProgress);
    cann_.aclrtCreateEventWithFlag(&gate_, kEventForStreams);
    cann_.aclrtRecordEvent(reached_, stream);
    cann_.aclrtStreamWaitEvent(stream, gate_);
    closed_ = true;
    cann_.aclrtResetEvent(gate_, stream);
  }

  bool is_reached() override {
    const ContextScope scope(cann_, context_);
    int status = 0;
    cann_.aclrtQueryEventStatus(reached_, &status);
    if (status != kEventComplete) return false;
    cann_.aclrtSynchronizeEvent(reached_);  // a query is not known to report faults
    return true;
  }

 private:
  const Cann& cann_;
  void* context_;
  void* opener_;
  void* reached_ = nullptr;
  void* gate_ = nullptr;
  bool closed_ = false;
};

class CannStream final : public NativeStream {
 public:
  CannStream() {
    if (context_ == nullptr) {
      fail(ErrorCode::InvalidArgument, "the calling thread has no CANN context; make the stream's or event's current");
    }
  }
  CannStream(const CannStream&) = delete;
  ~CannStream() override {
    clean_up_in(cann_, context_, [this] {
      for (void* stream : owned_) cann_.aclrtDestroyStream.status(stream);
    });
  }

  void open(void* stream) {
    opener_ = create_stream();
    stream_ = stream != nullptr ? stream : create_stream();
  }

  std::unique_ptr<Fence> fence() override {
    auto fence = std::make_unique<CannFence>(cann_, context_, opener_);
    fence->put_on(stream_);
    return fence;
  }

  void record(void* event) override {
    const ContextScope scope(cann_, context_);
    cann_.aclrtRecordEvent(event, stream_);
  }

  void wait(void* event) override {
    const ContextScope scope(cann_, context_);
    cann_.aclrtStreamWaitEvent(stream_, event);
  }

  void synchronize(void* event) override {
    const ContextScope scope(cann_, context_);
    cann_.aclrtSynchronizeEvent(event);
  }

  bool is_in_current_context() const override { return cann_.current_context() == context_; }

 private:
  void* create_stream() {
    void* stream = nullptr;
    cann_.aclrtCreateStream(&stream);
    return owned_.emplace_back(stream);
  }

  const Cann cann_;
  void* const context_ = cann_.current_context();
  std::vector<void*> owned_;
  void* opener_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace

std::unique_ptr<NativeStream> wrap_cann_stream(void* stream) {
  auto wrapped = std::make_unique<CannStream>();
  wrapped->open(stream);
  return wrapped;
}

}  // namespace jumar::hal::ascend
