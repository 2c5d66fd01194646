"""Starts Jumar, Triton and Traefik, each on loopback alone."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

from locations import PROGRAM, ROOT
from serving.models import DATATYPES

HOST = "127.0.0.1"
TRITON = Path(sysconfig.get_path("purelib")) / "pytriton/tritonserver"
MAX_BATCH = 32


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    http: str  # HOST:PORT
    grpc: str

    def get(self, path: str) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return str(direct.open(f"http://{self.http}{path}", timeout=60).read().decode())

    def metric(self, series: str) -> float:
        lines = self.get("/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    def connect(self) -> socket.socket:
        return socket.create_connection((HOST, int(self.http.split(":")[1])))

    def is_ready(self) -> bool:
        assert self.process.poll() is None, "the server has exited"
        with suppress(OSError):
            self.get("/v2/health/ready")
            return True
        return False


def wait_until(condition: Callable[[], object]) -> None:
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: list[object], http: str, grpc: str = "", **environment: str) -> Iterator[Server]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped then too
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | environment, process_group=0) as process,
    ):
        try:
            server = Server(process, http, grpc)
            wait_until(server.is_ready)
            yield server
        except Exception:
            log.seek(0)
            sys.stderr.buffer.write(log.read()[-20000:])
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Triton's models run in child processes


@contextmanager
def jumar(path: Path, *flags: str) -> Iterator[Server]:
    http, grpc = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
    with running([PROGRAM, "serve", path, "--http", http, "--grpc", grpc, *flags], http, grpc) as server:
        yield server


@contextmanager
def traefik(replicas: list[Server], folder: Path) -> Iterator[Server]:
    """With the configuration that Jumar ships."""
    text = (ROOT / "deploy/traefik.yaml").read_text()
    for port, replica in zip((8010, 8020, 8030), replicas, strict=True):
        text = text.replace(f"{HOST}:{port}\n", f"{replica.http}\n")
    (folder / "routes.yaml").write_text(text)
    http = f"{HOST}:{free_port()}"
    offline = ["--global.checknewversion=false", "--global.sendanonymoususage=false"]
    routes = f"--providers.file.filename={folder}/routes.yaml"
    with running(["traefik", f"--entrypoints.web.address={http}", routes, *offline], http) as server:
        yield server


@dataclass(frozen=True)
class TritonSettings:
    instances: int
    threads: int  # of ONNX Runtime, in each instance
    spinning: bool = True

    def __str__(self) -> str:
        return f"{self.instances} x {self.threads} threads" + ("" if self.spinning else ", no spinning")


def triton_config(file: Path, settings: TritonSettings) -> str:
    def declare(value: onnx.ValueInfoProto) -> str:
        tensor = value.type.tensor_type
        datatype = "TYPE_" + DATATYPES[onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name]
        dims = [dimension.dim_value or -1 for dimension in tensor.shape.dim[1:]]
        return f'{{ name: "{value.name}" data_type: {datatype} dims: {dims} }}'

    graph = onnx.load(file, load_external_data=False).graph
    parameters = {"file": file, "threads": settings.threads, "spinning": int(settings.spinning)}
    lines = [
        f'backend: "python" max_batch_size: {MAX_BATCH} dynamic_batching {{ }}',
        f"instance_group {{ count: {settings.instances} kind: KIND_CPU }}",
        *(f"input {declare(value)}" for value in graph.input),
        *(f"output {declare(value)}" for value in graph.output),
        *(f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}' for key, value in parameters.items()),
    ]
    return "\n".join(lines)


@contextmanager
def triton(name: str, file: Path, settings: TritonSettings, folder: Path) -> Iterator[Server]:
    """The server in the wheel has only its Python back end, so that is what calls ONNX Runtime."""
    model = folder / name
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(triton_config(file, settings))
    # The back end's Python reads no PYTHONPATH, and knows nothing of this environment.
    search_path = f"import sys; sys.path.insert(0, {sysconfig.get_path('purelib')!r})\n"
    (model / "1/model.py").write_text(search_path + Path(__file__).with_name("triton_model.py").read_text())
    stub = TRITON / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    if not (TRITON / "backends/python" / stub.name).exists():
        shutil.copy(stub, TRITON / "backends/python")
    port = free_port()
    command: list[object] = [TRITON / "bin/tritonserver", f"--model-repository={folder}"]
    command += [f"--backend-directory={TRITON}/backends", f"--http-address={HOST}", f"--http-port={port}"]
    command += ["--allow-grpc=false", "--allow-metrics=false"]
    command += [f"--backend-config=python,shm-region-prefix-name=jumar_bench_{port}_"]
    environment = {"LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    environment |= {"PYTHONHOME": sys.base_prefix, "ORT_DISABLE_TELEMETRY": "1"}
    try:
        with running(command, f"{HOST}:{port}", **environment) as server:
            yield server
    finally:
        for region in Path("/dev/shm").glob(f"jumar_bench_{port}_*"):
            region.unlink()
