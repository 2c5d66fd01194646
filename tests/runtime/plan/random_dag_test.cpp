#include <bitset>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "hal/device/layout.hpp"
#include "hal/device/timeline.hpp"
#include "hal/sim/check_order.hpp"
#include "runtime/ir/ops.hpp"
#include "tests/runtime/plan/compiling.hpp"
#include "tests/support/case_count.hpp"

namespace jumar::testing {
namespace {

constexpr int kGraphs = case_count(10'000, 200);
constexpr int64_t kWidth = 16;

/// Matrices with symbolic numbers of rows, on every engine and both sides, with views and concatenations between them.
PreparedSlice random_slice(std::mt19937& random, Compiler& compiler) {
  PreparedSlice slice;
  auto origins = std::make_shared<std::vector<Origin>>();
  Builder builder({slice.symbols, compiler.constants, hal::cpu::run_once}, origins);
  std::vector<Var> values;
  for (const char* rows : {"n", "m"}) {
    values.push_back(builder.input({DType::F32, {slice.symbols.add(rows, 1 << random() % 12) + 1, kWidth}}));
  }
  const Var weights = builder.constant(Tensor::zeros(DType::F32, {kWidth, kWidth}));
  const auto any = [&] { return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)]; };
  const auto make = [&](Var x, Var y) {
    switch (random() % 8) {
      case 0:
      case 1: return ops::matmul(x, weights);
      case 2: return ops::concat({x, y}, 0);
      case 3:
        return ops::concat({ops::slice(x, 0, 1, x.dim(0) - 1), ops::unary(UnaryOp::Cos, ops::slice(y, 0, 0, 1))}, 0);
      case 4: return ops::cast(ops::cast(x, DType::F64), DType::F32);
      case 5: return ops::unary(UnaryOp::Sin, x);
      default: return x + (x.shape() == y.shape() ? y : ops::slice(y, 0, 0, 1));
    }
  };
  compiler.options.nodes.clear();
  for (int node = 0, nodes = 3 + random() % 12; node < nodes; ++node) {
    origins->push_back({std::to_string(node), "Random"});
    builder.set_origins({node});
    const Var x = any();
    values.push_back(make(x, any()));
    if (random() % 12 == 0) compiler.options.nodes[origins->back().name].engine = "host";
    if (random() % 20 == 0) compiler.options.nodes[origins->back().name].parallel_group = "group";
  }
  const std::vector<Var> outputs = {values.back(), any(), any()};
  slice.traced.graph = builder.finish(outputs);
  return slice;
}

using TaskSet = std::bitset<256>;

/// For each task, those that streams and events put before it, leaving out the command `dropped`.
std::vector<TaskSet> ancestors_in(const Plan& plan, int dropped = -1) {
  std::vector<TaskSet> ancestors;
  std::vector<TaskSet> streams(plan.streams);
  std::vector<TaskSet> events(plan.events);
  for (int index = 0; index < std::ssize(plan.commands); ++index) {
    const Command& command = plan.commands[index];
    TaskSet& done = streams.at(command.stream);
    if (command.kind == Command::Kind::Record) events.at(command.event) = done;
    if (command.kind == Command::Kind::Wait && index != dropped) done |= events.at(command.event);
    if (command.event >= 0) continue;
    ancestors.push_back(done);
    done.set(ancestors.size() - 1);
  }
  return ancestors;
}

bool keeps_dependencies(const PlanReport& report, const std::vector<TaskSet>& ancestors) {
  for (size_t task = 0; task < ancestors.size(); ++task) {
    for (const int before : report.tasks[task].reads) {
      if (!ancestors[task][before]) return false;
    }
  }
  return true;
}

/// Whether a task may write over bytes between their producer and a reader.
bool clobbers(const CompiledSlice& slice, const std::vector<TaskSet>& ancestors, const Dims& symbols) {
  struct Access {
    int task, buffer, base;
    size_t begin, end;
  };
  const Plan& plan = slice.plan;
  const hal::Layout layout(plan, symbols);
  std::vector<Access> reads;
  std::vector<Access> writes;
  for (int index = 0, task = 0; index < std::ssize(plan.commands); ++index) {
    const Command& command = plan.commands[index];
    if (command.event >= 0) continue;
    const hal::Location* at = layout.operands(index).data();
    for (const bool writing : {false, true}) {
      const std::vector<Operand>& operands = writing ? command.outputs : command.inputs;
      for (size_t i = 0; i < operands.size(); ++i, ++at) {
        const Kernel* kernel = command.kernel < 0 ? nullptr : &plan.kernels[command.kernel];
        const Size bytes = kernel ? (writing ? kernel->outputs : kernel->inputs)[i].bytes() : command.bytes;
        (writing ? writes : reads)
            .push_back({task, operands[i].buffer, at->base, at->offset, at->offset + bytes.evaluate(symbols)});
      }
    }
    ++task;
  }
  for (const Access& read : reads) {
    const std::vector<int>& producers = slice.report.tasks[read.task].reads;
    for (const Access& write : writes) {
      if (write.base != read.base || write.end <= read.begin || read.end <= write.begin) continue;
      const auto is_rewritten = [&](const Access& other) {
        return other.buffer == read.buffer && std::ranges::binary_search(producers, other.task) &&
               (&other == &write || ancestors[other.task][write.task]);
      };
      const bool in_place = write.task == read.task && write.buffer == read.buffer;
      if (!in_place && !ancestors[write.task][read.task] && std::ranges::none_of(writes, is_rewritten)) return true;
    }
  }
  return false;
}

bool passes_strict_check(const Plan& plan, const Dims& symbols) {
  try {
    hal::check_order(plan, symbols);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// What is wrong with the plan, or nothing.
std::string fault_of(CompiledSlice& slice, const Dims& other_sizes, int64_t& events) {
  Plan& plan = slice.plan;
  const std::vector<TaskSet> ancestors = ancestors_in(plan);
  if (!keeps_dependencies(slice.report, ancestors)) return "a dependency is not ordered";
  for (const Dims& symbols : {slice.report.hints, other_sizes}) {
    if (clobbers(slice, ancestors, symbols)) return "live bytes are reused";
    if (!passes_strict_check(plan, symbols)) return "the strict checker objects";
  }
  for (int index = 0; index < std::ssize(plan.commands); ++index) {
    if (plan.commands[index].kind != Command::Kind::Wait) continue;
    ++events;
    if (keeps_dependencies(slice.report, ancestors_in(plan, index))) return "an event is redundant";
    const Command wait = plan.commands[index];
    plan.commands.erase(plan.commands.begin() + index);
    if (passes_strict_check(plan, slice.report.hints)) return "the strict checker misses a deleted event";
    plan.commands.insert(plan.commands.begin() + index, wait);
  }
  return "";
}

TEST_CASE("on random graphs, every policy orders all that it must with no event to spare") {
  Compiler npu("910b2");
  npu.options.fuse = false;
  int64_t events = 0;
  for (int seed = 0; seed < kGraphs; ++seed) {
    std::mt19937 random(seed);
    const PreparedSlice prepared = random_slice(random, npu);
    const Dims other_sizes = {1 + int64_t(random() % 3000), 1 + int64_t(random() % 40)};
    npu.options.notifies = seed % 4 == 0;
    double auto_us = 0;
    for (const std::string policy : {"auto", "per-engine", "path-cover", "cube-vector", "dynamic", "3"}) {
      npu.options.streams = policy;
      CompiledSlice slice = finish_slice(prepared, {}, npu.options, npu.target, npu.constants);
      std::string fault = fault_of(slice, other_sizes, events);
      const double us = hal::model_timeline(npu.profile, slice.plan, slice.report.hints).total_us;
      if (policy == "auto") auto_us = us;
      if (auto_us > us * (1 + 1e-6)) fault = "auto is slower";
      if (!fault.empty())
        FAIL("seed " << seed << ", " << policy << ": " << fault << "\n" << to_string(prepared.traced.graph));
    }
  }
  CHECK(events > 5 * kGraphs);
}

}  // namespace
}  // namespace jumar::testing
