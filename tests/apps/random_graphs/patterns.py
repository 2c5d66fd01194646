"""What the rewrites look for. Each choice is usually the one that matches, and now and then a near miss."""

import math

import numpy as np

from .graph import require
from .steps import broadcastable, conv, fixed_size, matmul, pool, window


def usually(g, match, *misses):
    return match if g.chance(0.85) else g.pick(*misses)


def either_order(g, op_type, a, b):
    return g.node(op_type, *g.random.sample([a, b], 2))


def lookalike(g, x):
    return x if g.chance(0.9) else g.input(x.shape, x.dtype)


def scaled(g, x, factor):
    return either_order(g, "Mul", x, factor) if g.chance(0.5) else g.node("Div", x, 1 / factor)


def gelu(g, x):
    require(x.is_float and x.is_finite)
    if g.chance(0.5):
        curve = g.node(usually(g, "Erf", "Tanh"), scaled(g, lookalike(g, x), usually(g, 0.5**0.5, 0.7, 2**0.5)))
    else:
        cube = scaled(g, g.node("Pow", lookalike(g, x), usually(g, 3, 2)), usually(g, 0.044715, 0.05))
        curve = g.node("Tanh", scaled(g, either_order(g, "Add", x, cube), usually(g, (2 / math.pi) ** 0.5, 0.79)))
    gate = g.node(usually(g, "Add", "Sub"), curve, usually(g, 1, 1.01))
    first, second = g.random.sample([x, gate], 2)
    return either_order(g, "Mul", either_order(g, "Mul", first, usually(g, 0.5, 0.51)), second)


def spelled_normalization(g, x):
    require(x.is_float and x.rank > 1 and min(map(min, x.shape[-2:])) > 0)

    def mean(y):
        return g.node(usually(g, "ReduceMean", "ReduceSum"), y, usually(g, [-1], [-2], [-2, -1]))

    deviation = g.node(usually(g, "Sub", "Add"), x, mean(lookalike(g, x))) if g.chance(0.7) else x
    square = g.node("Pow", usually(g, deviation, x), usually(g, 2, 4))
    epsilon = usually(g, 1e-2, g.constant(np.linspace(0.1, 1, max(x.shape[-1])), x.dtype))
    root = g.node("Sqrt", g.node("Add", mean(square), epsilon))
    y = g.node("Div", deviation, root) if g.chance(0.6) else g.node("Mul", deviation, g.node("Reciprocal", root))
    for op_type in usually(g, ["Mul", "Add"], ["Add", "Mul"], ["Mul", "Mul"], ["Add", "Add"], ["Mul", "Sub"]):
        y = either_order(g, op_type, y, g.weight(usually(g, x.shape[-1:], [x.shape[-2], 1], [], x.shape), x.dtype))
    return y


def visibility(g, shape):
    """A mask of the keys that each query sees. In half of them, some queries see none."""
    mask = g.input(shape, np.bool_)
    if mask.rank > 1 and g.chance(0.5):
        for array in mask.arrays:
            array[..., ::3, :] = False
    return mask


def attention_operator(g, x):
    require(x.is_float and x.is_finite and 2 <= x.rank <= 4 and all(array.size for array in x.arrays))
    q = g.node("Unsqueeze", x, list(range(4 - x.rank))) if x.rank < 4 else x
    keys = g.size()
    k, v = (g.input([*q.shape[:2], keys, size], x.dtype) for size in (q.shape[3], g.size()))
    require(k.is_finite and v.is_finite and all(array.size for array in k.arrays + v.arrays))
    mask = visibility(g, [*g.pick([], q.shape[:2], [q.shape[0], 1]), q.shape[2], keys])
    if g.chance(0.4):
        mask = g.node("Where", mask, g.constant(0, x.dtype), g.constant(-np.inf, x.dtype))
    y = g.node("Attention", q, k, v, mask)
    # The scores are rounded to float32 inside the operator, and a large score's last place moves its weight.
    for run, *arrays in zip(y.runs, q.arrays, k.arrays, v.arrays, strict=True):
        queries, keys, values = (np.abs(array.astype(np.float64)) for array in arrays)
        scores = (queries @ keys.swapaxes(-1, -2)).max(-1, keepdims=True) / math.sqrt(queries.shape[-1])
        error = np.finfo(np.float32).eps * scores * values.max(-2, keepdims=True) / 4
        run[1:] = [shadow + np.copysign(error, shadow - run[0]).astype(y.dtype) for shadow in run[1:]]
    return y


def outlier_product(g, x):
    """A few input channels are huge, and half the columns ignore them. Those columns must be as exact as ever."""
    require(x.dtype == np.float32)
    depth, columns = g.pick(64, 130, 256), g.pick(32, 64, 96)
    a = g.input([g.pick(1, 16, 64, (3, 100, 40)), depth], x.dtype)
    require(a.is_finite)
    outliers = g.random.sample(range(depth), 4)
    for array in a.arrays:
        array[:, outliers] *= 1000
    w = g.draw([depth, columns], x.dtype) / np.float32(depth**0.5)
    w[outliers, : columns // 2] = 0
    y = g.node("MatMul", a, g.constant(w))
    for run, array in zip(y.runs, a.arrays, strict=True):
        error = np.finfo(np.float32).eps * 4 * (np.abs(array) @ np.abs(w))
        run[1:] = [run[0] + error, run[0] - error]
    return g.node("Slice", y, [0], [columns // 2], [1])


def attention(g, x):
    require(x.is_float and 2 <= x.rank <= 4 and all(array.size for array in x.arrays))
    length, swap = g.size(), [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    batch = [usually(g, size, 1) for size in x.shape[:-2]]
    q, k = x, g.input([*batch, length, x.shape[-1]], x.dtype)
    v = g.input([*batch, length, g.size()], x.dtype)
    if x.rank == 3 and g.chance(0.5):
        heads, size = g.pick((2, 16), (4, 8), (3, 5), (1, 32))
        parts = [g.node("MatMul", x, g.weight([x.shape[-1], heads * size], x.dtype, 0.2)) for _ in "qkv"]
        parts = [g.node("Add", part, g.weight([heads * size], x.dtype)) if g.chance(0.8) else part for part in parts]
        q, k, v = (g.node("Transpose", g.node("Reshape", p, [0, 0, heads, size]), perm=[0, 2, 1, 3]) for p in parts)
        swap = [0, 1, 3, 2]
    k = g.node("Transpose", k, perm=swap)
    if g.chance(0.3):
        scores = g.node("MatMul", scaled(g, q, 0.5), scaled(g, k, 0.5))
    else:
        scores = g.node("MatMul", q, k)
        scores = g.node("Mul", scores, usually(g, g.pick(0.25, -0.25), g.weight(scores.shape[-1:], x.dtype, 0.3)))
    if g.chance(0.6):
        allowed = visibility(g, broadcastable(g, scores.shape))
        mask = g.node("Where", allowed, g.constant(0, x.dtype), g.constant(g.pick(-np.inf, -30), x.dtype))
        scores = either_order(g, usually(g, "Add", "Min"), scores, mask)
    weights = g.node("Softmax", scores, axis=usually(g, -1, -2))
    if g.chance(0.4):
        weights = g.node("Where", g.node("IsNaN", weights), g.constant(usually(g, 0, 1), x.dtype), weights)
    y = g.node("MatMul", weights, v)
    return g.node("Transpose", y, perm=[0, 2, 1, 3]) if y.rank == 4 and g.chance(0.6) else y


def tail(g, y, channel_axis, source):
    """What kernels take into their weights or their tails."""
    for _ in range(g.random.randint(1, 3)):
        axis = usually(g, channel_axis, 0, y.rank - 1, max(y.rank - 2, 0))
        kind = g.random.randrange(6)
        if kind < 2:
            row = g.weight([y.shape[axis], *[1] * (y.rank - 1 - axis)], y.dtype)
            y = either_order(g, g.pick("Mul", "Add", "Add", "Sub"), y, row)
        elif kind == 2 and y.rank > 1 and y.dtype != np.float16:
            scale, bias, mean = (g.weight([y.shape[1]], y.dtype) for _ in range(3))
            variance = g.constant(g.numbers.uniform(0.5, 2, fixed_size(y, 1)), y.dtype)
            require(scale.is_finite)
            y = g.node("BatchNormalization", y, scale, bias, mean, variance)
        elif kind == 3:
            y = either_order(g, "Add", y, source if source.shape == y.shape else g.input(y.shape, y.dtype))
        elif kind == 4 and y.is_finite:
            y = either_order(g, "Mul", lookalike(g, y), g.node(g.pick("Sigmoid", "HardSigmoid"), y))
        else:
            y = g.node("Clip", y, usually(g, 0, 7), 6) if g.chance(0.3) else g.node(g.pick("Relu", "LeakyRelu"), y)
    return y


def dense_layer(g, x):
    require(x.is_float)
    y = matmul(g, x)
    require(y.rank > 0)
    return tail(g, y, y.rank - 1, x)


def convolution_block(g, x):
    require(x.is_float and x.rank > 2)
    y = x
    if g.chance(0.2):
        pads = [g.pick(0, 1, 2) if axis % x.rank > 1 else usually(g, 0, 0, 0, 1) for axis in range(2 * x.rank)]
        y = g.node("Pad", x, pads, usually(g, 0, 1), mode=usually(g, "constant", "edge"))
    y = tail(g, usually(g, conv, pool)(g, y), 1, x)
    if g.chance(0.15) and y.dtype != np.float16:  # squeeze and excite
        y = either_order(g, "Mul", y, g.node("Sigmoid", conv(g, g.node("GlobalAveragePool", y))))
    return y


def quantized_layer(g, x):
    require(x.rank > 1)
    a_type, b_type = (np.dtype(g.pick(np.uint8, np.int8)) for _ in "ab")

    def full_range(shape, dtype):
        return g.numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

    a = g.add([full_range(array.shape, a_type) for array in x.arrays])
    features = g.pick(1, 5, 16, 33)
    zero_points = [g.weight([], a_type), g.weight(g.pick([], [features]), b_type)]
    if x.rank > 2 and g.chance(0.4):
        settings = window(g, x) | {"dilations": [1] * (x.rank - 2), "group": 1}
        b = g.constant(full_range([features, fixed_size(x, 1), *settings["kernel_shape"]], b_type))
        sums = g.node("ConvInteger", a, b, *zero_points, **settings)
    else:
        b = g.constant(full_range([fixed_size(x, -1), features], b_type))
        sums = g.node("MatMulInteger", a, b, *zero_points[: g.pick(0, 2, 2)])
    y = g.node("Mul", g.node("Cast", sums, to=1), 1e-4)
    return tail(g, y, y.rank - 1, y)


def quantize_and_back(g, x):
    require(x.dtype == np.float32 and x.is_finite)
    zero_point = g.constant(g.pick(0, 3), g.pick(np.uint8, np.int8))
    q = g.node("QuantizeLinear", x, g.pick(0.125, 0.3), zero_point)
    y = g.node("DequantizeLinear", q, g.constant(g.pick(0.125, 0.3), x.dtype), usually(g, zero_point, None))
    if y.rank < 2 or g.chance(0.3):
        return y
    columns = g.pick(3, 16, 33)
    w = g.constant(g.numbers.integers(-128, 128, [fixed_size(y, -1), columns]), np.int8)
    scales = g.constant(g.numbers.uniform(1e-3, 5e-3, g.pick([], [columns])), x.dtype)
    return tail(g, g.node("MatMul", y, g.node("DequantizeLinear", w, scales, axis=1)), y.rank - 1, y)


def batched_transpose(g, x):
    """A transpose of matrices, between reshapes."""
    rows, columns = fixed_size(x, -2 if x.rank > 1 else 0), fixed_size(x, -1)
    require(x.rank == 4 and all(array.size for array in x.arrays))
    swapped = g.node("Transpose", g.node("Reshape", x, [-1, rows, columns]), perm=usually(g, [0, 2, 1], [1, 0, 2]))
    batch = g.node("Gather", g.node("Shape", x), usually(g, [0, 1], [1, 0]))
    return g.node("Reshape", swapped, g.node("Concat", batch, usually(g, [columns, rows], [rows, columns]), axis=0))


def identity_arithmetic(g, x):
    """Some of these are no identity: they broadcast, or meet NaN or infinity."""
    require(x.dtype != np.bool_)
    op_type, value = g.pick(("Mul", 1), ("Div", 1), ("Add", 0), ("Sub", 0), ("Mul", 0), ("Max", 0))
    if g.chance(0.2):
        return g.node(g.pick("Sub", "Equal", "Min"), x, x)
    shape = [size[0] if isinstance(size, tuple) else size for size in usually(g, [], [2, *x.shape], [1] * 5)]
    return g.node(op_type, x, g.constant(np.full(shape, value), x.dtype))


PATTERNS = {
    gelu: 1, spelled_normalization: 2, attention: 2, dense_layer: 3, convolution_block: 4, quantized_layer: 1,
    quantize_and_back: 1, batched_transpose: 1, identity_arithmetic: 1, attention_operator: 1, outlier_product: 1,
}  # fmt: skip
