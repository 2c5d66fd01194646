"""Times a short MiniLM request while other threads keep the same session busy with large batches."""

import argparse
import importlib
import json
import statistics
import threading
import time

from bench.changing_shapes import tokens
from bench.peer import LOADERS, Run
from locations import MODELS

SHORT = tokens(1, 16)
LONG = tokens(8, 256)
PAUSE_SECONDS = 0.02


def time_short_requests(run: Run, seconds: float) -> list[float]:
    """Sends one short request at a time, and returns how many milliseconds each took."""
    times = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        start = time.perf_counter()
        run(SHORT)
        times.append(1e3 * (time.perf_counter() - start))
        time.sleep(PAUSE_SECONDS)
    return times


def measure(run: Run, callers: int, seconds: float) -> dict[str, float]:
    run(LONG)
    alone = time_short_requests(run, 0.5)
    stopped = threading.Event()
    long_ends: list[float] = []

    def send_long_requests() -> None:
        while not stopped.is_set():
            run(LONG)
            long_ends.append(time.perf_counter())

    threads = [threading.Thread(target=send_long_requests) for _ in range(callers)]
    for thread in threads:
        thread.start()
    time.sleep(1)
    start = time.perf_counter()
    behind = sorted(time_short_requests(run, seconds))
    end = time.perf_counter()
    stopped.set()
    for thread in threads:
        thread.join()
    return {
        "alone_ms": statistics.median(alone),
        "median_ms": statistics.median(behind),
        "p99_ms": behind[int(0.99 * len(behind))],
        "long_per_second": sum(start <= ended < end for ended in long_ends) / (end - start),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=LOADERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--callers", type=int, default=8, help="threads that send batches of 8 x 256 tokens")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    options.model = str(MODELS / "minilm/model.onnx")
    run = LOADERS[options.runtime](importlib.import_module(options.runtime), options)
    print(json.dumps(measure(run, options.callers, options.seconds)))


if __name__ == "__main__":
    main()
