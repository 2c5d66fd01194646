"""The system refuses to start threads, at each point in turn."""

import os
import signal
import subprocess

import pytest
from helpers import AFFINE, BUILD, cli, cli_json

LIMITS = range(7)


def limited_to(threads):
    return os.environ | {"LD_PRELOAD": str(BUILD / "lib/libtest_thread_limit.so"), "THREAD_LIMIT": str(threads)}


@pytest.mark.parametrize("threads", LIMITS)
def test_results_are_the_same(save, threads):
    model = save("g (float[256, 256] x) => (p, y) { p = MatMul(x, x) i = NonZero(p) y = Neg(i) }")
    for device in ["sim", "sim:910b2"]:
        run = ["run", model, "--threads", 4, "--device", device]
        assert cli_json(*run, env=limited_to(threads)) == cli_json(*run)


@pytest.mark.parametrize("threads", LIMITS)
def test_requests_in_flight_all_end(save, threads):
    report = cli_json(
        "bench", save(AFFINE), "--threads", 4, "--inflight", 8, "--seconds", 0.01, env=limited_to(threads)
    )
    assert report["requests"] >= 1


@pytest.mark.parametrize("threads", LIMITS)
def test_a_node_serves_or_says_why_not(save, tmp_path, monkeypatch, threads):
    monkeypatch.setenv("JUMAR_CREDENTIALS", str(tmp_path / "credentials"))
    command = [BUILD / "bin/jumar", "node", "--listen", "127.0.0.1:0", "--threads", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=limited_to(threads), **pipes) as node:
        try:
            line = node.stdout.readline()
            if threads < 2:  # A node needs one thread for its network, and one for everything else.
                assert node.wait(60) == 1
                assert "cannot start" in node.stderr.read()
                return
            cli("run", save(AFFINE), "--nodes", line.split()[-1])
            node.send_signal(signal.SIGTERM)
            assert node.wait(60) == 0
        finally:
            node.kill()
