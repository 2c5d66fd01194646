"""Each step adds a few nodes after the value `x`, and returns the last."""

import math

import numpy as np
from onnx import helper

from .graph import fixed, is_fixed, require

TYPES = [np.float32] * 8 + [np.float64, np.float16, np.int32, np.int64, np.int8, np.uint8]


def axis_of(g, x):
    require(x.rank > 0)
    return g.random.randrange(-x.rank, x.rank)


def fixed_size(x, axis):
    require(x.rank > 0 and is_fixed(x.shape[axis]))
    return x.shape[axis][0]


def broadcastable(g, shape):
    shape = [1 if g.chance(0.3) else g.size() if size == fixed(1) and g.chance(0.3) else size for size in shape]
    return shape[g.random.randint(0, len(shape)) :] if g.chance(0.4) else shape


def partner(g, x):
    """A value that broadcasts against `x`: an earlier one where possible, so that graphs branch and join."""

    def fits(y):
        return all(a == b or fixed(1) in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))

    earlier = [y for y in g.visible if y.dtype == x.dtype and fits(y) and not y.constant]
    if earlier and g.chance(0.5):
        return g.pick(*earlier)
    if g.chance(0.25):
        return g.constant(g.pick(0, 1, 2, 0.5), x.dtype)
    return g.pick(g.input, g.weight)(broadcastable(g, x.shape), x.dtype)


def is_number(x):
    return x.dtype != np.bool_


def unary(g, x):
    if not x.is_float:
        return g.node(
            "Not" if x.dtype == np.bool_ else "Abs" if x.dtype.kind == "u" else g.pick("Neg", "Abs", "Sign"), x
        )
    if g.chance(0.15):
        return g.node(g.pick("Sqrt", "Log", "Reciprocal"), g.node("Add", g.node("Abs", x), 0.5))
    if x.is_finite and g.chance(0.4):
        return g.node(g.pick("HardSigmoid", "HardSwish", "Softplus", "Elu", "Gelu", "Sign", "Softsign", "Mish"), x)
    names = ["Relu", "Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "Exp", "Sin", "Cos", "Floor", "Round", "LeakyRelu"]
    require(x.dtype != np.float16 or max(np.nan_to_num(array).max(initial=0) for array in x.arrays) < 9)
    name = g.pick(*names, "Identity", "IsNaN", "IsInf")
    if name == "IsInf" and x.declared != x.dtype:
        # Jumar's IsInf sees that a value overflows float16, and the float64 reference does not.
        require(all((np.abs(array[np.isfinite(array)]) < np.finfo(np.float16).max).all() for array in x.arrays))
    return g.node(name, x)


def binary(g, x):
    names = ["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"] if is_number(x) else ["And", "Or", "Xor"]
    operands = [x, partner(g, x)]
    g.random.shuffle(operands)
    return g.node(g.pick(*names), *operands)


def divide(g, x):
    require(is_number(x))
    divisor = g.node("Add", g.node("Abs", partner(g, x)), 1) if g.chance(0.6) else g.constant(g.pick(1, 3), x.dtype)
    require(all((array != 0).all() for array in divisor.arrays))
    return g.node("Div" if x.is_float else g.pick("Div", "Mod"), x, divisor)


def power(g, x):
    require(x.is_float)
    return g.node("Pow", x, g.pick(0, 1, 2, 2, 3, 4))


def clip(g, x):
    require(is_number(x))
    return g.node("Clip", x, g.pick(0, 0, 1, None), g.pick(1, 6))


def where(g, x):
    require(is_number(x))
    if g.chance(0.5):
        condition = g.node(g.pick("Less", "GreaterOrEqual", "Equal"), x, partner(g, x))
    else:
        condition = g.weight(broadcastable(g, x.shape), np.bool_)
    return g.node("Where", condition, *g.random.sample([x, partner(g, x)], 2))


def cast(g, x):
    dtype = np.dtype(g.pick(*TYPES, np.bool_))
    require(not g.unrounded or dtype != np.float16)
    if x.is_float and dtype.kind in "iu":  # out of range, the result is undefined
        require(all(((array > np.iinfo(dtype).min - 1) & (array < 127)).all() for array in x.arrays))
    y = g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
    return g.node("Cast", y, to=helper.np_dtype_to_tensor_dtype(x.dtype)) if g.chance(0.5) else y


def reduce(g, x):
    require(x.rank > 0 and (x.is_float or x.dtype.itemsize >= 4))
    axes = g.random.sample(range(-x.rank, 0), g.random.randint(1, min(x.rank, 3))) if g.chance(0.6) else [-1]
    names = ["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin"]
    if x.is_float and all(min(x.shape[axis]) > 0 for axis in axes):
        names += ["ReduceMean", "ReduceMean", "ReduceL2", "ReduceSumSquare"]
    return g.node(g.pick(*names), x, axes, keepdims=g.pick(0, 1, 1))


def rank_elements(g, x):
    axis = axis_of(g, x)
    require(is_number(x) and x.is_finite and min(x.shape[axis]) > 0)
    if g.chance(0.5):
        return g.node(g.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.pick(0, 1), select_last_index=g.pick(0, 1))
    require(x.dtype.kind != "u")
    k = g.random.randint(1, min(x.shape[axis]))
    return g.pick(*g.node("TopK", x, [k], axis=axis, largest=g.pick(0, 1), outputs=2))


def cumulative(g, x):
    require(x.dtype.itemsize >= 4)
    return g.node("CumSum", x, g.constant(axis_of(g, x)), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


def normalize(g, x):
    require(x.is_float and all(array.size for array in x.arrays))
    axis = axis_of(g, x) if g.chance(0.4) or x.rank == 0 else -1
    if g.chance(0.5):
        return g.node("Softmax", x, axis=axis)
    require(x.declared != np.float64 and all(math.prod(array.shape[axis:]) > 2 for array in x.arrays))
    scale = g.weight(x.shape[axis:], x.dtype)
    if g.chance(0.3):
        return g.node("RMSNormalization", x, scale, axis=axis)
    # A smaller epsilon would magnify the mean's rounding in a row of equal values, which no shadow models.
    # So would huge values.
    rows = [np.nan_to_num(array.astype(np.float64)).reshape(-1, math.prod(array.shape[axis:])) for array in x.arrays]
    require(all((np.abs(row.mean(1)) < 100 * (row.std(1) + 0.1)).all() for row in rows))
    return g.node("LayerNormalization", x, scale, g.weight(x.shape[axis:], x.dtype), axis=axis, epsilon=1e-2)


def transpose(g, x):
    require(x.rank > 1)
    return g.node("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    """Joins two axes or splits one, with the target worked out from Shape as exporters write it."""
    axis = axis_of(g, x) % x.rank
    shape = g.node("Shape", x)
    before, size = g.node("Slice", shape, [0], [axis]), g.node("Gather", shape, [axis])
    factors = [n for n in (2, 3, 4, 8) if all(size % n == 0 for size in x.shape[axis])]
    if factors and x.rank < 5 and g.chance(0.6):
        factor = g.pick(*factors)
        middle, rest = g.random.sample([[factor], g.node("Div", size, factor)], 2), axis + 1
    else:
        middle, rest = [g.node("Mul", size, g.node("Gather", shape, [axis + 1]))], axis + 2
    target = g.node("Concat", before, *middle, g.node("Slice", shape, [rest], [99]), axis=0)
    return g.node("Reshape", x, target, allowzero=1)


def change_rank(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == fixed(1)]
    if ones and g.chance(0.5):
        return g.node("Squeeze", x, [g.pick(*ones)])
    if x.rank < 5 and g.chance(0.7):
        return g.node("Unsqueeze", x, [g.random.randint(-x.rank - 1, x.rank)])
    return g.node("Flatten", x, axis=axis_of(g, x))


def take_slice(g, x):
    axis = axis_of(g, x)
    if g.chance(0.25):
        return g.node("Slice", x, [g.pick(-1, 99)], [g.pick(-999, 0)], [axis], [g.pick(-1, -2)])
    start = g.add([np.int64([g.pick(0, 1, -2)]) for _ in x.runs]) if g.chance(0.15) else [g.pick(0, 0, 1, 2, -3)]
    return g.node("Slice", x, start, [g.pick(2**62, 2**62, -1, 3, 16)], [axis], [g.pick(1, 1, 1, 2, 3)])


def split(g, x):
    axis = axis_of(g, x)
    size = fixed_size(x, axis)
    first = size // 2 if g.chance(0.6) else g.random.randint(0, size)
    parts = g.node("Split", x, [first, size - first], axis=axis, outputs=2)
    return g.node("Mul", *parts) if first * 2 == size and is_number(x) else g.pick(*parts)


def concat(g, x):
    axis = axis_of(g, x) % x.rank
    rest = x.shape[:axis], x.shape[axis + 1 :]
    earlier = [
        y for y in g.visible if (y.dtype, y.rank, y.shape[:axis], y.shape[axis + 1 :]) == (x.dtype, x.rank, *rest)
    ]
    parts = [x]
    for _ in range(g.pick(1, 1, 2, 3)):
        parts.append(g.pick(*earlier) if g.chance(0.7) else g.weight([*rest[0], g.size(), *rest[1]], x.dtype))
    return g.node("Concat", *g.random.sample(parts, len(parts)), axis=axis)


def pad(g, x):
    require(x.rank > 0)
    pads = [g.pick(0, 0, 0, 1, 2) for _ in range(2 * x.rank)]
    if g.chance(0.7):
        return g.node("Pad", x, pads, g.pick(0, 0, 1))
    require(min(map(min, x.shape)) > max(pads))
    return g.node("Pad", x, pads, mode=g.pick("reflect", "edge", "wrap"))


def repeat(g, x):
    if g.chance(0.4):
        return g.node("Tile", x, [g.pick(1, 1, 2, 3) for _ in x.shape])
    return g.node("Expand", x, g.node("Shape", partner(g, x)))


def indices_into(g, size, shape):
    require(min(size) > 0)
    indices = [g.numbers.integers(-min(size), min(size), [fixed(n)[i] for n in shape]) for i in range(len(size))]
    if all(is_fixed(fixed(n)) for n in shape) and g.chance(0.5):
        return g.constant(indices[0])
    return g.add([np.asarray(array) for array in indices])


def gather(g, x):
    axis = axis_of(g, x)
    require(all(array.size for array in x.arrays))
    if g.chance(0.7):
        return g.node("Gather", x, indices_into(g, x.shape[axis], g.pick([], [1], [5], [2, 3])), axis=axis)
    require(max(x.shape[axis]) < 32)  # the reference's limit
    return g.node("GatherElements", x, indices_into(g, x.shape[axis], x.shape), axis=axis)


def scatter(g, x):
    require(x.rank > 0 and is_number(x))
    count, reduction = g.pick((1, "none"), (4, "add"), (3, "mul"), (3, "max"))
    require(reduction == "none" or not x.is_float)
    indices = indices_into(g, x.shape[0], [count, 1])
    return g.node("ScatterND", x, indices, g.weight([count, *x.shape[1:]], x.dtype), reduction=reduction)


def use_a_size(g, x):
    require(is_number(x) and x.dtype.itemsize >= 4 and x.rank > 0)
    size = g.node("Gather", g.node("Shape", x), g.constant(-1))
    if g.chance(0.5):
        size = g.node("Range", 0, size, 1)
    return g.node(g.pick("Add", "Mul"), x, g.node("Cast", size, to=helper.np_dtype_to_tensor_dtype(x.dtype)))


def select_by_data(g, x):
    """Ends the slice."""
    axis = axis_of(g, x)
    require(all(array.size for array in x.arrays))
    flags = g.input([x.shape[axis]], np.bool_)
    if g.chance(0.5):
        return g.node("Compress", x, flags, axis=axis)
    return g.node("Gather", x, g.node("Squeeze", g.node("NonZero", flags), [0]), axis=axis)


def matmul(g, x):
    require(x.rank > 0 and (x.is_float or x.dtype.itemsize >= 4))
    scale = 1 / math.sqrt(max(*x.shape[-1], 1))
    batch = broadcastable(g, x.shape[:-2]) if g.chance(0.3) else []
    if g.chance(0.1):
        return g.node("MatMul", x, g.weight([x.shape[-1]], x.dtype, scale))
    if x.rank == 2 and x.is_float and g.chance(0.4):
        size = g.size()
        w, bias = g.weight([size, x.shape[-1]], x.dtype, scale), g.weight([g.pick(size, 1)], x.dtype)
        return g.node("Gemm", x, w, bias, transB=1, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0))
    if x.rank > 1 and g.chance(0.2):
        return g.node("MatMul", g.weight([*batch, g.size(), x.shape[-2]], x.dtype, scale), x)
    return g.node("MatMul", x, g.weight([*batch, x.shape[-1], g.size()], x.dtype, scale))


def einsum(g, x):
    require(x.dtype in (np.float32, np.float64) and 0 < x.rank < 5 and x.is_finite)
    sizes = dict(zip("abcd", x.shape, strict=False))
    left = "".join(sizes)
    sizes["z"] = g.size()
    right = g.random.sample(list(sizes), g.random.randint(1, min(3, len(sizes))))
    letters = sorted({*left, *right})
    result = g.random.sample(letters, g.random.randint(1, len(letters)))
    y = g.weight([sizes[letter] for letter in right], x.dtype)
    require(y.is_finite)
    return g.node("Einsum", x, y, equation=f"{left},{''.join(right)}->{''.join(result)}")


def rearrange(g, x):
    require(x.rank > 1 and all(array.size for array in x.arrays))
    if x.rank == 4 and g.chance(0.7):
        if g.chance(0.5):
            return g.node("SpaceToDepth", x, blocksize=2)
        return g.node("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))
    return g.node("Trilu", x, g.constant(g.pick(-1, 0, 2)), upper=g.pick(0, 1))


def window(g, x):
    require(x.is_float and 3 <= x.rank <= 5)
    axes = x.rank - 2
    kernel = (
        [g.pick(1, 1, 1, 3, 3, 3, 3, 5, 7)] * axes if g.chance(0.7) else [g.pick(1, 1, 2, 3, 5, 7) for _ in range(axes)]
    )
    pads = [size // 2 for size in kernel] * 2 if g.chance(0.6) else [g.random.randrange(size) for size in kernel * 2]
    strides = [1] * axes if g.chance(0.6) else [g.pick(1, 2, 2, 3) for _ in range(axes)]
    require(min(map(min, x.shape[1:])) > 0)
    require(math.prod(kernel) * max(array.size for array in x.arrays) < 10 * g.most_elements)
    return {"kernel_shape": kernel, "pads": pads, "strides": strides}


def conv(g, x):
    settings = window(g, x)
    channels = fixed_size(x, 1)
    groups = g.pick(1, 1, 1, channels, 2 if channels % 2 == 0 else 1)
    features = (
        channels
        if g.chance(0.4)
        else groups * (g.pick(48, 64, 70) if g.is_large and groups < 3 else g.pick(1, 2, 3, 8, 16, 19))
    )
    taps = math.prod(settings["kernel_shape"])
    w = g.weight([features, channels // groups, *settings["kernel_shape"]], x.dtype, (taps * channels / groups) ** -0.5)
    require(w.is_finite)  # whether padding multiplies a weight is not defined
    bias = g.weight([features], x.dtype) if g.chance(0.6) else None
    return g.node("Conv", x, w, bias, group=groups, dilations=[g.pick(1, 1, 1, 1, 2) for _ in x.shape[2:]], **settings)


def conv_transpose(g, x):
    settings = window(g, x)
    if g.chance(0.5):
        settings["kernel_shape"] = [stride * g.pick(1, 2) for stride in settings["strides"]]
    require(x.is_finite)
    channels = fixed_size(x, 1)
    w = g.weight([channels, g.pick(1, 2, 8, 17), *settings["kernel_shape"]], x.dtype, channels**-0.5)
    require(w.is_finite)
    settings["output_padding"] = [g.random.randrange(stride) for stride in settings["strides"]]
    settings["dilations"] = [g.pick(1, 1, 1, 2)] * (x.rank - 2)
    y = g.node("ConvTranspose", x, w, group=g.pick(1, 1, 1, channels), **settings)
    require(min(map(min, y.shape[2:])) > 0)
    return y


def resize(g, x):
    require(x.is_float and x.is_finite and x.rank > 0 and all(0 < array.size < 100 for array in x.arrays))
    scales = g.constant([g.pick(1, 1, 2, 1.5) for _ in x.shape], np.float32)
    mode = g.pick("half_pixel", "asymmetric")
    return g.node("Resize", x, None, scales, mode=g.pick("nearest", "linear"), coordinate_transformation_mode=mode)


def pool(g, x):
    settings = window(g, x)
    if g.chance(0.2):
        return g.node("GlobalAveragePool", x)
    if x.is_finite and g.chance(0.5):
        return g.node("MaxPool", x, **settings)
    return g.node("AveragePool", x, count_include_pad=g.pick(0, 1), **settings)


STEPS = {
    unary: 8, binary: 12, divide: 2, power: 1, clip: 1, where: 2, cast: 2, reduce: 4, rank_elements: 1, cumulative: 1,
    normalize: 3, transpose: 4, reshape: 3, change_rank: 2, take_slice: 3, split: 2, concat: 3, pad: 2, repeat: 2,
    gather: 2, scatter: 1, use_a_size: 1, select_by_data: 1, matmul: 4, conv: 4, conv_transpose: 1, pool: 2,
    einsum: 1, rearrange: 1, resize: 1,
}  # fmt: skip
