"""One-node models that ONNX's corpus does not cover, with ONNX Runtime's outputs in recorded.npz.

After a change here, run `python -m peer_cases` in tests/apps with onnxruntime installed.
"""

from pathlib import Path

from . import attention, learning, microsoft, standard
from .case import CASES

RECORDED = Path(__file__).with_name("recorded.npz")

__all__ = ["CASES", "RECORDED", "attention", "learning", "microsoft", "standard"]
