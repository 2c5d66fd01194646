#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "hal/device/device.hpp"

namespace jumar::hal {

struct CollectiveKernel final : PreparedKernel {
  explicit CollectiveKernel(Kernel kernel) : kernel(std::move(kernel)) {}
  size_t scratch_bytes() const override { return 0; }
  std::string implementation() const override { return "collective"; }

  Kernel kernel;
};

/// One rank's part in a collective. Without addresses the ranks only meet, and move the data by other means.
struct Arrival {
  const Kernel* kernel = nullptr;
  int rank = 0;
  const void* input = nullptr;
  void* output = nullptr;
  std::string who;  // for errors
  Job wake;         // none where the rank has already given up
};

/// Where the devices of one process meet for collectives. As in HCCL, each rank's calls in a group match the other
/// ranks' in order. Thread-safe.
class Fabric {
 public:
  struct Ticket;

  /// Calls `arrival.wake` when the collective has ended, perhaps at once.
  std::shared_ptr<Ticket> arrive(Arrival arrival);
  /// Whether it has ended. Throws if it failed.
  bool ended(const Ticket& ticket);
  /// Gives up. The ticket keeps its turn, so that the other ranks fail too and later collectives still match.
  void abandon(Ticket& ticket);

  /// What the first rank to ask made for `group`, such as HCCL's root information, while a rank holds it and it is not
  /// `outdated`.
  std::shared_ptr<void> agree(const std::string& group, const void* outdated,
                              const std::function<std::shared_ptr<void>()>& make);

 private:
  using Queues = std::map<int, std::deque<std::shared_ptr<Ticket>>>;  // by rank
  static std::vector<Job> match(Queues& queues);

  std::mutex mutex_;
  std::map<std::string, Queues> groups_;
  std::map<std::string, std::weak_ptr<void>> agreed_;
};

std::shared_ptr<Fabric> make_fabric();

}  // namespace jumar::hal
