#pragma once

#include <fmt/format.h>

#include <atomic>
#include <mutex>

#include "actors/core/context.hpp"
#include "actors/graph/definition.hpp"
#include "messages/base/object_pool.hpp"

namespace jumar::actors {

/// One graph actor, as its callers reach it.
struct GraphLink {
  uint64_t number = 0;
  DefinitionPtr definition;
  Address graph;
  Address session;
};

/// What the handles of one graph id share. Thread-safe.
///
/// Requests are admitted here, on the caller's thread. That keeps mailboxes bounded without a round trip to an actor,
/// and tells a graph that is draining how many requests to expect.
class GraphPort {
 public:
  /// A graph actor, and how many requests were admitted for it.
  struct Target {
    std::shared_ptr<const GraphLink> link;  // null once the port is closed
    uint64_t admitted = 0;
  };

  /// Room for a RequestState and its reference counts.
  static constexpr size_t kRequestBytes = 512;
  using RequestPool = ObjectPool<RawStorage<kRequestBytes>>;

  GraphPort(std::string id, std::shared_ptr<ActorContext> context, std::shared_ptr<const GraphLink> link)
      : id(std::move(id)), context(std::move(context)) {
    redirect({std::move(link)});
  }

  /// Throws NotFound once the graph is removed.
  std::shared_ptr<const GraphLink> link() const {
    const std::lock_guard lock(mutex_);
    return open_link();
  }

  /// The same, for a request that the caller must then send.
  std::shared_ptr<const GraphLink> admit() {
    const std::lock_guard lock(mutex_);
    ++target_.admitted;
    return open_link();
  }

  /// Leads new requests to `next`, or refuses them if it has no link. Returns where they went before.
  Target redirect(Target next) {
    const std::lock_guard lock(mutex_);
    if (next.link) max_queued = next.link->definition->options().max_queued;
    return std::exchange(target_, std::move(next));
  }

  const std::string id;
  const std::shared_ptr<ActorContext> context;
  const std::shared_ptr<RequestPool> request_pool = std::make_shared<RequestPool>();
  std::atomic<int> unfinished = 0;  // submitted requests, until their callbacks start
  std::atomic<int> max_queued = 0;
  std::atomic<uint64_t> refused = 0;

 private:
  const std::shared_ptr<const GraphLink>& open_link() const {
    if (!target_.link) fail(ErrorCode::NotFound, "the graph '{}' was removed, or its session has ended", id);
    return target_.link;
  }

  mutable std::mutex mutex_;
  Target target_;
};

}  // namespace jumar::actors
