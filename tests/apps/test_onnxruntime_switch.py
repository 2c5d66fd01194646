"""What jumar.onnxruntime has beyond ONNX Runtime, or refuses, and how it gets under an unchanged program."""

import pickle
import sys

import numpy as np
import pytest
from helpers import AFFINE, BUILD, code_blocks, execute, parse

import jumar.onnxruntime as ort
from jumar.onnxruntime.capi import onnxruntime_pybind11_state as errors

MODEL = parse(AFFINE).SerializeToString()
FEED = {"x": np.float32([[1, -2, 3]]), "b": np.float32([1, 0, -1])}


def python(*arguments, path=(), **options):
    environment = {"PYTHONPATH": ":".join(map(str, [BUILD / "python", *path]))} | options.pop("env", {})
    return execute(sys.executable, *arguments, env=environment, **options)


def with_entry(key, value):
    options = ort.SessionOptions()
    options.add_session_config_entry(key, value)
    return options


@pytest.mark.parametrize(
    "options",
    [
        ort.SessionOptions(enable_profiling=True),
        ort.SessionOptions(optimized_model_filepath="optimized.onnx"),
        with_entry("ep.context_enable", "1"),
        with_entry("session.load_model_format", "ORT"),
    ],
)
def test_what_would_write_files_or_change_results_is_refused(options):
    with pytest.raises(errors.NotImplemented, match="Jumar does not support"):
        ort.InferenceSession(MODEL, options)


def test_the_cpu_cannot_be_both_forbidden_and_alone():
    with pytest.raises(errors.InvalidArgument, match="only the CPU"):
        ort.InferenceSession(MODEL, with_entry("session.disable_cpu_ep_fallback", "1"))


def test_jumars_own_options_come_from_an_entry_or_a_file(tmp_path, monkeypatch):
    (tmp_path / "options.yaml").write_text(f"trace: {tmp_path}/trace.json")
    monkeypatch.setenv("JUMAR_OPTIONS", str(tmp_path / "options.yaml"))
    ort.InferenceSession(MODEL, with_entry("jumar.options", f"cache_dir: {tmp_path}/cache")).run(None, FEED)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "options.yaml", "trace.json"]
    with pytest.raises(errors.InvalidArgument, match="thread_count"):
        ort.InferenceSession(MODEL, with_entry("jumar.options", "thread_count: 1"))


def test_the_log_follows_the_severity(capsys):
    ort.InferenceSession(MODEL).run(None, FEED)
    assert capsys.readouterr().err == ""
    ort.InferenceSession(MODEL, ort.SessionOptions(log_severity_level=0, logid="mine")).run(None, FEED)
    assert capsys.readouterr().err.startswith("[V:jumar:mine] ")
    lines = []
    ort.set_default_logger_callback(lambda *line: lines.append(line), 0)
    try:
        ort.InferenceSession(MODEL).run(None, FEED)
    finally:
        ort.set_default_logger_callback(None)
        ort.set_default_logger_severity(2)
    assert [(severity, "compiled" in message) for severity, *_, message in lines] == [(0, True)]


def test_a_session_is_pickled_with_its_options():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("N", 1)
    copy = pickle.loads(pickle.dumps(ort.InferenceSession(MODEL, options)))
    assert copy.run(["y"], FEED)[0].tolist() == [[2, -2, 2]]
    with pytest.raises(errors.InvalidArgument):
        copy.run(None, FEED | {"x": np.ones((2, 3), np.float32)})


def test_the_cann_provider_selects_an_ascend_card():
    """It runs on the stand-in for CANN. In float16, 1 + 2 ** -12 rounds to 1."""
    product = parse("g (float[N, N] x, float[N, N] b) => (float[N, N] z) { z = MatMul(x, b) }").SerializeToString()
    script = f"""if True:
        import numpy as np, jumar.onnxruntime as ort
        print(ort.get_available_providers())
        feed = {{"x": np.full((64, 64), 1 + 2**-12, np.float32), "b": np.eye(64, dtype=np.float32)}}
        cann = ("CANNExecutionProvider", {{"device_id": 0, "precision_mode": "force_fp16"}})
        for providers in [[cann], ["CPUExecutionProvider", cann], None]:
            session = ort.InferenceSession({product!r}, providers=providers)
            print(session.get_providers()[0], session.run(["z"], feed)[0][0, 0] == 1)"""
    assert python("-c", script, env={"ASCEND_HOME_PATH": BUILD / "cann/9"}).stdout.splitlines() == [
        "['CANNExecutionProvider', 'CPUExecutionProvider']",
        "CANNExecutionProvider True",
        "CPUExecutionProvider False",
        "CPUExecutionProvider False",
    ]


PROGRAM = """
import importlib.metadata, multiprocessing, sys
import onnxruntime, sibling
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper

def engine():
    return onnxruntime.__name__

if __name__ == "__main__":
    assert onnxruntime.capi._pybind_state.InvalidArgument is InvalidArgument
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(), pool.apply(engine), TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__, sys.argv[1:])
    sys.exit(3)
"""


@pytest.mark.parametrize("form", [["app/main.py"], ["-m", "main"]])
def test_the_launcher_switches_a_program_and_its_children(form, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(PROGRAM)
    (tmp_path / "app/sibling.py").touch()
    folder = tmp_path / "app" if "-m" in form else tmp_path
    result = python("-m", "jumar.onnxruntime", *form, "--flag", cwd=folder, status=3)
    assert result.stdout == "jumar.onnxruntime jumar.onnxruntime float32 ['--flag']\n"


def test_install_hides_the_real_package_but_keeps_its_tools(tmp_path):
    (tmp_path / "onnxruntime/quantization").mkdir(parents=True)
    (tmp_path / "onnxruntime/__init__.py").touch()
    (tmp_path / "onnxruntime/quantization/__init__.py").write_text("from onnxruntime import InferenceSession")
    script = """if True:
        import onnxruntime as real, jumar.onnxruntime
        jumar.onnxruntime.install()
        jumar.onnxruntime.install()
        import onnxruntime.quantization
        assert onnxruntime is jumar.onnxruntime is not real
        assert onnxruntime.quantization.InferenceSession is jumar.onnxruntime.InferenceSession"""
    python("-c", script, path=[tmp_path])


def test_the_manuals_examples(manual_folder):
    result = python("-c", "\n".join(code_blocks("onnxruntime.md", "python")), cwd=manual_folder)
    assert result.stdout == "['CPUExecutionProvider']\n"
