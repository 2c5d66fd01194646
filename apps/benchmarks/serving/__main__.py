"""Times `jumar serve` beside Triton with ONNX Runtime and dynamic batching, on the same cores.

Each client sends its next request when it has the last one's answer, over HTTP with binary tensors. Triton runs with
several settings, and each row shows the one that was fastest. `identity` does no work, so it shows a server's own cost.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reports import print_heading, print_row
from serving import models, servers
from serving.cost import print_costs
from serving.exchange import Client
from serving.servers import Server, TritonSettings

CLIENTS = (1, 32)
REQUESTS = 256
# The least and the most tokens in a request. Every length between them is as likely.
TOKENS = {
    "minilm-queries": (4, 32),
    "minilm-passages": (8, 128),
    "pooled-queries": (4, 32),
    "pooled-passages": (8, 128),
}
NAMES = ["identity", "mlp", *TOKENS]


@dataclass
class Figures:
    rate: float
    p50_ms: float
    p99_ms: float


def workload(name: str, folder: Path) -> tuple[Path, list[models.Arrays]]:
    random = np.random.default_rng(0)
    if name in TOKENS:
        least, most = TOKENS[name]
        lengths = random.integers(least, most + 1, REQUESTS)
        sentences = [models.sentence(length, random) for length in lengths]
        if name.startswith("minilm"):
            return models.zoo_file("minilm"), sentences
        for sentence in sentences:
            del sentence["token_type_ids"]
        return models.zoo_file("minilm-pooled"), sentences
    if name == "mlp":
        return models.zoo_file(name), [{"x": random.standard_normal((1, 256), np.float32)} for _ in range(REQUESTS)]
    models.add_version(folder, name, models.IDENTITY)
    return folder / name / "1/model.onnx", [{"x": np.ones((1, 1), np.float32)}]


def measure(server: Server, clients: int, seconds: int, requests: Path) -> Figures:
    command = ["wrk", "--threads=1", f"--connections={clients}", f"--duration={seconds}", "--timeout=60"]
    command += [f"--script={Path(__file__).with_name('load.lua')}", f"http://{server.http}"]
    command += ["--", str(requests), str(len(list(requests.iterdir())))]
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
    assert result["errors"] == 0, result
    # Requests that wrk left unanswered would otherwise run into the next measurement.
    with Client(server) as client:
        client.exchange((requests / "0").read_bytes())
    return Figures(result["requests"] / result["seconds"], result["p50_ms"], result["p99_ms"])


def median(rounds: list[Figures]) -> Figures:
    return Figures(*(statistics.median(getattr(each, field) for each in rounds) for field in vars(rounds[0])))


def triton_settings() -> Iterator[TritonSettings]:
    cores = len(os.sched_getaffinity(0))
    yield from {TritonSettings(1, cores), TritonSettings(1, cores, spinning=False), TritonSettings(cores, 1)}


def compare(name: str, options: argparse.Namespace, folder: Path) -> None:
    file, inputs = workload(name, folder)
    requests = folder / "requests"
    requests.mkdir()
    for index, arrays in enumerate(inputs):
        (requests / str(index)).write_bytes(models.binary_request(name, arrays))
    expected = models.expected_output(file, inputs[0]).ravel()

    with ExitStack() as stack:
        started = {"Jumar": stack.enter_context(servers.jumar(file, "--name", name, *options.flag))}
        for index, settings in enumerate([] if options.alone else triton_settings()):
            started[str(settings)] = stack.enter_context(
                servers.triton(name, file, settings, folder / f"triton{index}")
            )
        for server in started.values():
            with Client(server) as client:
                answers = [client.exchange(models.binary_request(name, arrays))[1] for arrays in inputs[:16]]
            np.testing.assert_allclose(np.frombuffer(answers[0][-expected.nbytes :], np.float32), expected, 1e-3, 2e-4)

        for clients in options.clients:
            rounds: dict[str, list[Figures]] = {label: [] for label in started}
            for _ in range(options.rounds):
                for label, server in started.items():
                    rounds[label].append(measure(server, clients, options.seconds, requests))
            figures = {label: median(each) for label, each in rounds.items()}
            ours = figures.pop("Jumar")
            cells = [name, clients, f"{ours.rate:,.0f}", f"{ours.p50_ms:.3g}", f"{ours.p99_ms:.3g}"]
            if figures:
                label, best = max(figures.items(), key=lambda item: item[1].rate)
                cells += [f"{best.rate:,.0f}", f"{best.p50_ms:.3g}", f"{best.p99_ms:.3g}", label]
                cells += [f"{ours.rate / best.rate:.2f}"]
            print_row(*cells)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench serving", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--clients", type=int, nargs="+", default=CLIENTS)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave Triton out")
    parser.add_argument("--flag", action="append", default=[], help="one for jumar serve, as --flag=--max-batch=1")
    parser.add_argument("--cost", action="store_true", help="time the server's own cost, over HTTP and gRPC")
    options = parser.parse_args()
    if options.cost:
        with tempfile.TemporaryDirectory() as folder:
            print_costs(Path(folder), options.clients, options.rounds)
        return
    figures = ["a second", "p50 ms", "p99 ms"]
    print_heading(
        "Model", "Clients", *(f"{who} {what}" for who in ("Jumar", "Triton") for what in figures), "Triton as", "Ratio"
    )
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, options, Path(folder))


if __name__ == "__main__":
    main()
