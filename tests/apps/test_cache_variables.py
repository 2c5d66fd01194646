"""A decoder in an ordinary session, with its cache bound to variables."""

import language_models as models
import numpy as np
import pytest
from helpers import parse
from language_models import HEADS, KEY_HEADS, LAYERS, SIZE

import jumar

PASTS = [name.strip('"') for name in models.cache_names("past_key_values")]
PRESENTS = [name.strip('"') for name in models.cache_names("present")]
CAPACITY = 260


class Decoders:
    """Runs each step twice: with variables, and with the cache passed in and out."""

    def __init__(self, folder, spelling, device="sim"):
        path = models.make_decoder(folder, spelling) / "model.onnx"
        variables = [
            {"name": past, "input": past, "output": present, "capacity": CAPACITY}
            for past, present in zip(PASTS, PRESENTS, strict=True)
        ]
        self.keeping = jumar.InferenceSession(path, variables=variables, device=device, strict=True)
        self.plain = jumar.InferenceSession(path)
        self.heads = HEADS if spelling == "multi-head" else KEY_HEADS
        self.random = np.random.default_rng(0)

    def start(self, batch, rows=0):
        self.cache = {name: np.zeros((batch, self.heads, rows, SIZE), np.float32) for name in PASTS}
        self.state = self.keeping.create_state(self.cache)
        self.mask = np.ones((batch, 0), np.int64)

    def step(self, tokens, padding=0):
        """The last `padding` tokens of the first entry are masked."""
        batch, past = self.mask.shape
        self.mask = np.concatenate([self.mask, np.ones((batch, tokens), np.int64)], 1)
        self.mask[0, past + tokens - padding :] = 0
        feed = {"input_ids": self.random.integers(0, 256, (batch, tokens)), "attention_mask": self.mask}
        feed["position_ids"] = np.tile(np.arange(past, past + tokens), (batch, 1))
        expected, *presents = self.plain.run(None, feed | self.cache)
        self.cache = dict(zip(PASTS, presents, strict=True))
        np.testing.assert_allclose(self.keeping.run(None, feed, state=self.state)[0], expected, atol=1e-4)

    def check_cache(self):
        for name, expected in self.cache.items():
            np.testing.assert_allclose(self.state.get_variable(name), expected, atol=1e-4)


@pytest.mark.parametrize("device", ["sim", "sim:910b2"])
@pytest.mark.parametrize("spelling", models.SPELLINGS)
def test_each_spelling_appends_in_place(tmp_path, spelling, device):
    decoders = Decoders(tmp_path, spelling, device)
    decoders.start(batch=2)
    for tokens in [256, 1, 1, 1, 1, 1, 3, 1]:
        decoders.step(tokens)
    decoders.check_cache()
    # Only a cache that grows in place can outgrow its room, and it is moved just that once.
    row_bytes = 2 * decoders.heads * SIZE * 4
    assert decoders.keeping.counters()["moved_bytes"] == 2 * LAYERS * CAPACITY * row_bytes


def test_padded_and_unpadded_conversations_share_a_graph(tmp_path):
    decoders = Decoders(tmp_path, "group query")
    for padding in [3, 0, 2]:
        decoders.start(batch=2)
        decoders.step(6, padding)
        for _ in range(3):
            decoders.step(1)
        decoders.check_cache()


@pytest.mark.parametrize("device", ["sim", "sim:910b2"])
@pytest.mark.parametrize(("batch", "rows", "padding"), [(1, 200, 0), (2, 200, 0), (2, 200, 7), (2, 0, 7), (40, 0, 7)])
def test_a_token_copies_one_row_of_a_padded_or_fixed_cache(tmp_path, batch, rows, padding, device):
    decoders = Decoders(tmp_path, "group query", device)
    decoders.start(batch, rows)
    decoders.step(100, padding)
    for _ in range(3):
        decoders.step(1)
    moved = decoders.keeping.counters()["moved_bytes"]
    for _ in range(5):
        decoders.step(1)
    assert decoders.keeping.counters()["moved_bytes"] - moved == 5 * len(PASTS) * batch * KEY_HEADS * SIZE * 4
    decoders.check_cache()


def test_a_full_buffer_goes_on_growing(tmp_path):
    decoders = Decoders(tmp_path, "group query")
    decoders.start(batch=1, rows=8)
    for tokens in [4, 1, 1, 1, 3, 1, 1]:
        decoders.step(tokens)
        decoders.check_cache()


def test_a_failed_request_leaves_a_fixed_cache_as_it_was(tmp_path):
    decoders = Decoders(tmp_path, "group query")
    decoders.start(batch=1, rows=20)
    for _ in range(4):
        decoders.step(2)
    feed = {"input_ids": [[1, 999]], "attention_mask": np.ones((1, 10), np.int64), "position_ids": [[8, 9]]}
    with pytest.raises(jumar.Error):
        decoders.keeping.run(None, feed, state=decoders.state)
    decoders.check_cache()
    decoders.step(1)
    decoders.check_cache()


def test_padding_may_begin_after_rows_were_appended(tmp_path):
    decoders = Decoders(tmp_path, "group query")
    decoders.start(batch=2)
    for tokens, padding in [(5, 0), (1, 0), (1, 1), (1, 0)]:
        decoders.step(tokens, padding)
    decoders.check_cache()


@pytest.mark.parametrize("rows", [0, 20])
def test_a_copied_state_goes_its_own_way(tmp_path, rows):
    decoders = Decoders(tmp_path, "group query")
    decoders.start(batch=1, rows=rows)
    for tokens in [4, 1, 1]:
        decoders.step(tokens)
    fork = decoders.state.copy(), decoders.cache, decoders.mask
    for _ in range(3):
        decoders.step(2)
    first = decoders.state, decoders.cache, decoders.mask
    for decoders.state, decoders.cache, decoders.mask in (fork, first):
        decoders.step(1)
        decoders.check_cache()


def test_a_quantised_cache_grows_in_place():
    model = parse("""g (float[1, 1, 32] q, float[1, 1, 16] x, int8[1, 2, P, 8] k, int8[1, 2, P, 8] v, int32[1] last,
                        int32 total) => (y, keys, values) <float[1] scale = {0.02}> {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, kv_cache_bit_width = 8,
            k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR">(
                q, x, x, k, v, last, total, , , , , , scale, scale)
    }""").SerializeToString()
    variables = [{"name": "k", "input": "k", "output": "keys"}, {"name": "v", "input": "v", "output": "values"}]
    keeping = jumar.InferenceSession(model, variables=[variable | {"capacity": 8} for variable in variables])
    plain = jumar.InferenceSession(model)
    cache = {name: np.zeros((1, 2, 0, 8), np.int8) for name in "kv"}
    state = keeping.create_state(cache)
    random = np.random.default_rng(0)
    for token in range(9):
        feed = {"q": random.random((1, 1, 32), np.float32), "x": random.random((1, 1, 16), np.float32)}
        feed |= {"last": np.array([token], np.int32), "total": np.array(token + 1, np.int32)}
        expected, cache["k"], cache["v"] = plain.run(None, feed | cache)
        np.testing.assert_allclose(keeping.run(None, feed, state=state)[0], expected, atol=1e-5)
    np.testing.assert_array_equal(state.get_variable("k"), cache["k"])
    # Only the ninth row outgrows the room.
    assert keeping.counters()["moved_bytes"] == 2 * 8 * 16
