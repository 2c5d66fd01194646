#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hal/executor/executor.hpp"

namespace jumar::hal {

class Binding;
struct Task;

/// The measured time of one task of a plan, over all its runs.
struct KernelTime {
  std::string kernel;              // such as "MatMul"
  std::string implementation;      // as the kernel names it
  std::vector<std::string> nodes;  // the ONNX nodes that it works for
  std::string shapes;              // of its first run
  int64_t runs = 0;
  double total_us = 0;
};

/// Collects what simulated devices run, for `--trace` and `bench --profile`. Thread-safe.
class Recorder {
 public:
  Recorder();
  ~Recorder();

  /// The slowest first.
  std::vector<KernelTime> kernel_times() const;
  /// A trace for Perfetto, in Chrome's JSON format: the measured kernels of each stream, up to a million, and the
  /// modelled timeline of each binding on an NPU profile.
  std::string trace() const;
  /// Forgets all, as after a warm-up.
  void clear();

  /// For back ends.
  void add(const Binding& binding, const Task& task, Duration start, Duration end);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jumar::hal
