"""Who may call `jumar serve`, and what it does with clients that are too many, too large, too slow or gone."""

import http.client
import json
import os
import ssl
import threading

import grpc
import pytest
from helpers import ENDLESS, cli, execute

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
    wait_until,
    wire,
)

POST = b"POST /v2/models/model/infer HTTP/1.1\r\n"
# It runs for as many trips as x[0] says.
COUNTED = """g (float[2] x) => (float[2] y) <bool go = {1}, int64 zero = {0}> {
    first = Gather(x, zero) trips = Cast<to = 7>(first)
    y = Loop(trips, go, x) <body = body (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c) w = Neg(v)
    }>
}"""


def in_flight(server, model="model"):
    return server.metric("jumar_requests_in_flight", model=model)


@pytest.mark.parametrize("flag", ["--http", "--grpc"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0"])
def test_an_open_address_is_refused(tmp_path, flag, host):
    """The device does not exist, so that the server would stop before listening even if it took the address."""
    command = ["serve", tmp_path, flag, f"{host}:0", "--device", "absent"]
    assert "--no-authentication" in cli(*command, status=1).stderr
    (tmp_path / "keys").write_text("secret")
    for permission in [["--no-authentication"], ["--api-key-file", tmp_path / "keys"]]:
        assert "absent" in cli(*command, *permission, status=1).stderr.splitlines()[-1]


def test_api_keys(save, tmp_path):
    (tmp_path / "keys").write_text("old\r\n\n new \n")
    with Server(save(DOUBLE), "--api-key-file", tmp_path / "keys", "--verbose") as server:
        assert server.call("/v2/health/ready")[0] == 200
        assert server.method("ServerLive", wire().Health)(wire().Health()).is_good
        for path in ["/v2", "/metrics", "/v2/models/model/ready"]:
            assert server.call(path)[0] == 401
        for header in ["", "Bearer ", "Bearer ne", "Bearer newer", "Basic new", "new"]:
            assert server.infer("model", headers={"Authorization": header})[0] == 401
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                server.grpc_infer(grpc_request("model"), metadata=[("authorization", header)])
        for header in ["Bearer old", "bearer new"]:
            assert server.infer("model", headers={"Authorization": header})[0] == 200
            assert floats(server.grpc_infer(grpc_request("model"), metadata=[("authorization", header)])) == [2, 4]
        assert "newer" not in server.log_file.read_text()

    with Server(save(DOUBLE), env=os.environ | {"JUMAR_API_KEY": "secret"}) as server:
        assert server.infer("model")[0] == 401
        assert server.infer("model", headers={"Authorization": "Bearer secret"})[0] == 200
    empty = os.environ | {"JUMAR_API_KEY": ""}
    assert "no API key" in cli("serve", tmp_path, "--http", "127.0.0.1:0", env=empty, status=1).stderr


def test_a_key_file_as_people_save_it(save, tmp_path):
    (tmp_path / "keys").write_text("first\r\n# production keys\r\nsecond  # the café's\r\n", "utf-8-sig")
    with Server(save(DOUBLE), "--api-key-file", tmp_path / "keys") as server:
        for key, status in [("first", 200), ("second", 200), ("# production keys", 401), ("#", 401)]:
            assert server.infer("model", headers={"Authorization": f"Bearer {key}"})[0] == status
    for text, encoding, cause in [("first\n", "utf-16", "line 1: an API key"), ("# none\n", "ascii", "no API key")]:
        (tmp_path / "keys").write_text(text, encoding)
        flags = ["--http", "127.0.0.1:0", "--api-key-file", tmp_path / "keys"]
        assert cause in cli("serve", tmp_path, *flags, status=1).stderr


def test_a_web_page_needs_a_key_or_leave(save):
    headers = {"Origin": "http://localhost", "Authorization": "Bearer secret"}
    for flags, variables, status in [
        ([], {}, 403),
        (["--no-authentication"], {}, 200),
        ([], {"JUMAR_API_KEY": "secret"}, 200),
    ]:
        with Server(save(DOUBLE), *flags, env=os.environ | variables) as server:
            assert server.infer("model", headers=headers)[0] == status


@pytest.mark.parametrize("flag", ["--idle-timeout=0", "--transfer-timeout=0", "--sequence-timeout=0", "--poll=nan"])
def test_a_time_that_cannot_work_is_refused(tmp_path, flag):
    assert "seconds" in cli("serve", tmp_path / "absent", "--http", "127.0.0.1:0", flag, status=2).stderr


def test_client_certificates(save, tmp_path):
    for name in ["server", "client", "stranger"]:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        execute("openssl", "req", "-x509", *key, *subject, "-out", f"{name}.pem", cwd=tmp_path)

    def over_http(name):
        context = ssl.create_default_context(cafile=tmp_path / "server.pem")
        if name:
            context.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
        connection = http.client.HTTPSConnection("127.0.0.1", server.http_port, context=context, timeout=60)
        connection.request("POST", "/v2/models/model/infer", json.dumps(json_request([1] * 200000, [100000, 2])))
        return json.load(connection.getresponse())["outputs"][0]["data"]

    def over_grpc(name):
        files = ["server.pem", *([f"{name}.key", f"{name}.pem"] if name else [])]
        credentials = grpc.ssl_channel_credentials(*[(tmp_path / file).read_bytes() for file in files])
        server.channel.close()
        server.channel = grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", credentials)
        return floats(server.grpc_infer(grpc_request("model")))

    flags = ["--tls-cert", "server.pem", "--tls-key", "server.key", "--tls-client-ca", "client.pem"]
    with Server(save(DOUBLE), *flags, cwd=tmp_path) as server:
        assert over_http("client") == [2] * 200000
        assert over_grpc("client") == [2, 4]
        for name in ["stranger", None]:
            with pytest.raises(OSError):
                over_http(name)
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                over_grpc(name)


def test_a_request_past_a_limit_is_refused_before_it_has_arrived(save):
    chunked = POST + b"Transfer-Encoding: chunked\r\n\r\n"
    cases = [
        (POST + b"Content-Length: 100001\r\n\r\n", 413),
        (chunked + b"186a1\r\n", 413),
        (POST + b"Long: " + b"a" * 17000, 431),
        (POST + b"Many: a\r\n" * 2000, 431),
        (chunked + b"1;" + b"a" * 17000, 400),
        (chunked + b"0\r\n" + b"Trailer: a\r\n" * 2000, 431),
        (POST + b"Content-Encoding: gzip\r\nContent-Length: 9\r\n\r\n", 415),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
    ]
    with Server(save(DOUBLE), "--max-body", "100kB") as server:
        for sent, status in cases:
            with server.socket() as connection:
                connection.sendall(sent)
                assert read_response(connection)[0] == status, sent[:80]
        assert server.infer("model", " " * 20_000_000)[0] == 413
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            server.grpc_infer(grpc_request("model", [0] * 30000, [15000, 2]))
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            server.grpc_infer(grpc_request("model"), metadata=[("long", "a" * 17000)])
        assert server.y("model") == [2, 4]


def test_bodies_share_one_budget(save):
    with Server(save(DOUBLE), "--max-buffered", "100kB") as server:
        with server.socket() as hog:
            hog.sendall(POST + b"Content-Length: 100000\r\n\r\n" + b" " * 90000)
            wait_until(lambda: server.metric("jumar_buffered_bytes") == 90000)
            assert server.infer("model", json_request([0] * 8000, [4000, 2]))[0] == 429
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                server.grpc_infer(grpc_request("model", [0] * 8000, [4000, 2]))
            assert server.y("model") == [2, 4]
        wait_until(lambda: server.metric("jumar_buffered_bytes") == 0)


def test_connections_are_limited(save):
    with Server(save(DOUBLE), "--max-connections", 2) as server:
        with server.socket(), server.socket():
            assert server.infer("model")[0] == 503
            assert server.call("/v2/health/live")[0] == 200
            with server.socket() as silent:
                assert read_response(silent)[0] == 503
        wait_until(lambda: server.infer("model")[0] == 200)


def test_slow_clients_are_dropped(save):
    grow = "g (float[1, 2] x) => (y) <int64[2] shape = {8000000, 2}> { y = Expand(x, shape) }"
    server = Server(save(grow), "--idle-timeout", 1, "--transfer-timeout", 1)
    with server, server.socket() as idle, server.socket() as sender, server.socket() as reader:
        sender.sendall(POST)
        reader.sendall(http_bytes("model", json_request(binary_data_output=True)))
        done = threading.Event()
        silent = server.method("ModelInfer", wire().InferResponse, stream=True)(iter(done.wait, True))
        try:
            assert idle.recv(1) == b""
            assert read_response(sender)[0] == 408
            with pytest.raises(grpc.RpcError, match="CANCELLED"):
                next(silent)
        finally:
            done.set()
        wait_until(lambda: server.metric("jumar_requests_total", model="model", status="ok") == 1)
        wait_until(lambda: server.metric("jumar_buffered_bytes") == 0)


def test_sequences_are_limited_and_expire(save, tmp_path):
    (tmp_path / "options.yaml").write_text(RUNNING_SUM_OPTIONS)
    start = json_request(sequence_id=2, sequence_start=True)
    with Server(save(RUNNING_SUM), "--options", tmp_path / "options.yaml", "--max-sequences", 1) as server:
        server.y("model", sequence_id=1, sequence_start=True)
        assert server.infer("model", start)[0] == 429
        server.y("model", sequence_id=1, sequence_end=True)
        assert server.infer("model", start)[0] == 200
    with Server(tmp_path, "--name", "model", "--sequence-timeout", 0.01) as server:
        assert server.infer("model", start)[0] == 200
        wait_until(lambda: server.metric("jumar_open_sequences") == 0)
        assert server.infer("model", json_request(sequence_id=2))[0] == 400


def test_deadlines_a_full_queue_and_clients_that_leave(save):
    with Server(save(ENDLESS), "--set", "max_queued=2") as server:
        assert server.infer("model", json_request(shape=[2], timeout=1000))[0] == 504
        for options, timeout in [({"timeout": 1000}, 60), ({}, 0.1)]:
            with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
                server.grpc_infer(grpc_request("model", shape=[2], **options), timeout)
        wait_until(lambda: in_flight(server) == 0)

        call = server.method("ModelInfer", wire().InferResponse).future(grpc_request("model", shape=[2]))
        with server.socket() as connection:
            connection.sendall(http_bytes("model", json_request(shape=[2])))
            wait_until(lambda: in_flight(server) == 2)
            assert server.infer("model", json_request(shape=[2]))[0] == 429
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                server.grpc_infer(grpc_request("model", shape=[2]))
        wait_until(lambda: in_flight(server) == 1)
        call.cancel()
        wait_until(lambda: in_flight(server) == 0)


def test_a_request_fails_if_it_waited_behind_a_start_that_failed(save, tmp_path):
    model = COUNTED.replace("x) => (float[2] y)", "x, float[2] sum) => (float[2] y, float[2] next)")
    save(model.replace("first =", "next = Add(sum, x) first ="), "m/1/model.onnx")
    (tmp_path / "m/options.yaml").write_text(RUNNING_SUM_OPTIONS)
    with Server(tmp_path) as server, server.socket() as later:
        with server.socket() as first:
            first.sendall(http_bytes("m", json_request([1e15, 0], [2], sequence_id=1, sequence_start=True)))
            wait_until(lambda: in_flight(server, "m") == 1)
            later.sendall(http_bytes("m", json_request([1, 0], [2], sequence_id=1)))
            wait_until(lambda: in_flight(server, "m") == 2)
        assert "its sequence_start failed" in str(read_response(later))


def test_a_long_request_after_quick_ones_holds_up_nobody(save):
    """A lone client's quick requests run on the thread that serves the sockets."""
    with Server(save(COUNTED)) as server:
        with server.socket() as connection:
            for trips in [2] * 50 + [20000] + [2] * 50:
                connection.sendall(http_bytes("model", json_request([trips, 1], [2])))
                assert read_response(connection)[1]["outputs"][0]["data"] == [trips, 1]
            connection.sendall(http_bytes("model", json_request([1e15, 1], [2])))
            wait_until(lambda: in_flight(server) == 1)
        wait_until(lambda: in_flight(server) == 0)


def test_priority_one_goes_first(save):
    """Each of these requests runs until it is cancelled, but for the one that should go first."""
    with Server(save(COUNTED), "--set", "max_in_flight=1") as server:
        infer = server.method("ModelInfer", wire().InferResponse).future
        calls = []
        for trips, priority in [(1e15, 0), (1e15, 0), (1e15, 2), (2, 1)]:
            calls.append(infer(grpc_request("model", [trips, 0], [2], priority=priority)))
            wait_until(lambda: in_flight(server) == len(calls))
        calls[0].cancel()
        assert floats(calls[-1].result(60)) == [2, 0]


def test_a_drain_has_a_time_limit(save):
    with Server(save(ENDLESS), "--drain-timeout", 0.1) as server, server.socket() as connection:
        connection.sendall(http_bytes("model", json_request(shape=[2])))
        wait_until(lambda: in_flight(server) == 1)
        server.process.terminate()
        assert server.process.wait(60) == 0
