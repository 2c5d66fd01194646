"""Times loading and compiling chains and wide graphs of 10,000 and 100,000 nodes."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from planning import compile_cost, print_heading, print_row

SIZES = (10_000, 100_000)
ACTIVATIONS = ("Tanh", "Neg", "Sigmoid", "Abs")


def chain(nodes: int) -> list[str]:
    return [f"v{i + 1} = {ACTIVATIONS[i % 4]}(v{i})" for i in range(nodes)] + [f"y = Identity(v{nodes})"]


def chain_stored_backwards(nodes: int) -> list[str]:
    return chain(nodes)[::-1]


def chain_of_layers(nodes: int) -> list[str]:
    """Each layer has a bias of its own, and a reshape to a computed shape."""
    layers = nodes // 6
    return [
        f"b{i} = Constant <value_float = {i}.0> () m{i} = MatMul(v{i}, w) a{i} = Add(m{i}, b{i}) "
        f"t{i} = Tanh(a{i}) s{i} = Shape(t{i}) v{i + 1} = Reshape(t{i}, s{i})"
        for i in range(layers)
    ] + [f"y = Identity(v{layers})"]


def chain_of_constants(nodes: int) -> list[str]:
    return ["c0 = Neg(w)", *(f"c{i + 1} = Tanh(c{i})" for i in range(nodes)), f"y = MatMul(v0, c{nodes})"]


def branches(nodes: int, join: str) -> list[str]:
    count = nodes // 3
    lines = [f"c{i} = Constant <value_float = {i}.0> () a{i} = Add(v0, c{i}) t{i} = Tanh(a{i})" for i in range(count)]
    return [*lines, f"y = {join}({', '.join(f't{i}' for i in range(count))})"]


def wide_sum(nodes: int) -> list[str]:
    return branches(nodes, "Sum")


def wide_concat(nodes: int) -> list[str]:
    return branches(nodes, "Concat <axis = 1>")


def save(lines: list[str], file: Path) -> None:
    weights = f"float[4, 4] w = {{{', '.join(str(i / 16) for i in range(16))}}}"
    header = '<ir_version: 10, opset_import: ["": 21]> g (float[N, 4] v0) => (y)'
    onnx.save(onnx.parser.parse_model(f"{header} <{weights}> {{ {' '.join(lines)} }}"), file)


def main() -> int:
    graphs: list[Callable[[int], list[str]]]
    graphs = [chain, chain_stored_backwards, chain_of_layers, chain_of_constants, wide_sum, wide_concat]
    print_heading("Graph", *(f"{nodes:,} nodes" for nodes in SIZES), "Time", "Memory")
    for graph in graphs:
        if sys.argv[1:] and graph.__name__ not in sys.argv:
            continue
        costs = []
        for nodes in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                save(graph(nodes), Path(folder) / "model.onnx")
                costs.append(compile_cost(Path(folder) / "model.onnx", ["--dim", "N=2"]))
        cells = [f"{seconds:.2f} s, {mib:,.0f} MiB" for seconds, mib in costs]
        print_row(graph.__name__.replace("_", " "), *cells, *(f"{ratio:.1f}x" for ratio in costs[1] / costs[0]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
