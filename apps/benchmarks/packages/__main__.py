"""Runs published packages unchanged, on ONNX Runtime and under `python -m jumar.onnxruntime`.

It fails unless both give the same answers. Times are for a package's whole call, its own Python code included.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from locations import DEPS
from packages import programs, sherpa

INPUTS = DEPS / "package-inputs"
# Scores, embeddings and audio samples are all of about unit size.
TOLERANCE = 1e-3
NAMES = [*programs.PROGRAMS, *sherpa.NAMES]


def measure_program(name: str, on_jumar: bool, seconds: float) -> dict[str, Any]:
    launcher = ["-m", "jumar.onnxruntime"] if on_jumar else []
    with tempfile.NamedTemporaryFile() as result:
        command = [sys.executable, *launcher, programs.__file__, name, str(INPUTS), str(seconds), result.name]
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode != 0:
            raise RuntimeError(ended.stderr)
        report: dict[str, Any] = pickle.load(result)
    return report


def measure(name: str, on_jumar: bool, seconds: float) -> dict[str, Any]:
    report = (
        sherpa.measure(name, on_jumar, INPUTS) if name in sherpa.NAMES else measure_program(name, on_jumar, seconds)
    )
    if report["engine"].startswith("Jumar") != on_jumar:
        raise RuntimeError(f"it ran on {report['engine']}")
    return report


def difference(expected: Any, actual: Any) -> float:
    """The largest difference between numbers in arrays. Everything else must be equal, or the result is infinite."""
    if isinstance(expected, np.ndarray):
        return float(np.abs(expected - actual).max()) if expected.shape == actual.shape else np.inf
    if isinstance(expected, list | tuple) and len(expected) == len(actual):
        # An empty answer would show nothing.
        return float(np.max([difference(*pair) for pair in zip(expected, actual, strict=True)] or [np.inf]))
    return 0 if expected == actual else np.inf


def compare(name: str, seconds: float, rounds: int) -> bool:
    """The two take turns, and each one's best round counts."""
    reports = [[measure(name, on_jumar, seconds) for on_jumar in (False, True)] for _ in range(rounds)]
    theirs, ours = (min(turns, key=lambda report: report["later"]) for turns in zip(*reports, strict=True))
    worst = difference(theirs["answers"], ours["answers"])
    times = [f"{1000 * report[call]:.1f}" for call in ("first", "later") for report in (theirs, ours)]
    print(f"| {name} | {worst:.1g} | {' | '.join(times)} | {theirs['later'] / ours['later']:.2f} |", flush=True)
    return worst <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser("scripts/real-packages", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--seconds", type=float, default=2, help="how long each round repeats the call")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no program {unknown.pop()}")
    if not (INPUTS / "speech.wav").exists():
        from packages import inputs

        inputs.prepare(INPUTS)

    columns = [f"{calls}, ms: ONNX Runtime | Jumar" for calls in ("First call", "Later calls")]
    print(f"| Package | Largest difference | {' | '.join(columns)} | Speed ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    failed = []
    for name in options.names or NAMES:
        try:
            if not compare(name, options.seconds, options.rounds):
                failed.append(f"{name} gave other answers")
        except RuntimeError as error:
            failed.append(f"{name} failed: {error}")
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
