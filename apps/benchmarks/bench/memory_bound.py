"""Graphs whose time goes into moving data, as exporters spell them."""

from typing import Any

import numpy as np

from bench.graphs import PATTERNS, graph, integers
from zoo.recipe import Recipe


def positive(*shape: int) -> Any:
    return lambda rng: rng.uniform(1, 2, shape).astype(np.float32)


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
        sizes=positive(25200, 2),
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
