from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest

import jumar

from .control_flow import CONTROL_FLOW
from .graph import DATA_SETS, Graph, Model, Unfit
from .patterns import PATTERNS, convolution_block
from .steps import STEPS, TYPES


def generate(seed):
    g = Graph(seed)
    weights = STEPS | PATTERNS | CONTROL_FLOW
    dtype = g.pick(*TYPES)
    if g.chance(0.5 if g.is_large else 0.25):
        sides = [14, 17, 28, (12, 35, 20)] if g.is_large else [4, 7, 9, 14, (6, 11, 3)]
        channels = g.pick(32, 48, 64, 100, 128) if g.is_large else g.pick(1, 3, 8, 16, 24, 32, 64)
        shape = [g.pick(1, 1, 2, (1, 3, 2)), channels, *(g.pick(*sides) for _ in range(g.pick(1, 2, 2, 2, 2, 3)))]
        dtype = g.pick(*[np.float32] * 9, np.float64, np.float16)
        weights = weights | {convolution_block: 50}
    else:
        shape = [g.size() for _ in range(g.pick(0, 1, 2, 2, 2, 3, 3, 3, 4))]
    if g.unrounded:
        dtype = np.float64
    while np.prod([np.max(size) for size in shape]) > g.most_elements / 2:
        shape.pop()
    tips = [g.input(shape, dtype)]

    wanted = g.random.randint(2, 4 if g.is_large else g.pick(9, 9, 9, 30))
    for _ in range(5 * wanted):
        (step,) = g.random.choices(list(weights), list(weights.values()))
        count = len(g.values)
        try:
            tips.append(step(g, tips[-1] if g.chance(0.75) else g.pick(*tips)))
        except Unfit:
            del g.values[count:]
        if len(tips) > wanted:
            break
    # A value inside a pattern that is also an output must survive its rewrite.
    leaves = g.leaves() or tips
    return Model(leaves + [value for value in g.visible if value.node and value not in leaves and g.chance(0.04)])


@dataclass
class Setting:
    options: dict = field(default_factory=dict)
    environment: dict = field(default_factory=dict)


@contextmanager
def environment(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


def difference(value, data_set, got):
    expected = value.arrays[data_set]
    if (got.dtype, got.shape) != (value.declared, expected.shape):
        return f"is {got.dtype}{list(got.shape)}, not {value.declared}{list(expected.shape)}"
    right = got == value.stored(data_set)
    if value.is_float and not right.all():
        tolerance = value.tolerance(data_set)
        right |= np.abs(got.astype(np.float64) - expected) <= tolerance
    if value.is_float and not right.all():
        # Within the tolerance of float16's largest value, infinity is right too.
        right |= got == np.asarray(expected + np.sign(expected) * tolerance).astype(value.declared)
        right |= np.isnan(got) & np.isnan(expected)
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    return f"has {np.sum(~right)} of {right.size} wrong; at {list(at)} it is {got[at]}, not {expected[at]}"


def fault_of(model, setting):
    """All data sets run on one session, so later ones test the first one's guards."""
    content = model.proto().SerializeToString()
    try:
        with environment(setting.environment), jumar.InferenceSession(content, **setting.options) as s:
            for data_set in range(DATA_SETS):
                outputs = s.run(None, {value.name: value.stored(data_set) for value in model.inputs})
                for value, got in zip(model.outputs, outputs, strict=True):
                    if problem := difference(value, data_set, got):
                        return f"in data set {data_set}, {value.name} {problem}"
    except jumar.Error as error:
        return str(error)
    return None


def smaller_models(model):
    computed = model.computed
    if len(model.outputs) > 1:
        yield from (Model([value], model.cuts) for value in model.outputs)
        yield from (Model([v for v in model.outputs if v is not value], model.cuts) for value in model.outputs)
    else:
        yield from (Model([value], model.cuts) for value in computed if value not in model.outputs)
    for value in reversed(computed):
        # A cut value is exact, so its tolerance is still enough.
        if value not in model.outputs and len(value.node.output) == 1 and value.declared == value.dtype:
            yield Model(model.outputs, model.cuts | {value})


def reduced(model, setting):
    while smaller := next((part for part in smaller_models(model) if fault_of(part, setting)), None):
        model = smaller
    return model


def report(model, setting):
    proto = model.proto()
    for tensor in proto.graph.initializer:
        if np.prod(tensor.dims) > 10:
            tensor.ClearField("raw_data")
    return f"{setting}: {fault_of(model, setting)}\n{onnx.printer.to_text(proto.graph)}"


def check(seed, simd_targets):
    """Gives None, or the first fault with the smallest graph that shows it."""
    with np.errstate(all="ignore"):
        model = generate(seed)
        threads = {"threads": 1 + seed % 2}
        # With every value an output and no fusion, each node runs on its own.
        trials = [(Model(model.computed or model.outputs), Setting(threads | {"fuse": False}))]
        trials += [(model, Setting(threads | {"fuse": False}))]
        trials += [(model, Setting(threads, {"JUMAR_SIMD": target})) for target in simd_targets]
        npu = {"device": ["sim:910b2", "sim:310p3"][seed % 2], "strict": True}
        trials += [(model, Setting(npu | {"precision": "fp32"} if model.outputs[0].unrounded else npu))]
        for part, setting in trials:
            if fault_of(part, setting):
                return f"seed {seed}, {report(reduced(part, setting), setting)}"
    return None
