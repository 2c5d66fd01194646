"""A sweep over the operators that run as host kernels or loops, or whose output's shape depends on data."""

import json
from typing import Any

import numpy as np

from bench.graphs import graph, integers, uniform
from zoo.recipe import Recipe

IMAGE = {"x": (1, 64, 112, 112)}
MATRIX = {"x": (1024, 1024)}
VOCABULARY = [f"word{i}" for i in range(2000)]


def boxes(side: int, *shape: int) -> Any:
    """Corners of boxes inside a square, each up to a quarter as wide."""

    def draw(rng: Any) -> Any:
        low = rng.uniform(0, 0.75 * side, (*shape, 2))
        return np.concatenate([low, low + rng.uniform(1, 0.25 * side, low.shape)], -1).astype(np.float32)

    return draw


def words(*shape: int) -> Any:
    return lambda rng: rng.choice(VOCABULARY, shape).astype(object)


def sentences(count: int) -> Any:
    return lambda rng: np.array([" ".join(row) for row in words(count, 8)(rng)], object)


def floats(count: int) -> str:
    return json.dumps(np.random.default_rng(1).standard_normal(count).round(4).tolist())


def resize(attributes: str, side: int) -> Recipe:
    return graph(f'y = Resize<{attributes}>(x, "", "", to)', IMAGE, to=[1, 64, side, side])


def recurrence(cell: str, gates: int, attributes: str = "", directions: int = 1) -> Recipe:
    weights = uniform(-0.1, 0.1, directions, gates * 128, 128)
    return graph(f"y = {cell}<hidden_size=128{attributes}>(x, w, r)", {"x": (200, 4, 128)}, w=weights, r=weights)


def loop(state: str, body: str, trips: int = 1000, start: str = "first = Identity(x)", end: str = "Identity") -> Recipe:
    header = f"(int64 i, bool go, {state} old) => (bool more, {state} new)"
    return graph(
        f"{start} last = Loop(n, yes, first) <body = body {header} {{ more = Identity(go) {body} }}> y = {end}(last)",
        {"x": (16,)},
        n=trips,
        yes=True,
    )


def forest(trees: int, depth: int, features: int) -> str:
    rng = np.random.default_rng(2)
    size = 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    leaf = node >= size // 2
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": rng.integers(0, features, node.size),
        "nodes_values": rng.standard_normal(node.size).round(3),
        "nodes_truenodeids": np.where(leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * node + 2),
        "target_treeids": tree[leaf],
        "target_nodeids": node[leaf],
        "target_ids": 0 * node[leaf],
        "target_weights": rng.standard_normal(leaf.sum()).round(3),
    }
    attributes = ", ".join(f"{name}={json.dumps(column.tolist())}" for name, column in columns.items())
    return f"y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, {attributes}>(x)"


SELECTIONS = {
    "nms": graph(
        "y = NonMaxSuppression(b, s, most, overlap, least)",
        {"b": boxes(640, 1, 8400), "s": uniform(0, 1, 1, 20, 8400)},
        most=[100],
        overlap=0.5,
        least=0.25,
    ),
    "nms-one-class": graph(
        "y = NonMaxSuppression(b, s, most, overlap)",
        {"b": boxes(640, 1, 5000), "s": uniform(0, 1, 1, 1, 5000)},
        most=[5000],
        overlap=0.7,
    ),
    "unique": graph("y, first, place, count = Unique(x)", {"x": integers(1000, 500_000)}),
    "unique-floats": graph("y = Unique(x)", {"x": (200_000,)}),
    "compress": graph("y = Compress(x, m)", MATRIX | {"m": integers(2, 1 << 20, dtype=np.bool_)}),
    "compress-rows": graph("y = Compress<axis=0>(x, m)", MATRIX | {"m": integers(2, 1024, dtype=np.bool_)}),
    "nonzero-sparse": graph("m = Greater(x, c) y = NonZero(m)", IMAGE, c=2.5),
    "scatter-elements": graph(
        'y = ScatterElements<axis=1, reduction="add">(x, i, x)', MATRIX | {"i": integers(1024, 1024, 1024)}
    ),
    "gather-nd": graph("y = GatherND(x, i)", MATRIX | {"i": integers(1024, 500_000, 2)}),
    "one-hot": graph("y = OneHot(x, depth, v)", {"x": integers(256, 4096)}, depth=256, v=uniform(0, 1, 2)),
    "reverse-sequence": graph("y = ReverseSequence(x, n)", {"x": (128, 64, 128), "n": integers(128, 64)}),
}

IMAGES = {
    "grid-sample-warp": graph(
        'y = GridSample<padding_mode="border">(x, grid)',
        {"x": (1, 3, 512, 512), "grid": uniform(-1, 1, 1, 512, 512, 2)},
    ),
    "grid-sample-nearest": graph('y = GridSample<mode="nearest">(x, g)', IMAGE | {"g": uniform(-1, 1, 1, 112, 112, 2)}),
    "grid-sample-cubic": graph('y = GridSample<mode="cubic">(x, g)', IMAGE | {"g": uniform(-1, 1, 1, 112, 112, 2)}),
    "roi-align": graph(
        "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, i)",
        IMAGE | {"r": boxes(112, 300), "i": integers(1, 300)},
    ),
    "deform-conv": graph(
        "y = DeformConv<pads=[1, 1, 1, 1]>(x, w, offset)",
        {"x": (1, 64, 56, 56), "offset": (1, 18, 56, 56)},
        w=uniform(-0.05, 0.05, 64, 64, 3, 3),
    ),
    "col2im": graph("y = Col2Im(x, image, block)", {"x": (1, 288, 3844)}, image=[64, 64], block=[3, 3]),
    "max-pool-indices": graph("v, y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)", IMAGE),
    "resize-nearest": resize('mode="nearest"', 160),
    "resize-cubic": resize('mode="cubic"', 160),
    "resize-down": resize('mode="linear"', 48),
    "resize-antialias": resize('mode="linear", antialias=1', 48),
    "depth-to-space": graph("y = DepthToSpace<blocksize=2>(x)", IMAGE),
    "lrn": graph("y = LRN<size=5>(x)", IMAGE),
}

SIGNALS = {
    "dft": graph("y = DFT(x)", {"x": (256, 1024, 2)}),
    "stft": graph("y = STFT<onesided=1>(x, step, window)", {"x": (1, 160_000, 1)}, step=160, window=uniform(0, 1, 512)),
    "det": graph("y = Det(x)", {"x": uniform(-0.5, 0.5, 2000, 8, 8)}),
    "random-normal": graph("r = RandomNormalLike(x) a = Abs(r) y = Less(a, c)", MATRIX, c=100.0),
    "random-uniform": graph("r = RandomUniformLike(x) y = Less(r, c)", MATRIX, c=1.0),
    "einsum-chain": graph(
        'y = Einsum<equation="bi,ij,bj->b">(x, w, x)', {"x": (512, 512)}, w=uniform(-0.01, 0.01, 512, 512)
    ),
}

LOOPS = {
    "rnn": recurrence("RNN", 1),
    "gru-linear": recurrence("GRU", 3, ", linear_before_reset=1"),
    "lstm-both-ways": recurrence("LSTM", 4, ', direction="bidirectional"', 2),
    "loop": loop("float[16]", "new = Add(old, x)"),
    "loop-growing": loop("float[N]", "new = Concat<axis=0>(old, x)", 200),
    "loop-rereading": loop("float[N]", "top = ReduceMax(old) new = Concat<axis=0>(old, x, top)", 200),
    "loop-appending": loop(
        "seq(float[16])", "new = SequenceInsert(old, x)", 1000, "first = SequenceEmpty()", "ConcatFromSequence<axis=0>"
    ),
}

TEXT = {
    "string-concat": graph("s = StringConcat(x, x) y = Equal(s, x)", {"x": words(50_000)}),
    "string-split": graph("s, y = StringSplit(x)", {"x": sentences(10_000)}),
    "regex": graph('y = RegexFullMatch<pattern="w.*[0-4]">(x)', {"x": words(50_000)}),
    "tf-idf": graph(
        f'y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],'
        f" ngram_indexes={list(range(2000))}, pool_int64s={list(range(2000))}>(x)",
        {"x": integers(3000, 256, 256)},
    ),
}

LEARNING = {
    "label-encoder": graph(
        f"y = ai.onnx.ml.LabelEncoder<keys_int64s={list(range(2000))}, values_floats={floats(2000)}>(x)",
        {"x": integers(3000, 500_000)},
    ),
    "one-hot-encoder": graph(
        f"y = ai.onnx.ml.OneHotEncoder<cats_int64s={list(range(100))}>(x)", {"x": integers(100, 10_000)}
    ),
    "linear-classifier": graph(
        f"label, y = ai.onnx.ml.LinearClassifier<classlabels_ints={list(range(10))}, coefficients={floats(640)},"
        f' intercepts={floats(10)}, post_transform="SOFTMAX">(x)',
        {"x": (10_000, 64)},
    ),
    "svm": graph(
        f's = ai.onnx.ml.SVMRegressor<kernel_type="RBF", kernel_params=[0.02, 0.0, 3.0], n_supports=500, rho=[0.5],'
        f" support_vectors={floats(500 * 32)}, coefficients={floats(500)}>(x) y = Cast<to=1>(s)",
        {"x": (1000, 32)},
    ),
    "boosted-trees": graph(forest(200, 6, 32), {"x": (2000, 32)}),
    "boosted-trees-one-row": graph(forest(200, 6, 32), {"x": (1, 32)}),
}

IRREGULAR = SELECTIONS | IMAGES | SIGNALS | LOOPS | TEXT | LEARNING
