#pragma once

#include "cancellation.hpp"
#include "models/sequences.hpp"

namespace jumar::serve {

struct InferOutcome {
  InferResponse response;  // after a failure, it has only the request's model and id
  std::optional<Failure> failure;
};

/// Called once, on any thread. It must be quick, since the replies of all requests take turns.
using Reply = std::function<void(InferOutcome)>;

/// One inference request, from its arrival to its reply.
class PendingRequest : public std::enable_shared_from_this<PendingRequest> {
 public:
  PendingRequest(InferRequest request, std::shared_ptr<Cancellation> cancellation, Reply reply)
      : request_(std::move(request)), cancellation_(std::move(cancellation)), reply_(std::move(reply)) {}

  InferRequest& request() { return request_; }

  /// `undo` is called before the reply, if the request is submitted and then fails.
  void on_failure(std::function<void()> undo) { undo_ = std::move(undo); }

  /// Each of these either throws or leads to the reply. submit() returns false if the model's queue was full.
  bool submit(ModelPtr model, SequencePtr sequence = nullptr);
  /// Runs the request on the caller's thread. If that takes long, it returns, and the request goes on without it.
  void run_briefly(ModelPtr model);

  /// Replies with the exception that is being handled.
  void fail() const;

 private:
  struct Coroutine;

  std::pair<Inputs, RunOptions> begin(ModelPtr model, SequencePtr sequence);
  void choose_outputs();
  static Coroutine finish_when_done(std::shared_ptr<PendingRequest> self, Request running);
  void finish(const Result& result);
  InferResponse response_for(const Outputs& outputs) const;

  InferRequest request_;
  const std::shared_ptr<Cancellation> cancellation_;
  const Reply reply_;
  const Clock::time_point began_ = Clock::now();
  ModelPtr model_;
  SequencePtr sequence_;
  std::vector<size_t> output_positions_;  // among the graph's outputs, for each of the request's
  std::optional<Inputs> example_;
  std::function<void()> undo_;
};

}  // namespace jumar::serve
