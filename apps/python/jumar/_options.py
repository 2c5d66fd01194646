import json
import os
from collections.abc import Mapping
from typing import Any


def encode(options: Mapping[str, Any]) -> bytes:
    """Keyword arguments as the text of an options file. None leaves an option at its default."""
    given = {name: value for name, value in options.items() if value is not None}
    if "device" in given:
        given["devices"] = [given.pop("device")]
    # A file name that is not UTF-8 keeps its bytes.
    return json.dumps(given, default=os.fsdecode, ensure_ascii=False).encode(errors="surrogateescape")
