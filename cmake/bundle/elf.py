"""Reads what shared libraries need and define, and makes the one edit that patchelf cannot."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Symbol:
    name: str
    version: str  # such as GLIBC_2.34; may be empty


def release_of(version: str) -> tuple[str, tuple[int, ...]]:
    """Such as ("GLIBC", (2, 34))."""
    family, _, number = version.partition("_")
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


def _name_hash(name: bytes) -> bytes:
    """The hash that ELF stores beside the name of a version."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ ((value & 0xF0000000) >> 24)) & 0x0FFFFFFF
    return value.to_bytes(4, sys.byteorder)


def rename_needed_versions(objdump: str, file: Path, rename: Callable[[str], str]) -> None:
    """Changes the symbol versions that `file` asks other libraries for. Each name must keep its length."""
    headers = output_of(objdump, "--section-headers", "--private-headers", file)
    content = bytearray(file.read_bytes())

    def replace_in(section: str, old: bytes, new: bytes) -> None:
        [(size, offset)] = re.findall(rf" {re.escape(section)} +(\w+) +\w+ +\w+ +(\w+)", headers)
        place = slice(int(offset, 16), int(offset, 16) + int(size, 16))
        content[place] = content[place].replace(old, new)

    for version in re.findall(r"^ +0x\w+ 0x\w+ \d+ (\S+)$", headers, re.MULTILINE):
        old, new = version.encode(), rename(version).encode()
        replace_in(".dynstr", old + b"\0", new + b"\0")
        replace_in(".gnu.version_r", _name_hash(old), _name_hash(new))
    file.write_bytes(content)
