#pragma once

#include <memory>

namespace jumar::hal {

/// A point in a native stream. The work after it stands still until the fence is destroyed.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Whether the work before it has ended. It does not block. Throws if that work failed.
  virtual bool is_reached() = 0;
};

/// A stream that belongs to the host application, in a device's own runtime. Any thread may call it, one at a time.
/// Events are that runtime's handles.
class NativeStream {
 public:
  virtual ~NativeStream() = default;

  /// It must not outlive the stream.
  virtual std::unique_ptr<Fence> fence() = 0;
  virtual void record(void* event) = 0;
  virtual void wait(void* event) = 0;
  /// Blocks. It may run beside the other calls.
  virtual void synchronize(void* event) = 0;
  virtual bool is_in_current_context() const = 0;
};

/// `stream` belongs to the calling thread's current context. Null makes a new stream there.
std::unique_ptr<NativeStream> wrap_native_stream(void* stream);

}  // namespace jumar::hal
