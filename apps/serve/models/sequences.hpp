#pragma once

#include "served_model.hpp"
#include "settings.hpp"
#include "task_thread.hpp"

namespace jumar::serve {

/// A client's series of requests to a stateful model. It stays on the version that it began on.
struct Sequence {
  ModelPtr model;
  State state;
  std::atomic<bool> start_failed = false;
  std::atomic<int> unfinished_requests = 0;
  std::atomic<Clock::time_point> last_used = Clock::now();
};

using SequencePtr = std::shared_ptr<Sequence>;

/// The open sequences. Making and dropping a state blocks, so the table has a thread of its own, which also keeps each
/// sequence's requests in their order of arrival.
class Sequences {
 public:
  Sequences(const Limits& limits, Session& session, Metrics& metrics)
      : limits_(limits), session_(session), metrics_(metrics) {}

  /// Runs `task` on the table's thread. Only such tasks may call the functions below.
  void post(std::function<void()> task) { thread_.post(std::move(task)); }

  /// Makes a sequence with a new state, which is freed with the last pointer to it. It closes an open sequence of the
  /// same id. Throws if too many are open.
  SequencePtr create(ModelPtr model, InferRequest& request);
  /// Throws unless the request's sequence is open.
  SequencePtr find(const InferRequest& request) const;
  /// Opens or closes the sequence, as `request` asks. Call it once the request has been accepted.
  void note_accepted(const InferRequest& request, const SequencePtr& sequence);
  /// What to call, on any thread, if `request` fails. A failed start then opens nothing, and a failed end can be sent
  /// again. It is empty for other requests.
  std::function<void()> undo_for(const InferRequest& request, const SequencePtr& sequence);
  void close_idle();

 private:
  using Key = std::pair<std::string, std::string>;  // the model's name, and the sequence's id

  static Key key_of(const InferRequest& request) { return {request.model, request.sequence.id}; }

  const Limits& limits_;
  Session& session_;
  Metrics& metrics_;
  TaskThread thread_;
  std::map<Key, SequencePtr> open_;
};

}  // namespace jumar::serve
