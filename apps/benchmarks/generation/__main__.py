"""Times text generation with 4-bit weights: Jumar, llama.cpp and onnxruntime-genai in turns, on equal threads."""

import argparse
import json
import os
import statistics
import subprocess
import sys

from generation.engines import ENGINES
from generation.memory import report_memory
from generation.models import MODELS
from generation.workloads import WORKLOADS, Figures
from reports import print_heading, print_row

BASELINES = ["llama.cpp", "llama.cpp-flash"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench generation", description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="smollm2")
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--with", dest="engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine, of which the median counts")
    parser.add_argument("--memory", action="store_true", help="reports Jumar's memory, in MB, and times nothing")
    return parser.parse_args()


def measure(engine: str, options: argparse.Namespace) -> Figures:
    command = [sys.executable, "-m", "generation.workloads", engine, options.model, str(options.threads), *options.work]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{engine} failed: {result.stderr[-1000:]}")
    figures: Figures = json.loads(result.stdout)
    return figures


def main() -> None:
    options = parse()
    MODELS[options.model].prepare()
    if options.memory:
        return report_memory(MODELS[options.model], options.threads)
    rounds = [{engine: measure(engine, options) for engine in options.engines} for _ in range(options.rounds)]
    print("Milliseconds. In brackets: how many times faster than the better of llama.cpp's two attentions.\n")
    print_heading(options.model, *options.engines)
    for title in rounds[0][options.engines[0]]:
        times = {engine: statistics.median(turn[engine][title] for turn in rounds) for engine in options.engines}
        baseline = min((times[engine] for engine in BASELINES if engine in times), default=None)
        cells = []
        for engine, time in times.items():
            cell = f"{time:,.0f}" if time >= 100 else f"{time:.3g}"
            cells.append(f"{cell} ({baseline / time:.2f})" if baseline and engine not in BASELINES else cell)
        print_row(title, *cells)


if __name__ == "__main__":
    main()
