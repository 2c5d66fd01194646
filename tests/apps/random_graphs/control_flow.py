"""If and Loop. Their bodies are built, and evaluated, as ordinary steps, and then moved into a subgraph."""

import numpy as np
from onnx import TensorProto, helper

from .graph import require
from .steps import STEPS


def subgraph(values, inputs, outputs, more_nodes=()):
    nodes = {value.node.name: value.node for value in values if value.node}
    return helper.make_graph([*nodes.values(), *more_nodes], "body", inputs, outputs)


def untyped(name):
    return helper.make_empty_tensor_value_info(name)


def enclose(g, build):
    """Runs `build`, and hides the nodes that it adds. Returns its result, those nodes' values, and what they read."""
    first = len(g.values)
    result = build()
    inner = [value for value in g.values[first:] if value.node]
    require(result in inner)
    for value in inner:
        value.hidden = True
    return result, inner, [x for value in inner for x in value.operands if x not in inner]


def branch(g, x):
    """The branches may differ in shape, and a size or the data decides between them."""

    def steps():
        y = x
        for step in g.random.choices(list(STEPS), list(STEPS.values()), k=g.pick(1, 2)):
            y = step(g, y)
        return y

    if x.rank > 0 and g.chance(0.5):
        condition = g.node("Less", g.node("Gather", g.node("Shape", x), g.constant(g.pick(0, -1))), 4)
    else:
        condition = g.input([], np.bool_)
    (yes, *_), (no, *_) = branches = [enclose(g, steps) for _ in range(2)]
    require((yes.dtype, yes.rank) == (no.dtype, no.rank))
    runs = [(yes if taken else no).runs[index] for index, taken in enumerate(condition.arrays)]
    then_branch, else_branch = (subgraph(inner, [], [untyped(y.name)]) for y, inner, _ in branches)
    captured = branches[0][2] + branches[1][2]
    return g.adopt("If", [condition], captured, runs, then_branch=then_branch, else_branch=else_branch)


def loop(g, x):
    """Its carried value keeps its shape or grows, for a number of trips that differs between data sets."""
    require(x.is_float and x.rank > 0)
    other, w = g.weight(x.shape[-1:], x.dtype), g.weight(x.shape[-1:] * 2, x.dtype, 0.2)
    body = g.pick(
        lambda y: g.node("Tanh", g.node("Add", g.node("MatMul", y, w), other)),
        lambda y: g.node("Max", g.node("Mul", y, other), x),
        lambda y: g.node("Concat", g.node("Neg", y), x, axis=0),
        lambda y: g.node("Concat", y, g.node("Neg", x), axis=-1),
        lambda y: g.node("Slice", g.node("Add", y, x), [-1], [-(2**62)], [-1], [-1]),
    )
    trips = g.add([np.array(g.pick(0, 1, 2, 3)) for _ in x.runs])
    start, *_ = enclose(g, lambda: g.node("Identity", x))
    first, inner, captured = enclose(g, lambda: body(start))
    states = [x, first]
    for _ in range(2):
        states.append(enclose(g, lambda: body(states[-1]))[0])

    go, still = f"{start.name}_go", f"{start.name}_still"
    inputs = [
        helper.make_tensor_value_info(f"{start.name}_trip", TensorProto.INT64, []),
        helper.make_tensor_value_info(go, TensorProto.BOOL, []),
        untyped(start.name),
    ]
    graph = subgraph(
        inner, inputs, [untyped(still), untyped(first.name)], [helper.make_node("Identity", [go], [still])]
    )
    runs = [states[count].runs[index] for index, count in enumerate(trips.arrays)]
    return g.adopt("Loop", [trips, None, x], [value for value in captured if value is not start], runs, body=graph)


CONTROL_FLOW = {branch: 3, loop: 2}
