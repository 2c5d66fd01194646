#pragma once

#include <set>

#include "hal/ascend/checks/trial.hpp"
#include "hal/ascend/checks/verdicts.hpp"
#include "hal/ascend/operators/samples.hpp"

namespace jumar::hal::ascend {

/// Compares each kind of aclnn call with the host before a request relies on it. Thread-safe, and any call may block.
class FirstUseChecks {
 public:
  FirstUseChecks(std::shared_ptr<const Cann> cann, int card, const Chip& chip, DeviceOptions options);

  /// Why one of the program's calls must not be used. It is empty if all may be. A kind of call that has no verdict yet
  /// is checked now.
  std::string objection(const AclProgram& program);
  /// Some operators pass their first phase although they have no kernel for these sizes. This runs those calls of the
  /// program once, and returns the error if there is one.
  std::string late_refusal(const AclProgram& program);
  /// Checks every kind of call, whatever is known of it.
  std::vector<CallVerdict> check_all();

 private:
  CallVerdict check(const std::string& call);
  CallVerdict compare(const Sample& sample, const AclProgram& program);

  bool is_310_;
  DeviceOptions options_;
  std::shared_ptr<Verdicts> verdicts_;
  std::mutex mutex_;
  TrialRunner runner_;
  std::set<std::string> reported_;  // the calls that the log has named
};

/// Runs one small addition. Throws Unavailable, with what to install or set, if CANN has no kernel for it.
void require_kernel_package(std::shared_ptr<const Cann> cann, int card);

}  // namespace jumar::hal::ascend
