"""Runs the programs in c_api/, under AddressSanitizer, on Jumar's C library and on ONNX Runtime's."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import BUILD, execute, parse, system_program

LIBRARY = BUILD / "lib/libjumar_onnxruntime.so"
SANITIZED = BUILD / "lib/libjumar_onnxruntime_asan.so"
# The package that gives the header also has the library. JUMAR_PEER_LIBRARY names another release of it.
REAL = Path(os.environ.get("JUMAR_PEER_LIBRARY", f"{sys.prefix}/lib/libonnxruntime.so"))
on_each_library = pytest.mark.parametrize("library", [LIBRARY, SANITIZED, REAL], ids=["jumar", "sanitized", "real"])

ROWS = "float[N, 3]"
MODELS = {
    "affine": f"""({ROWS} x, float[3] b) => ({ROWS} y, {ROWS} z) <float[3] b = {{1, 0, -1}}> {{
        y = Add(x, b) z = Relu(y) }}""",
    "identity": f"({ROWS} x) => ({ROWS} y) {{ y = Identity(x) }}",
    "external": f"({ROWS} x) => ({ROWS} y) {{ y = Add(x, w) }}",
    "strings": "(string[N] x) => (string[N] y) { y = StringConcat(x, x) }",
    "zipmap": f"({ROWS} x) => (seq(map(int64, float)) y) {{ y = ai.onnx.ml.ZipMap<classlabels_int64s=[9, 7, 8]>(x) }}",
    "vectorize": """(map(int64, float) x) => (float[1, 3] y) {
        y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[9, 7, 8]>(x) }""",
    "sequence": f"""(seq({ROWS}) x) => (seq({ROWS}) y) <int64 last = {{-1}}> {{
        t = SequenceAt(x, last) n = Neg(t) y = SequenceInsert(x, n) }}""",
    "endless": f"""({ROWS} x) => ({ROWS} y) <bool go = {{1}}> {{
        y = Loop("", go, x) <body = body (int64 i, bool c, {ROWS} v) => (bool d, {ROWS} w) {{
            d = Identity(c) w = Neg(v) }}> }}""",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, graph in MODELS.items():
        model = parse(f"{name} {graph}", 21)
        onnx.helper.set_model_props(model, {"rate": "16000"})
        if name == "external":
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(3, np.float32), "w"))
            onnx.external_data_helper.convert_model_to_external_data(model, location="weights.bin", size_threshold=0)
        onnx.save(model, folder / f"{name}.onnx")
    (folder / "weights.bin").unlink()
    return folder


def run(program, library, models):
    # ONNX Runtime leaks a few bytes as it starts.
    environment = {"ORT_DISABLE_TELEMETRY": "1", "ASAN_OPTIONS": f"detect_leaks={int(library != REAL)}"}
    return execute(BUILD / "bin" / program, library, cwd=models, env=environment).stdout


@on_each_library
def test_a_c_program(library, models):
    assert run("c_api_shared", library, models) == "passed\n"


@on_each_library
def test_a_program_on_the_cxx_header(library, models):
    assert run("c_api_cxx_header", library, models).splitlines() == [
        "x has the axis N",
        "rate 16000",
        "y of rank 2: 2 -2 2",
        "with b of rank 2: 2 -4 6",
        "z of rank 2: 2 0 2",
        "a wrong rank gives code 2",
    ]


@pytest.mark.parametrize("library", [LIBRARY, SANITIZED], ids=["jumar", "sanitized"])
def test_stubs_and_refusals(library, models):
    assert run("c_api_jumar_only", library, models) == "passed\n"


def test_preloading_takes_over_a_program_that_is_linked_to_the_real_library(tmp_path):
    """Such a program asks for a versioned symbol, and loads the system's libstdc++ before Jumar is loaded."""
    (tmp_path / "main.cpp").write_text("""#include <iostream>
        #include <onnxruntime_c_api.h>
        int main() { std::cout << OrtGetApiBase()->GetApi(16)->GetBuildInfoString(); }""")
    # This stands in for the real library, whose symbols have versions.
    (tmp_path / "real.c").write_text("void* OrtGetApiBase(void) { return 0; }")
    (tmp_path / "real.map").write_text("VERS_1.28.2 { OrtGetApiBase; };")
    include = f"-I{sys.prefix}/include/onnxruntime/core/session"
    for arguments in [
        ["-xc", "real.c", "-shared", "-Wl,--version-script=real.map", "-o", "libonnxruntime.so"],
        ["main.cpp", include, "-L.", "-lonnxruntime", "-Wl,-rpath,$ORIGIN", "-o", "main"],
    ]:
        execute(system_program("g++"), *arguments, cwd=tmp_path, env={"PATH": os.defpath})
    assert execute(tmp_path / "main", env={"LD_PRELOAD": LIBRARY}).stdout.startswith("Jumar")


def test_it_exports_only_its_entry_points():
    lines = execute(system_program("nm"), "--dynamic", "--defined-only", LIBRARY).stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CPU"]
