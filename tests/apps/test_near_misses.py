"""Graphs that a pass might get wrong, by kind of fault, against onnx.reference.

Each case is a graph in ONNX's text syntax, then its data sets. In a data set, a tuple is the shape of random floats.
Inputs whose names start with `w` become random initialisers.
"""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_all_pass, check, write_case

INF, NAN = np.inf, np.nan


def f32(*values):
    return np.array(values, np.float32)


def i64(value):
    return np.array(value, np.int64)


SPECIAL = f32(0, -0.0, 1, -1, INF, -INF, NAN, 3e38)
IMAGES = [(1, 8, 6, 6)], [(2, 8, 5, 7)]
CONV = "(float[N,8,H,W] x, float[8,8,3,3] w, float[8,1,1] wc"
LAYER = "(float[N,16] x, float[16,16] w, float[16] wb)"
ROWS = [(1, 16)], [(16, 16)], [(5, 16)]
HEADS = "(float[B,2,L,8] q, float[B,2,L,8] k, float[B,2,L,8] v"
SCORES = "t = Transpose <perm = [0,1,3,2]> (k) s = MatMul(q, t)"
QKV = [(1, 2, 8, 8)] * 3, [(3, 2, 5, 8)] * 3


def norm(mean_axis="-1", variance_axis="-1", keep=1, power=2, centre="x", numerator="d", scale="wb"):
    return (
        f"""(float[6,6] x, float[6,6] z, float[6] wb, float[6,1] wr) => (y)
        <int64[1] a = {{{mean_axis}}}, int64[1] b = {{{variance_axis}}}, float p = {{{power}}}, float e = {{0.01}}> {{
        m = ReduceMean <keepdims = {keep}> ({centre}, a) d = Sub(x, m) s = Pow(d, p) v = ReduceMean(s, b)
        ve = Add(v, e) r = Sqrt(ve) n = Div({numerator}, r) y = Mul(n, {scale})
    }}""",
        [(6, 6), (6, 6)],
    )


def gelu(root=1.4142135, one=1, half=0.5, argument="x"):
    return (
        f"""(float[N] x, float[N] z) => (y) <float r = {{{root}}}, float one = {{{one}}}, float half = {{{half}}}> {{
        a = Div({argument}, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)
    }}""",
        [(40,), (40,)],
    )


def padded_conv(pads="0,0,1,2,0,0,2,1", value=0, mode="constant", consumer="Conv(p, w)"):
    return (
        f"""{CONV}) => (y) <int64[8] pads = {{{pads}}}, float v = {{{value}}}> {{
        p = Pad <mode = "{mode}"> (x, pads, v) y = {consumer}
    }}""",
        *IMAGES,
    )


def qdq(product, x, w, weight_axis, input_scale="s", zero_point="zw", weight_type=3):
    """A product between DequantizeLinear nodes, with a scale for each of 16 places along `weight_axis`."""
    return (
        f"""(float[{x}] x, float[{w}] w, float[16] ws) => (y)
            <float s = {{0.02}}, uint8 z = {{120}}, float k = {{40}}> {{
            p = Abs(ws) sw = Div(p, k) zw = Cast <to = {weight_type}> (p) zx = Cast <to = 2> (p)
            a = QuantizeLinear(x, {input_scale}, {"z" if input_scale == "s" else "zx"})
            b = DequantizeLinear(a, {input_scale}, {"z" if input_scale == "s" else "zx"})
            c = QuantizeLinear <axis = {weight_axis}> (w, sw, zw)
            d = DequantizeLinear <axis = {weight_axis}> (c, sw, {zero_point})
            y = {product}
        }}""",
        [tuple(map(int, x.split(",")))],
    )


NEAR_MISSES = {
    "qdq_conv": qdq("Conv <pads = [1,0,2,1]> (b, d, ws)", "2,16,5,5", "16,16,3,3", 0),
    "qdq_conv_scaled_by_input_channel": qdq("Conv(b, d)", "2,16,5,5", "16,16,3,3", 1),
    "qdq_conv_input_scaled_by_channel": qdq("Conv(b, d)", "2,16,5,5", "16,16,3,3", 0, input_scale="sw"),
    "qdq_conv_without_zero_point": qdq("Conv(b, d)", "2,16,5,5", "16,16,1,1", -4, zero_point='""'),
    "qdq_matmul": qdq("MatMul(b, d)", "2,3,16", "16,16", 1, weight_type=2),
    "qdq_matmul_scaled_by_row": qdq("MatMul(b, d)", "3,16", "16,16", 0),
    "qdq_matmul_of_16_bits": qdq("MatMul(b, d)", "3,16", "16,16", 1, weight_type=5),
    "qdq_matmul_batched": qdq("MatMul(b, d)", "2,3,16", "2,16,16", 1),
    "qdq_gemm": qdq("Gemm <transA = 1, transB = 1, alpha = 0.5> (b, d, ws)", "16,3", "16,16", 0),
    "qdq_gemm_scaled_by_depth": qdq("Gemm <transB = 1> (b, d)", "3,16", "16,16", 1),
    "norm": norm(),
    "norm_mean_over_rows": norm(mean_axis="0"),
    "norm_variance_over_rows": norm(variance_axis="0"),
    "norm_mean_without_keepdims": norm(keep=0),
    "norm_fourth_power": norm(power=4),
    "norm_mean_of_another": norm(centre="z"),
    "norm_uncentred_numerator": norm(numerator="x"),
    "norm_scaled_by_row": norm(scale="wr"),
    "norm_scaled_by_itself": norm(scale="n"),
    "gelu": gelu(),
    "gelu_other_root": gelu(root=1.39),
    "gelu_other_offset": gelu(one=1.1),
    "gelu_other_half": gelu(half=0.55),
    "gelu_gated_by_another": gelu(argument="z"),
    "pad_zero_conv": padded_conv(),
    "pad_one_conv": padded_conv(value=1),
    "pad_reflect_conv": padded_conv(mode="reflect"),
    "pad_batch_conv": padded_conv(pads="1,0,1,1,0,0,1,1"),
    "pad_strided_conv": padded_conv(consumer="Conv <strides = [2,3], pads = [1,0,0,2]> (p, w)"),
    "pad_conv_transpose": padded_conv(consumer="ConvTranspose(p, w)"),
    "pad_average_pool": padded_conv(consumer="AveragePool <kernel_shape = [3,3]> (p)"),
    "attention_softmax_over_queries": (
        f"{HEADS}) => (y) {{ {SCORES} p = Softmax <axis = 2> (s) y = MatMul(p, v) }}",
        *QKV,
    ),
    "attention_keys_not_transposed": (
        f"{HEADS}) => (y) {{ s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }}",
        QKV[0],
    ),
    "attention_weights_are_an_output": (f"{HEADS}) => (y, p) {{ {SCORES} p = Softmax(s) y = MatMul(p, v) }}", *QKV),
    "attention_scaled_after_mask": (
        f"""{HEADS}, float[L,L] m) => (y) <float c = {{0.3}}> {{
            {SCORES} a = Add(s, m) b = Mul(a, c) p = Softmax(b) y = MatMul(p, v)
        }}""",
        [*QKV[0], (8, 8)],
    ),
    "attention_negative_scale": (
        f"{HEADS}) => (y) <float c = {{-9}}> {{ {SCORES} b = Mul(s, c) p = Softmax(b) y = MatMul(p, v) }}",
        *QKV,
    ),
    "attention_mask_widens_batch": (
        f"{HEADS}, float[M,1,Q,K] m) => (y) {{ {SCORES} a = Add(s, m) p = Softmax(a) y = MatMul(p, v) }}",
        [*QKV[0], (1, 1, 8, 8)],
        [*QKV[0], (3, 1, 1, 8)],
        [*QKV[0], (1, 1, 8, 1)],
    ),
    "attention_row_fully_masked": (
        f"{HEADS}, float[L,1] m) => (y) {{ {SCORES} a = Add(s, m) p = Softmax(a) y = MatMul(p, v) }}",
        [*QKV[1], f32(0, -INF, 0, -1e4, 5).reshape(5, 1)],
    ),
    "conv_scaled_by_column": (
        "(float[N,8,8,8] x, float[8,8,1,1] w, float[8] wc) => (y) { c = Conv(x, w) y = Mul(c, wc) }",
        [(2, 8, 8, 8)],
    ),
    "conv_subtracted_from_constant": (f"{CONV}) => (y) {{ c = Conv(x, w) y = Sub(wc, c) }}", *IMAGES),
    "conv_scaled_after_relu": (f"{CONV}) => (y) {{ c = Conv(x, w) r = Relu(c) y = Mul(r, wc) }}", *IMAGES),
    "conv_relu_before_residual": (
        f"{CONV}) => (y) {{ c = Conv <pads = [1,1,1,1]> (x, w) r = Relu(c) y = Add(r, x) }}",
        *IMAGES,
    ),
    "conv_transpose_scaled": (f"{CONV}) => (y) {{ c = ConvTranspose(x, w) y = Mul(c, wc) }}", *IMAGES),
    "conv_then_axis_work": (
        f"""{CONV}) => (a, b, f) {{
            c = Conv(x, w) a = Softmax <axis = 1> (c) b = Concat <axis = 2> (c, a) f = Flatten(c)
        }}""",
        *IMAGES,
    ),
    "matmul_biased_by_row": (
        "(float[16,16] x, float[16,16] w, float[16,1] wr) => (y) { m = MatMul(x, w) y = Add(m, wr) }",
        [(16, 16)],
    ),
    "matmul_clip_low_above_high": (
        f"{LAYER} => (y) <float a = {{2}}, float b = {{1}}> {{ m = MatMul(x, w) y = Clip(m, a, b) }}",
        *ROWS,
    ),
    "matmul_min_then_larger_max": (
        f"{LAYER} => (y) <float a = {{2}}, float b = {{1}}> {{ m = MatMul(x, w) n = Min(m, b) y = Max(n, a) }}",
        *ROWS,
    ),
    "matmul_gated_by_another": (f"{LAYER} => (y) {{ m = MatMul(x, w) s = Sigmoid(m) y = Mul(x, s) }}", *ROWS),
    "matmul_nan_through_relu": (
        "(float[N,1] x, float[1,16] w) => (y) { m = MatMul(x, w) y = Relu(m) }",
        [f32(NAN, INF, -INF, 1).reshape(4, 1)],
    ),
    "algebra_on_special_values": (
        """(float[8] x) => (a, b, c, d, e) <float zero = {0}, float half = {0.5}> {
            a = Mul(x, zero) b = Sub(x, x) c = Div(x, x) r = Sqrt(x) d = Mul(r, r) e = Equal(x, x)
        }""",
        [SPECIAL],
    ),
    "integer_division_truncates": (
        "(int64[N] x) => (y) <int64 k = {2}> { h = Div(x, k) y = Mul(h, k) }",
        [i64([-3, -1, 5, 2**53 + 3])],
    ),
    "narrow_types_round_between_steps": (
        """(float[N] x) => (a, b) {
            h = Cast <to = 10> (x) s = Mul(h, h) a = Cast <to = 1> (s)
            i = Cast <to = 3> (x) t = Add(i, i) b = Cast <to = 6> (t)
        }""",
        [f32(1.7, 100, -90)],
    ),
}

LOST_RANKS = {
    "times_one_of_higher_rank": ("(float[N] x) => (y) <float[1,1,1] one = {1}> { y = Mul(x, one) }", [(3,)]),
    "times_ones_that_broadcast": ("(float[1] x) => (y) <float[3] ones = {1,1,1}> { y = Mul(x, ones) }", [(1,)]),
    "constant_condition_broadcasts": (
        "(float[1] x, float[N,2] z) => (y) <bool c = {1}> { y = Where(c, x, z) }",
        [(1,), (3, 2)],
    ),
    "bias_of_higher_rank": (
        "(float[16] x, float[16,16] w, float[1,1,16] wb) => (y) { m = MatMul(x, w) y = Add(m, wb) }",
        [(16,)],
    ),
    "gather_scalar_and_list": (
        "(float[N,3] x) => (a, b) <int64 i = {-1}, int64[1] j = {-1}> { a = Gather(x, i) b = Gather(x, j) }",
        [(1, 3)],
        [(4, 3)],
    ),
    "scalars": ("(float x) => (a, b, c) { a = ReduceSum(x) b = Shape(x) c = Transpose(x) }", [()]),
    "vector_products": (
        "(float[N] x, float[N,N] m) => (a, b, c) { a = MatMul(x, x) b = MatMul(x, m) c = MatMul(m, x) }",
        [(1,), (1, 1)],
        [(3,), (3, 3)],
    ),
}

SHARED = {
    "weights_under_two_scales": (
        f"""{CONV}, float[8,1,1] wd) => (a, b) {{
            c = Conv(x, w) a = Mul(c, wc) d = Conv <strides = [2,2]> (x, w) b = Mul(d, wd)
        }}""",
        *IMAGES,
    ),
    "weights_plain_and_transposed": (
        f"{LAYER} => (y) {{ a = Gemm(x, w, wb) y = Gemm <transB = 1> (a, w, wb) }}",
        *ROWS,
    ),
    "weights_are_an_output": (f"{LAYER} => (y, w) {{ m = MatMul(x, w) y = Mul(m, wb) }}", *ROWS),
    "weights_tied_to_an_embedding": (
        "(int64[N] i, float[32,16] w) => (y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }",
        [i64([3, -1, 0])],
    ),
    "equal_bytes_in_other_shapes": (
        "(float[2,2] x) => (y) <float[2,1] a = {1,2}, float[1,2] b = {1,2}> { s = Mul(x, a) y = Mul(s, b) }",
        [(2, 2)],
    ),
    "product_read_before_its_tail": (f"{LAYER} => (m, a, y) {{ m = MatMul(x, w) a = Add(m, wb) y = Relu(a) }}", *ROWS),
}

EMPTY = {
    "empty_batch": (
        """(float[N,4,16] x, float[16,16] w) => (y) {
            m = MatMul(x, w) t = Transpose <perm = [0,2,1]> (m) y = MatMul(m, t)
        }""",
        [(1, 4, 16)],
        [(0, 4, 16)],
    ),
    "empty_rows_into_a_layer": (
        f"{LAYER} => (y) {{ g = Gemm(x, w, wb) y = Relu(g) }}",
        [(0, 16)],
        [(2, 16)],
        [(0, 16)],
    ),
    "empty_reductions": (
        """(float[N,M] x) => (a, b, c) <int64[1] k = {1}> {
            e = Exp(x) a = ReduceSum(e, k) b = ReduceMax(e, k) c = ReduceProd(e, k)
        }""",
        [(2, 3)],
        [(2, 0)],
    ),
    "empty_parts": (
        "(float[N,2] x, float[M,2] z) => (y) { n = Neg(x) c = Concat <axis = 0> (n, z, n) y = Abs(c) }",
        [(1, 2), (2, 2)],
        [(0, 2), (2, 2)],
        [(1, 2), (0, 2)],
        [(0, 2), (0, 2)],
    ),
    "empty_padded": ("(float[N] x) => (y) <int64[2] p = {1,2}, float v = {7}> { y = Pad(x, p, v) }", [(2,)], [(0,)]),
    "empty_selection": (
        """(float[N,16] x, float[16,16] w, bool[N] keep) => (y) {
            c = Compress <axis = 0> (x, keep) m = MatMul(c, w) y = ReduceSum(m)
        }""",
        [(2, 16), np.array([True, False])],
        [(2, 16), np.array([False, False])],
    ),
}

ALIASES = {
    "one_value_as_several_outputs": (
        "(float[N,2] x) => (a, b, c, d) { a = Neg(x) b = Identity(a) c = Flatten <axis = 0> (a) d = Relu(c) }",
        [(3, 2)],
    ),
    "overwriting_a_transposed_source": (
        "(float[N,N] x) => (y) { e = Exp(x) m = MatMul(e, e) t = Transpose(m) y = Sub(m, t) }",
        [(70, 70)],
    ),
    "overwriting_a_shifted_source": (
        """(float[N] x) => (y)
            <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {99999}, int64 k = {0}> {
            c = CumSum(x, k) a = Slice(c, zero, last) b = Slice(c, one, end) d = Sub(b, a) y = Sign(d)
        }""",
        [np.arange(9000, dtype=np.float32) % 7 - 3],
    ),
    "scatter_keeps_its_source": (
        """(float[4,2] x, float[1,2] u) => (y, x) <int64[1,1] i = {2}> {
            n = Neg(x) s = ScatterND(n, i, u) t = ScatterND(x, i, u) y = Sum(s, n, t)
        }""",
        [(4, 2), (1, 2)],
        [(4, 2), (1, 2)],
    ),
    "residual_read_again": (
        f"{LAYER} => (y) {{ e = Tanh(x) m = MatMul(e, w) a = Add(m, e) n = MatMul(a, w) y = Sub(n, e) }}",
        *ROWS,
    ),
    "loop_swaps_its_values": (
        """(int64 n, float[2] x, float[2] z) => (a, b) <bool go = {1}> {
            a, b = Loop(n, go, x, z) <body = swap (int64 i, bool c, float[2] p, float[2] q)
                                              => (bool d, float[2] q, float[2] r) {
                d = Identity(c) r = Add(p, x)
            }>
        }""",
        *[[i64(trips), (2,), (2,)] for trips in (1, 2, 3, 0)],
    ),
}

GUARDS = {
    "size_one_stops_broadcasting": (
        "(float[A,B] x, float[C,D] z) => (y) { y = Sub(x, z) }",
        [(1, 1), (1, 1)],
        [(3, 3), (3, 3)],
        [(1, 3), (3, 1)],
        [(3, 1), (1, 3)],
        [(3, 3), (1, 1)],
    ),
    "squeeze_finds_other_axes": ("(float[A,B] x) => (y) { y = Squeeze(x) }", [(2, 3)], [(1, 3)], [(2, 1)], [(1, 1)]),
    "axis_is_an_input": (
        "(float[3,3] x, int64 k) => (y) { y = CumSum(x, k) }",
        *[[(3, 3), i64(k)] for k in (0, 1, -2)],
    ),
    "k_is_an_input": (
        "(float[N] x, int64[1] k) => (y, i) { y, i = TopK(x, k) }",
        *[[(5,), i64([k])] for k in (1, 5, 2)],
    ),
    "scales_are_an_input": (
        '(float[1,1,4,4] x, float[4] s) => (y) { y = Resize <mode = "linear"> (x, "", s) }',
        *[[(1, 1, 4, 4), f32(1, 1, scale, 2)] for scale in (2, 2.2, 1)],
    ),
    "float_range_is_an_input": (
        "(float a, float b, float c) => (y) { y = Range(a, b, c) }",
        *[list(map(np.array, f32(0, limit, 0.5))) for limit in (2, 3.2, -1)],
    ),
    "branch_follows_a_size": (
        """(float[N] x) => (y) <int64 two = {2}> {
            n = Size(x) c = Greater(n, two)
            y = If(c) <then_branch = t () => (r) { r = Neg(x) },
                       else_branch = e () => (r) { r = Concat <axis = 0> (x, x) }>
        }""",
        [(3,)],
        [(2,)],
        [(9,)],
    ),
    "mean_divides_by_each_size": ("(float[N,M] x) => (y) { y = ReduceMean(x) }", [(1, 1)], [(2, 5)], [(7, 1)]),
    "size_wraps_in_a_narrow_type": (
        "(float[N] x) => (y) { s = Shape(x) b = Cast <to = 2> (s) n = Cast <to = 7> (b) y = ConstantOfShape(n) }",
        [(3,)],
        [(258,)],
    ),
    "size_divided_below_zero": (
        """(float[N] x) => (y) <int64[1] five = {5}, int64[1] two = {2}> {
            s = Shape(x) d = Sub(s, five) h = Div(d, two) m = Mod(d, two) y = Concat <axis = 0> (h, m)
        }""",
        [(8,)],
        [(2,)],
    ),
    "same_padding_follows_the_size": (
        '(float[1,1,N] x) => (y) { y = AveragePool <kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER"> (x) }',
        [(1, 1, 6)],
        [(1, 1, 7)],
    ),
}

CASES = NEAR_MISSES | LOST_RANKS | SHARED | EMPTY | ALIASES | GUARDS

# An old opset, nodes in it, and nodes of opset 21 that mean the same. Both get x[2,3,4] and z[3].
OLD_OPSETS = {
    "log_softmax": (11, "y = LogSoftmax(x)", "f = Flatten(x) l = LogSoftmax(f) s = Shape(x) y = Reshape(l, s)"),
    "hardmax": (
        1,
        "y = Hardmax <axis = 0> (x)",
        "f = Flatten <axis = 0> (x) l = Hardmax(f) s = Shape(x) y = Reshape(l, s)",
    ),
    "broadcast_axis": (6, "y = Sub <broadcast = 1, axis = 1> (x, z)", "c = Flatten(z) y = Sub(x, c)"),
    "prelu_by_channel": (6, "y = PRelu(x, z)", "c = Flatten(z) y = PRelu(x, c)"),
    "clip_attributes": (6, "y = Clip <min = 0.0> (x)", "y = Relu(x)"),
    "cast_by_name": (1, 'y = Cast <to = "INT32"> (x)', "y = Cast <to = 6> (x)"),
    "concat_default_axis": (1, "y = Concat(x, x)", "y = Concat <axis = 1> (x, x)"),
    "reshape_attribute": (1, "y = Reshape <shape = [0, -1], consumed_inputs = [0]> (x)", "y = Flatten(x)"),
    "reduce_attribute": (17, "y = ReduceMax <axes = [2]> (x)", "y = MaxPool <kernel_shape = [4]> (x)"),
    "dropout_mask_type": (7, "d, y = Dropout(x)", "y = Div(x, x)"),
    "top_k_attribute": (1, "y, i = TopK <k = 1> (x)", "y = MaxPool <kernel_shape = [4]> (x)"),
    "group_parameters": (18, "y = GroupNormalization <num_groups = 3> (x, z, z)", "y = InstanceNormalization(x, z, z)"),
    "upsample": (
        7,
        'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0]> (x)',
        """s = Constant <value_floats = [1.0, 1.0, 2.0]> ()
        y = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, "", s)""",
    ),
}


def model_of(graph, random, opset=21):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')
    for value in [value for value in model.graph.input if value.name.startswith("w")]:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), value.name)
        )
        model.graph.input.remove(value)
    return model


def recorded(model, values, random):
    arrays = [random.standard_normal(value, np.float32) if isinstance(value, tuple) else value for value in values]
    feeds = {value.name: array for value, array in zip(model.graph.input, arrays, strict=True)}
    with np.errstate(all="ignore"):
        return feeds, [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feeds)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("near_misses")
    random = np.random.default_rng(0)
    for name, (graph, *data_sets) in CASES.items():
        model = model_of(graph, random)
        write_case(root / name, model, [recorded(model, values, random) for values in data_sets])
    for name, (opset, old, new) in OLD_OPSETS.items():
        old, new = (f"(float[2,3,4] x, float[3] z) => (y) {{ {nodes} }}" for nodes in (old, new))
        data_set = recorded(model_of(new, random), [(2, 3, 4), (3,)], random)
        write_case(root / f"opset_{name}", model_of(old, random, opset), [data_set])
    return root


@pytest.mark.parametrize("options", [[], ["--no-fuse"], ["--device", "sim:910b2", "--strict"]], ids=" ".join)
def test_near_misses(folder, options):
    assert_all_pass(check(folder, "--atol", "1e-4", *options))
