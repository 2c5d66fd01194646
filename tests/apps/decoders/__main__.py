import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from . import RECORDED, logits_of, without_rounding
from .export import MODELS, export

arrays = {}
with tempfile.TemporaryDirectory() as scratch:
    for name in MODELS:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch, name)
        export(name, folder)
        model = onnx.load(folder / "model.onnx").SerializeToString()
        arrays[f"{name}/model"] = np.frombuffer(model, np.uint8)
        arrays[f"{name}/logits"] = logits_of(onnxruntime.InferenceSession(model))
        arrays[f"{name}/unrounded"] = logits_of(onnxruntime.InferenceSession(without_rounding(model)))
np.savez_compressed(RECORDED, **arrays)
