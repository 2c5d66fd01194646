import json
import os
import subprocess

import numpy as np
import pytest
from helpers import AFFINE, BUILD, cli, cli_json, parse


def test_demo_shows_two_slices_and_an_event():
    plan = cli_json("demo", "--strict")
    assert len(plan["slices"]) == 2
    assert len({task["stream"] for task in plan["slices"][0]["tasks"]}) > 1
    assert plan["slices"][0]["events"]
    rows, scores = plan["outputs"]
    assert 0 < rows["shape"][0] < 256
    assert scores["mean"] * scores["shape"][0] == pytest.approx(1)
    assert "slice 1:" in cli("demo").stdout


def test_run_reads_and_writes_numpy_files(save, tmp_path):
    x, b = np.arange(-3, 3, dtype=np.float32).reshape(2, 3), np.float32([1, 0, -1])
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    np.savez(tmp_path / "rest.npz", b=b)
    result = cli("run", "-i", f"x={tmp_path}/x.npy", "-i", tmp_path / "rest.npz", save(AFFINE), "-o", tmp_path / "out")
    assert "generated" not in result.stderr
    assert "y: float32[2,3]\n  [-2, -2, -2, 1, 1, 1]" in result.stdout
    np.testing.assert_array_equal(np.load(tmp_path / "out/output_1.npy"), np.maximum(x + b, 0))


def test_generated_inputs_follow_the_seed_and_the_sizes(save):
    model = save(AFFINE)
    assert "generated from seed 0: x float32[1,3], b float32[3]" in cli("run", model).stderr
    first = cli_json("run", model, "--dim", "N=5", "--seed", 7)
    assert first["outputs"][0]["shape"] == [5, 3]
    assert first == cli_json("run", model, "--shape", "x=5x3", "--seed", 7)
    assert first != cli_json("run", model, "--dim", "N=5", "--seed", 8)


@pytest.mark.parametrize(
    "element",
    ["float16", "bfloat16", "double", "bool", "int8", "uint64", "int4", "float8e4m3fn", "string", "complex64"],
)
def test_any_type_is_generated(save, element):
    [output] = cli_json("run", save(f"g ({element}[99] x) => ({element}[99] y) {{ y = Identity(x) }}"))["outputs"]
    assert output["nans"] == 0
    assert len(set(output["first"])) > 1


def test_bad_input_gives_one_clear_message(save, tmp_path):
    model = save(AFFINE)
    (tmp_path / "text.onnx").write_text("not a model")
    np.save(tmp_path / "double.npy", np.zeros((1, 3)))
    for arguments, words in [
        ([tmp_path / "missing.onnx"], ["missing.onnx"]),
        ([tmp_path / "text.onnx"], ["text.onnx", "ONNX"]),
        ([save("g (float x) => (float y) { [odd] y = com.example.Odd(x) }", "odd.onnx")], ["Odd", "odd"]),
        ([model, "-i", f"X={tmp_path}/double.npy"], ["no input 'X'", "x float32[N,3], b float32[3]"]),
        ([model, "-i", f"x={tmp_path}/double.npy"], ["'x'", "float64", "float32"]),
        ([model, "-i", f"x={tmp_path}/missing.npy"], ["missing.npy"]),
        ([model, "--shape", "x=2x4"], ["'x'", "[2,4]"]),
        ([model, "--dim", "M=2"], ["'M'", '"N"']),
        ([model, "--device", "gpu"], ["gpu"]),
    ]:
        result = cli("run", *arguments, status=1)
        assert result.stdout == ""
        assert result.stderr.count("jumar: ") == 1
        assert all(word in result.stderr for word in words), result.stderr
        assert cli_json("run", *arguments, status=1)["error"]["message"] in result.stderr


@pytest.mark.parametrize(
    "flags", [["--bogus"], ["--shape", "x=2xq"], ["--dim", "N"], ["--precision", "fp8"], ["--set", "bogus=1"]]
)
def test_wrong_usage_exits_with_two(save, flags):
    cli("run", save(AFFINE), *flags, status=2)


def test_every_command_has_examples():
    cli(status=2)
    for command in ["demo", "run", "check", "bench", "compile", "explain", "diff", "devices"]:
        assert f"Examples:\n  jumar {command}" in cli(command, "--help").stdout


def test_a_name_cannot_steer_the_terminal(save):
    model = parse("g (float x) => (float y) { y = Relu(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "\x1b[2Jy"
    assert cli("run", save(model)).stdout.startswith("\\x1b[2Jy: ")


@pytest.mark.parametrize("flags", [[], ["--inflight", 8, "--max-batch", 4]])
def test_bench_reports_times_and_ranks_nodes(save, flags):
    report = cli_json("bench", save(AFFINE), "--seconds", 0.02, "--profile", "--no-fuse", *flags)
    assert 0 < report["p50_ms"] <= report["p99_ms"]
    assert report["first_result_ms"] > 0 and report["requests_per_s"] > 0
    assert sorted(row["nodes"] for row in report["profile"]) == [["add"], ["relu"]]
    assert report["profile"][0]["us"] >= report["profile"][1]["us"]


def test_bench_keeps_another_model_busy(save, tmp_path):
    other = save("g (float[2] x) => (y) { [beside] y = Neg(x) }", "other.onnx")
    cli("bench", save(AFFINE), "--seconds", 0.01, "--beside", other, "--trace", tmp_path / "trace.json")
    assert (tmp_path / "trace.json").read_text().count("beside") > 2


def test_compile_fills_the_cache(save, tmp_path):
    arguments = ["compile", save(AFFINE), "--cache-dir", tmp_path / "cache"]
    reports = [cli_json(*arguments) for _ in range(2)]
    assert [(report["compiles"], report["cache_hits"]) for report in reports] == [(1, 0), (0, 1)]


def test_compile_fails_if_it_stored_nothing(save, tmp_path):
    result = cli("compile", save(AFFINE), "--cache-dir", tmp_path / "cache", "--set", "max_cache_bytes=10B", status=1)
    assert "lacks 1 plan" in result.stderr


def test_output_that_cannot_be_written_is_a_failure(save):
    for arguments in [["run", save(AFFINE)], ["devices", "--json"], ["--version"]]:
        with open("/dev/full", "w") as full:
            result = subprocess.run([BUILD / "bin/jumar", *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
        assert result.returncode == 1
        assert result.stderr.endswith("jumar: cannot write to standard output\n")


def test_a_trace_that_cannot_be_written_is_a_failure(save):
    assert "cannot write the trace" in cli("run", save(AFFINE), "--trace", "/dev/full", status=1).stderr


def test_file_names_need_not_be_utf8(save, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    model = save(AFFINE, folder / "model.onnx")
    (folder / "options.json").write_text(json.dumps({"cache_dir": str(folder / "cache \N{GRINNING FACE}")}))
    cli_json("run", model, "--options", folder / "options.json", "--set", f"trace={folder}/trace.json", "-o", folder)
    assert {"cache \N{GRINNING FACE}", "trace.json", "output_0.npy"} <= set(os.listdir(folder))


def test_slices_of_a_trace_do_not_overlap_in_whole_nanoseconds(save, tmp_path):
    chain = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(40))
    model = save(f"g (float[77777] v0) => (v40) {{ {chain} }}")
    cli("run", model, "--device", "sim:910b2", "--no-fuse", "--trace", tmp_path / "trace.json")
    ends = {}
    for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]:
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            assert start >= ends.get(event["tid"], 0)
            ends[event["tid"]] = start + round(event["dur"] * 1000)
    assert len(ends) > 1


def test_a_flag_overrides_the_options_file(save, tmp_path):
    def engines(*flags):
        [only] = cli_json("explain", save(AFFINE), "--dim", "N=4096", "--options", tmp_path / "o.yaml", *flags)[
            "slices"
        ]
        return [task["engine"] for task in only["tasks"] if task["nodes"] in (["add"], ["relu"])]

    (tmp_path / "o.yaml").write_text("devices: ['sim:910b2']\nfuse: false")
    assert engines() == ["vector", "vector"]
    assert "vector" not in engines("--device", "sim")


def test_devices_says_why_one_is_unavailable():
    devices = cli_json("devices")["devices"]
    assert {"sim", "sim:910b2", "sim:310p3"} <= {device["name"] for device in devices if device["available"]}
    assert all(device["reason"] for device in devices if not device["available"])


def test_diff_names_the_first_node_that_parts(save):
    model = save("""g (float[32, 64] x, float[64, 32] w) => (float[32, 32] y) {
        [flip] a = Neg(x) [product] b = MatMul(a, w) [grow] y = Exp(b) }""")
    assert cli_json("diff", model)["agree"]
    flags = ["--device", "sim:910b2", "--precision", "bf16", "--fp32", "flip"]
    assert cli_json("diff", model, *flags, status=1)["node"] == "product"
    assert cli_json("diff", model, *flags, "--fp32", "product", "--fp32", "grow")["agree"]
    assert cli_json("diff", model, *flags, "--against", "threads=1")["agree"]


def test_diff_bisects_where_only_a_fused_kernel_differs(save):
    """On the host, bf16 reaches these nodes only as one attention kernel, which reading every value breaks up."""
    if "BF16" not in cli("devices").stdout:
        pytest.skip("the CPU has no bf16")
    model = save("""g (float[1, 2, 64, 32] x, float[1, 2, 32, 64] k) => (float[1, 2, 64, 32] y) {
        a = Abs(x) [first] s = MatMul(a, k) p = Softmax(s) [last] n = MatMul(p, x) o = Neg(n) y = Abs(o) }""")
    report = cli_json("diff", model, "--precision", "bf16", status=1)
    assert (report["node"], report["outputs_agree"]) == ("last", False)
