#include "hal/ascend/operators/samples.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <random>

#include "messages/values/numeric.hpp"

namespace jumar::hal::ascend {
namespace {

using enum DType;

constexpr std::array kTypes = {F32, F16, BF16, F64, I8, U8, I16, I32, I64, Bool, U16, U32};

class Samples {
 public:
  explicit Samples(std::vector<Sample>& list, DType dtype) : list_(list), dtype_(dtype) {}

  void add_all() {
    add_unary();
    add_binary();
    add_movement();
    add_indexing();
    add_reductions();
    if (!is_float(dtype_)) return;
    add_products();
    add_windows();
    add_composites();
  }

 private:
  Type of(Shape shape) const { return {dtype_, std::move(shape)}; }
  Sample& add(Op op, std::vector<Type> inputs, Type output) {
    return list_.emplace_back(Sample{{std::move(op), std::move(inputs), {std::move(output)}}});
  }
  bool is_number() const { return dtype_ != Bool; }

  void add_unary() {
    using enum UnaryOp;
    for (int number = 0; number <= static_cast<int>(IsInf); ++number) {
      const auto op = static_cast<UnaryOp>(number);
      if (op == Not ? is_float(dtype_) : !is_number()) continue;
      const bool gives_bool = op == IsNaN || op == IsInf;
      Sample& sample = add(Unary{op}, {of(rows_)}, {gives_bool ? Bool : dtype_, rows_});
      sample.large_inputs = 1;
      if (op == Reciprocal || op == Sqrt || op == Log || op == Log1p || op == Acosh) {
        sample.low = 1.25;
        sample.high = 4;
      } else if (op == Asin || op == Acos || op == Atanh || op == Tan) {
        sample.low = -0.875;
        sample.high = 0.875;
      }
    }
    for (const DType target : kTypes) {
      // A negative float has no defined value in an unsigned type, and neither has a large integer in a 16-bit float.
      Sample& sample = add(Cast(), {of(rows_)}, {target, rows_});
      sample.low = 0;
      sample.high = 100;
      sample.large_inputs = is_float(target) ? 0 : 1;
    }
    if (dtype_ != F16) return;
    add(Cast(), {{I4, rows_}}, of(rows_));
    add(Cast(), {of(rows_)}, {I4, rows_});
  }

  void add_binary() {
    using enum BinaryOp;
    for (const BinaryOp op : {Equal, Less, LessOrEqual}) {
      add(Binary{op}, {of(rows_), of(row_)}, {Bool, rows_}).large_inputs = 2;
    }
    for (const BinaryOp op : {Add, Sub, Min, Max, And, Or, Xor}) {
      const bool is_bitwise = op == And || op == Or || op == Xor;
      if (is_bitwise ? is_float(dtype_) : !is_number()) continue;
      add(Binary{op}, {of(rows_), of(row_)}, of(rows_)).large_inputs = 2;
    }
    for (const BinaryOp op : {Mul, Div, Mod, Fmod, Pow}) {
      if (!is_number()) continue;
      Sample& sample = add(Binary{op}, {of(rows_), of(row_)}, of(rows_));
      sample.large_inputs = 1;
      sample.low = 0.5;
    }
    add(Select(), {{Bool, rows_}, of(rows_), of(row_)}, of(rows_));
  }

  void add_movement() {
    add(Iota(), {}, of({20}));
    add(View{{1, 0}, {1, 1}, {0, 0}}, {of(rows_)}, of({20, 5})).large_inputs = 1;
    add(View{{0, 1}, {1, -1}, {0, 19}}, {of(rows_)}, of(rows_)).large_inputs = 1;
    add(Concat{0}, {of(rows_), of(row_)}, of({6, 20})).large_inputs = 2;
  }

  void add_indexing() {
    for (const DType index : {I32, I64}) add(Gather{0}, {of(rows_), {index, {7}}}, of({7, 20})).large_inputs = 1;
    // One index cannot repeat.
    add(Scatter(), {of(rows_), {I64, {1}}, of(row_)}, of(rows_)).large_inputs = 1;
    add(Scatter{Combine::Add}, {of(rows_), {I64, {5}}, of(rows_)}, of(rows_)).large_inputs = 1;
    if (dtype_ != F32 && dtype_ != F64) return;  // GridSample has no other types.
    for (const int64_t mode : {0, 1, 2}) {
      const HostCall call{"GridSample", {{"mode", mode}, {"padding_mode", mode}, {"align_corners", int64_t{0}}}};
      for (const int64_t axes : {2, 3}) {
        Shape image = {1, 2, 4, 4, 4};
        Shape grid = {1, 2, 2, 2};
        image.resize(axes + 2);
        grid.resize(axes + 1);
        Shape result = grid;
        result.insert(result.begin() + 1, 2);
        grid.emplace_back(axes);
        Sample& sample = add(call, {of(image), of(grid)}, of(result));
        sample.low = -0.95;
        sample.high = 0.95;
      }
    }
  }

  void add_reductions() {
    using enum ReduceOp;
    for (const ReduceOp op : {Min, Max}) add(Reduce{op, {0}}, {of(rows_)}, of(row_)).large_inputs = 1;
    add(Reduce{Max, {0}}, {of({0, 20})}, of(row_));
    if (!is_number()) return;
    add(Reduce{Sum, {0}}, {of({0, 20})}, of(row_));
    add(Reduce{Sum, {0}}, {of(rows_)}, of(row_)).large_inputs = 1;
    add(Reduce{Prod, {0}}, {of({3, 20})}, of(row_));
    for (const ReduceOp op : {ArgMin, ArgMax}) add(Reduce{op, {0}}, {of(rows_)}, {I64, row_}).large_inputs = 1;
    add(Cumulative{Sum, 0}, {of(rows_)}, of(rows_)).large_inputs = 1;
    add(Cumulative{Prod, 0}, {of({3, 20})}, of({3, 20}));
    for (const bool largest : {false, true}) {
      Sample& sample = add(TopK{1, largest}, {of(rows_)}, of(rows_));
      sample.kernel.outputs.push_back({I64, rows_});
      sample.large_inputs = 1;
    }
  }

  void add_products() {
    add(MatMul(), {of(rows_), of({20, 24})}, of({5, 24}));
    add(Layer{MatMul(), true}, {of(rows_), of({20, 24}), of({1, 24})}, of({5, 24}));
  }

  /// [1, channels, size, ...] with `axes` spatial axes.
  Type image(int64_t channels, int axes, int64_t size) const {
    Shape shape = {1, channels};
    shape.resize(2 + axes, size);
    return of(shape);
  }

  void add_windows() {
    const auto window = [](int axes, int64_t pad) { return Window{Dims(axes, 1), Dims(axes, 1), Shape(axes, pad)}; };
    for (const int axes : {1, 2, 3}) {
      Type weights = image(2, axes, 3);
      weights.shape[0] = 2;
      add(Conv{window(axes, 1)}, {image(2, axes, 4), weights}, image(2, axes, 4));
      add(Conv{window(axes, 1), 1, true}, {image(2, axes, 4), weights}, image(2, axes, 4));
    }
    // This one is padded at the start only.
    add(Conv{window(2, 1)}, {image(2, 2, 4), image(2, 2, 2)}, image(1, 2, 4));
    for (const Pool::Kind kind : {Pool::Kind::Max, Pool::Kind::Mean, Pool::Kind::MeanWithPads}) {
      add(Pool{kind, {3, 3}, window(2, 1), {1, 1}}, {image(3, 2, 5)}, image(3, 2, 5));
    }
  }

  void add_composites() {
    add(Softmax{1}, {of(rows_)}, of(rows_));
    for (const bool center : {false, true}) add(Normalize{1e-5F, center}, {of(rows_), of({20}), of({20})}, of(rows_));
    const Type queries = of({1, 2, 2, 5, 16});
    const Type keys = of({1, 2, 1, 7, 16});
    add(Attention{0.25F, true}, {queries, keys, keys, of({1, 1, 1, 5, 7})}, queries);
  }

  const Shape rows_ = {5, 20};
  const Shape row_ = {1, 20};

  std::vector<Sample>& list_;
  DType dtype_;
};

/// An odd number past 2^24, small enough that a sample's sums and products do not overflow.
int64_t large_integer(DType dtype) {
  if (dtype == I32 || dtype == U32) return (int64_t{1} << 26) + 1;
  return dtype == I64 ? (int64_t{1} << 55) + 1 : 0;
}

}  // namespace

std::vector<Sample> all_samples() {
  std::vector<Sample> samples;
  for (const DType dtype : kTypes) Samples(samples, dtype).add_all();
  add_offload_samples(samples);
  return samples;
}

std::vector<Value> inputs_of(const Sample& sample) {
  std::minstd_rand random;  // NOLINT(cert-msc32-c, cert-msc51-cpp): a verdict must be repeatable.
  std::vector<Value> inputs;
  for (const Type& type : sample.kernel.inputs) {
    if (const auto fixed = sample.fixed_inputs.find(inputs.size()); fixed != sample.fixed_inputs.end()) {
      inputs.emplace_back(fixed->second);
      continue;
    }
    const DType dtype = type.dtype;
    const Tensor input = Tensor::zeros(dtype, evaluate(type.shape));
    const int64_t base = std::ssize(inputs) < sample.large_inputs ? large_integer(dtype) : 0;
    std::uniform_real_distribution<double> real(sample.low, sample.high);
    std::uniform_int_distribution<int64_t> small(is_signed(dtype) ? -3 : 0, dtype == Bool ? 1 : 3);
    for (int64_t i = 0; i < input.size(); ++i) {
      if (is_float(dtype)) {
        store_number(dtype, input.data(), i, real(random));
      } else {
        store_integer(dtype, input.data(), i, base + small(random));
      }
    }
    inputs.emplace_back(input);
  }
  return inputs;
}

std::string call_kind(const AclCall& call) {
  std::vector<std::string> parts;
  for (const AclTensor* tensor : call.tensors()) {
    std::string dtype(name_of(tensor->dtype));
    if (std::ranges::count(parts, dtype) == 0) parts.push_back(std::move(dtype));
  }
  // Each of these forms of a convolution is a kernel of its own.
  if (call.name == "aclnnConvolution") {
    constexpr size_t kTransposed = 6;
    parts.push_back(fmt::format("{}-D", call.tensors()[0]->shape.size() - 2));
    if (std::get<bool>(call.arguments[kTransposed])) parts.emplace_back("transposed");
  }
  if (std::ranges::any_of(call.tensors(), &AclTensor::is_tiled)) parts.emplace_back("tiled");
  if (call.key_counts() != nullptr) parts.emplace_back("paged");
  return fmt::format("{}({})", call.name, fmt::join(parts, ", "));
}

}  // namespace jumar::hal::ascend
