"""Where the program and the recorded models are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / ".deps/zoo-models"
GRAPHS = ROOT / ".deps/bench-graphs"
