"""Where the program and the recorded models are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPS = Path(os.environ.get("JUMAR_DEPS", ROOT / ".deps"))
MODELS = DEPS / "zoo-models"
GRAPHS = DEPS / "bench-graphs"
