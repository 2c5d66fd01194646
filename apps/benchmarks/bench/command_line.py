"""Times whole runs of `jumar run`, as a shell script sees them: start-up, reading, one request and writing."""

import json
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from bench.turn import time_requests, turn_parser
from locations import PROGRAM


def main() -> None:
    options = turn_parser(__doc__).parse_args()
    threads = f"--threads={options.threads}"
    with tempfile.TemporaryDirectory() as folder:

        def run(data: Path) -> None:
            command = [PROGRAM, "run", options.model, f"--data={data}", f"--output={folder}", threads]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

        latencies = np.array(time_requests(run, options.data, options.seconds))
    report = {
        "first_result_ms": latencies[0] * 1e3,
        "p50_ms": np.median(latencies) * 1e3,
        "p99_ms": np.percentile(latencies, 99) * 1e3,
        "requests_per_s": 1 / latencies.mean(),
        "peak_memory_mib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024,
    }
    checked = subprocess.run([PROGRAM, "check", Path(options.model).parent, "--json", threads], stdout=subprocess.PIPE)
    [case] = json.loads(checked.stdout)["cases"]
    print(json.dumps(report | {"correct": case["status"] == "pass", "max_error": case["max_error"]}))


if __name__ == "__main__":
    main()
