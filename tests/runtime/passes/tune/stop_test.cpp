#include <sys/mman.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <csignal>

#include "runtime/ir/blocked_weights.hpp"
#include "tests/runtime/passes/tune/comparison.hpp"
#include "tests/support/interpret.hpp"
#include "tests/support/vector_runs.hpp"

// Each kernel is stopped just after it has begun, and must give up with most of its output unwritten.

namespace jumar::test {
namespace {

/// A copy of a tensor that raises a flag when it is first read.
class Tripwire {
 public:
  explicit Tripwire(const Tensor& tensor) {
    bytes_ = tensor.byte_size();
    data_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::memcpy(data_, tensor.data(), bytes_);
    flag = false;
    struct sigaction action{};
    action.sa_flags = SA_RESETHAND;
    action.sa_handler = [](int) {
      flag = true;
      mprotect(data_, bytes_, PROT_READ);
    };
    sigaction(SIGSEGV, &action, &outer_);
    mprotect(data_, bytes_, PROT_NONE);
  }
  Tripwire(const Tripwire&) = delete;
  ~Tripwire() {
    sigaction(SIGSEGV, &outer_, nullptr);
    munmap(data_, bytes_);
  }

  static void* data() { return data_; }
  static inline hal::cpu::StopFlag flag;

 private:
  static inline void* data_;
  static inline size_t bytes_;
  struct sigaction outer_{};
};

constexpr std::byte kUnwritten{0xA5};

/// The share of its first output that the kernel writes after it is stopped.
double written_after_stop(const hal::cpu::CpuKernel& kernel, const std::vector<Tensor>& inputs,
                          const std::vector<Tensor>& outputs) {
  std::vector<void*> from;
  std::vector<void*> to;
  for (const Tensor& input : inputs) from.push_back(input.data());
  for (const Tensor& output : outputs) to.push_back(output.data());
  const std::span result(outputs[0].data(), outputs[0].byte_size());
  std::memset(result.data(), static_cast<int>(kUnwritten), result.size());
  const Tensor scratch(DType::U8, {static_cast<int64_t>(kernel.scratch_bytes())});
  const Tripwire input(inputs[0]);
  from[0] = Tripwire::data();
  hal::InlineWorkers workers;
  CHECK_THROWS_AS(kernel.run({from, to, scratch.data(), workers, &Tripwire::flag}), Error);
  CHECK(Tripwire::flag);
  return 1 - static_cast<double>(std::ranges::count(result, kUnwritten)) / static_cast<double>(result.size());
}

/// Stops the one kernel of y's graph whose implementation starts with `name`. The others only give zeros.
void check_stops(Comparison& test, Var y, const std::string& name, bool tuned = true) {
  CAPTURE(name);
  const Graph graph = test.graph({y}, tuned);
  int found = 0;
  testing::interpret(graph, test.inputs(), [&](const Node& node, const std::vector<Tensor>& inputs) {
    const Kernel kernel = kernel_of(graph, node);
    std::vector<Tensor> outputs;
    for (const Type& type : kernel.outputs) outputs.push_back(Tensor::zeros(type.dtype, evaluate(type.shape)));
    const hal::cpu::CpuKernelPtr prepared = hal::cpu::prepare(kernel, 1);
    if (prepared->implementation().starts_with(name)) {
      ++found;
      CHECK(written_after_stop(*prepared, inputs, outputs) < 0.15);
    }
    return outputs;
  });
  CHECK(found == 1);
}

/// Of any size, with no time spent on drawing numbers.
Var zeros(Comparison& test, const Shape& shape, DType dtype = DType::F32) {
  return ops::broadcast_to(test.input({1}, dtype), shape);
}

TEST_CASE("products stop") {
  Comparison test;
  SECTION("by weights") { check_stops(test, ops::matmul(test.input({20, 64}), test.weights({64, 1024})), "matmul"); }
  SECTION("of bytes") {
    check_stops(test, ops::matmul(test.input({20, 64}, DType::U8), test.weights({64, 1024}, DType::I8)), "matmul");
  }
  SECTION("of activations") {
    check_stops(test, ops::matmul(test.input({64, 64}), test.input({64, 2048})), "strided matmul");
  }
  SECTION("in oneDNN") {
    if (!JUMAR_TESTS_ONEDNN) SKIP("this build has no oneDNN");
    check_stops(test, ops::matmul(zeros(test, {4096, 2048}), zeros(test, {2048, 2048})), "oneDNN", false);
  }
  SECTION("of doubles") {
    check_stops(test, ops::matmul(zeros(test, {2048, 1024}, DType::F64), zeros(test, {1024, 1024}, DType::F64)),
                "plain");
  }
}

TEST_CASE("products by weights of a few bits stop") {
  for (const bool rounds : {false, true}) {
    Comparison test;
    BlockedWeights weights{64, 1024, 32, DType::U4};
    weights.numbers = Constant::of(test.random(DType::U8, {1024, 32}));
    weights.scales = Constant::of(test.random(DType::F32, {1024, 2}));
    weights.may_round_input = rounds;
    const Var x = test.input({8, 64});
    const Var w = x.builder->constant(Constant::derived(digest_text("w"), DType::F32, {64, 1024}, weights));
    check_stops(test, ops::matmul(x, w), rounds ? "rounded matmul" : "blocked matmul");
  }
}

TEST_CASE("attention stops") {
  Comparison test;
  const Var x = test.input({1, 1, 1024, 16});
  check_stops(test, ops::attention(x, x, x, {}, 1), "blocked attention");
}

TEST_CASE("convolutions and pools stop") {
  Comparison test;
  const Pool pool{Pool::Kind::Max, {3, 3}, {{1, 1}, {1, 1}, {1, 1}}, {1, 1}};
  const Var x = zeros(test, {1, 32, 128, 128});
  SECTION("direct") { check_stops(test, conv(x, test.weights({32, 32, 3, 3}), 1, 2), "direct"); }
  SECTION("Winograd's") { check_stops(test, conv(x, test.weights({32, 32, 3, 3}), 1), "winograd"); }
  SECTION("depthwise") {
    const Var y = conv(conv(x, test.weights({32, 32, 3, 3}), 1), test.weights({32, 1, 3, 3}), 1, 1, 32);
    check_stops(test, y, "depthwise");
  }
  SECTION("planar depthwise") { check_stops(test, conv(x, test.weights({32, 1, 3, 3}), 1, 1, 32), "planar depthwise"); }
  SECTION("of doubles") {
    check_stops(test, conv(ops::cast(x, DType::F64), test.weights({8, 32, 3, 3}, DType::F64), 1), "plain");
  }
  SECTION("a planar pool") { check_stops(test, ops::pool(x, pool), "planar pool", false); }
  SECTION("a pool after a convolution") {
    check_stops(test, ops::pool(conv(x, test.weights({32, 32, 1, 1})), pool), "channels-last pool");
  }
  SECTION("a pool of doubles") { check_stops(test, ops::pool(ops::cast(x, DType::F64), pool), "plain"); }
}

TEST_CASE("work along one long axis stops") {
  Comparison test;
  const Var x = test.input({200'000});
  SECTION("elementwise") { check_stops(test, ops::unary(UnaryOp::Tanh, x), "tile"); }
  SECTION("a sum") { check_stops(test, ops::reduce(ReduceOp::Sum, x, {0}), "tile"); }
  SECTION("a running sum") { check_stops(test, ops::cumulative(ReduceOp::Sum, x, 0), "plain"); }
  SECTION("a Fourier transform") {
    const Var signal = test.input({1, 200'000, 1});
    const Type spectrum{DType::F32, {1, 200'000, 2}};
    check_stops(test, ops::host_call(*x.builder, "DFT", {{"inverse", int64_t{0}}}, {signal}, {spectrum})[0], "");
  }
  SECTION("a sort") { check_stops(test, ops::top_k(x, 200'000, 0)[0], "plain"); }
}

}  // namespace
}  // namespace jumar::test
