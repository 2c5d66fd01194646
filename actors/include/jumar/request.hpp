#pragma once

#include <chrono>
#include <coroutine>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <jumar/tensor.hpp>

namespace jumar {

/// A request's inputs: by name, or in the order of GraphHandle::inputs(). Their bytes are shared, not copied, and must
/// not change until the request has ended.
struct Inputs {
  Inputs() = default;
  Inputs(std::vector<Value> by_position) : values(std::move(by_position)) {}
  Inputs(std::initializer_list<Value> by_position) : values(by_position) {}
  Inputs(std::initializer_list<std::pair<std::string, Value>> by_name) {
    for (const auto& [name, value] : by_name) add(name, value);
  }

  void add(std::string name, Value value) {
    names.push_back(std::move(name));
    values.push_back(std::move(value));
  }

  std::vector<Value> values;
  std::vector<std::string> names;  // empty, or one per value
};

/// In the order of GraphHandle::outputs().
using Outputs = std::vector<Value>;

/// An in-order queue for requests to any of a session's graphs. Session::create_stream and wrap_stream make one.
struct HostStream {
  uint64_t id = 0;
};

/// A point in a HostStream that other streams, and the host, can wait for.
struct HostEvent {
  uint64_t id = 0;
};

/// One caller's own set of a session's variables, such as one conversation's or one audio stream's.
/// Session::create_state makes one. A default State stands for the session's default state.
struct State {
  uint64_t id = 0;
};

struct RunOptions {
  /// Counted from the call. Past it, the request ends with ErrorCode::DeadlineExceeded.
  std::optional<std::chrono::nanoseconds> timeout;
  /// The caller's buffers for the first outputs, on the host or a device, each of its output's type and shape. Jumar
  /// allocates the outputs whose entry is missing or a default Tensor, on the host.
  std::vector<Tensor> into;
  /// An index in SessionOptions::devices, where a collective's rank needs one. Otherwise the request goes where its
  /// device tensors or variables are, or to the least loaded.
  std::optional<int> device;
  /// The request starts once all that was put on this stream before it has ended.
  HostStream stream;
  /// A blocking run() calls it every 25 to 50 ms on the caller's thread, and cancels the request if it returns true.
  std::function<bool()> interrupted;
  /// Among requests that wait, higher goes first. Among equals, those with small inputs go first. None waits for ever.
  int priority = 0;
  /// Whose variables the request uses. Requests on one state take turns, and those on different states do not.
  State state;
};

/// How a request ended.
struct Result {
  Outputs outputs;
  std::optional<Error> error;
};

/// Called once, on a thread that the session keeps for callbacks. It may submit more work; what it throws is logged.
using Callback = std::function<void(Result)>;

namespace actors {
struct RequestState;
}

/// The future of one request. Dropping it does not cancel the request. Once a request has ended, in any way, Jumar no
/// longer touches its inputs or buffers.
class JUMAR_API Request {
 public:
  explicit Request(std::shared_ptr<actors::RequestState> state) : state_(std::move(state)) {}

  /// Ends the request with ErrorCode::Cancelled, unless it ends otherwise first. Returns at once.
  void cancel() const;
  /// Whether a full queue turned it away. This is known when submit() returns, so slow down on it: the callback comes
  /// only after those of earlier requests.
  bool refused() const;
  bool done() const;
  /// Waiting lends the calling thread to the session. Except in a callback, it also waits for the request's callback.
  void wait() const;
  /// Whether the request has ended.
  bool wait_for(std::chrono::nanoseconds timeout) const;
  /// Waits, then gives the outputs or throws the error. A request with a callback gives its outputs only to that.
  Outputs get() const;

  /// `co_await request` is get() without blocking. The coroutine resumes on the thread for callbacks.
  bool await_ready() const { return done(); }
  bool await_suspend(std::coroutine_handle<> coroutine) const;
  Outputs await_resume() const { return get(); }

 private:
  std::shared_ptr<actors::RequestState> state_;
};

}  // namespace jumar
