"""Graphs whose time goes into moving data, as exporters spell them."""

import numpy as np

from bench.graphs import PATTERNS, graph, integers, uniform
from zoo.recipe import Recipe


def embeddings(count: int, batch: int) -> Recipe:
    """A recommender's input layer: one small table for each categorical feature."""
    lookups = " ".join(f"e{i} = Gather(table{i}, id{i})" for i in range(count))
    joined = ", ".join(f"e{i}" for i in range(count))
    tables = {f"table{i}": (1000, (4, 8, 16)[i % 3]) for i in range(count)}
    return graph(
        f"{lookups} y = Concat<axis=1>({joined})", {f"id{i}": integers(1000, batch) for i in range(count)}, **tables
    )


MEMORY_BOUND = {name: PATTERNS[name] for name in ["elementwise-8", "rotary", "add-rms-norm", "image-720p", "chain-600"]}
MEMORY_BOUND |= {
    "masked-softmax": graph(
        "s = Mul(x, scale) m = Where(keep, s, lowest) y = Softmax(m)",
        {"x": (4, 12, 256, 256), "keep": integers(10, 4, 1, 1, 256, dtype=np.bool_)},
        scale=0.125,
        lowest=-1e4,
    ),
    "swiglu": graph(
        "gate, up = Split<axis=-1, num_outputs=2>(x) s = Sigmoid(gate) a = Mul(gate, s) y = Mul(a, up)",
        {"x": (512, 8192)},
    ),
    "mean-pool-l2": graph(
        "u = Unsqueeze(mask, last) e = Expand(u, shape) f = Cast<to=1>(e) p = Mul(x, f)"
        " s = ReduceSum<keepdims=0>(p, tokens) n = ReduceSum<keepdims=0>(f, tokens) c = Clip(n, tiny) m = Div(s, c)"
        " l = ReduceL2(m, last) k = Clip(l, tiny) y = Div(m, k)",
        {"x": (32, 256, 384), "mask": integers(2, 32, 256)},
        last=[-1],
        tokens=[1],
        shape=[32, 256, 384],
        tiny=1e-9,
    ),
    "column-variance": graph(
        "m = ReduceMean(x, first) d = Sub(x, m) q = Mul(d, d) y = ReduceMean(q, first)", {"x": (8192, 512)}, first=[0]
    ),
    "column-sum": graph("y = ReduceSum(x, first)", {"x": (8192, 512)}, first=[0]),
    "box-decoding": graph(
        "shift, growth = Split<axis=-1, num_outputs=2>(x) a = Mul(shift, tenth) b = Mul(a, sizes) c = Add(b, centres)"
        " d = Mul(growth, fifth) e = Exp(d) s = Mul(e, sizes) h = Mul(s, half) low = Sub(c, h) high = Add(c, h)"
        " y = Concat<axis=-1>(low, high)",
        {"x": (8, 25200, 4)},
        centres=(25200, 2),
        sizes=uniform(1, 2, 25200, 2),
        tenth=0.1,
        fifth=0.2,
        half=0.5,
    ),
    "embeddings-30": embeddings(30, 1024),
    "pairwise-distance": graph(
        "a = Unsqueeze(x, second) b = Unsqueeze(z, first) d = Sub(a, b) q = Mul(d, d)"
        " s = ReduceSum<keepdims=0>(q, last) y = Sqrt(s)",
        {"x": (256, 64), "z": (512, 64)},
        first=[0],
        second=[1],
        last=[-1],
    ),
}

# Written once the kernels were tuned, to show how they do on graphs and sizes that they were not tuned for.
HELD_OUT = {
    "group-norm-silu": graph(
        "g = Reshape(x, grouped) n = InstanceNormalization(g, ones, zeros) r = Reshape(n, shape)"
        " a = Mul(r, w) b = Add(a, bias) s = Sigmoid(b) y = Mul(b, s)",
        {"x": (2, 320, 56, 56)},
        grouped=[2, 32, -1],
        shape=[2, 320, 56, 56],
        ones=lambda _: np.ones(32, np.float32),
        zeros=lambda _: np.zeros(32, np.float32),
        w=(320, 1, 1),
        bias=(320, 1, 1),
    ),
    "kl-divergence": graph(
        "p = LogSoftmax(x) q = LogSoftmax(z) e = Exp(p) d = Sub(p, q) m = Mul(e, d) y = ReduceSum<keepdims=0>(m, last)",
        {"x": (1500, 1001), "z": (1500, 1001)},
        last=[-1],
    ),
    "adam-step": graph(
        "a = Mul(m, keep) b = Mul(g, take) mean = Add(a, b) c = Mul(v, keep) q = Mul(g, g) d = Mul(q, take)"
        " spread = Add(c, d) r = Sqrt(spread) e = Add(r, tiny) u = Div(mean, e) s = Mul(u, take) y = Sub(x, s)",
        {"x": (1234567,), "g": (1234567,), "m": (1234567,), "v": uniform(1, 2, 1234567)},
        keep=0.9,
        take=0.1,
        tiny=1e-8,
    ),
    "pixel-shuffle-to-image": graph(
        'd = DepthToSpace<blocksize=2, mode="CRD">(x) c = Clip(d, zero, one) s = Mul(c, top) u = Cast<to=2>(s)'
        " y = Transpose<perm=[0, 2, 3, 1]>(u)",
        {"x": (1, 12, 360, 640)},
        zero=0.0,
        one=1.0,
        top=255.0,
    ),
    "box-overlaps": graph(
        "a, b = Split<axis=-1, num_outputs=2>(x) c, d = Split<axis=-1, num_outputs=2>(z)"
        " low = Max(a, c) high = Min(b, d) span = Sub(high, low) sides = Relu(span)"
        " shared = ReduceProd<keepdims=0>(sides, last) e = Sub(b, a) f = Sub(d, c)"
        " first = ReduceProd<keepdims=0>(e, last) second = ReduceProd<keepdims=0>(f, last)"
        " both = Add(first, second) union = Sub(both, shared) size = Abs(union)"
        " safe = Add(size, one) y = Div(shared, safe)",
        {"x": (900, 1, 4), "z": (1, 700, 4)},
        last=[-1],
        one=1.0,
    ),
    "half-cosine": graph(
        "a = Cast<to=1>(x) b = Cast<to=1>(z) p = Mul(a, b) dot = ReduceSum(p, last)"
        " m = ReduceL2(a, last) n = ReduceL2(b, last) lengths = Mul(m, n) y = Div(dot, lengths)",
        {"x": integers(9, 7000, 300, dtype=np.float16), "z": integers(9, 7000, 300, dtype=np.float16)},
        last=[-1],
    ),
}
