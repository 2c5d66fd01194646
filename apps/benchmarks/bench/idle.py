"""Measures the share of a core that one runtime uses once its requests have stopped."""

import argparse
import importlib
import json
import time

from bench.peer import LOADERS
from bench.workloads import WORKLOADS
from case_files import read_arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=LOADERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    workload = WORKLOADS["minilm-128"]
    options.model = str(workload.model())
    run = LOADERS[options.runtime](importlib.import_module(options.runtime), options)
    inputs = read_arrays(workload.data()[0], "input")
    for _ in range(50):
        run(inputs)
    start = time.process_time()
    time.sleep(options.seconds)
    print(json.dumps({"percent_of_a_core": 100 * (time.process_time() - start) / options.seconds}))


if __name__ == "__main__":
    main()
