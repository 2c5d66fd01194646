"""Each change spoils one thing about a node or its named inputs, in place."""

import numpy as np
from onnx import AttributeProto

INTEGERS = [0, 1, -1, 2, 3, -5, 7, 33, 2**40, -(2**40), 2**63 - 1, -(2**63)]
FLOATS = [0, -1, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]


def change_attribute(chance, node, inputs):
    if not node.attribute:
        return change_input(chance, node, inputs)
    attribute = chance.choice(node.attribute)
    values = attribute.ints or attribute.floats or attribute.strings
    if chance.random() < 0.15:
        node.attribute.remove(attribute)
    elif attribute.type == AttributeProto.INT:
        attribute.i = chance.choice(INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = chance.choice(FLOATS)
    elif attribute.ints and chance.random() < 0.7:
        attribute.ints[chance.randrange(len(values))] = chance.choice(INTEGERS)
    elif attribute.floats and chance.random() < 0.7:
        attribute.floats[chance.randrange(len(values))] = chance.choice(FLOATS)
    elif values and chance.random() < 0.5:
        values.pop()
    elif values:
        values.append(values[0])


def change_input(chance, node, inputs):
    if not inputs:
        return
    name = chance.choice(list(inputs))
    x = inputs[name]
    kind = chance.choice(["rank", "size", "value", "value", "type"])
    if not x.size:
        return
    if kind == "value" and x.dtype.kind in "if":
        x = x.copy()
        x.flat[chance.randrange(x.size)] = np.array(chance.choice(INTEGERS if x.dtype.kind == "i" else FLOATS)).astype(
            x.dtype
        )
    elif kind == "type":
        x = np.ones(x.shape, chance.choice([np.bool_, np.int8, np.int64, np.float16, np.float64, np.complex64]))
    elif kind == "rank" or not x.ndim:
        x = np.resize(x, chance.choice([(), (x.size,), (1, *x.shape), x.shape[1:]]))
    else:
        shape = list(x.shape)
        axis = chance.randrange(x.ndim)
        shape[axis] = chance.choice([0, 1, shape[axis] + 1])
        x = np.resize(x, shape)
    inputs[name] = x


def change_edges(chance, node, inputs):
    edges = chance.choice([node.input, node.input, node.output])
    if edges and chance.random() < 0.6:
        edges[chance.randrange(len(edges))] = ""
    else:
        edges.append(chance.choice([*inputs, ""]) if edges is node.input else "extra")
