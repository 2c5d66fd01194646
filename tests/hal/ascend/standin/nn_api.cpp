#include <algorithm>
#include <cmath>
#include <numbers>

#include "messages/values/numeric.hpp"
#include "tests/hal/ascend/standin/reals.hpp"

// Activations, normalisations and pooling in double precision; matrix work on the simulator's kernels.

using namespace standin;
using jumar::Tensor;
using enum jumar::DType;
using Handle = const void*;

namespace {

constexpr int kTilingFailed = 561002;

void expect_alike(const View& self, const View& out, std::initializer_list<DType> types) {
  expect_type(self.dtype, types);
  expect(self.dtype == out.dtype && self.shape == out.shape, kInvalid, "out differs from self");
}

int activation(Phase phase, Handle self, Handle out, std::initializer_list<DType> types,
               const std::function<double(double)>& function) {
  return first_phase(phase, {self, out}, [&](const Tensors& given) -> Compute {
    expect_alike(given[0], given[1], types);
    return [function](const Tensors& t) {
      Reals values = reals_of(t[0]);
      std::ranges::transform(values, values.begin(), function);
      store(t[1], values);
    };
  });
}

void expect_cube(const Tensors& given, int8_t math_type) {
  if (math_type != 0) violation("a cubeMathType that lowers precision");
  expect_type(given[0].dtype, {F32, F16, BF16});
  expect(!is_310p() || given[0].dtype == F16, kInvalid, "KEEP_DTYPE needs float16 on this chip");
  for (const View& view : given) expect(view.dtype == given[0].dtype, kInvalid, "types that differ");
}

/// CheckWeightNzShapeValid, in matmul/mat_mul_v3/op_host/op_api/aclnn_matmul.cpp.
void expect_tiles_of_matrix(const View& left, const View& right) {
  if (right.tiles == View::Tiles::None) return;
  expect(right.tiles == View::Tiles::FractalNZ && left.rank() == 2, kInvalid, "tiled weights, but not two matrices");
  expect(right.shape[0] != 1 && right.shape[1] != 1, kInvalid, "Not supported mat2 n = 1 or k = 1");
}

/// Normalises the rows of `x`, which stands for t[0].
void normalise(Reals x, const Tensors& t, double epsilon, bool center) {
  const Reals weight = reals_of(t[1]);
  const Reals bias = center && t.size() > 3 ? reals_of(t[2]) : Reals(weight.size());
  const auto count = static_cast<double>(weight.size());
  for (size_t first = 0; first < x.size(); first += weight.size()) {
    const std::span row = std::span(x).subspan(first, weight.size());
    double mean = 0;
    double variance = 0;
    for (const double value : row) mean += center ? value / count : 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / count;
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = (row[i] - mean) / std::sqrt(variance + epsilon) * weight[i] + bias[i];
  }
  store(t[center ? t.size() - 1 : 2], x);
}

/// (x, weight, bias if there is one, out), over the last axis.
Compute normalisation(const Tensors& given, double epsilon, bool center) {
  expect_alike(given[0], given.back(), {F32, F16, BF16});
  for (size_t i = 1; i + 1 < given.size(); ++i)
    expect(given[i].shape == Dims{given[0].shape.back()}, kInvalid, "a bad weight");
  return [=](const Tensors& t) { normalise(reals_of(t[0]), t, epsilon, center); };
}

/// The checks of an operator that adds before it normalises. `statistics` have one float32 for each row.
void expect_addition(const View& x1, const View& x2, const View& sum, const Tensors& statistics) {
  expect_alike(x1, x2, {F32, F16, BF16});
  expect_alike(x1, sum, {F32, F16, BF16});
  Dims one_per_row = x1.shape;
  one_per_row.back() = 1;
  for (const View& view : statistics) {
    expect(view.dtype == F32 && view.shape == one_per_row, kTilingFailed, "a bad mean or rstd");
  }
}

void store_sum(const View& x1, const View& x2, const View& sum) {
  sum.store(simulate(jumar::Binary{jumar::BinaryOp::Add}, {x1.load(), x2.load()}, sum.dtype, sum.shape));
}

double silu(double x) { return x / (1 + std::exp(-x)); }
double hard_sigmoid(double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }

struct Pooling {
  Dims kernel;
  Dims strides;
  Dims pads;  // top, left, bottom, right
  bool round_up;
  bool maximum;
  bool counts_pads;

  double over(const Reals& x, const Dims& shape, int64_t plane, int64_t row, int64_t column) const {
    const int64_t top = row * strides[0] - pads[0];
    const int64_t left = column * strides[1] - pads[1];
    double result = maximum ? -INFINITY : 0;
    double count = 0;
    for (int64_t y = top; y < std::min(top + kernel[0], shape[2] + pads[2]); ++y) {
      for (int64_t z = left; z < std::min(left + kernel[1], shape[3] + pads[3]); ++z) {
        const bool inside = y >= 0 && y < shape[2] && z >= 0 && z < shape[3];
        count += inside || counts_pads ? 1 : 0;
        if (!inside) continue;
        const double value = x[(plane * shape[2] + y) * shape[3] + z];
        if (!maximum) {
          result += value;
        } else if (value > result || std::isnan(value)) {
          result = value;
        }
      }
    }
    return maximum ? result : result / count;
  }
};

Compute pool(const Tensors& given, const Pooling& pooling) {
  expect(given[0].rank() == 4 && pooling.kernel.size() == 2 && pooling.strides.size() == 2 && pooling.pads.size() == 4,
         kInvalid, "not two spatial axes");
  Dims shape = given[0].shape;
  for (const int i : {0, 1}) {
    const int64_t stride = pooling.strides[i];
    const int64_t room = shape[i + 2] + pooling.pads[i] + pooling.pads[i + 2] - pooling.kernel[i];
    expect(pooling.pads[i] + pooling.pads[i + 2] <= pooling.kernel[i], kInvalid, "too much padding");
    int64_t size = (room + (pooling.round_up ? stride - 1 : 0)) / stride + 1;
    if (pooling.round_up && (size - 1) * stride >= shape[i + 2] + pooling.pads[i]) --size;
    shape[i + 2] = size;
  }
  expect(shape == given[1].shape && given[0].dtype == given[1].dtype, kInvalid, "out has the wrong shape");
  return [pooling, shape](const Tensors& t) {
    const Reals x = reals_of(t[0]);
    Reals y(jumar::element_count(shape));
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      y[i] = pooling.over(x, t[0].shape, i / shape[3] / shape[2], i / shape[3] % shape[2], i % shape[3]);
    }
    store(t[1], y);
  };
}

/// `sums` with one element of `bias` added for each index along axis 1.
Tensor with_bias(const Tensor& sums, const View& bias) {
  Dims shape(sums.shape().size(), 1);
  shape[1] = bias.shape[0];
  return simulate(jumar::Binary{jumar::BinaryOp::Add}, {sums, converted(bias.load(), sums.dtype()).reshaped(shape)},
                  sums.dtype(), sums.shape());
}

Dims numbers(Handle handle) { return get<Numbers>(handle)->values; }

}  // namespace

// ops-nn activation/relu/op_api/aclnn_relu.cpp
STANDIN_OPERATOR(Relu, Handle self, Handle out) {
  return first_phase(PHASE, {self, out}, [](const Tensors& given) -> Compute {
    expect_alike(given[0], given[1], {F32, F16, BF16, I8, U8, I32, I64});
    return [](const Tensors& t) {
      const Tensor x = t[0].load();
      for (int64_t i = 0; i < x.size(); ++i) {
        if (x.number_at(i) < 0) jumar::store_number(x.dtype(), x.data(), i, 0);
      }
      t[1].store(x);
    };
  });
}

STANDIN_OPERATOR(Sigmoid, Handle self, Handle out) {
  return activation(PHASE, self, out, {F32, F16, BF16, F64}, [](double x) { return 1 / (1 + std::exp(-x)); });
}

STANDIN_OPERATOR(Softplus, Handle self, Handle beta, Handle threshold, Handle out) {
  double scale = 0;
  double limit = 0;
  api("", [&] {
    scale = get<Scalar>(beta)->value.number_at(0);
    limit = get<Scalar>(threshold)->value.number_at(0);
  });
  return activation(PHASE, self, out, {F32, F16, BF16, F64},
                    [=](double x) { return x * scale > limit ? x : std::log1p(std::exp(x * scale)) / scale; });
}

STANDIN_OPERATOR(GeluV2, Handle self, int64_t approximate, Handle out) {
  return activation(PHASE, self, out, {F32, F16, BF16}, [approximate](double x) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    return x / 2 * (1 + (approximate == 1 ? std::tanh(inner) : std::erf(x / std::numbers::sqrt2)));
  });
}

STANDIN_OPERATOR(Softmax, Handle self, int64_t dim, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) -> Compute {
    expect_alike(given[0], given[1], {F32, F16, BF16, F64});
    return [axis = axis_of(given[0], dim)](Tensors t) {
      for (View& view : t) {
        std::swap(view.shape[axis], view.shape.back());
        std::swap(view.strides[axis], view.strides.back());
      }
      Reals x = reals_of(t[0]);
      for (size_t first = 0; first < x.size(); first += t[0].shape.back()) {
        const std::span row = std::span(x).subspan(first, t[0].shape.back());
        const double largest = std::ranges::max(row);
        double total = 0;
        for (double& value : row) {
          value = std::exp(value - largest);
          total += value;
        }
        for (double& value : row) value /= total;
      }
      store(t[1], x);
    };
  });
}

STANDIN_OPERATOR(LayerNorm, Handle input, Handle shape, Handle weight, Handle bias, double epsilon, Handle out,
                 Handle mean, Handle deviation) {
  return first_phase(PHASE, bias != nullptr ? std::vector{input, weight, bias, out} : std::vector{input, weight, out},
                     [&](const Tensors& given) {
                       expect(numbers(shape) == given[1].shape && mean == nullptr && deviation == nullptr, kInvalid,
                              "a bad shape");
                       return normalisation(given, epsilon, true);
                     });
}

STANDIN_OPERATOR(RmsNorm, Handle x, Handle gamma, double epsilon, Handle out, Handle deviation) {
  return first_phase(PHASE, {x, gamma, out, deviation}, [&](const Tensors& given) {
    expect(given[3].dtype == F32 && given[3].rank() == given[0].rank() && given[3].shape.back() == 1, kInvalid,
           "a bad rstd");
    // ops-nn norm/rms_norm/docs/aclnnRmsNorm.md
    expect(!is_310p() || given[0].shape.back() * bits_of(given[0].dtype) >= 32 * 8, 561002, "rows under 32 bytes");
    return normalisation({given[0], given[1], given[2]}, epsilon, false);
  });
}

STANDIN_OPERATOR(MaxPool, Handle self, Handle kernel, Handle strides, int64_t auto_pad, Handle pads, Handle dilations,
                 int64_t round_up, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) {
    expect_type(given[0].dtype, {F16, F32});
    if (is_310p()) expect_type(given[0].dtype, {F16});
    // ops-nn pooling/max_pool_v3/op_api/aclnn_max_pool.cpp converts the input to NC1HWC0, and ops-math's
    // conversion/trans_data/op_api/transdata.cpp cannot do that from ND.
    expect(given[0].format == 0, 561103, "TransData does not take this format");
    expect(auto_pad == 0 && numbers(dilations) == Dims{1, 1}, kInvalid, "autoPad or dilation");
    return pool(given, {numbers(kernel), numbers(strides), numbers(pads), round_up != 0, true, false});
  });
}

STANDIN_OPERATOR(AvgPool2d, Handle self, Handle kernel, Handle strides, Handle paddings, bool round_up,
                 bool counts_pads, int64_t divisor, int8_t math_type, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) {
    expect_cube(given, math_type);
    const Dims pads = numbers(paddings);
    expect(given[0].format == 0 && given[1].format == 0 && divisor == 0 && pads.size() == 2, kInvalid, "not NCHW");
    return pool(
        given, {numbers(kernel), numbers(strides), {pads[0], pads[1], pads[0], pads[1]}, round_up, false, counts_pads});
  });
}

STANDIN_OPERATOR(Matmul, Handle self, Handle other, Handle out, int8_t math_type) {
  return first_phase(PHASE, {self, other, out}, [&](const Tensors& given) -> Compute {
    expect_cube(given, math_type);
    expect_tiles_of_matrix(given[0], given[1]);
    const Dims& a = given[0].shape;
    const Dims& b = given[1].shape;
    expect(std::min(a.size(), b.size()) >= 2 && std::max(a.size(), b.size()) <= 6 && a.back() == b.end()[-2], kInvalid,
           "bad shapes");
    const Dims batch = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    auto batched = [batch](int64_t rows, int64_t columns) {
      Dims shape = batch;
      shape.insert(shape.end(), {rows, columns});
      return shape;
    };
    expect(batched(a.end()[-2], b.back()) == given[2].shape, kInvalid, "out has the wrong shape");
    return [left = batched(a.end()[-2], a.back()),
            right = b.size() == 2 ? b : batched(a.back(), b.back())](const Tensors& t) {
      t[2].store(simulate(jumar::MatMul{}, {t[0].load(left), t[1].load(right)}, t[2].dtype, t[2].shape));
    };
  });
}

STANDIN_OPERATOR(Addmm, Handle self, Handle left, Handle right, Handle beta, Handle alpha, Handle out,
                 int8_t math_type) {
  return first_phase(PHASE, {self, left, right, out}, [&](const Tensors& given) -> Compute {
    expect_cube(given, math_type);
    expect_tiles_of_matrix(given[1], given[2]);
    const Dims& a = given[1].shape;
    const Dims& b = given[2].shape;
    expect(a.size() == 2 && b.size() == 2 && a[1] == b[0] && given[3].shape == Dims{a[0], b[1]}, kInvalid,
           "bad shapes");
    expect(given[0].shape == Dims{b[1]}, kInvalid, "a bias that is not one row");
    for (const Handle factor : {beta, alpha})
      expect(get<Scalar>(factor)->value.number_at(0) == 1, kInvalid, "a factor");
    // A row of biases goes into the product's own kernel, whose sums are float32: MatmulWithBiasProcess in
    // matmul/mat_mul_v3/op_host/op_api/aclnn_addmm.cpp.
    return [](const Tensors& t) {
      const Tensor sums =
          simulate(jumar::MatMul{}, {converted(t[1].load(), F32), converted(t[2].load(), F32)}, F32, t[3].shape);
      t[3].store(converted(with_bias(sums, t[0]), t[3].dtype));
    };
  });
}

STANDIN_OPERATOR(Convolution, Handle input, Handle weight, Handle bias, Handle stride, Handle padding, Handle dilation,
                 bool transposed, Handle output_padding, int64_t groups, Handle out, int8_t math_type) {
  std::vector tensors = {input, weight, out};
  if (bias != nullptr) tensors.insert(tensors.begin() + 2, bias);
  return first_phase(PHASE, tensors, [&](const Tensors& given) -> Compute {
    expect_cube(given, math_type);
    // CheckConv2dWithWeightFZ, in conv/convolution_forward/op_host/op_api/aclnn_convolution.cpp
    const bool takes_tiles = is_310p() && given[1].tiles == View::Tiles::FractalZ && groups == 1 && !transposed;
    expect(given[1].tiles == View::Tiles::None || takes_tiles, kInvalid, "a filter in FRACTAL_Z");
    const Dims& x = given[0].shape;
    const Dims& w = given[1].shape;
    const int format = x.size() == 3 ? 47 : x.size() == 4 ? 0 : 30;
    for (const View& view : {given[0], given[1], given.back()}) {
      expect(view.format == format && view.shape.size() == x.size(), kInvalid, "a format other than NCHW's");
    }
    const Dims strides = numbers(stride);
    const Dims pads = numbers(padding);
    const Dims dilations = numbers(dilation);
    const Dims extra = numbers(output_padding);
    for (const Dims* list : {&strides, &pads, &dilations, &extra})
      expect(list->size() + 2 == x.size(), kInvalid, "a bad list");
    expect(x[1] == (transposed ? w[0] : w[1] * groups), kInvalid, "channels that differ");
    Dims shape = {x[0], transposed ? w[1] * groups : w[0]};
    for (size_t i = 0; i < pads.size(); ++i) {
      const int64_t reach = dilations[i] * (w[i + 2] - 1) + 1;
      expect(pads[i] >= 0 && extra[i] >= 0 && extra[i] < std::max(strides[i], dilations[i]), kInvalid, "bad padding");
      shape.push_back(transposed ? (x[i + 2] - 1) * strides[i] - 2 * pads[i] + reach + extra[i]
                                 : (x[i + 2] + 2 * pads[i] - reach) / strides[i] + 1);
    }
    expect(shape == given.back().shape, kInvalid, "out has the wrong shape");
    expect(bias == nullptr || (given[2].shape == Dims{shape[1]} && given[2].format == 2), kInvalid, "a bad bias");
    return [conv = jumar::Conv{{strides, dilations, jumar::shape_of(pads)}, groups, transposed}](const Tensors& t) {
      const Tensor sums = simulate(conv, {t[0].load(), t[1].load()}, t.back().dtype, t.back().shape);
      t.back().store(t.size() > 3 ? with_bias(sums, t[2]) : sums);
    };
  });
}

// The paths below are those of ops-nn.

// activation/swish/op_api/aclnn_silu.cpp
STANDIN_OPERATOR(Silu, Handle self, Handle out) { return activation(PHASE, self, out, {F32, F16, BF16}, silu); }

// activation/mish/op_api/aclnn_mish.cpp
STANDIN_OPERATOR(Mish, Handle self, Handle out) {
  return activation(PHASE, self, out, {F32, F16, BF16},
                    [](double x) { return x * std::tanh(std::log1p(std::exp(x))); });
}

// activation/hard_sigmoid/op_api/aclnn_hardsigmoid.cpp
STANDIN_OPERATOR(Hardsigmoid, Handle self, Handle out) {
  return activation(PHASE, self, out, {F32, F16, BF16}, hard_sigmoid);
}

// activation/hard_swish/op_host/op_api/aclnn_hardswish.cpp
STANDIN_OPERATOR(Hardswish, Handle self, Handle out) {
  return activation(PHASE, self, out, {F32, F16, BF16}, [](double x) { return x * hard_sigmoid(x); });
}

// activation/leaky_relu/op_api/aclnn_leaky_relu.cpp, which passes the slope on as a float32.
STANDIN_OPERATOR(LeakyRelu, Handle self, Handle negative_slope, Handle out) {
  return first_phase(PHASE, {self, out}, [&](const Tensors& given) -> Compute {
    expect_alike(given[0], given[1], {F32, F16, BF16, F64});
    return [slope = static_cast<float>(get<Scalar>(negative_slope)->value.number_at(0))](const Tensors& t) {
      Reals values = reals_of(t[0]);
      for (double& value : values) value *= value < 0 ? slope : 1;
      store(t[1], values);
    };
  });
}

// activation/swi_glu/op_host/swi_glu_def.cpp and swi_glu_tiling.cpp
STANDIN_OPERATOR(SwiGlu, Handle x, int64_t dim, Handle out) {
  return first_phase(PHASE, {x, out}, [&](const Tensors& given) -> Compute {
    expect_type(given[0].dtype, {F32, F16, BF16});
    Dims halved = given[0].shape;
    const int64_t axis = axis_of(given[0], dim);
    expect(halved[axis] % 2 == 0, kTilingFailed, "an odd size along dim");
    halved[axis] /= 2;
    expect(given[1].dtype == given[0].dtype && given[1].shape == halved, kInvalid, "a bad out");
    const int64_t run = jumar::element_count(std::span(halved).subspan(axis));
    expect(!is_310p() || run * jumar::bits_of(given[0].dtype) / 8 % 64 == 0, kTilingFailed,
           "rows not aligned to 64 bytes");
    return [run](const Tensors& t) {
      const Reals both = reals_of(t[0]);
      Reals result(both.size() / 2);
      for (size_t i = 0; i < result.size(); ++i) {
        const size_t gate = i + i / run * run;
        result[i] = silu(both[gate]) * both[gate + run];
      }
      store(t[1], result);
    };
  });
}

// norm/add_rms_norm/op_host/op_api/aclnn_add_rms_norm.cpp and op_host/add_rms_norm_tiling.cpp
STANDIN_OPERATOR(AddRmsNorm, Handle x1, Handle x2, Handle gamma, double epsilon, Handle y, Handle rstd, Handle sum) {
  return first_phase(PHASE, {x1, x2, gamma, y, rstd, sum}, [&](const Tensors& given) -> Compute {
    expect_addition(given[0], given[1], given[5], {given[4]});
    expect_type(given[2].dtype, {given[0].dtype});
    return [of_sum = normalisation({given[5], given[2], given[3]}, epsilon, false)](const Tensors& t) {
      store_sum(t[0], t[1], t[5]);
      of_sum({t[5], t[2], t[3]});
    };
  });
}

// norm/add_layer_norm/op_host/add_layer_norm_def.cpp and add_layer_norm_tiling.cpp
STANDIN_OPERATOR(AddLayerNorm, Handle x1, Handle x2, Handle gamma, Handle beta, Handle bias, double epsilon,
                 bool gives_sum, Handle y, Handle mean, Handle rstd, Handle sum) {
  return first_phase(PHASE, {x1, x2, gamma, beta, y, mean, rstd, sum}, [&](const Tensors& given) -> Compute {
    if (bias != nullptr || !gives_sum) violation("a form that the stand-in lacks");
    expect_addition(given[0], given[1], given[7], {given[5], given[6]});
    for (const View& weight : {given[2], given[3]}) expect_type(weight.dtype, {given[0].dtype});
    normalisation({given[7], given[2], given[3], given[4]}, epsilon, true);  // for its checks
    // It normalises the sum before that is rounded: norm/add_layer_norm/op_kernel/add_layer_norm_kernel.h.
    return [epsilon](const Tensors& t) {
      Reals unrounded = reals_of(t[0]);
      std::ranges::transform(unrounded, reals_of(t[1]), unrounded.begin(), std::plus());
      store_sum(t[0], t[1], t[7]);
      normalise(std::move(unrounded), {t[7], t[2], t[3], t[4]}, epsilon, true);
    };
  });
}

// norm/group_norm/op_host/op_api/aclnn_group_norm.cpp
STANDIN_OPERATOR(GroupNorm, Handle self, Handle gamma, Handle beta, int64_t batch, int64_t channels, int64_t pixels,
                 int64_t groups, double epsilon, Handle out, Handle mean, Handle inverse_deviation) {
  return first_phase(PHASE, {self, gamma, beta, out, mean, inverse_deviation}, [&](const Tensors& given) -> Compute {
    const Dims& shape = given[0].shape;
    expect_type(given[0].dtype, {DType::F32, DType::F16, DType::BF16});
    for (const View& view : given) expect_type(view.dtype, {given[0].dtype});
    expect(groups > 0 && channels % groups == 0 && epsilon > 0, kInvalid, "bad groups, or no epsilon");
    expect(shape.size() >= 2 && shape[0] == batch && shape[1] == channels &&
               jumar::element_count(shape) == batch * channels * pixels && given[3].shape == shape,
           kInvalid, "bad shapes");
    expect(given[1].shape == Dims{channels} && given[2].shape == Dims{channels}, kInvalid, "bad parameters");
    expect(given[4].shape == Dims{batch, groups} && given[5].shape == given[4].shape, kInvalid, "bad statistics");
    return [=](const Tensors& t) {
      Reals x = reals_of(t[0]);
      const Reals scales = reals_of(t[1]);
      const Reals biases = reals_of(t[2]);
      const int64_t length = channels / groups * pixels;
      for (int64_t first = 0; first < std::ssize(x); first += length) {
        // The variance comes from two float32 sums: norm/group_norm_silu/op_kernel/group_norm_silu_b32.h.
        double sum = 0;
        double squares = 0;
        for (const double value : std::span(x).subspan(first, length)) {
          sum += value;
          squares += value * value;
        }
        const float centre = static_cast<float>(sum) / static_cast<float>(length);
        const float variance = static_cast<float>(squares) / static_cast<float>(length) - centre * centre;
        for (int64_t i = first; i < first + length; ++i) {
          const int64_t channel = i / pixels % channels;
          x[i] = (x[i] - centre) / std::sqrt(variance + epsilon) * scales[channel] + biases[channel];
        }
      }
      store(t[3], x);
    };
  });
}
