#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <random>

#include "hal/cpu/kernel.hpp"
#include "messages/values/numeric.hpp"
#include "tests/hal/conformance/back_end.hpp"

using namespace jumar;
using namespace jumar::testing;
using enum DType;

namespace {

/// Floats from -2 to 2, and integers from -3 to 3 but for 0.
Tensor random_tensor(const Type& type, std::minstd_rand& random) {
  Tensor tensor(type.dtype, evaluate(type.shape));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double sign = random() % 2 == 0 ? 1 : -1;
    const double size =
        is_float(type.dtype) ? static_cast<double>(random() % 200 + 1) / 101 : static_cast<double>(random() % 3 + 1);
    store_number(type.dtype, tensor.data(), i, type.dtype == Bool ? (sign + 1) / 2 : sign * size);
  }
  return tensor;
}

/// Primitives whose lowering has a choice to get wrong.
std::vector<Kernel> kernels_in(DType real) {
  auto of = [real](Shape shape) { return Type{real, std::move(shape)}; };
  std::vector<Kernel> kernels;
  for (int op = 0; op <= static_cast<int>(UnaryOp::IsInf); ++op) {
    const Type input = op == static_cast<int>(UnaryOp::Not) ? Type{I32, {37}} : of({37});
    kernels.push_back(
        {Unary{static_cast<UnaryOp>(op)}, {input}, {op > static_cast<int>(UnaryOp::Not) ? Type{Bool, {37}} : input}});
  }
  using enum BinaryOp;
  auto add_binary = [&](DType dtype, std::initializer_list<BinaryOp> ops) {
    for (const BinaryOp op : ops)
      kernels.push_back({Binary{op}, {{dtype, {5, 1}}, {dtype, {1, 7}}}, {{op >= Equal ? Bool : dtype, {5, 7}}}});
  };
  add_binary(real, {Add, Sub, Mul, Div, Fmod, Pow, Min, Max, Equal, Less, LessOrEqual});
  add_binary(I32, {Sub, Div, Mod, Fmod, And, Or, Xor});
  add_binary(Bool, {And, Or, Xor});
  for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max}) {
    kernels.push_back({Reduce{op, {0, 2}}, {of({2, 3, 4})}, {of({1, 3, 1})}});
  }
  for (const ReduceOp op : {ReduceOp::ArgMin, ReduceOp::ArgMax})
    kernels.push_back({Reduce{op, {1}}, {{I32, {4, 9, 2}}}, {{I64, {4, 1, 2}}}});
  const Window strided{{2, 2}, {1, 1}, {1, 1}};
  const std::vector<Kernel> others = {
      {Select{}, {{Bool, {3, 1}}, of({3, 4}), of({1, 4})}, {of({3, 4})}},
      {Cast{}, {of({9})}, {{I32, {9}}}},
      {Iota{1}, {}, {{I32, {2, 3, 2}}}},
      {Reshape{}, {of({2, 3})}, {of({6})}},
      {View{{1, -1, 0}, {2, 0, 1}, {1, 1}}, {of({3, 6})}, {of({3, 4, 2})}},
      {View{{0, -1, 1}, {-1, 0, -2}, {2, 5}}, {of({3, 6})}, {of({3, 2, 3})}},
      {Pad{{1, 0}}, {of({2, 3}), of({})}, {of({4, 5})}},
      {Concat{1}, {of({2, 1}), of({2, 0}), of({2, 3})}, {of({2, 4})}},
      {Gather{1}, {of({2, 4, 3}), {I32, {2, 3}}}, {of({2, 2, 3, 3})}},
      {Cumulative{ReduceOp::Sum, 1}, {of({2, 5})}, {of({2, 5})}},
      {MatMul{}, {of({2, 3, 17}), of({17, 5})}, {of({2, 3, 5})}},
      {MatMul{}, {of({2, 1, 3, 4}), of({1, 3, 4, 5})}, {of({2, 3, 3, 5})}},
      {Conv{strided, 2}, {of({1, 4, 7, 7}), of({6, 2, 3, 3})}, {of({1, 6, 4, 4})}},
      {Conv{{{1, 1}, {2, 1}, {0, 2}}}, {of({1, 2, 6, 5}), of({3, 2, 2, 3})}, {of({1, 3, 5, 5})}},
      {Conv{{{2}, {1}, {1}}, 1, true}, {of({1, 2, 4}), of({2, 3, 3})}, {of({1, 3, 8})}},
      {Pool{Pool::Kind::Max, {3, 3}, strided, {1, 1}}, {of({1, 2, 6, 7})}, {of({1, 2, 4, 4})}},
      {Pool{Pool::Kind::Mean, {3, 3}, strided, {1, 1}}, {of({1, 2, 6, 6})}, {of({1, 2, 4, 4})}},
      {Pool{Pool::Kind::MeanWithPads, {3}, {{1}, {1}, {1}}, {1}}, {of({1, 2, 5})}, {of({1, 2, 5})}},
  };
  kernels.insert(kernels.end(), others.begin(), others.end());
  return kernels;
}

}  // namespace

TEST_CASE("the device computes each primitive as the host does") {
  const BackEnd back_end;
  const DType real = back_end.device->profile().soc.starts_with("Ascend310") ? F16 : F32;
  const double tolerance = real == F16 ? 1e-2 : 1e-4;
  std::minstd_rand random(1);
  for (const Kernel& kernel : kernels_in(real)) {
    INFO(name_of(kernel.op) << " to " << kernel.outputs[0].describe());
    const hal::Profile& profile = back_end.device->profile();
    const hal::EngineRole role = profile.is_host() ? hal::EngineRole::Host : profile.model->role_for(kernel);
    const std::string refusal =
        back_end.device->refusal(std::ranges::find(profile.engines, role, &hal::EngineInfo::role)->name, kernel);
    INFO(refusal);
    CHECK(refusal.empty());
    HandPlan hand(back_end.side);
    std::vector<int> operands;
    for (const Type& type : kernel.inputs) operands.push_back(hand.input(type));
    hand.output(hand.kernel("node", kernel.op, operands, kernel.outputs)[0]);
    const auto binding = bind_on(back_end.device, hand);
    for (int run = 0; run < 3; ++run) {
      std::vector<Value> inputs;
      for (const Type& type : kernel.inputs) inputs.emplace_back(random_tensor(type, random));
      const Tensor expected = hal::cpu::run_once(kernel, inputs)[0].tensor;
      const Tensor actual = Request(binding, inputs).submit().result()[0].tensor;
      int wrong = 0;
      for (int64_t i = 0; i < expected.size(); ++i) {
        const double want = expected.number_at(i);
        const double got = actual.number_at(i);
        wrong += !(want == got || (std::isnan(want) && std::isnan(got)) ||
                   std::abs(want - got) <= tolerance * (1 + std::abs(want)));
      }
      CHECK(wrong == 0);
    }
  }
}
