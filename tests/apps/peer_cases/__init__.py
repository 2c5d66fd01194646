"""One-node models that ONNX's corpus does not cover, with ONNX Runtime's outputs in recorded.npz.

schemas.json lists ONNX Runtime's com.microsoft operators. After a change here, or for a new release of ONNX Runtime,
record both again: run `python -m peer_cases` in tests/apps with onnxruntime installed.
"""

from pathlib import Path

from . import attention, experts, learning, linear_attention, microsoft, retired, standard
from .case import CASES

RECORDED = Path(__file__).with_name("recorded.npz")
SCHEMAS = Path(__file__).with_name("schemas.json")

__all__ = [
    "CASES",
    "RECORDED",
    "SCHEMAS",
    "attention",
    "experts",
    "learning",
    "linear_attention",
    "microsoft",
    "retired",
    "standard",
]
