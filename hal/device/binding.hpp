#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "hal/device/device_tensor.hpp"
#include "hal/device/layout.hpp"
#include "messages/base/lru_cache.hpp"
#include "messages/plan/archive.hpp"

namespace jumar::hal {

/// A kernel or a copy, with its sizes known.
struct Task {
  const Command* command = nullptr;
  const PreparedKernel* kernel = nullptr;  // null for a copy
  std::span<const Location> operands;      // inputs, then outputs
  Location scratch;
  size_t bytes = 0;  // of a copy
  Duration modelled{0};
};

/// What one stream of a plan submits, in order. It is the same at every size.
struct Step {
  Command::Kind kind = Command::Kind::Kernel;  // Kernel stands for a run of kernels and copies
  int first = 0;                               // in Binding::tasks()
  int count = 0;
  int event = -1;
  int record = -1;           // numbers the plan's records from 0; a wait has its record's
  std::vector<int> waiters;  // the streams that wait for a record
};

/// A plan with its weights on a device.
struct ResidentPlan {
  ResidentPlan(std::shared_ptr<Device> device, std::shared_ptr<const Plan> plan);
  ~ResidentPlan();

  std::shared_ptr<Device> device;
  std::shared_ptr<const Plan> plan;
  std::vector<Value> constants;  // for each constant buffer, on its side
  std::vector<KernelKey> kernel_keys;
  std::vector<Side> output_sides;
  std::vector<std::vector<Step>> steps;
  std::vector<int> task_commands;  // grouped by stream
  int records = 0;
  bool binds_quickly = false;  // quickly enough for an actor to do it in its turn
};

/// A plan fitted to sizes: kernels prepared and offsets packed. Launches may share it at once.
class Binding {
 public:
  Binding(std::shared_ptr<const ResidentPlan> resident, std::span<const int64_t> symbols);

  const ResidentPlan& resident() const { return *resident_; }
  const Plan& plan() const { return *resident_->plan; }
  std::span<const int64_t> symbols() const { return symbols_; }
  std::span<const Task> tasks() const { return tasks_; }
  const Layout& layout() const { return layout_; }
  /// Empty for a boxed output.
  const Dims& output_shape(int output) const { return output_shapes_[output]; }
  /// The working memory of one launch on `side`, kernels' scratch included.
  size_t arena_bytes(Side side) const { return layout_.arena_bytes(side); }
  /// The bytes that one launch copies between the host and the device.
  const Traffic& traffic() const { return traffic_; }
  /// Such as "node 'conv1' (Conv) with float32[1,3,8,8], float32[4,3,3,3] on stream 0".
  std::string describe(const Task& task) const;

 private:
  std::shared_ptr<const ResidentPlan> resident_;
  std::vector<int64_t> symbols_;
  Layout layout_;
  std::vector<std::shared_ptr<const PreparedKernel>> kernels_;
  std::vector<Task> tasks_;
  std::vector<Dims> output_shapes_;
  Traffic traffic_;
};

/// A resident plan and its most recent bindings. Thread-safe. Destroying it unloads the plan, once no launch uses it.
class LoadedPlan {
 public:
  /// Computes and uploads the weights that the device does not hold yet: a slow job.
  LoadedPlan(std::shared_ptr<Device> device, std::shared_ptr<const Plan> plan);

  const Plan& plan() const { return *resident_->plan; }
  /// The binding for `symbols` if there is one. It is quick, and allocates nothing.
  std::shared_ptr<const Binding> find(std::span<const int64_t> symbols);
  bool binds_quickly() const { return resident_->binds_quickly; }
  /// Finds or makes the binding. That is a slow job, unless the plan binds_quickly().
  /// Throws Unsupported where the device refuses a size.
  std::shared_ptr<const Binding> bind(std::span<const int64_t> symbols);
  /// Forgets all bindings but the latest.
  void trim();

 private:
  /// The values of a plan's symbols. In the cache, it points into its own binding.
  using SymbolValues = std::span<const int64_t>;
  struct SymbolsHash {
    size_t operator()(SymbolValues sizes) const noexcept;
  };
  struct SymbolsEqual {
    bool operator()(SymbolValues a, SymbolValues b) const { return std::ranges::equal(a, b); }
  };

  std::shared_ptr<const ResidentPlan> resident_;
  std::mutex mutex_;
  LruCache<SymbolValues, std::shared_ptr<const Binding>, SymbolsHash, SymbolsEqual> bindings_;
};

}  // namespace jumar::hal
