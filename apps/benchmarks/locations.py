"""Where the program and the recorded models are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/release/bin/jumar"
DEPS = Path(os.environ.get("JUMAR_DEPS", ROOT / ".deps"))
MODELS = DEPS / "zoo-models"
GRAPHS = DEPS / "bench-graphs"
