"""The command-line program that a wheel carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin/jumar", ["jumar", *sys.argv[1:]])


if __name__ == "__main__":
    main()
