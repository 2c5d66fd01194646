"""Processor time to load and compile chains and wide graphs of 10,000 and 100,000 nodes. Arguments pick graphs."""

import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from reports import print_heading, print_row, report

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


def chain_of_cuts(nodes: int) -> list[str]:
    """Every tenth node has a shape that depends on data, and so ends a slice."""
    lines = ["all = Constant <value = bool[2] {1, 1}> ()"]
    lines += [f"v{i + 1} = " + (f"Tanh(v{i})" if i % 10 else f"Compress <axis = 0> (v{i}, all)") for i in range(nodes)]
    return [*lines, f"y = Identity(v{nodes})"]


def save(lines: list[str], file: Path) -> None:
    weights = f"float[4, 4] w = {{{', '.join(str(i / 16) for i in range(16))}}}"
    header = '<ir_version: 10, opset_import: ["": 21]> g (float[N, 4] v0) => (y)'
    onnx.save(onnx.parser.parse_model(f"{header} <{weights}> {{ {' '.join(lines)} }}"), file)


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compile_seconds(lines: list[str], command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.onnx"
        save(lines, file)
        before = processor_seconds()
        report(command, str(file), "--dim", "N=2")
        return processor_seconds() - before


def main() -> None:
    graphs: list[Callable[[int], list[str]]]
    graphs = [chain, chain_stored_backwards, chain_of_layers, chain_of_constants, wide_sum, wide_concat, chain_of_cuts]
    print_heading("Graph", *(f"{nodes:,} nodes" for nodes in SIZES), "Ratio")
    for graph in graphs:
        if not sys.argv[1:] or graph.__name__ in sys.argv:
            command = "run" if graph is chain_of_cuts else "compile"  # only a run reaches the slices after a cut
            small, large = (compile_seconds(graph(nodes), command) for nodes in SIZES)
            print_row(graph.__name__.replace("_", " "), f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}")


if __name__ == "__main__":
    main()
