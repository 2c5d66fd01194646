"""How the host shares recurrences among its threads. It changes no result."""

import numpy as np
import onnx
import pytest
from helpers import parse

import jumar


def lstm(hidden, direction, threads):
    model = parse(
        f"""g (float[T, B, 8] x) => (y, h) {{
            y, h = LSTM<hidden_size = {hidden}, direction = "{direction}">(x, w, r) }}"""
    )
    random = np.random.default_rng(0)
    directions = 2 if direction == "bidirectional" else 1
    for name, depth in [("w", 8), ("r", hidden)]:
        weights = random.uniform(-0.1, 0.1, (directions, 4 * hidden, depth)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return jumar.InferenceSession(model.SerializeToString(), threads=threads)


def streams_of(session, feed):
    [only] = session.explain(feed)["slices"]
    return len({task["stream"] for task in only["tasks"]})


@pytest.mark.parametrize(
    ("hidden", "steps", "direction", "streams"),
    [(128, 50, "bidirectional", 2), (256, 20, "bidirectional", 2), (8, 3, "bidirectional", 1), (128, 50, "forward", 1)],
)
def test_the_directions_of_a_long_recurrence_run_side_by_side(hidden, steps, direction, streams):
    feed = {"x": np.random.default_rng(1).standard_normal((steps, 3, 8), np.float32)}
    alone, shared = lstm(hidden, direction, 1), lstm(hidden, direction, 2)
    assert streams_of(alone, feed) == 1
    assert streams_of(shared, feed) == streams
    expected = alone.run(None, feed)
    for _ in range(5):
        for got, wanted in zip(shared.run(None, feed), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)
