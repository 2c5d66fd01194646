"""What the command line tells a user of a card, on the stand-in for CANN."""

import json
import os

import pytest
from helpers import BUILD, cli, cli_json

ON_THE_HOST = "g (double[256, 256] x) => (y) { [product] p = MatMul(x, x) y = Neg(p) }"


@pytest.fixture
def card(tmp_path):
    return {**os.environ, "JUMAR_CANN_PATH": str(BUILD / "cann/9/lib64"), "XDG_CACHE_HOME": str(tmp_path / "cache")}


def test_the_self_test_reports_a_bad_operator_and_later_runs_avoid_it(card, save, tmp_path):
    report = tmp_path / "report.json"
    flags = ["devices", "--self-test", "--device", "ascend:0", "--report", report]
    result = cli(*flags, env={**card, "STANDIN_SPOILED": "Erf"}, status=1)
    assert "aclnnErf(float32) disagrees" in result.stdout
    (device,) = json.loads(report.read_text())["devices"]
    assert device["chip"] == "Ascend910B2"
    bad = {check["call"].split("(")[0] for check in device["checks"] if check["outcome"] in ("fails", "disagrees")}
    assert bad == {"aclnnErf"}

    model = save("g (float[4] x) => (y) { y = Erf(x) }")
    assert "aclnnErf(float32) gives wrong values" in cli("run", model, "--device", "ascend", env=card).stderr
    cli(*flags, env=card)
    assert "aclnnErf" not in cli("run", model, "--device", "ascend", env=card).stderr


def test_run_warns_once_of_heavy_work_on_the_host(save):
    def warnings(graph, device):
        return [line for line in cli("run", save(graph), "--device", device).stderr.splitlines() if "warning" in line]

    (warning,) = warnings(ON_THE_HOST, "sim:910b2")
    assert "falls back to the host" in warning and "product" in warning
    assert not warnings(ON_THE_HOST, "cpu")
    assert not warnings(ON_THE_HOST.replace("256", "4"), "sim:910b2")


def test_explain_ends_with_the_fallbacks_and_their_cost(save):
    model = save(ON_THE_HOST)
    tasks = cli_json("explain", model, "--device", "sim:910b2")["slices"][0]["tasks"]
    product = next(task for task in tasks if task["nodes"] == ["product"])
    summary = cli("explain", model, "--device", "sim:910b2").stdout.split("fall-backs to the host: ")[1]
    assert f"{product['duration_us']:.1f} us  1 task, first for product" in summary


def test_explain_shortens_a_long_list_of_guards(save):
    inputs = ", ".join(f"float[N{i}] x{i}" for i in range(12))
    model = save(f"g ({inputs}) => (y) {{ y = Sum({', '.join(f'x{i}' for i in range(12))}) }}")
    flags = [f"--dim=N{i}=5" for i in range(12)]
    guards = cli_json("explain", model, *flags)["slices"][0]["guards"]
    assert f"and {len(guards) - 8} other guards" in cli("explain", model, *flags).stdout
