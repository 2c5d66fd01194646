#pragma once

#include <atomic>
#include <mutex>

#include "actors/core/recycler.hpp"
#include "actors/core/stage.hpp"
#include "actors/graph/definition.hpp"

namespace jumar::actors {

/// One graph actor, as hosts reach it.
struct GraphLink {
  uint64_t number = 0;
  std::shared_ptr<const GraphDefinition> definition;
  Address graph;
  Address session;
};

/// What the handles of one id share. Requests are admitted here, on the host's thread, which keeps mailboxes bounded
/// and tells a draining graph how many requests to expect.
struct GraphPort {
  struct Closed {
    std::shared_ptr<const GraphLink> link;  // null if the port was closed already
    uint64_t admitted = 0;
  };

  GraphPort(std::string id, std::shared_ptr<Stage> stage, std::shared_ptr<const GraphLink> link)
      : id(std::move(id)), stage(std::move(stage)) {
    redirect({std::move(link)});
  }

  /// Throws NotFound once the graph is removed.
  std::shared_ptr<const GraphLink> link() const {
    const std::lock_guard lock(mutex_);
    return open_link();
  }
  /// The same, for a request that the caller then must send.
  std::shared_ptr<const GraphLink> admit() {
    const std::lock_guard lock(mutex_);
    ++admitted_;
    return open_link();
  }
  /// Leads new requests to `next`, or refuses them if that is null.
  Closed redirect(Closed next) {
    const std::lock_guard lock(mutex_);
    if (next.link) max_queued = next.link->definition->options().max_queued;
    return {std::exchange(link_, std::move(next.link)), std::exchange(admitted_, next.admitted)};
  }

  const std::string id;
  const std::shared_ptr<Stage> stage;
  const std::shared_ptr<Recycler> requests = std::make_shared<Recycler>();
  std::atomic<int> unfinished = 0;  // of submitted requests, until their callbacks start
  std::atomic<int> max_queued = 0;
  std::atomic<uint64_t> refused = 0;

 private:
  const std::shared_ptr<const GraphLink>& open_link() const {
    if (!link_) throw Error(ErrorCode::NotFound, "the graph '" + id + "' was removed, or its session has ended");
    return link_;
  }

  mutable std::mutex mutex_;
  std::shared_ptr<const GraphLink> link_;
  uint64_t admitted_ = 0;
};

}  // namespace jumar::actors
