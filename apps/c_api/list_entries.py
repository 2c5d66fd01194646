"""Lists the members of ONNX Runtime's function tables, so that each gets a stub that knows its name.

For each table, the output defines a macro such as `OrtApi_ENTRIES(X)`, which expands to `X(member)` for every member.
"""

import re
import sys
from pathlib import Path

HEADERS = ["onnxruntime_c_api.h", "onnxruntime_ep_c_api.h"]
TABLES = ["OrtApi", "OrtCompileApi", "OrtEpApi", "OrtInteropApi", "OrtModelEditorApi"]

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
# The header declares a member in one of these ways.
MEMBER = re.compile(
    r"ORT_API2_STATUS\(\s*(\w+)|ORT_API_T\([^,]+,\s*(\w+)|ORT_API_CALL\s*\*\s*(\w+)|ORT_CLASS_RELEASE\((?P<released>\w+)"
)


def members(header: str, table: str) -> list[str]:
    body = header.split(f"struct {table} {{")[1].split("\n};")[0]
    names = []
    for declaration in body.split(";"):
        if match := MEMBER.search(declaration):
            name = next(group for group in match.groups() if group)
            names.append(f"Release{name}" if match["released"] else name)
    return names


def main() -> None:
    folder, output = map(Path, sys.argv[1:])
    header = COMMENT.sub("", "".join((folder / name).read_text("utf-8") for name in HEADERS))
    macros = [
        f"#define {table}_ENTRIES(X) {' '.join(f'X({name})' for name in members(header, table))}" for table in TABLES
    ]
    output.parent.mkdir(exist_ok=True)
    output.write_text("\n".join(macros) + "\n")


if __name__ == "__main__":
    main()
