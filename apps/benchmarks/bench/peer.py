"""Times one runtime from Python. It takes the options of `jumar bench` and prints the same JSON."""

import argparse
import importlib
import json
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.turn import time_requests, turn_parser
from case_files import Arrays, Tolerance, read_arrays

Run = Callable[[Arrays], Sequence[Any]]
Loader = Callable[[Any, argparse.Namespace], Run]


def load_onnxruntime(module: Any, options: argparse.Namespace) -> Run:
    settings = module.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.log_severity_level = 3
    run = module.InferenceSession(options.model, settings).run
    return lambda inputs: run(None, inputs)


def load_openvino(module: Any, options: argparse.Namespace) -> Run:
    # Left to itself, OpenVINO computes in bf16 on CPUs that have it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": options.threads}
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    infer = module.Core().compile_model(options.model, "CPU", settings).create_infer_request().infer
    return lambda inputs: infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def load_jumar(module: Any, options: argparse.Namespace) -> Run:
    run = module.InferenceSession(options.model, threads=options.threads).run
    return lambda inputs: run(None, inputs)


LOADERS: dict[str, Loader] = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "jumar": load_jumar}


def memory_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def accuracy(run: Run, data: list[Path]) -> dict[str, Any]:
    tolerance = Tolerance.read(data[0].parent)
    correct, error = True, 0.0
    for folder in data:
        for got, expected in zip(
            run(read_arrays(folder, "input")), read_arrays(folder, "output").values(), strict=True
        ):
            if got.shape != expected.shape:
                return {"correct": False, "max_error": None}
            correct &= tolerance.allows(got, expected)
            error = max(error, float(np.abs(got.astype(np.float64) - expected).max(initial=0)))
    return {"correct": correct, "max_error": error}


def main() -> None:
    parser = turn_parser(__doc__)
    parser.add_argument("--runtime", choices=LOADERS, required=True)
    parser.add_argument("--inflight", type=int, default=1)
    options = parser.parse_args()

    module = importlib.import_module(options.runtime)
    requests = [read_arrays(folder, "input") for folder in options.data]
    memory_before = memory_mib("VmRSS")
    start = time.perf_counter()
    run = LOADERS[options.runtime](module, options)
    run(requests[0])
    report: dict[str, Any] = {"first_result_ms": (time.perf_counter() - start) * 1e3}
    time_requests(run, requests, options.seconds / 10)
    report["peak_memory_mib"] = memory_mib("VmHWM") - memory_before

    start = time.perf_counter()
    with ThreadPoolExecutor(options.inflight) as callers:
        others = [callers.submit(time_requests, run, requests, options.seconds) for _ in range(options.inflight - 1)]
        latencies = time_requests(run, requests, options.seconds)
        for other in others:
            latencies += other.result()
    report["requests_per_s"] = len(latencies) / (time.perf_counter() - start)
    report["p50_ms"], report["p99_ms"] = np.percentile(latencies, [50, 99]) * 1e3
    print(json.dumps(report | accuracy(run, options.data)))


if __name__ == "__main__":
    main()
