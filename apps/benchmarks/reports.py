"""Reads the program's JSON reports, and prints Markdown tables."""

import json
import subprocess
from typing import Any

from locations import PROGRAM


def report(*arguments: str) -> Any:
    return json.loads(subprocess.run([PROGRAM, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))
