#pragma once

#include <optional>
#include <utility>

#include "actors/core/context.hpp"

// The one way for an actor to do work that is slow or that blocks. The work runs on another thread, and ends in a
// message. It may outlive the actor, so it captures values and never `this`.

namespace jumar::actors {

/// The message that background work ends in, while the work fills it in.
template <class Body>
struct JobResult {
  Fields<Body> fields;
  PayloadOf<Body> payload;
};

/// Calls `work(result)` on this thread, and returns the result as a message. An exception becomes its `outcome`.
/// `work` is destroyed first, so the receiver knows that nothing uses what it captured.
template <class Body, class Work>
Message run_job(Fields<Body> fields, Work work) {
  JobResult<Body> result{std::move(fields), {}};
  try {
    Work used_once = std::move(work);
    used_once(result);
  } catch (...) {
    result.fields.outcome = outcome_of(current_error());
  }
  return Message::of<Body>(result.fields, std::move(result.payload));
}

/// Does run_job() in the background, and sends the message from `actor` to `receiver`.
template <class Body, class Work>
void run_in_background(const Actor& actor, Address receiver, Fields<Body> fields, Work work) {
  actor.context().executor().post_slow([sender = actor.self(), receiver = std::move(receiver),
                                        fields = std::move(fields), job = std::optional(std::move(work))]() mutable {
    Message result = run_job<Body>(std::move(fields), std::move(*job));
    job.reset();
    send(std::move(sender), receiver, std::move(result));
  });
}

}  // namespace jumar::actors
