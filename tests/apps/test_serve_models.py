"""How `jumar serve` finds, swaps, merges and drains."""

import itertools
import json
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from helpers import BUILD, cli, execute

from serving import (
    DOUBLE,
    RUNNING_SUM,
    RUNNING_SUM_OPTIONS,
    Server,
    floats,
    grpc_request,
    http_bytes,
    json_request,
    read_response,
    times,
    wait_until,
    wire,
)

QUICK = ["--poll", "0.01"]


def version_of(server, model="m"):
    return server.call(f"/v2/models/{model}")[1].get("versions")


def index(server):
    return {(row["name"], row["version"]): row for row in server.call("/v2/repository/index", "")[1]}


@pytest.mark.parametrize(
    ("file", "path", "flags", "name"),
    [
        ("scorer.onnx", "scorer.onnx", [], "scorer"),
        ("scorer.onnx", "scorer.onnx", ["--name", "other"], "other"),
        ("scorer/anything.onnx", "scorer/", [], "scorer"),
        ("scorer/3/model.onnx", "scorer", ["--name", "other"], "other"),
        ("all/scorer/3/model.onnx/model.onnx", "all", ["--name", "other"], "scorer"),
    ],
)
def test_layouts(save, tmp_path, file, path, flags, name):
    save(DOUBLE, file)
    with Server(path, *flags, cwd=tmp_path) as server:
        assert server.y(name) == [2, 4]


def test_other_numbered_folders_do_not_make_a_models_folder_a_repository(save, tmp_path):
    save(DOUBLE, "scorer/1/model.onnx")
    (tmp_path / "scorer/__MACOSX/1").mkdir(parents=True)
    with Server(tmp_path / "scorer") as server:
        assert server.y("scorer") == [2, 4]


def test_it_names_each_misplaced_file_once(save, tmp_path):
    save(DOUBLE, "m/1/model.onnx")
    (tmp_path / "m/1/options.yaml").write_text("max_batch: 2")
    misplaced = [save(DOUBLE, file) for file in ["flat/model.onnx", "m/02/model.onnx", "m/v3/MODEL.ONNX"]]
    with Server(tmp_path, *QUICK) as server:

        def reported():
            return sorted(line["file"] for line in server.log() if "file" in line)

        assert reported() == sorted(map(str, misplaced))
        misplaced.append(tmp_path / "m/Options.yaml.txt")
        misplaced[-1].write_text("max_batch: 2")
        wait_until(lambda: reported() == sorted(map(str, misplaced)))


def test_it_takes_the_sessions_flags(save, tmp_path):
    with Server(save(DOUBLE), "--device", "sim:910b2", "--trace", tmp_path / "trace.json") as server:
        assert server.y("model", [1, 2] * 5000, [5000, 2]) == [2, 4] * 5000
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert "910b2" in (tmp_path / "trace.json").read_text().lower()


def test_it_runs_on_a_node(save, tmp_path):
    credentials = ["--credentials", tmp_path / "credentials"]
    command = [BUILD / "bin/jumar", "node", "--listen", "127.0.0.1:0", *credentials]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as node:
        try:
            with Server(save(DOUBLE), "--nodes", node.stdout.readline().split()[-1], *credentials) as server:
                assert server.y("model") == [2, 4]
                node.kill()
                node.wait()
                assert server.infer("model", json_request(timeout=200_000))[0] in (503, 504)
        finally:
            node.kill()


def test_it_exits_when_nothing_can_be_served(tmp_path):
    (tmp_path / "bad.onnx").write_text("no model")
    for name, cause in [("bad.onnx", "no model could be loaded"), ("absent", "there is no file")]:
        result = cli("serve", tmp_path / name, "--http", "127.0.0.1:0", status=1)
        assert cause in json.loads(result.stderr.splitlines()[-1])["message"]
        assert result.stdout == ""


def test_a_port_in_use_is_an_error(save):
    with Server(save(DOUBLE)) as server:
        for flag, port in [("--http", server.http_port), ("--grpc", server.grpc_port)]:
            assert "in use" in cli("serve", save(DOUBLE), flag, f"127.0.0.1:{port}", status=1).stderr


def test_only_the_server_loads_grpc():
    assert "libgrpc" in execute("ldd", BUILD / "bin/jumar-serve").stdout
    assert "libgrpc" not in execute("ldd", BUILD / "bin/jumar").stdout
    assert "--api-key-file" in cli("serve", "--help").stdout


def test_it_names_the_triton_configuration_that_it_does_not_read(save, tmp_path):
    save(DOUBLE, "m/1/model.onnx")
    (tmp_path / "m/config.pbtxt").write_text(
        'name: "m" # a { comment\nmax_batch_size: 8 input [ { name: "x" dims: [2] } ]\ndynamic_batching { }'
    )
    with Server(tmp_path) as server:
        [line] = [line for line in server.log() if line["level"] == "warning"]
        assert line["unread"] == "name, max_batch_size, input, dynamic_batching"


def test_swaps_lose_no_request_and_no_count(save, tmp_path):
    save(times(1), "m/1/model.onnx")
    stop = threading.Event()

    def call_until_stopped(use_grpc):
        for count in itertools.count():
            if stop.is_set():
                return count
            if use_grpc:
                response = server.grpc_infer(grpc_request("m", [1, 0]))
                assert floats(response) == [int(response.model_version), 0]
            else:
                answer = server.infer("m", json_request([1, 0]))[1]
                assert answer["outputs"][0]["data"] == [int(answer["model_version"]), 0]

    with Server(tmp_path, *QUICK) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(call_until_stopped, use_grpc) for use_grpc in (False, True)]
        try:
            for version in range(2, 12):
                save(times(version), f"m/{version}/model.onnx")
                wait_until(lambda version=version: version_of(server) == [str(version)])
        finally:
            stop.set()
        total = sum(client.result() for client in clients)
        assert server.metric("jumar_requests_total", model="m", status="ok") == total
        assert server.metric("jumar_request_duration_seconds_count", model="m") == total
        assert server.metric("jumar_model_version", model="m") == 11
        wait_until(lambda: server.metric("jumar_compilations_total", model="m") >= 11)


@pytest.mark.parametrize("fault", ["file", "options", "shapes", "values"])
def test_a_broken_version_leaves_the_old_one_serving(save, tmp_path, fault):
    lookup = "g (float[N, 2] x) => (float[N, 2] y) <float[{}] t = {{{}}}> {{ i = Cast<to = 7>(x) y = Gather(t, i) }}"
    save(lookup.format(3, "0, 10, 20"), "m/1/model.onnx")
    with Server(tmp_path, *QUICK) as server:
        if fault == "values":
            assert server.y("m") == [10, 20]
        staged = save(lookup.format(1, "0") if fault == "values" else DOUBLE, "m/.staged/model.onnx")
        if fault == "file":
            staged.write_bytes(staged.read_bytes()[:20])
        if fault == "options":
            (staged.parent / "options.yaml").write_text("max_bach: 2")
        if fault == "shapes":
            save("g (float[N, 2] x) => (y) <float[3] b = {1, 2, 3}> { y = Add(x, b) }", staged)
        staged.parent.rename(tmp_path / "m/2")
        wait_until(lambda: ("m", "2") in index(server))
        assert index(server)["m", "2"]["state"] == "UNAVAILABLE"
        assert server.metric("jumar_model_loads_total", model="m", result="failed") == 1
        assert server.y("m") == [10, 20]

        (tmp_path / "m/2/options.yaml").unlink(missing_ok=True)
        save(times(5), "m/2/model.onnx")
        wait_until(lambda: server.y("m") == [5, 10])


def test_removing_a_version_rolls_back_and_removing_a_model_unloads_it(save, tmp_path):
    for version in (2, 10):
        save(times(version), f"m/{version}/model.onnx")
    with Server(tmp_path, *QUICK) as server:
        assert server.y("m") == [10, 20]
        assert server.infer("m/versions/2")[0] == 404
        shutil.rmtree(tmp_path / "m/10")
        wait_until(lambda: server.y("m") == [2, 4])
        (tmp_path / "m").rename(tmp_path / "renamed")
        wait_until(lambda: list(index(server)) == [("renamed", "2")])
        assert (server.infer("m")[0], server.y("renamed")) == (404, [2, 4])


def test_a_lone_file_is_swapped_too(save):
    with Server(path := save(times(1)), *QUICK) as server:
        save(times(3), "new.onnx").rename(path)
        wait_until(lambda: server.y("model") == [3, 6])


def test_a_sequence_stays_on_its_version(save, tmp_path):
    save(RUNNING_SUM, "m/1/model.onnx")
    (tmp_path / "m/options.yaml").write_text(RUNNING_SUM_OPTIONS)
    with Server(tmp_path, *QUICK) as server:
        assert server.y("m", sequence_id=1, sequence_start=True) == [1, 2]
        save(RUNNING_SUM.replace("Add", "Sub"), "m/2/model.onnx")
        wait_until(lambda: version_of(server) == ["2"])
        assert server.y("m/versions/1", [5, 5], sequence_id=1) == [6, 7]
        server.y("m", sequence_id=2, sequence_start=True)
        assert server.y("m", [5, 5], sequence_id=2) == [4, 3]


def test_a_failed_end_keeps_the_state_and_a_failed_start_opens_nothing(save, tmp_path):
    save(RUNNING_SUM, "m/1/model.onnx")
    (tmp_path / "m/options.yaml").write_text(RUNNING_SUM_OPTIONS)
    with Server(tmp_path) as server:

        def fail(**parameters):
            assert server.infer("m", json_request([1, 2, 3], [1, 3], sequence_id=1, **parameters))[0] == 400

        server.y("m", sequence_id=1, sequence_start=True)
        fail(sequence_end=True)
        assert server.y("m", sequence_id=1) == [2, 4]
        for is_end in (False, True):
            fail(sequence_start=True, sequence_end=is_end)
            assert "not open" in server.infer("m", json_request(sequence_id=1))[1]["error"]


def test_loading_over_the_network(save, tmp_path):
    save(DOUBLE, "models/m/1/model.onnx")
    outside = save(DOUBLE, "outside/1/model.onnx").parents[1]
    unload = "/v2/repository/models/m/unload"
    with Server(tmp_path / "models") as server:
        assert server.call(unload, "")[0] == 403
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            server.method("RepositoryModelUnload", wire().Health)(wire().ControlRequest(model_name="m"))

    with Server(tmp_path / "models", "--allow-loading", *QUICK) as server:
        load = server.method("RepositoryModelLoad", wire().Health)
        assert server.call(unload, "", {"Origin": "http://localhost"})[0] == 403
        assert server.call(unload, "")[0] == 200
        save(DOUBLE, "models/later/1/model.onnx")
        wait_until(lambda: version_of(server, "later"))
        assert server.infer("m")[0] == 404
        assert server.call("/v2/repository/models/m/load", {"parameters": {"config": "{}"}})[0] == 400
        load(wire().ControlRequest(model_name="m"))
        assert server.y("m") == [2, 4]
        for name in ["../outside", str(outside), "..", ".", "m/../../outside", "m\0"]:
            with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
                load(wire().ControlRequest(model_name=name))
        assert server.call("/v2/repository/models/..%2Foutside/load", "")[0] == 404


@pytest.mark.parametrize(("operator", "merges"), [("Neg(x)", True), ("CumSum(x, zero)", False)])
def test_requests_merge_only_where_rows_are_independent(save, operator, merges):
    model = save(f"g (float[N, 2] x) => (float[N, 2] y) <int64 zero = {{0}}> {{ y = {operator} }}")
    with Server(model) as server:

        def send_a_burst():
            connections = [server.socket() for _ in range(64)]
            for value, connection in enumerate(connections, 1):
                connection.sendall(http_bytes("model", json_request([value, 1] * 500, [500, 2])))
            for value, connection in enumerate(connections, 1):
                with connection:
                    assert abs(read_response(connection)[1]["outputs"][0]["data"][0]) == value
            return server.metric("jumar_merged_requests_total", model="model") > 0

        if merges:
            wait_until(send_a_burst)
        else:
            assert not send_a_burst()


def test_sigterm_drains(save):
    with Server(save(DOUBLE)) as server, server.socket() as idle, server.socket() as slow:
        request = http_bytes("model", json_request())
        slow.sendall(request[:-5])
        wait_until(lambda: server.metric("jumar_buffered_bytes") > 0)
        hold = threading.Event()

        def requests():
            yield grpc_request("model")
            hold.wait()

        stream = server.method("ModelStreamInfer", wire().StreamResponse, stream=True)(requests())
        try:
            assert floats(next(stream).infer_response) == [2, 4]
            server.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                next(stream)
        finally:
            hold.set()
        with pytest.raises(ConnectionRefusedError):
            server.socket()
        slow.sendall(request[-5:])
        assert read_response(slow)[1]["outputs"][0]["data"] == [2, 4]
        slow.close()
        assert server.process.wait(60) == 0
        assert [line["level"] for line in server.log() if line["level"] != "info"] == []
