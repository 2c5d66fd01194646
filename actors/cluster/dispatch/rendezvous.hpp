#pragma once

#include <map>
#include <mutex>

#include "actors/core/background.hpp"
#include "hal/device/fabric.hpp"
#include "runtime/pipeline/stages.hpp"

namespace jumar::actors {

/// Where attempts on different nodes meet for a collective. The last to arrive does the exchange for all, which takes
/// as long as their tensors are large, so only background jobs call it. Thread-safe.
class Rendezvous {
 public:
  /// `values` are the outputs of the stage before the collective. Adds each attempt that can now go on to `result`,
  /// with the collective's result after its values. Throws if the collective fails.
  void arrive(uint64_t attempt, int rank, const StageCollective& collective, Values values,
              JobResult<fb::CollectiveEnded>& result);

 private:
  struct Waiting {
    Kernel kernel;
    Values values;
    std::shared_ptr<hal::Fabric::Ticket> ticket;
  };

  std::mutex mutex_;
  std::shared_ptr<hal::Fabric> fabric_ = hal::make_fabric();
  std::map<uint64_t, Waiting> waiting_;  // by attempt
  std::vector<uint64_t> released_;       // by the current arrival
};

}  // namespace jumar::actors
