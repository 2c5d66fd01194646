"""Times requests to a model that does no work, over both protocols and with one client program."""

import shutil
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
from tritonclient.grpc import service_pb2

from reports import print_heading, print_row
from serving import models, servers

REQUESTS = 10_000
ANSWERED = 'jumar_requests_total{model="identity",status="ok"}'


def microseconds_each(server: servers.Server, arguments: list[str], clients: int) -> float:
    before, start = server.metric(ANSWERED), time.perf_counter()
    subprocess.run(["h2load", f"-n{REQUESTS}", f"-c{clients}", *arguments], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    assert server.metric(ANSWERED) - before == REQUESTS
    return 1e6 * seconds / REQUESTS


def print_costs(folder: Path, client_counts: list[int], rounds: int) -> None:
    if not shutil.which("h2load"):
        raise SystemExit("--cost needs h2load, which is in Debian's package nghttp2-client")
    models.add_version(folder, "identity", models.IDENTITY)
    x = np.ones((1, 1), np.float32)
    (folder / "http").write_bytes(models.json_request("identity", {"x": x}).partition(b"\r\n\r\n")[2])
    message = service_pb2.ModelInferRequest(
        model_name="identity", inputs=[models.describe("x", x)], raw_input_contents=[x.tobytes()]
    ).SerializeToString()
    # gRPC puts a flag for compression, and the length, before each message.
    (folder / "grpc").write_bytes(struct.pack(">?I", False, len(message)) + message)

    print_heading("Clients", "HTTP, µs a request", "gRPC")
    with servers.jumar(folder) as server:
        over_http = ["--h1", f"--data={folder}/http", f"http://{server.http}/v2/models/identity/infer"]
        over_grpc = ["--header=content-type: application/grpc", "--header=te: trailers", f"--data={folder}/grpc"]
        over_grpc.append(f"http://{server.grpc}/inference.GRPCInferenceService/ModelInfer")
        for clients in client_counts:
            times = [[microseconds_each(server, way, clients) for way in (over_http, over_grpc)] for _ in range(rounds)]
            print_row(clients, *(f"{median:.0f}" for median in np.median(times, axis=0)))
