#pragma once

#include <functional>
#include <random>
#include <string>

#include "runtime/ir/ops.hpp"
#include "runtime/passes/tune/tune.hpp"

namespace jumar::test {

/// Of a direct sum in F32, relative to the largest result.
constexpr double kRounding = 3e-6;

/// Builds a graph on random data, then runs it both tuned and on the plain kernels.
class Comparison {
 public:
  explicit Comparison(unsigned seed = 1);

  int64_t between(int64_t low, int64_t high);
  int64_t one_of(const Dims& choices) { return choices[between(0, static_cast<int64_t>(choices.size()) - 1)]; }
  Size symbol(int64_t hint) { return symbols_.add("n", hint); }
  Var input(const Shape& shape, DType dtype = DType::F32);
  Var weights(const Dims& shape, DType dtype = DType::F32);
  Tensor random(DType dtype, const Dims& shape);
  /// The data of an input, to plant special values in.
  std::span<float> data(size_t input) { return inputs_[input].values<float>(); }

  struct Result {
    Graph tuned;
    /// The implementation of each task of the tuned graph, or else its primitive's name.
    std::vector<std::string> tasks;
    /// The largest difference on any SIMD target, over the largest magnitude in that output. It is infinite where NaNs
    /// or infinities differ.
    double error = 0;
    size_t new_guards = 0;

    /// Of the tasks that start so.
    int64_t count(const std::string& task) const;
  };
  Result run(const std::vector<Var>& outputs, const TuneOptions& options = {});
  /// As run, but the graph stays as it is, and only the choice of kernels differs.
  Result run_untuned(const std::vector<Var>& outputs);
  /// The graph and its inputs, for a test that runs them itself.
  Graph graph(const std::vector<Var>& outputs, bool tuned);
  const std::vector<Tensor>& inputs() const { return inputs_; }

 private:
  Result compare(const Graph& original, Graph tuned, size_t new_guards);

  std::mt19937 generator_;
  Symbols symbols_;
  ConstantStore constants_;
  PassContext context_;
  Builder builder_;
  std::vector<Tensor> inputs_;
};

struct RandomWindow {
  Window window;
  Dims kernel;
  Shape after;
  Shape input;
};

RandomWindow random_window(Comparison& test, int64_t axes, int64_t channels);
/// Of this shape, through a transpose from channels-last.
Var channels_last_input(Comparison& test, Shape shape, DType dtype = DType::F32);
Dims with_kernel(Dims front, const Dims& kernel);
/// Any of a bias, a residual and an activation.
Var random_tail(Comparison& test, Var y, int channel_axis);
Var clip(Var x, double low, double high);

/// With the same stride, dilation and pads along every axis.
Var conv(Var x, Var w, int64_t pad = 0, int64_t stride = 1, int64_t groups = 1, int64_t dilation = 1,
         bool transposed = false);

}  // namespace jumar::test
