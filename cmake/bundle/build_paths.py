"""Keeps bundled libraries from reading anything on the paths of the machine that built them.

conda writes its environment's path into libraries as it installs them. OpenSSL would read its configuration,
certificates and modules from there, and Graphviz its plugins. On another machine anyone may own that path.
"""

from pathlib import Path

# Linux has no process 0, so nobody can create a file below this.
NOWHERE = b"/proc/0"


def environment_of(library: Path) -> Path | None:
    return next((folder for folder in library.parents if (folder / "conda-meta").is_dir()), None)


def erase_environment_path(original: Path, copy: Path) -> None:
    """Slashes keep each string at its length, which the code may have been compiled with."""
    environment = environment_of(original.resolve())
    if environment is None:
        return
    path = bytes(environment)
    if len(path) < len(NOWHERE):
        raise SystemExit(f"cannot bundle from {environment}: its path needs at least {len(NOWHERE)} characters")
    copy.write_bytes(copy.read_bytes().replace(path, NOWHERE.ljust(len(path), b"/")))
