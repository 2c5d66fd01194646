"""Language models from onnxruntime-genai's builder agree with ONNX Runtime, for a prompt and for decoding steps."""

import numpy as np
import pytest
from decoders import RECORDED, logits_of, without_rounding

import jumar

ARRAYS = np.load(RECORDED)
NAMES = sorted({key.partition("/")[0] for key in ARRAYS})


def largest_error(model, expected, device):
    """Of any token's logits, relative to their norm."""
    got = logits_of(jumar.InferenceSession(model, devices=[device], strict=True))
    return (np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


@pytest.mark.parametrize("device", ["sim", "sim:910b2"])
@pytest.mark.parametrize("name", NAMES)
def test_logits_agree_with_onnx_runtime(name, device):
    model = without_rounding(ARRAYS[f"{name}/model"].tobytes())
    assert largest_error(model, ARRAYS[f"{name}/unrounded"], device) < 1e-4


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("int4")])
def test_the_host_rounds_the_inputs_of_4_bit_products_as_onnx_runtime_does(name):
    """Rounding moves these logits by 2% or more. On another CPU, a few inputs may round the other way."""
    assert largest_error(ARRAYS[f"{name}/model"].tobytes(), ARRAYS[f"{name}/logits"], "sim") < 1e-2
