"""Measures what new shapes cost one runtime on MiniLM: the first request at a length, or resident memory."""

import argparse
import importlib
import json
import statistics
import time

import numpy as np

from bench.peer import LOADERS, Run, memory_mib
from case_files import Arrays
from locations import MODELS


def tokens(batch: int, length: int) -> Arrays:
    ones = np.ones((batch, length), np.int64)
    return {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}


def first_requests(run: Run) -> dict[str, float]:
    """For 12 lengths from 128 up: the first request's time over the median of the next three."""
    run(tokens(1, 120))
    ratios = []
    for length in range(128, 188, 5):
        times = []
        for _ in range(4):
            start = time.perf_counter()
            run(tokens(1, length))
            times.append(time.perf_counter() - start)
        ratios.append(times[0] / statistics.median(times[1:]))
    return {"median_ratio": statistics.median(ratios), "worst_ratio": max(ratios)}


def resident_memory(run: Run) -> dict[str, float]:
    """After 500 and after 5,000 requests, with batches of 1 or 2 and lengths from 1 to 64."""
    random = np.random.default_rng(0)
    report = {}
    for request in range(1, 5001):
        run(tokens(int(random.integers(1, 3)), int(random.integers(1, 65))))
        if request in (500, 5000):
            report[f"mib_after_{request}"] = memory_mib("VmRSS")
    return report


def main() -> None:
    measures = {"first": first_requests, "memory": resident_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("runtime", choices=LOADERS)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    options.model = str(MODELS / "minilm/model.onnx")
    run = LOADERS[options.runtime](importlib.import_module(options.runtime), options)
    print(json.dumps(measures[options.measure](run)))


if __name__ == "__main__":
    main()
