"""Tiny language models from onnxruntime-genai's builder. recorded.npz holds them, with ONNX Runtime's logits.

To export and record them again, run `python -m decoders` in tests/apps, with the packages that
apps/benchmarks/requirements.txt lists. A folder as its argument keeps the exports.
"""

from pathlib import Path

import numpy as np
import onnx

RECORDED = Path(__file__).with_name("recorded.npz")
VOCABULARY = 96
BATCH = 2
# A prompt longer than the models' window of 4, then enough single tokens to make a windowed cache drop rows.
STEPS = [7, 1, 1, 1, 1]
OPEN_SIZES = {"batch_size": BATCH, "past_sequence_length": 0, "past_sliding_length": 5, "kv_cache_dim": 16}


def without_rounding(model):
    """The serialised `model`, but that its 4-bit products may not round their inputs to 8 bits."""
    proto = onnx.load_from_string(model)
    for node in proto.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return proto.SerializeToString()


def logits_of(session):
    """Feeds a fixed text to an InferenceSession in STEPS, with the session's own caches, and gives all logits."""
    tokens = np.random.RandomState(0).randint(3, VOCABULARY, (BATCH, sum(STEPS))).astype(np.int64)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    caches = {
        name: np.zeros([OPEN_SIZES.get(size, size) for size in shape], np.float32)
        for name, shape in shapes.items()
        if name.startswith("past")
    }
    output_names = [value.name for value in session.get_outputs()]
    logits = []
    start = 0
    for end in np.cumsum(STEPS):
        feed = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((BATCH, end), np.int64), **caches}
        if "position_ids" in shapes:
            streams = shapes["position_ids"][:-2]
            feed["position_ids"] = np.broadcast_to(np.arange(start, end), (*streams, BATCH, end - start)).copy()
        outputs = dict(zip(output_names, session.run(None, feed), strict=True))
        caches = {name: outputs["present." + name.partition(".")[2]] for name in caches}
        logits.append(outputs["logits"])
        start = end
    return np.concatenate(logits, axis=1)
