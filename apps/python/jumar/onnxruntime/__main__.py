"""Runs a Python program unchanged, with Jumar in place of ONNX Runtime."""

import os
import runpy
import sys

from jumar.onnxruntime import install

USAGE = "usage: python -m jumar.onnxruntime (SCRIPT | -m MODULE) [ARGUMENTS...]"


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{__doc__}")
    elif arguments[:1] == ["-m"] and len(arguments) > 1:
        install()
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif not arguments or arguments[0].startswith("-"):
        sys.exit(USAGE)
    elif not os.path.exists(arguments[0]):
        sys.exit(f"cannot open '{arguments[0]}': there is no such file")
    else:
        # As `python SCRIPT` does, the script's folder takes the working directory's place on the path.
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
        install()
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
