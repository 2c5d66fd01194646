"""Makes an installed tree self-contained.

The dependencies are copied to lib/jumar under private names, and so are all their symbols, so that a host's own
protobuf, ONNX or oneDNN never meets Jumar's. CAF keeps its names, because a host may share it.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from build_paths import erase_environment_path
from licenses import copy_licenses

SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")
BRIDGE = "libcxx-bridge-jumar.so"
# The newest symbol versions in GCC 12's libstdc++.
CXX_FLOOR = {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Symbol:
    name: str
    version: str  # such as GLIBC_2.34; may be empty

    def release(self) -> tuple[str, tuple[int, ...]]:
        family, _, number = self.version.partition("_")
        return family, tuple(int(part) for part in re.findall(r"\d+", number))


def symbols(nm: str, files: list[Path], which: str) -> set[Symbol]:
    lines = output_of(nm, "--dynamic", which, "--portability", *files).splitlines()
    # Type A is the name of a version, not a symbol.
    found = (re.match(r"([^@ ]+)@*(\S*) [^A]", line) for line in lines)
    return {Symbol(match[1], match[2]) for match in found if match}


def dependencies(program: Path) -> dict[str, Path]:
    return {name: Path(path) for name, path in re.findall(r"\t(\S+) => (.+) \(0x", output_of("ldd", program))}


def link_bridge(options: argparse.Namespace, needed: set[Symbol], work: Path, bridge: Path) -> None:
    """The bridge stands in for libstdc++. It declares every version, defines the new symbols and loads the rest."""
    versions: dict[str, list[str]] = defaultdict(list)
    for symbol in needed:
        family, number = symbol.release()
        if family in CXX_FLOOR:
            versions[symbol.version] += [symbol.name] if number > CXX_FLOOR[family] else []
    nodes = [f"{version} {{ {''.join(f'{name}; ' for name in sorted(names))}}};" for version, names in versions.items()]
    (work / "versions.map").write_text("\n".join([*sorted(nodes), "JUMAR { local: *; };"]))
    flags = f"-Wl,-soname,{BRIDGE},--version-script={work}/versions.map,--no-undefined-version"
    output_of(
        options.compiler, "-shared", "-fuse-ld=bfd", "-B", Path(options.nm).parent, options.bridge, flags, "-o", bridge
    )
    output_of(options.patchelf, "--remove-rpath", bridge)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["prefix", "program", "module", "bridge", "compiler", "patchelf", "nm"]:
        parser.add_argument(f"--{name}", required=True)
    options = parser.parse_args()
    prefix = Path(options.prefix)
    folder = prefix / "lib/jumar"
    print(f"-- Bundling the dependencies into {folder}")

    module = Path(options.module)
    found = dependencies(module) | dependencies(options.program)
    own = next(name for name in found if name.startswith("libjumar."))
    bundled = {name: path for name, path in found.items() if name != own and not SYSTEM.match(name)}
    private = {name: name.replace(".so", "-jumar.so", 1) for name in bundled if not name.startswith("libcaf_")}

    def defined_in(names: set[str]) -> set[str]:
        return {symbol.name for symbol in symbols(options.nm, [found[name] for name in names], "--defined-only")}

    hidden = defined_in(set(private)) - defined_in(set(found) - set(private))
    needed = symbols(options.nm, [options.program, module, found[own], *bundled.values()], "--undefined-only")

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    search_paths = {
        prefix / "bin/jumar": "$ORIGIN/../lib:$ORIGIN/../lib/jumar",
        (prefix / "lib" / own).resolve(): "$ORIGIN/jumar",
        Path(shutil.copy(module, folder)): "$ORIGIN",
    }
    for name, path in bundled.items():
        search_paths[Path(shutil.copy(path, folder / private.get(name, name)))] = "$ORIGIN"

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        link_bridge(options, needed, work, folder / BRIDGE)
        (work / "symbols.map").write_text("".join(f"{name} {name}.jumar\n" for name in sorted(hidden)))
        renames = private | {"libstdc++.so.6": BRIDGE}
        replacements = [word for old, new in renames.items() for word in ("--replace-needed", old, new)]
        for file, search_path in search_paths.items():
            soname = ["--set-soname", file.name] if file.parent == folder else []
            output_of(options.patchelf, "--rename-dynamic-symbols", work / "symbols.map", file)
            output_of(options.patchelf, *replacements, *soname, "--set-rpath", search_path, file)

    for name, path in bundled.items():
        erase_environment_path(path, folder / private.get(name, name))

    documents = prefix / "share/doc/jumar"
    copy_licenses(bundled.values(), documents / "licenses")
    glibc = max(number for family, number in map(Symbol.release, needed) if family == "GLIBC")
    requirements = f"glibc {'.'.join(map(str, glibc))} or later\nlibstdc++ and libgcc from GCC 12 or later\n"
    (documents / "requirements.txt").write_text(requirements)


if __name__ == "__main__":
    main()
