"""Real node processes on loopback."""

import contextlib
import os
import random
import re
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import AFFINE, BUILD, ENDLESS, ROOT, cli, cli_json, execute, parse

import jumar

IDENTITY = "g (float[N] x) => (float[N] y) { y = Identity(x) }"


class Node:
    def __init__(self, *arguments, listen="127.0.0.1:0"):
        command = [BUILD / "bin/jumar", "node", "--listen", listen, "--threads", "1", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        line = self.process.stdout.readline()
        assert line.startswith("listening on 127.0.0.1:")
        self.address = line.split()[-1]

    def connect(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, int(port)), timeout=20)

    def devices(self):
        return cli_json("devices", "--nodes", self.address)["devices"]


@pytest.fixture(autouse=True)
def credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("JUMAR_CREDENTIALS", str(tmp_path / "credentials"))
    return tmp_path / "credentials"


@pytest.fixture
def start():
    nodes = []

    def start_node(*arguments, **options):
        nodes.append(Node(*arguments, **options))
        return nodes[-1]

    yield start_node
    for node in nodes:
        node.process.kill()
        node.process.communicate()


def addresses(*nodes):
    return ",".join(node.address for node in nodes)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def layers(count, width):
    steps = " ".join(f"p{i} = MatMul(v{i}, w{i}) v{i + 1} = Tanh(p{i})" for i in range(count))
    model = parse(f"g (float[N, {width}] v0) => (float[N, {width}] v{count}) {{ {steps} }}")
    generator = np.random.default_rng(0)
    for i in range(count):
        weights = generator.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    return model


def as_case(save, tmp_path, model, *options):
    """A test directory whose expected outputs are a local run's."""
    path = save(model, "case/model.onnx")
    x = np.random.default_rng(1).standard_normal((4, model.graph.initializer[0].dims[0]), np.float32)
    np.save(tmp_path / "x.npy", x)
    cli("run", path, "-i", f"v0={tmp_path}/x.npy", "-o", tmp_path, *options)
    data = path.parent / "test_data_set_0"
    data.mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(x), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(np.load(tmp_path / "output_0.npy")), data / "output_0.pb")
    return path.parent


def bench(case, *options):
    command = [
        BUILD / "bin/jumar",
        "bench",
        case / "model.onnx",
        "--data",
        case / "test_data_set_0",
        "--json",
        *options,
    ]
    return subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("distribute", ["replicate", "pipeline"])
def test_the_regression_cases_pass_on_nodes(start, distribute):
    report = cli_json("check", ROOT / "tests/cases", "--nodes", addresses(start(), start()), "--distribute", distribute)
    assert report["passed"] >= 12
    assert report["failed"] == 0


@pytest.mark.parametrize("size", [0, 5, 1 << 28])
def test_tensors_arrive_bit_for_bit(start, save, tmp_path, size):
    bits = np.arange(size, dtype=np.uint32) * np.uint32(2654435761)
    bits[:5] = [0x7FC00001, 0xFFA00000, 0x7F800000, 0xFF800000, 0x80000000][:size]
    np.save(tmp_path / "x.npy", bits.view(np.float32))
    cli("run", save(IDENTITY), "-i", f"x={tmp_path}/x.npy", "-o", tmp_path, "--nodes", start().address)
    result = np.load(tmp_path / "output_0.npy", mmap_mode="r" if size else None)
    assert np.array_equal(result.view(np.uint32), bits)
    for name in ["x.npy", "output_0.npy"]:
        (tmp_path / name).unlink()


@pytest.mark.parametrize("distribute", ["replicate", "pipeline"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_node_that_stops_under_load_loses_no_request(start, save, stop, distribute):
    path = save(layers(4, 128))
    inputs = np.random.default_rng(2).standard_normal((400, 1, 128), np.float32)
    expected = jumar.InferenceSession(path).run(None, {"v0": inputs[:, 0]})[0]
    doomed, other = start(), start()
    with jumar.InferenceSession(path, nodes=[doomed.address, other.address], distribute=distribute) as session:

        def run(index):
            if index == 200:
                doomed.process.send_signal(stop)
            return session.run(None, {"v0": inputs[index]})[0][0]

        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(run, range(len(inputs))))
        np.testing.assert_allclose(results, expected, rtol=1e-3, atol=1e-5)
        if stop == signal.SIGTERM:
            assert doomed.process.wait(30) == 0


def test_a_classifiers_maps_come_back_from_a_node(start, save):
    model = "g (float[N, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(x) }"
    with jumar.InferenceSession(save(model), nodes=[start().address]) as session:
        assert session.run(None, {"x": [[1, 2], [3, 4]]}) == [[{7: 1, 9: 2}, {7: 3, 9: 4}]]


def test_a_node_that_returns_rejoins(start, save):
    node = start()
    x = np.ones(3, np.float32)
    with jumar.InferenceSession(save(IDENTITY), nodes=[node.address]) as session:
        node.process.kill()
        node.process.wait()
        with pytest.raises(jumar.Error, match=node.address):
            session.run(None, {"x": x})
        start(listen=node.address)
        assert np.array_equal(session.run(None, {"x": x})[0], x)


def test_a_node_frees_what_a_vanished_client_held(start, save):
    node = start()
    client = subprocess.Popen([BUILD / "bin/jumar", "run", save(ENDLESS), "--nodes", node.address])
    try:
        eventually(lambda: node.devices()[0]["requests"] == 1)
        client.send_signal(signal.SIGSTOP)
        eventually(lambda: node.devices()[0]["requests"] == 0 and node.devices()[0]["used_bytes"] == 0)
    finally:
        client.kill()
        client.wait()


def test_two_clients_share_three_nodes_of_two_devices(start, save, tmp_path):
    case = as_case(save, tmp_path, layers(6, 128))
    nodes = [start("--device", "sim,sim") for _ in range(3)]
    clients = [
        bench(case, "--nodes", addresses(*nodes), "--distribute", mode, "--inflight", 12, "--seconds", 3)
        for mode in ["replicate", "pipeline"]
    ]
    used = set()
    while any(client.poll() is None for client in clients):
        devices = cli_json("devices", "--nodes", addresses(*nodes))["devices"]
        used |= {index for index, device in enumerate(devices) if device["used_bytes"] > 0}
    assert len(used) == 6
    for client in clients:
        client.communicate(timeout=60)
        assert client.returncode == 0


def test_a_model_runs_on_two_nodes_that_each_hold_60_percent(start, save, tmp_path):
    case = as_case(save, tmp_path, layers(10, 512))
    limit = int(0.6 * (case / "model.onnx").stat().st_size)
    small = [start("--device-memory", limit) for _ in range(2)]
    assert cli_json("check", case, "--nodes", addresses(*small))["passed"] == 1
    assert "cannot be cut to fit" in cli("run", case / "model.onnx", "--nodes", small[0].address, status=1).stderr


def test_credentials_are_private_and_can_be_issued(start, save, credentials, tmp_path):
    node = start()
    assert [path for path in [credentials, *credentials.iterdir()] if path.stat().st_mode & 0o077] == []
    cli("credentials", tmp_path / "issued")
    assert not (tmp_path / "issued/authority.key").exists()
    cli("run", save(AFFINE), "--nodes", node.address, "--credentials", tmp_path / "issued")
    assert "not an empty folder" in cli("credentials", tmp_path / "issued", status=1).stderr
    for path in [tmp_path / "issued", tmp_path / "issued/member.key"]:
        os.chmod(path, 0o755)
    refusal = cli("run", save(AFFINE), "--nodes", node.address, "--credentials", tmp_path / "issued", status=1)
    assert "other users can read" in refusal.stderr


def test_one_certificate_is_revoked_and_the_rest_carry_on(start, save, credentials, tmp_path):
    path = save(IDENTITY)
    feed = {"x": np.ones(3, np.float32)}
    for name in ["node", "kept", "lost"]:
        cli("credentials", tmp_path / name)
    node = start("--credentials", tmp_path / "node")
    kept, lost = (
        jumar.InferenceSession(path, nodes=[node.address], credentials=tmp_path / name) for name in ["kept", "lost"]
    )
    with kept, lost:
        lost.run(None, feed)
        listed = cli_json("credentials", "--revoke", credentials / "issued/lost.crt")["revocation_list"]
        shutil.copy(listed, tmp_path / "node")
        with pytest.raises(jumar.Error, match="this process's certificate was revoked"):
            eventually(lambda: not lost.run(None, feed))
        assert np.array_equal(kept.run(None, feed)[0], feed["x"])
        assert kept.counters()["retried"] == 0
    cli("run", path, "--nodes", node.address, "--credentials", tmp_path / "kept")

    # A client refuses a revoked node too, and new credentials come with the list, which has kept its first entry.
    cli("credentials", "--revoke", tmp_path / "node")
    cli("credentials", tmp_path / "later")
    for revoked in [node, start("--credentials", tmp_path / "lost")]:
        refusal = cli("run", path, "--nodes", revoked.address, "--credentials", tmp_path / "later", status=1)
        assert "its certificate was revoked" in refusal.stderr


def make_credentials_as_the_first_release_did(folder):
    """An authority and a member, each with a P-256 key and no extension but its role."""
    folder.mkdir(0o700)
    by_authority = ["-CA", "authority.crt", "-CAkey", "authority.key"]
    for name, is_authority, signer in [("authority", "TRUE", []), ("member", "FALSE", by_authority)]:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        extensions = [f"basicConstraints=critical,CA:{is_authority}", "subjectKeyIdentifier=none"]
        extensions.append("authorityKeyIdentifier=none")
        fields = ["-subj", f"/CN=Jumar {name}", *(word for each in extensions for word in ("-addext", each))]
        execute(
            "openssl", "req", "-x509", "-config", os.devnull, *key, *fields, *signer, "-out", f"{name}.crt", cwd=folder
        )


def test_credentials_of_the_first_release_run_issue_and_are_revoked(start, save, credentials, tmp_path):
    make_credentials_as_the_first_release_did(credentials)
    old = shutil.copytree(credentials, tmp_path / "old", ignore=shutil.ignore_patterns("authority.key"))
    cli("credentials", tmp_path / "new")
    node = start("--credentials", tmp_path / "new")
    cli("run", save(AFFINE), "--nodes", node.address, "--credentials", old)

    shutil.copy(cli_json("credentials", "--revoke", old)["revocation_list"], tmp_path / "new")
    assert "was revoked" in cli("run", save(AFFINE), "--nodes", node.address, "--credentials", old, status=1).stderr
    cli("run", save(AFFINE), "--nodes", node.address, "--credentials", tmp_path / "new")


def test_a_wrong_revocation_is_refused(save, credentials, tmp_path):
    cli("credentials", tmp_path / "own")
    cli("credentials", tmp_path / "foreign", "--credentials", tmp_path / "other")
    for wrong in [tmp_path / "foreign", credentials / "authority.crt"]:
        assert "was not issued by" in cli("credentials", "--revoke", wrong, status=1).stderr
    cli("credentials", "--revoke", tmp_path / "foreign", "--credentials", tmp_path / "other")
    shutil.copy(tmp_path / "other/revoked.crl", credentials)
    assert "another authority" in cli("node", "--listen", "127.0.0.1:0", status=1).stderr


def test_a_silent_caller_is_dropped_and_costs_no_core(start):
    node = start()
    before = cpu_seconds(node.process)
    assert all_that_comes(node.connect(), b"") == b""
    assert cpu_seconds(node.process) - before < 1


def test_a_client_leaves_a_frozen_node_behind(start, save):
    node = start()
    with jumar.InferenceSession(save(IDENTITY), nodes=[node.address]) as session:
        session.run(None, {"x": np.ones(1, np.float32)})
        node.process.send_signal(signal.SIGSTOP)
        with pytest.raises(jumar.Error, match="it does not answer"):
            session.run(None, {"x": np.ones(1 << 23, np.float32)})
        node.process.send_signal(signal.SIGCONT)
        eventually(lambda: node.devices()[0]["available"])
        assert session.run(None, {"x": np.ones(1, np.float32)})[0] == 1


def test_a_node_in_a_long_kernel_stays_alive(start, save):
    with jumar.InferenceSession(save(ENDLESS), nodes=[start().address]) as session:
        with pytest.raises(jumar.Error) as ended:
            session.run(None, {"x": np.ones(2, np.float32)}, timeout=3.5)
        assert (ended.value.code, session.counters()["retried"]) == ("deadline_exceeded", 0)


def secure(node, folder=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    if folder:
        context.load_cert_chain(folder / "member.crt", folder / "member.key")
    return context.wrap_socket(node.connect())


def all_that_comes(connection, sent):
    received = b""
    with connection, contextlib.suppress(ssl.SSLError, ConnectionError):
        connection.sendall(sent)
        while part := connection.recv(4096):
            received += part
    return received


def basp_header(payload_bytes):
    """The header of a client's handshake in CAF's actor protocol."""
    return struct.pack(">B3xIQQQ", 1, payload_bytes, 0, 0, 0)


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def test_strangers_and_garbage_are_refused_while_the_node_serves(start, save, credentials, tmp_path):
    case = as_case(save, tmp_path, layers(2, 64))
    node = start()
    client = bench(case, "--nodes", node.address, "--inflight", 2, "--seconds", 3)
    stalled = node.connect()
    greeting = basp_header(0)

    stranger = cli("run", case / "model.onnx", "--nodes", node.address, "--credentials", tmp_path / "other", status=1)
    assert "credentials from one authority" in stranger.stderr
    assert all_that_comes(secure(node), greeting) == b""
    assert all_that_comes(secure(node, tmp_path / "other"), greeting) == b""
    assert b"caf" not in all_that_comes(node.connect(), random.Random(0).randbytes(4096))
    assert b"caf" in all_that_comes(secure(node, credentials), b"")
    all_that_comes(secure(node, credentials), basp_header(1 << 31))
    all_that_comes(secure(node, credentials), basp_header(13) + b"not a message")
    assert int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[1]) < 1 << 20
    assert all_that_comes(stalled, b"") == b""

    client.communicate(timeout=60)
    assert client.returncode == 0
    assert cli_json("check", case, "--nodes", node.address)["passed"] == 1


@pytest.mark.parametrize("answer", [b"a short greeting", b"a greeting that is longer than a header of CAF's"])
def test_a_node_of_another_protocol_is_named_as_such(credentials, tmp_path, answer):
    cli("credentials", tmp_path / "node")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(credentials / "member.crt", credentials / "member.key")
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(20)
        pool.submit(lambda: all_that_comes(context.wrap_socket(listener.accept()[0], server_side=True), answer))
        [device] = cli_json("devices", "--nodes", f"127.0.0.1:{listener.getsockname()[1]}")["devices"]
    assert "the same version" in device["reason"]


def test_an_absent_node_is_named(start, save):
    node = start()
    node.process.kill()
    node.process.wait()
    assert [(device["available"], device["reason"]) for device in node.devices()] == [(False, "Connection refused")]
    assert node.address in cli("run", save(AFFINE), "--nodes", node.address, status=1).stderr
    assert "HOST:PORT" in cli("run", save(AFFINE), "--nodes", "no-port", status=1).stderr
