import sys

import numpy as np
import onnx
import pytest
from helpers import BUILD, parse

sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture
def save(tmp_path):
    """Saves a graph in ONNX's text syntax, or a ModelProto, and gives the file's path."""

    def save_model(model, name="model.onnx"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(parse(model) if isinstance(model, str) else model, path)
        return path

    return save_model


@pytest.fixture
def manual_folder(save, tmp_path):
    """Holds the model.onnx and x.npy that the manual's examples use. Each row of y is Relu(sum of x's row - 4)."""
    model = parse("""g (float[batch, 8] x) => (float[batch, 4] y) <float bias = {-4}> {
        [product] p = MatMul(x, w) [shift] s = Add(p, bias) [rectify] y = Relu(s) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((8, 4), np.float32), "w"))
    save(model)
    np.save(tmp_path / "x.npy", np.ones((2, 8), np.float32))
    return tmp_path
