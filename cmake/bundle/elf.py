"""Reads what shared libraries need and define."""

import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Symbol:
    name: str
    version: str  # such as GLIBC_2.34; may be empty

    def release(self) -> tuple[str, tuple[int, ...]]:
        """Such as ("GLIBC", (2, 34))."""
        family, _, number = self.version.partition("_")
        return family, tuple(int(part) for part in re.findall(r"\d+", number))


def _symbols(nm: str, files: Iterable[Path], which: str) -> set[Symbol]:
    lines = output_of(nm, "--dynamic", which, "--portability", *files).splitlines()
    # Type A is the name of a version, not a symbol.
    found = (re.match(r"([^@ ]+)@*(\S*) [^A]", line) for line in lines)
    return {Symbol(match[1], match[2]) for match in found if match}


def defined_names(nm: str, files: Iterable[Path]) -> set[str]:
    return {symbol.name for symbol in _symbols(nm, files, "--defined-only")}


def needed_symbols(nm: str, files: Iterable[Path]) -> set[Symbol]:
    return _symbols(nm, files, "--undefined-only")


def dependencies(files: Iterable[Path]) -> dict[str, Path]:
    """The libraries that `files` load, directly or not, by the names that they are asked for."""
    return {name: Path(path) for name, path in re.findall(r"\t(\S+) => (.+) \(0x", output_of("ldd", *files))}
