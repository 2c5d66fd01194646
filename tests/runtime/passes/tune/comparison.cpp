#include "tests/runtime/passes/tune/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <ranges>

#include "hal/cpu/simd/instruction_sets.hpp"
#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"
#include "runtime/ir/composites.hpp"
#include "tests/support/interpret.hpp"
#include "tests/support/vector_runs.hpp"

namespace jumar::test {
namespace {

constexpr size_t kGuardBytes = 256;
constexpr std::byte kPoison{0xFF};  // NaN as a float

Tensor poisoned(size_t bytes) {
  Tensor memory(DType::U8, {static_cast<int64_t>(bytes + kGuardBytes)});
  std::memset(memory.data(), static_cast<int>(kPoison), bytes + kGuardBytes);
  return memory;
}

bool guard_is_intact(const Tensor& memory) {
  return std::ranges::all_of(std::span(memory.data(), memory.byte_size()).last(kGuardBytes),
                             [](std::byte value) { return value == kPoison; });
}

/// With no `tasks` to record, matrix work runs on the plain kernels.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs, std::span<const int64_t> symbols,
                              int threads, std::vector<std::string>* tasks) {
  testing::BackwardWorkers workers(threads);
  return testing::interpret(graph, inputs, [&](const Node& node, const std::vector<Tensor>& tensors) {
    const Kernel kernel = jumar::bind(kernel_of(graph, node), symbols);
    const bool is_matrix_work = node.as<MatMul>() || node.as<Conv>() || node.as<Pool>();
    const bool plain = !tasks && is_matrix_work && kernel.outputs[0].elements() != 0;
    const hal::cpu::CpuKernelPtr prepared = (plain ? hal::cpu::prepare_plain : hal::cpu::prepare)(kernel, threads);
    if (tasks && !node.as<Reshape>()) {
      const std::string name = is_matrix_work || node.as<Tuned>() ? prepared->implementation() : "";
      tasks->push_back(name.empty() ? name_of(node.op) : name);
    }
    std::vector<void*> operands;
    for (const Tensor& tensor : tensors) operands.push_back(tensor.data());
    const Tensor output = poisoned(kernel.outputs[0].bytes().value());
    const Tensor scratch = poisoned(prepared->scratch_bytes());
    void* const address = output.data();
    prepared->run({operands, {&address, 1}, scratch.data(), workers});
    JUMAR_ASSERT(guard_is_intact(output) && guard_is_intact(scratch));
    return std::vector{Tensor(kernel.outputs[0].dtype, evaluate(kernel.outputs[0].shape), output.storage())};
  });
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  JUMAR_ASSERT(actual.dtype() == expected.dtype() && actual.shape() == expected.shape());
  double largest = 1e-3;
  double error = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double got = actual.number_at(i);
    const double want = expected.number_at(i);
    if (std::isfinite(got) && std::isfinite(want)) {
      largest = std::max(largest, std::abs(want));
      error = std::max(error, std::abs(got - want));
    } else if (got != want && !(std::isnan(got) && std::isnan(want))) {
      return INFINITY;
    }
  }
  return error / largest;
}

}  // namespace

Comparison::Comparison(unsigned seed)
    : generator_(seed),
      context_{symbols_, constants_, hal::cpu::run_once, 2},
      builder_(context_, std::make_shared<std::vector<Origin>>()) {}

int64_t Comparison::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(generator_() % (high - low + 1));
}

Tensor Comparison::random(DType dtype, const Dims& shape) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(dtype)) {
      store_number(dtype, tensor.data(), i, static_cast<double>(between(-10000, 10000)) / 9973);
    } else {
      store_integer(dtype, tensor.data(), i, between(0, 255));
    }
  }
  return tensor;
}

Var Comparison::input(const Shape& shape, DType dtype) {
  inputs_.push_back(random(dtype, symbols_.hint(shape)));
  return builder_.input({dtype, shape});
}

Var Comparison::weights(const Dims& shape, DType dtype) { return builder_.constant(random(dtype, shape)); }

int64_t Comparison::Result::count(const std::string& task) const {
  return std::ranges::count_if(tasks, [&](const std::string& name) { return name.starts_with(task); });
}

Comparison::Result Comparison::run(const std::vector<Var>& outputs, const TuneOptions& options) {
  const Graph original = builder_.finish(outputs);
  const size_t guards = symbols_.guards().size();
  Graph tuned = tune(original, context_, options);
  return compare(original, std::move(tuned), symbols_.guards().size() - guards);
}

Graph Comparison::graph(const std::vector<Var>& outputs, bool tuned) {
  const Graph original = builder_.finish(outputs);
  return expand_composites(tuned ? tune(original, context_) : original, context_);
}

Comparison::Result Comparison::run_untuned(const std::vector<Var>& outputs) {
  const Graph original = builder_.finish(outputs);
  return compare(original, original, 0);
}

Comparison::Result Comparison::compare(const Graph& original, Graph tuned, size_t new_guards) {
  Result result{expand_composites(tuned, context_), {}, 0, new_guards};
  const std::vector<Tensor> expected =
      interpret(expand_composites(original, context_), inputs_, symbols_.hints(), 1, nullptr);
  // The best set comes last, so `tasks` are its choices on two threads.
  const std::vector<hal::cpu::InstructionSet>& sets = hal::cpu::available_instruction_sets();
  for (const hal::cpu::InstructionSet& set : sets | std::views::reverse) {
    const testing::SimdTarget target(set.name);
    result.tasks.clear();
    const int threads = static_cast<int>(&set == &sets.front() ? 2 : one_of({1, 2, 3, 8}));
    const std::vector<Tensor> actual = interpret(result.tuned, inputs_, symbols_.hints(), threads, &result.tasks);
    for (size_t i = 0; i < actual.size(); ++i)
      result.error = std::max(result.error, relative_error(actual[i], expected[i]));
  }
  return result;
}

RandomWindow random_window(Comparison& test, int64_t axes, int64_t channels) {
  RandomWindow made{.input = {test.between(1, 2), channels}};
  for (int64_t axis = 0; axis < axes; ++axis) {
    made.kernel.push_back(axes == 3 ? test.between(1, 3) : test.one_of({1, 2, 3, 3, 5, 7}));
    made.window.strides.push_back(test.one_of({1, 1, 2, 3}));
    made.window.dilations.push_back(test.one_of({1, 1, 1, 2}));
    made.window.pads_before.emplace_back(test.between(0, made.kernel.back() - 1));
    made.after.emplace_back(test.between(0, made.kernel.back() - 1));
    made.input.emplace_back((made.kernel.back() - 1) * made.window.dilations.back() + test.between(1, 30 / axes));
  }
  return made;
}

Var channels_last_input(Comparison& test, Shape shape, DType dtype) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return ops::move_axis(test.input(shape, dtype), -1, 1);
}

Dims with_kernel(Dims front, const Dims& kernel) {
  front.insert(front.end(), kernel.begin(), kernel.end());
  return front;
}

Var random_tail(Comparison& test, Var y, int channel_axis) {
  Dims per_channel(y.rank(), 1);
  per_channel[channel_axis] = y.dim(channel_axis).value();
  if (test.between(0, 1)) y = y + test.weights(per_channel);
  if (test.between(0, 1)) y = y + test.input(y.shape());
  const int64_t activation = test.between(0, 2);
  return activation == 0 ? y : activation == 1 ? ops::unary(UnaryOp::Relu, y) : y * ops::unary(UnaryOp::Sigmoid, y);
}

Var clip(Var x, double low, double high) {
  return ops::binary(BinaryOp::Min, ops::binary(BinaryOp::Max, x, low), high);
}

Var conv(Var x, Var w, int64_t pad, int64_t stride, int64_t groups, int64_t dilation, bool transposed) {
  const size_t axes = x.rank() - 2;
  return ops::conv(x, w, {{Dims(axes, stride), Dims(axes, dilation), Shape(axes, pad)}, groups, transposed},
                   Shape(axes, pad));
}

}  // namespace jumar::test
