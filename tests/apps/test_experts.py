"""The forms of a mixture of experts that ONNX Runtime cannot run on a CPU, judged by the schema's formulas."""

import numpy as np
import pytest
from sessions import microsoft_session

RANDOM = np.random.default_rng(0)
EXPERTS, HIDDEN, INNER = 5, 32, 16


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Layer:
    """Weights of 4 bits in blocks of 16, and the floats that they stand for."""

    def __init__(self, columns, depth):
        levels = RANDOM.integers(0, 16, (EXPERTS, columns, depth), np.uint8)
        self.numbers = levels[..., ::2] | levels[..., 1::2] << 4
        self.scales = normal(EXPERTS, columns, depth // 16) / 20
        self.zero_points = np.full((EXPERTS, columns, 1), 0x55, np.uint8)
        self.floats = (levels - np.float32(5)) * self.scales.repeat(16, -1)
        self.bias = normal(EXPERTS, columns)

    def __call__(self, x):
        """[tokens, experts, columns], from the same or from [tokens, 1, depth]."""
        return (self.floats.astype(np.float64) @ x[..., None])[..., 0] + self.bias


FORMS = {
    "third layer": ({"activation_type": "silu"}, lambda g, u: g * sigmoid(g) * u),
    "swiglu in two layers": (
        {"activation_type": "swiglu", "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
        lambda g, u: np.minimum(g * sigmoid(g), 0.5) * u.clip(-0.5, 0.5),
    ),
    "swiglu in halves": ({"activation_type": "swiglu", "swiglu_fusion": 2}, lambda g, u: g * sigmoid(g) * u),
    "geglu": (
        {"activation_type": "geglu", "swiglu_fusion": 2},
        lambda g, u: g * sigmoid(np.sqrt(8 / np.pi) * (g + 0.044715 * g**3)) * u,
    ),
    "squared relu": ({"activation_type": "relu2"}, lambda g, u: np.maximum(g, 0) ** 2 * u),
}


@pytest.mark.parametrize("device", ["sim", "sim:910b2"])
@pytest.mark.parametrize("operator", ["MoE", "QMoE"])
@pytest.mark.parametrize("form", FORMS)
def test_gated_experts(form, operator, device):
    attributes, activation = FORMS[form]
    is_fused = "swiglu_fusion" in attributes
    layers = [Layer(INNER * (2 if is_fused else 1), HIDDEN), Layer(HIDDEN, INNER)]
    layers += [] if is_fused else [Layer(INNER, HIDDEN)]
    if operator == "MoE":
        weights = [array for layer in layers for array in (layer.floats, layer.bias)]
    else:
        weights = [array for layer in layers for array in (layer.numbers, layer.scales, layer.bias)]
        weights += [None] * (9 - len(weights)) + [layer.zero_points for layer in layers]
    feed = {"x": normal(7, HIDDEN), "scores": normal(7, EXPERTS)}
    [y] = microsoft_session(operator, feed, weights, device, k=2, normalize_routing_weights=1, **attributes).run(
        None, feed
    )

    x = feed["x"][:, None]
    halves = np.split(layers[0](x), 2, -1) if is_fused else (layers[0](x), layers[2](x))
    shares = np.exp(feed["scores"]) * (feed["scores"] >= np.sort(feed["scores"])[:, -2:-1])
    expected = (layers[1](activation(*halves)) * shares[..., None]).sum(1) / shares.sum(1, keepdims=True)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)


def test_an_expert_that_no_token_chooses_is_not_computed():
    first, last = normal(EXPERTS, INNER, HIDDEN), normal(EXPERTS, HIDDEN, INNER)
    first[2:] = last[2:] = np.nan
    feed = {"x": normal(3, HIDDEN), "scores": np.float32([[9, 8, 0, 0, 0]] * 3)}
    assert np.isfinite(microsoft_session("MoE", feed, [first, None, last], k=2).run(None, feed)[0]).all()


def test_weights_may_be_inputs():
    feed = {"x": normal(9, 96), "scores": normal(9, EXPERTS)}
    weights = {"first": normal(EXPERTS, 70, 96), "bias": normal(EXPERTS, 70), "last": normal(EXPERTS, 96, 70)}
    [expected] = microsoft_session("MoE", feed, list(weights.values()), k=2).run(None, feed)
    [y] = microsoft_session("MoE", feed | weights, [], k=2).run(None, feed | weights)
    np.testing.assert_allclose(y, expected, atol=1e-3)


def test_a_shared_experts_gate_may_be_projected():
    feed, weights = {"x": normal(3, 4), "shared": normal(3, 4), "gate": normal(3, 6)}, normal(6, 1)
    [y] = microsoft_session("GatedAdd", feed, [weights]).run(None, feed)
    np.testing.assert_allclose(y, feed["x"] + feed["shared"] * sigmoid(feed["gate"] @ weights), atol=1e-5)
