#pragma once

#include <map>

#include "hal/ascend/checks/trial.hpp"
#include "hal/ascend/codegen/compiler.hpp"
#include "hal/ascend/codegen/loaded_kernel.hpp"
#include "hal/ascend/codegen/object_cache.hpp"
#include "hal/device/binding.hpp"

namespace jumar::hal::ascend::codegen {

/// A card's generated kernels. It compiles, compares and loads them on threads of its own, and keeps them until the
/// device closes. Thread-safe, and no method but the destructor waits for that work.
class GeneratedKernels {
 public:
  GeneratedKernels(std::shared_ptr<const Cann> cann, int card, Context& context, Chip chip, Compiler compiler,
                   DeviceOptions options);
  /// Ends the running compilers, and drops the kernels that wait for one.
  ~GeneratedKernels();

  /// Counts a launch. The second of a binding starts to build its kernels, so sizes that come only once cost nothing.
  /// Returns true once, when the last of those builds has ended and a capture of the binding is out of date.
  bool note_launch(const std::shared_ptr<const Binding>& binding);
  CompileStatus status(const Kernel& fused);

 private:
  struct Progress {
    std::weak_ptr<const Binding> binding;
    int64_t launches = 0;
    std::vector<const KernelBuild*> unfinished;
    bool gained = false;  // whether one of those has become ready
  };

  void start_builds(const Binding& binding, Progress& progress);
  const KernelBuild& build_for(const AclKernel& kernel);
  bool is_past_limit(const Kernel& fused);
  void build(const AclProgram& calls, KernelBuild& result);
  std::string object_of(const KernelSource& source);
  void compare_on_card(const AclProgram& calls, const KernelSource& source, const std::string& object);

  Context& context_;
  const Chip chip_;
  const Compiler compiler_;
  const DeviceOptions options_;
  const ObjectCache cache_;

  std::mutex mutex_;
  LruCache<const Binding*, Progress> bindings_;
  std::map<Digest, KernelBuild> builds_;
  std::map<Digest, int> sizes_;  // how many of the builds have each list of instructions
  KernelBuild past_limit_;

  std::mutex trial_mutex_;
  TrialRunner trials_;
  std::atomic<bool> warned_ = false;
  std::stop_source stop_;
  BlockingPool threads_;  // last, so that its jobs end before anything else is destroyed
};

}  // namespace jumar::hal::ascend::codegen
