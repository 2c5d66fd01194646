#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "messages/values/numeric.hpp"
#include "tests/hal/ascend/standin/operators.hpp"

// Elementwise operators, reductions and moves, one element at a time, with PyTorch's meaning.
// Comments name the files of hicann/ops-math, or of ops-nn, that say where CANN departs from it.

using namespace standin;
using jumar::Tensor;
using enum jumar::DType;
using Handle = const void*;

namespace {

/// An operation in both domains. One without `integer` takes only floats, and the other way round.
struct Rule {
  std::function<double(double, double)> real;
  std::function<int64_t(int64_t, int64_t)> integer;
  bool gives_bool = false;
};

template <class Generic>
Rule both(Generic operation, bool gives_bool = false) {
  return {operation, operation, gives_bool};
}

void put(const Rule& rule, const Tensor& a, int64_t i, const Tensor& b, int64_t j, const Tensor& out, int64_t k) {
  if (!is_float(a.dtype()))
    return jumar::store_integer(out.dtype(), out.data(), k, rule.integer(a.integer_at(i), b.integer_at(j)));
  jumar::store_number(out.dtype(), out.data(), k, rule.real(a.number_at(i), b.number_at(j)));
}

/// The result is in F64.
Tensor apply_to_floats(const Rule& rule, const Tensor& a, const Tensor& b) {
  Tensor result = converted(a, F64);
  const Tensor others = converted(b, F64);
  const std::span values = result.values<double>();
  std::ranges::transform(values, others.values<double>(), values.begin(), rule.real);
  return result;
}

void check_rule(const Rule& rule, const View& self, const View& out) {
  expect(is_float(self.dtype) ? rule.real != nullptr : rule.integer != nullptr, kInvalid,
         "a type that it does not take");
  expect(out.dtype == (rule.gives_bool ? Bool : self.dtype), kInvalid, "out has the wrong type");
}

/// `tensors` are self, other if there is one, and out.
int elementwise(Phase phase, const std::vector<Handle>& tensors, const std::function<Rule()>& make_rule) {
  return first_phase(phase, tensors, [&](const Tensors& given) -> Compute {
    const Rule rule = make_rule();
    const View& other = given[given.size() - 2];
    check_rule(rule, given[0], given.back());
    expect(other.dtype == given[0].dtype, kInvalid, "types that differ");
    expect(broadcast(given[0].shape, other.shape) == given.back().shape, kInvalid, "out has the wrong shape");
    return [rule](const Tensors& t) {
      const Tensor a = t[0].load(t.back().shape);
      const Tensor b = t.size() > 2 ? t[1].load(t.back().shape) : a;
      if (is_float(a.dtype())) return t.back().store(converted(apply_to_floats(rule, a, b), t.back().dtype));
      const Tensor out(t.back().dtype, t.back().shape);
      for (int64_t i = 0; i < out.size(); ++i) put(rule, a, i, b, i, out, i);
      t.back().store(out);
    };
  });
}

int64_t whole(Handle scalar) { return get<Scalar>(scalar)->value.integer_at(0); }

/// The elements before, along and after an axis.
struct Around {
  Around(const Dims& shape, int64_t axis)
      : outer(jumar::element_count(std::span(shape).first(axis))),
        size(shape[axis]),
        inner(jumar::element_count(std::span(shape).subspan(axis + 1))) {}
  int64_t outer;
  int64_t size;
  int64_t inner;
};

/// The running results along an axis, or only the last of them.
Tensor fold(const Rule& rule, const Tensor& x, int64_t axis, bool running) {
  const Tensor wide = converted(x, is_float(x.dtype()) ? F64 : I64);
  const Around around(x.shape(), axis);
  Dims shape = x.shape();
  shape[axis] = 1;
  const Tensor last(wide.dtype(), shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i / around.inner % around.size > 0) put(rule, wide, i - around.inner, wide, i, wide, i);
    std::memcpy(last.data() + 8 * (i / around.inner / around.size * around.inner + i % around.inner),
                wide.data() + 8 * i, 8);
  }
  return running ? wide : last;
}

int reduction(Phase phase, Handle self, const std::function<Dims()>& dims, bool keep, Handle out, const Rule& rule) {
  return first_phase(phase, {self, out}, [&](const Tensors& given) -> Compute {
    Dims axes = dims();
    Dims shape = given[0].shape;
    for (int64_t& axis : axes) {
      axis = axis_of(given[0], axis);
      expect(std::exchange(shape[axis], 1) > 0, kInvalid, "a reduction over no elements");
    }
    check_rule(rule, given[0], given[1]);
    expect(keep && !axes.empty() && shape == given[1].shape, kInvalid, "out has the wrong shape");
    return [axes, rule](const Tensors& t) {
      Tensor result = t[0].load();
      for (const int64_t axis : axes) result = fold(rule, result, axis, false);
      t[1].store(converted(result, t[1].dtype));
    };
  });
}

std::function<Dims()> listed(Handle dims) {
  return [dims] { return get<Numbers>(dims)->values; };
}

int arg_extreme(Phase phase, Handle self, int64_t dim, Handle out, double sign) {
  return first_phase(phase, {self, out}, [&](const Tensors& given) -> Compute {
    const Around around(given[0].shape, axis_of(given[0], dim));
    expect(given[1].dtype == I64 && jumar::element_count(given[1].shape) == around.outer * around.inner, kInvalid,
           "a bad out");
    return [around, sign](const Tensors& t) {
      const Tensor x = t[0].load();
      const Tensor best = Tensor::zeros(I64, t[1].shape);
      for (int64_t i = 0; i < best.size(); ++i) {
        auto at = [&](int64_t k) -> long double {
          const int64_t index = (i / around.inner * around.size + k) * around.inner + i % around.inner;
          if (is_float(x.dtype())) return sign * x.number_at(index);
          return sign * static_cast<long double>(x.integer_at(index));
        };
        int64_t& found = best.values<int64_t>()[i];
        for (int64_t k = 1; k < around.size && !std::isnan(at(found)); ++k) found = at(k) <= at(found) ? found : k;
      }
      t[1].store(best);
    };
  });
}

constexpr auto kLarger = [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; };
constexpr auto kSmaller = [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; };
const Rule& sum() {
  static const Rule kRule{std::plus(), [](uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }};
  return kRule;
}
const Rule& product() {
  static const Rule kRule{std::multiplies(), [](uint64_t a, uint64_t b) { return static_cast<int64_t>(a * b); }};
  return kRule;
}
Rule scaled_sum(int64_t alpha) {
  return {[alpha](double a, double b) { return a + static_cast<double>(alpha) * b; },
          [alpha](int64_t a, int64_t b) { return sum().integer(a, product().integer(alpha, b)); }};
}
template <class T>
T floor_remainder(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}
int64_t remainder_of(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

int64_t through_float(int64_t x) { return static_cast<int64_t>(static_cast<float>(x)); }

/// The docs of math/sin, math/cos and math/tan promise nothing for float32 angles past `limit`.
int trigonometry(Phase phase, Handle self, Handle out, double (*function)(double), double limit) {
  return elementwise(phase, {self, out}, [&] {
    const double largest = get<View>(self)->dtype == F64 ? INFINITY : limit;
    return Rule{[=](double x, double) { return function(std::clamp(x, -largest, largest)); }};
  });
}

/// math/cast/docs/aclnnCast.md promises some pairs of types only within a range. This makes the others wrong.
Tensor as_cast_sees(const Tensor& x, DType target) {
  const bool narrows = x.dtype() == I32 && target == I8;
  const bool in_32_bits = is_310p() && ((x.dtype() == F32 && target == I64) || (x.dtype() == I64 && target == F32));
  if (!narrows && !in_32_bits) return x;
  const double low = narrows ? -2047 : INT32_MIN;
  const double high = narrows ? 1919 : INT32_MAX;
  for (int64_t i = 0; i < x.size(); ++i)
    jumar::store_number(x.dtype(), x.data(), i, std::clamp(x.number_at(i), low, high));
  return x;
}

/// An operation between each element and a scalar.
template <class Operation>
int with_scalar(Phase phase, Handle self, Handle other, Handle out, Operation operation, bool gives_bool) {
  return elementwise(phase, {self, out}, [&] {
    const Tensor value = get<Scalar>(other)->value;
    return Rule{[=](double x, double) { return operation(x, value.number_at(0)); },
                [=](int64_t x, int64_t) { return operation(x, value.integer_at(0)); }, gives_bool};
  });
}

int running(Phase phase, Handle self, const std::function<int64_t()>& dim, int dtype, Handle out, const Rule& rule) {
  return first_phase(phase, {self, out}, [&](const Tensors& given) -> Compute {
    expect(type_numbered(dtype) == given[1].dtype && given[0].shape == given[1].shape, kInvalid, "a bad out");
    return [axis = axis_of(given[0], dim()), rule](const Tensors& t) {
      t[1].store(converted(fold(rule, t[0].load(), axis, true), t[1].dtype));
    };
  });
}

/// A view of the part of `whole` that starts at `start` along `axis` and has `shape`.
View part_of(View whole, int64_t axis, int64_t start, const Dims& shape) {
  whole.offset += start * whole.strides[axis];
  whole.shape = shape;
  return whole;
}

}  // namespace

#define UNARY(name, ...)                                                \
  STANDIN_OPERATOR(name, Handle self, Handle out) {                     \
    return elementwise(PHASE, {self, out}, [] { return __VA_ARGS__; }); \
  }
#define REAL(name, maths) UNARY(name, Rule{[](double x, double) { return std::maths(x); }})
#define BINARY(name, ...)                                                      \
  STANDIN_OPERATOR(name, Handle self, Handle other, Handle out) {              \
    return elementwise(PHASE, {self, other, out}, [] { return __VA_ARGS__; }); \
  }

// clang-format off
REAL(Floor, floor) REAL(Ceil, ceil) REAL(Round, nearbyint) REAL(Trunc, trunc) REAL(Sqrt, sqrt) REAL(Erf, erf)
REAL(Exp, exp) REAL(Expm1, expm1) REAL(Log, log) REAL(Log1p, log1p)
REAL(Asin, asin) REAL(Acos, acos) REAL(Atan, atan)
REAL(Sinh, sinh) REAL(Cosh, cosh) REAL(Tanh, tanh) REAL(Asinh, asinh) REAL(Acosh, acosh) REAL(Atanh, atanh)
UNARY(Neg, both([](auto x, auto) { return -x; }))
UNARY(Abs, both([](auto x, auto) { return std::abs(x); }))
UNARY(Sign, both([](auto x, auto) { return x > 0 ? 1 : x < 0 ? -1 : x; }))
UNARY(Reciprocal, Rule{[](double x, double) { return 1 / x; }})
UNARY(IsInf, Rule{[](double x, double) { return std::isinf(x); }, nullptr, true})
UNARY(LogicalNot, both([](auto x, auto) { return x == 0; }, true))
UNARY(BitwiseNot, Rule{nullptr, [](int64_t x, int64_t) { return ~x; }})
BINARY(Mul, product())
BINARY(Div, Rule{std::divides()})
BINARY(PowTensorTensor, Rule{[](double a, double b) { return std::pow(a, b); }})
// math/floor_mod/docs: integers are exact only within 2^24, and a zero divisor gives the dividend.
BINARY(FmodTensor, Rule{[](double a, double b) { return std::fmod(a, b); },
                        [](int64_t a, int64_t b) { return remainder_of(through_float(a), b); }})
BINARY(RemainderTensorTensor, Rule{[](double a, double b) { return floor_remainder(std::fmod(a, b), b); },
                                   [](int64_t a, int64_t b) { return b == 0 ? a : floor_remainder(remainder_of(through_float(a), b), b); }})
BINARY(Minimum, both(kSmaller)) BINARY(Maximum, both(kLarger))
BINARY(LogicalAnd, both(std::logical_and(), true)) BINARY(LogicalOr, both(std::logical_or(), true))
BINARY(LogicalXor, both([](auto a, auto b) { return (a != 0) != (b != 0); }, true))
BINARY(BitwiseAndTensor, Rule{nullptr, std::bit_and()}) BINARY(BitwiseOrTensor, Rule{nullptr, std::bit_or()})
BINARY(BitwiseXorTensor, Rule{nullptr, std::bit_xor()})
BINARY(EqTensor, both(std::equal_to(), true)) BINARY(NeTensor, both(std::not_equal_to(), true))
BINARY(LtTensor, both(std::less(), true)) BINARY(LeTensor, both(std::less_equal(), true))

STANDIN_OPERATOR(Add, Handle self, Handle other, Handle alpha, Handle out) {
  return elementwise(PHASE, {self, other, out}, [&] { return scaled_sum(whole(alpha)); });
}
// clang-format on

STANDIN_OPERATOR(Sin, Handle self, Handle out) {
  return trigonometry(PHASE, self, out, std::sin, is_310p() ? 65504 : 1e7);
}
STANDIN_OPERATOR(Cos, Handle self, Handle out) {
  return trigonometry(PHASE, self, out, std::cos, is_310p() ? 65504 : 1e7);
}
STANDIN_OPERATOR(Tan, Handle self, Handle out) { return trigonometry(PHASE, self, out, std::tan, 65504); }

STANDIN_OPERATOR(Sub, Handle self, Handle other, Handle alpha, Handle out) {
  return elementwise(PHASE, {self, other, out}, [&] { return scaled_sum(-whole(alpha)); });
}

// math/div/op_api/aclnn_div.cpp: mode 2 rounds down in the operands' type. Mode 1 truncates in float32, except for
// int32 on a 910B. Nothing is promised for a zero divisor.
STANDIN_OPERATOR(DivMod, Handle self, Handle other, int mode, Handle out) {
  return elementwise(PHASE, {self, other, out}, [&] {
    expect(mode == 1 || mode == 2, kInvalid, "only truncation and rounding down are stood in for");
    const bool in_float = mode == 1 && (is_310p() || get<View>(self)->dtype != I32);
    return Rule{nullptr, [=](int64_t a, int64_t b) {
                  expect(b != 0, 507018, "a division by zero");
                  if (in_float) return static_cast<int64_t>(static_cast<float>(a) / static_cast<float>(b));
                  const int64_t truncated = b == -1 ? product().integer(a, b) : a / b;
                  const bool rounded_up = remainder_of(a, b) != 0 && (a < 0) != (b < 0);
                  return mode == 2 && rounded_up ? truncated - 1 : truncated;
                }};
  });
}

// math/add/op_api/aclnn_add.cpp: where alpha is 1, integers are added as integers.
STANDIN_OPERATOR(Adds, Handle self, Handle other, Handle alpha, Handle out) {
  return elementwise(PHASE, {self, out},
                     [&] { return both([step = whole(other) * whole(alpha)](auto x, auto) { return x + step; }); });
}

// math/mul/op_api/aclnn_mul.cpp: integers are multiplied as integers.
STANDIN_OPERATOR(Muls, Handle self, Handle other, Handle out) {
  return with_scalar(PHASE, self, other, out, std::multiplies(), false);
}

STANDIN_OPERATOR(InplaceMaskedFillScalar, Handle self, Handle mask, Handle value) {
  return first_phase(PHASE, {self, mask}, [&](const Tensors& given) -> Compute {
    expect(given[1].dtype == Bool && broadcast(given[0].shape, given[1].shape) == given[0].shape, kInvalid,
           "a bad mask");
    return [fill = get<Scalar>(value)->value.number_at(0)](const Tensors& t) {
      const Tensor result = t[0].load();
      const Tensor chosen = t[1].load(t[0].shape);
      for (int64_t i = 0; i < result.size(); ++i) {
        if (chosen.integer_at(i) != 0) jumar::store_number(result.dtype(), result.data(), i, fill);
      }
      t[0].store(result);
    };
  });
}

STANDIN_OPERATOR(InplaceFillScalar, Handle self, Handle value) {
  return first_phase(PHASE, {self}, [&](const Tensors& /*given*/) -> Compute {
    return [fill = get<Scalar>(value)->value.number_at(0)](const Tensors& t) {
      const Tensor result(t[0].dtype, t[0].shape);
      for (int64_t i = 0; i < result.size(); ++i) jumar::store_number(result.dtype(), result.data(), i, fill);
      t[0].store(result);
    };
  });
}

STANDIN_OPERATOR(LtScalar, Handle self, Handle other, Handle out) {
  return with_scalar(PHASE, self, other, out, std::less(), true);
}

STANDIN_OPERATOR(EqScalar, Handle self, Handle other, Handle out) {
  return with_scalar(PHASE, self, other, out, std::equal_to(), true);
}

STANDIN_OPERATOR(NeScalar, Handle self, Handle other, Handle out) {
  return with_scalar(PHASE, self, other, out, std::not_equal_to(), true);
}

STANDIN_OPERATOR(BitwiseAndScalar, Handle self, Handle other, Handle out) {
  return elementwise(PHASE, {self, out},
                     [&] { return Rule{nullptr, [bits = whole(other)](int64_t x, int64_t) { return x & bits; }}; });
}

STANDIN_OPERATOR(BitwiseXorScalar, Handle self, Handle other, Handle out) {
  return elementwise(PHASE, {self, out},
                     [&] { return Rule{nullptr, [bits = whole(other)](int64_t x, int64_t) { return x ^ bits; }}; });
}

STANDIN_OPERATOR(Clamp, Handle self, Handle low, Handle high, Handle out) {
  return elementwise(PHASE, {self, out}, [&] {
    const Tensor from = get<Scalar>(low)->value;
    const Tensor to = get<Scalar>(high)->value;
    return Rule{[=](double x, double) { return std::clamp(x, from.number_at(0), to.number_at(0)); },
                [=](int64_t x, int64_t) { return std::clamp(x, from.integer_at(0), to.integer_at(0)); }};
  });
}

STANDIN_OPERATOR(ReduceSum, Handle self, Handle dims, bool keep, int /*dtype*/, Handle out) {
  return reduction(PHASE, self, listed(dims), keep, out, sum());
}

STANDIN_OPERATOR(ProdDim, Handle self, int64_t dim, bool keep, int /*dtype*/, Handle out) {
  return reduction(PHASE, self, [dim] { return Dims{dim}; }, keep, out, product());
}

STANDIN_OPERATOR(Amax, Handle self, Handle dims, bool keep, Handle out) {
  return reduction(PHASE, self, listed(dims), keep, out, both(kLarger));
}

STANDIN_OPERATOR(Amin, Handle self, Handle dims, bool keep, Handle out) {
  return reduction(PHASE, self, listed(dims), keep, out, both(kSmaller));
}

STANDIN_OPERATOR(Any, Handle self, Handle dims, bool keep, Handle out) {
  return reduction(PHASE, self, listed(dims), keep, out, both(std::logical_or(), true));
}

STANDIN_OPERATOR(ArgMax, Handle self, int64_t dim, bool /*keep*/, Handle out) {
  return arg_extreme(PHASE, self, dim, out, 1);
}
STANDIN_OPERATOR(ArgMin, Handle self, int64_t dim, bool /*keep*/, Handle out) {
  return arg_extreme(PHASE, self, dim, out, -1);
}

STANDIN_OPERATOR(Cumsum, Handle self, int64_t dim, int dtype, Handle out) {
  const auto axis = [self, dim] {
    // CheckCubeSupport, in math/cumsum/op_api/aclnn_cumsum.cpp
    const View& x = *get<View>(self);
    const Around around(x.shape, axis_of(x, dim));
    const bool is_long = axis_of(x, dim) == x.rank() - 1 && around.outer >= 12800 && around.size >= 512;
    if (is_long && is_float(x.dtype) && !is_310p()) violation("a running sum on the cube, which the stand-in lacks");
    return dim;
  };
  return running(PHASE, self, axis, dtype, out, sum());
}

STANDIN_OPERATOR(Cumprod, Handle self, Handle dim, int dtype, Handle out) {
  return running(PHASE, self, [dim] { return whole(dim); }, dtype, out, product());
}

// math/sort/op_api/aclnn_sort.cpp
STANDIN_OPERATOR(Sort, Handle self, bool stable, int64_t dim, bool descending, Handle values, Handle indices) {
  return first_phase(PHASE, {self, values, indices}, [&](const Tensors& given) -> Compute {
    expect(given[1].dtype == given[0].dtype && given[2].dtype == I64, kInvalid, "bad types");
    expect(given[1].shape == given[0].shape && given[2].shape == given[0].shape, kInvalid, "bad shapes");
    return [=, around = Around(given[0].shape, axis_of(given[0], dim))](const Tensors& t) {
      const Tensor x = t[0].load();
      const Tensor sorted(x.dtype(), x.shape());
      const Tensor order(I64, x.shape());
      const size_t width = bits_of(x.dtype()) / 8;
      const auto is_less = [&](int64_t i, int64_t j) {
        if (!is_float(x.dtype())) return x.integer_at(i) < x.integer_at(j);
        return !std::isnan(x.number_at(i)) && !(x.number_at(i) >= x.number_at(j));
      };
      Dims line(around.size);
      for (int64_t lane = 0; lane < around.outer * around.inner; ++lane) {
        const auto at = [&](int64_t k) {
          return (lane / around.inner * around.size + k) * around.inner + lane % around.inner;
        };
        std::iota(line.begin(), line.end(), 0);
        // Without `stable`, ties come in an order that a caller would not expect.
        if (!stable) std::ranges::reverse(line);
        std::ranges::stable_sort(
            line, [&](int64_t a, int64_t b) { return descending ? is_less(at(b), at(a)) : is_less(at(a), at(b)); });
        for (int64_t k = 0; k < around.size; ++k) {
          std::memcpy(sorted.data() + at(k) * width, x.data() + at(line[k]) * width, width);
          order.values<int64_t>()[at(k)] = line[k];
        }
      }
      t[1].store(sorted);
      t[2].store(order);
    };
  });
}

STANDIN_OPERATOR(Cast, Handle self, int dtype, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) -> Compute {
    expect(type_numbered(dtype) == given[1].dtype && given[0].shape == given[1].shape, kInvalid, "a bad out");
    return [](const Tensors& t) { t[1].store(converted(as_cast_sees(t[0].load(), t[1].dtype), t[1].dtype)); };
  });
}

STANDIN_OPERATOR(Arange, Handle start, Handle end, Handle step, Handle out) {
  return first_phase(PHASE, {out}, [&](const Tensors& given) -> Compute {
    expect_type(given[0].dtype, {F16, F32, F64, BF16, I32, I64});
    Dims values;
    for (int64_t value = whole(start); value < whole(end); value += whole(step)) values.push_back(value);
    expect(!values.empty() && given[0].shape == Dims{std::ssize(values)}, kInvalid, "out has the wrong shape");
    return [values](const Tensors& t) { t[0].store(converted(Tensor::of(t[0].shape, values), t[0].dtype)); };
  });
}

STANDIN_OPERATOR(SWhere, Handle condition, Handle self, Handle other, Handle out) {
  return first_phase(PHASE, {condition, self, other, out}, [](const Tensors& given) -> Compute {
    expect(given[0].dtype == Bool && given[1].dtype == given[3].dtype && given[2].dtype == given[3].dtype, kInvalid,
           "bad types");
    expect(broadcast(broadcast(given[0].shape, given[1].shape), given[2].shape) == given[3].shape, kInvalid,
           "a bad out");
    return [](const Tensors& t) {
      const Tensor chosen = t[0].load(t[3].shape);
      const Tensor if_true = t[1].load(t[3].shape);
      const Tensor result = t[2].load(t[3].shape);
      const size_t width = bits_of(result.dtype()) / 8;
      for (int64_t i = 0; i < result.size(); ++i) {
        if (chosen.integer_at(i) != 0) std::memcpy(result.data() + i * width, if_true.data() + i * width, width);
      }
      t[3].store(result);
    };
  });
}

STANDIN_OPERATOR(InplaceCopy, Handle self, Handle source) {
  return first_phase(PHASE, {self, source}, [](const Tensors& given) -> Compute {
    expect(given[0].dtype == given[1].dtype && broadcast(given[0].shape, given[1].shape) == given[0].shape, kInvalid,
           "a bad source");
    return [](const Tensors& t) { t[0].store(t[1].load(t[0].shape)); };
  });
}

STANDIN_OPERATOR(Flip, Handle self, Handle dims, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) -> Compute {
    expect(given[0].dtype == given[1].dtype && given[0].shape == given[1].shape, kInvalid, "a bad out");
    return [axes = get<Numbers>(dims)->values](const Tensors& t) {
      View backward = t[0];
      for (const int64_t axis : axes) {
        backward = part_of(backward, axis, backward.shape[axis] - 1, backward.shape);
        backward.strides[axis] *= -1;
      }
      t[1].store(backward.load());
    };
  });
}

STANDIN_OPERATOR(Cat, Handle tensors, int64_t dim, Handle out) {
  return first_phase(PHASE, {tensors, out}, [&](const Tensors& given) -> Compute {
    const int64_t axis = axis_of(given.back(), dim);
    Dims rest = given.back().shape;
    for (size_t i = 0; i + 1 < given.size(); ++i) {
      Dims shape = given[i].shape;
      expect(given[i].dtype == given.back().dtype && shape.size() == rest.size(), kInvalid, "parts that differ");
      shape[axis] = rest[axis] -= given[i].shape[axis];
      expect(shape == rest, kInvalid, "parts that differ outside dim");
    }
    expect(rest[axis] == 0, kInvalid, "out has the wrong shape");
    return [axis](const Tensors& t) {
      int64_t start = 0;
      for (size_t i = 0; i + 1 < t.size(); start += t[i++].shape[axis])
        part_of(t.back(), axis, start, t[i].shape).store(t[i].load());
    };
  });
}

STANDIN_OPERATOR(ConstantPadNd, Handle self, Handle pad, Handle value, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) -> Compute {
    const Dims pads = get<Numbers>(pad)->values;
    Dims shape = given[0].shape;
    expect(pads.size() % 2 == 0 && pads.size() <= 2 * shape.size() && whole(value) == 0, kInvalid, "bad pads");
    for (size_t i = 0; i < pads.size(); ++i) shape[shape.size() - 1 - i / 2] += pads[i];
    expect(shape == given[1].shape, kInvalid, "out has the wrong shape");
    return [pads](const Tensors& t) {
      t[1].store(Tensor::zeros(t[1].dtype, t[1].shape));
      View inside = t[1];
      for (size_t i = 0; i < pads.size(); i += 2)
        inside = part_of(inside, t[0].rank() - 1 - i / 2, pads[i], t[0].shape);
      inside.store(t[0].load());
    };
  });
}

STANDIN_OPERATOR(GatherV2, Handle self, int64_t dim, Handle index, Handle out) {
  return first_phase(PHASE, {self, index, out}, [&](const Tensors& given) -> Compute {
    const int64_t axis = axis_of(given[0], dim);
    expect_type(given[1].dtype, {I32, I64});
    Dims shape = given[0].shape;
    shape[axis] = jumar::element_count(given[1].shape);
    expect(given[1].rank() == 1 && shape == given[2].shape && given[0].dtype == given[2].dtype, kInvalid, "a bad out");
    shape[axis] = 1;
    return [axis, shape](const Tensors& t) {
      const Tensor indices = t[1].load();
      for (int64_t i = 0; i < indices.size(); ++i) {
        const int64_t row = indices.integer_at(i);
        expect(row >= 0 && row < t[0].shape[axis], 507035, "the vector core read outside a tensor");
        part_of(t[2], axis, i, shape).store(part_of(t[0], axis, row, shape).load());
      }
    };
  });
}

namespace {

void expect_rows(const View& self, int64_t dim, const View& index, const View& source) {
  expect_type(index.dtype, {I32, I64});
  Dims shape = self.shape;
  shape[axis_of(self, dim)] = jumar::element_count(index.shape);
  expect(dim == 0 && index.rank() <= 1 && source.shape == shape && source.dtype == self.dtype, kInvalid,
         "a bad source");
}

/// Calls `update` with each row of `source` and its row of `target`. It goes backwards, since CANN keeps no order.
void for_each_row(const View& target, const View& index, const View& source,
                  const std::function<void(const View& to, const View& from)>& update) {
  const Tensor indices = index.load();
  Dims shape = target.shape;
  shape[0] = 1;
  for (int64_t i = indices.size() - 1; i >= 0; --i) {
    const int64_t row = indices.integer_at(i);
    expect(row >= 0 && row < target.shape[0], 507035, "the vector core wrote outside a tensor");
    update(part_of(target, 0, row, shape), part_of(source, 0, i, shape));
  }
}

}  // namespace

// ops-nn index/scatter_update/op_api/aclnn_index_copy.cpp
STANDIN_OPERATOR(InplaceIndexCopy, Handle self, int64_t dim, Handle index, Handle source) {
  return first_phase(PHASE, {self, index, source}, [&](const Tensors& given) -> Compute {
    expect_rows(given[0], dim, given[1], given[2]);
    return [](const Tensors& t) {
      for_each_row(t[0], t[1], t[2], [](const View& to, const View& from) { to.store(from.load()); });
    };
  });
}

// ops-nn index/inplace_scatter_add/op_host/op_api/aclnn_index_add.cpp
STANDIN_OPERATOR(IndexAdd, Handle self, int64_t dim, Handle index, Handle source, Handle alpha, Handle out) {
  return first_phase(PHASE, {self, index, source, out}, [&](const Tensors& given) -> Compute {
    expect_rows(given[0], dim, given[1], given[2]);
    expect(given[3].shape == given[0].shape && given[3].dtype == given[0].dtype, kInvalid, "a bad out");
    return [rule = scaled_sum(whole(alpha))](const Tensors& t) {
      t[3].store(t[0].load());
      for_each_row(t[3], t[1], t[2], [&](const View& to, const View& from) {
        const Tensor sums = to.load();
        const Tensor addends = from.load();
        for (int64_t i = 0; i < sums.size(); ++i) put(rule, sums, i, addends, i, sums, i);
        to.store(sums);
      });
    };
  });
}
