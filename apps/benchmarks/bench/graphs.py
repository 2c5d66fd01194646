"""Small graphs in ONNX's text syntax: memory-bound patterns, and a sweep over the operator families."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from case_files import Tolerance
from zoo.recipe import Recipe


def graph(body: str, inputs: dict[str, Any], **constants: Any) -> Recipe:
    """`body` computes y. A tuple stands for random floats of that shape, and a list for int64 values."""
    rng = np.random.default_rng(0)

    def array(spec: Any) -> Any:
        if isinstance(spec, tuple):
            return rng.standard_normal(spec, np.float32)
        return spec(rng) if callable(spec) else np.asarray(spec, np.float32 if isinstance(spec, float) else None)

    feeds: dict[str, Any] = {}

    def save(path: Path) -> None:
        feeds.update({name: array(spec) for name, spec in inputs.items()})
        opsets = '["" : 21, "ai.onnx.ml" : 3, "com.microsoft" : 1]'
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> g () => () {{ {body} }}")
        for name, value in feeds.items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array(v), name) for name, v in constants.items())
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        model.graph.output.extend(value for value in inferred if value.name == "y")
        onnx.save(model, path)

    return Recipe(save, lambda _: [feeds], Tolerance(atol=1e-3))


def integers(high: int, *shape: int, dtype: type = np.int64) -> Any:
    return lambda rng: rng.integers(0, high, shape).astype(dtype)


def uniform(low: float, high: float, *shape: int) -> Any:
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def chain(length: int) -> str:
    steps = ["Add({}, c)", "Relu({})", "Mul({}, c)"]
    names = ["x", *(f"v{index}" for index in range(1, length)), "y"]
    return " ".join(f"{names[i + 1]} = {steps[i % 3].format(names[i])}" for i in range(length))


PATTERNS = {
    "relu": graph("y = Relu(x)", {"x": (4,)}),
    "relu-large": graph("y = Relu(x)", {"x": (2048, 2048)}),
    # A large input and next to no work, so that an interface's own cost stands out.
    "peek-large": graph("y = Slice(x, start, end)", {"x": (2048, 2048)}, start=[0, 0], end=[1, 4]),
    "chain-600": graph(chain(600), {"x": (64,)}, c=0.99),
    "elementwise-8": graph(
        "a = Mul(x, c) b = Add(a, z) d = Relu(b) e = Mul(d, x) f = Sub(e, z) g = Abs(f) h = Add(g, c) y = Mul(h, d)",
        {"x": (2048, 1024), "z": (2048, 1024)},
        c=0.5,
    ),
    "rotary": graph(
        "low, high = Split<axis=-1, num_outputs=2>(x) minus = Neg(high) turned = Concat<axis=-1>(minus, low)"
        " a = Mul(x, cos) b = Mul(turned, sin) y = Add(a, b)",
        {"x": (32, 512, 128)},
        cos=(512, 128),
        sin=(512, 128),
    ),
    "add-rms-norm": graph(
        "s = Add(x, z) q = Mul(s, s) m = ReduceMean(q, last) e = Add(m, tiny) r = Sqrt(e) n = Div(s, r) y = Mul(n, w)",
        {"x": (512, 2048), "z": (512, 2048)},
        last=[-1],
        tiny=1e-6,
        w=(2048,),
    ),
    "image-720p": graph(
        "f = Cast<to=1>(x) s = Sub(f, mean) n = Mul(s, scale) y = Transpose<perm=[0, 3, 1, 2]>(n)",
        {"x": integers(256, 1, 720, 1280, 3, dtype=np.uint8)},
        mean=(3,),
        scale=(3,),
    ),
}


def families(n: int, channels: int, side: int) -> dict[str, Recipe]:
    """One operator of each family, on an n x n matrix or a square image."""
    one, two, image = {"x": (n, n)}, {"x": (n, n), "z": (n, n)}, {"x": (1, channels, side, side)}
    rows = integers(n, n)
    same = "pads=[1, 1, 1, 1]"

    def weights(*shape: int) -> Any:
        return lambda rng: rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))

    def permutation(rng: Any) -> Any:
        return rng.permutation(n)[:, None]

    def doubles(rng: Any) -> Any:
        return rng.standard_normal((n, n))

    def levels(*shape: int) -> Any:
        return lambda rng: rng.integers(-60, 60, shape).astype(np.int8)

    def quantized_conv(groups: int) -> Recipe:
        return graph(
            f"y = QLinearConv<{same}, group={groups}>(x, s, z, w, s, wz, s, z)",
            {"x": integers(256, 1, channels, side, side, dtype=np.uint8)},
            s=2.0**-9,
            z=np.uint8(128),
            w=levels(channels, channels // groups, 3, 3),
            wz=np.int8(0),
        )

    def few_bits(accuracy: int) -> Recipe:
        block = min(n, 32)
        return graph(
            f"p = com.microsoft.MatMulNBits<K={n}, N={n}, bits=4, block_size={block},"
            f" accuracy_level={accuracy}>(x, w, s) y = Cast<to=1>(p)",
            one,
            w=integers(256, n, n // block, block // 2, dtype=np.uint8),
            s=uniform(1e-4, 1e-3, n, n // block),
        )

    return {
        "add": graph("y = Add(x, z)", two),
        "broadcast": graph("y = Mul(x, z)", {"x": (n, 1), "z": (1, n)}),
        "exp": graph("y = Exp(x)", one),
        "tanh": graph("y = Tanh(x)", one),
        "gelu": graph("y = Gelu(x)", one),
        "pow": graph("a = Abs(x) y = Pow(a, c)", one, c=1.7),
        "log": graph("a = Abs(x) y = Log(a)", one),
        "sin": graph("y = Sin(x)", one),
        "logic": graph("a = Less(x, z) b = IsNaN(x) y = Xor(a, b)", two),
        "where": graph("m = Greater(x, z) y = Where(m, x, z)", two),
        "cast": graph("y = Cast<to=10>(x)", one),
        "integer": graph("a = Mul(x, x) y = Mod(a, c)", {"x": integers(1000, n, n)}, c=[7]),
        "reduce-rows": graph("y = ReduceSum(x, axes)", one, axes=[1]),
        "reduce-columns": graph("y = ReduceMax(x, axes)", one, axes=[0]),
        "argmax": graph("y = ArgMax<axis=1>(x)", one),
        "softmax": graph("y = Softmax(x)", one),
        "layer-norm": graph("y = LayerNormalization(x, w, b)", one, w=(n,), b=(n,)),
        "instance-norm": graph("y = InstanceNormalization(x, w, b)", image, w=(channels,), b=(channels,)),
        "batch-norm": graph(
            "y = BatchNormalization(x, w, w, w, v)", image, w=(channels,), v=[np.float32(2)] * channels
        ),
        "cumsum": graph("y = CumSum(x, axis)", one, axis=1),
        "topk": graph("y, i = TopK(x, k)", one, k=[5]),
        "transpose": graph("y = Transpose(x)", one),
        "slice": graph("y = Slice(x, a, b, axes, steps)", one, a=[1], b=[n], axes=[1], steps=[2]),
        "concat": graph("y = Concat<axis=1>(x, z)", two),
        "pad": graph('y = Pad<mode="reflect">(x, pads)', one, pads=[2, 2, 2, 2]),
        "tile": graph("y = Tile(x, times)", one, times=[2, 2]),
        "expand": graph("y = Expand(x, to)", {"x": (n, 1)}, to=[n, n]),
        "gather": graph("y = Gather(x, i)", one | {"i": rows}),
        "gather-elements": graph("y = GatherElements<axis=1>(x, i)", one | {"i": integers(n, n, n)}),
        "scatter": graph("y = ScatterND(x, i, z)", two | {"i": permutation}),
        "nonzero": graph("m = Greater(x, z) y = NonZero(m)", two),
        "trilu": graph("y = Trilu(x)", one),
        "quantize": graph("y, s, p = DynamicQuantizeLinear(x)", {"x": integers(256, n, n, dtype=np.float32)}),
        "dequantize": graph("y = DequantizeLinear(x, s)", {"x": levels(n, n)}, s=(n,)),
        "matmul-double": graph("y = MatMul(x, z)", {"x": doubles, "z": doubles}),
        "matmul-activations": graph("y = MatMul(x, z)", two),
        "matmul": graph("y = MatMul(x, w)", one, w=weights(n, n)),
        "matvec": graph("y = MatMul(x, w)", {"x": (1, n)}, w=weights(n, n)),
        "matmul-integer": graph(
            "y = MatMulInteger(x, w)", {"x": integers(100, n, n, dtype=np.uint8)}, w=integers(100, n, n, dtype=np.int8)
        ),
        "matmul-4-bit": few_bits(0),
        "matmul-4-bit-rounded": few_bits(4),
        "einsum": graph('y = Einsum<equation="bcij,bckj->bcik">(x, x)', image),
        "conv": graph(f"y = Conv<{same}>(x, w)", image, w=weights(channels, channels, 3, 3)),
        "conv-depthwise": graph(f"y = Conv<{same}, group={channels}>(x, w)", image, w=weights(channels, 1, 3, 3)),
        "conv-grouped": graph(f"y = Conv<{same}, group={channels // 4}>(x, w)", image, w=weights(channels, 4, 3, 3)),
        "conv-dilated": graph(
            "y = Conv<pads=[6, 6, 6, 6], dilations=[6, 6]>(x, w)", image, w=weights(channels, channels, 3, 3)
        ),
        "conv-3d": graph(
            "y = Conv(x, w)", {"x": (1, channels, 4, side // 2, side // 2)}, w=weights(channels, channels, 3, 3, 3)
        ),
        "conv-quantized": quantized_conv(1),
        "conv-depthwise-quantized": quantized_conv(channels),
        "conv-transpose-odd": graph(
            "y = ConvTranspose<strides=[2, 2]>(x, w)", image, w=weights(channels, channels, 3, 3)
        ),
        "conv-transpose": graph("y = ConvTranspose<strides=[2, 2]>(x, w)", image, w=weights(channels, channels, 2, 2)),
        "max-pool": graph(f"y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], {same}>(x)", image),
        "average-pool": graph(f"y = AveragePool<kernel_shape=[3, 3], {same}>(x)", image),
        "global-pool": graph("y = GlobalAveragePool(x)", image),
        "pool-3d": graph(
            "y = MaxPool<kernel_shape=[2, 2, 2], strides=[2, 2, 2]>(x)", {"x": (1, channels, 4, side, side)}
        ),
        "resize": graph('y = Resize<mode="linear">(x, "", "", to)', image, to=[1, channels, 2 * side, 2 * side]),
        "grid-sample": graph("y = GridSample(x, grid)", image | {"grid": (1, side, side, 2)}),
        "gru": graph(
            f"y = GRU<hidden_size={channels}>(x, w, r)",
            {"x": (side, 8, channels)},
            w=lambda rng: weights(3 * channels, channels)(rng)[None],
            r=lambda rng: weights(3 * channels, channels)(rng)[None],
        ),
    }


SWEEP = {f"{name}-small": recipe for name, recipe in families(16, 8, 8).items()}
SWEEP |= {f"{name}-large": recipe for name, recipe in families(1024, 64, 112).items()}
