import gc
import os
import signal
import sys
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import AFFINE, BUILD, ENDLESS, execute, parse, system_program
from sessions import EMULATED_PYTHON, in_new_process, session

import jumar
import jumar.backend

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
B = np.float32([1, 0, -1])
PAIR = {"x": np.zeros(2, np.float32)}


def test_it_reads_like_onnx_runtime(save):
    affine = jumar.InferenceSession(save(AFFINE), providers=["CPUExecutionProvider"])
    assert affine.get_inputs() == [
        jumar.NodeArg("x", "tensor(float)", ["N", 3]),
        jumar.NodeArg("b", "tensor(float)", [3]),
    ]
    assert [output.name for output in affine.get_outputs()] == ["y", "z"]
    assert affine.get_modelmeta().graph_name == "g"
    y, z = affine.run(None, {"b": B, "x": X})
    np.testing.assert_array_equal(y, X + B)
    np.testing.assert_array_equal(affine.run(["z"], {"x": X, "b": [1, 0, -1]}, timeout=np.inf), [z])


@pytest.mark.parametrize(
    ("names", "feeds", "words"),
    [
        (None, {"X": X, "b": B}, "'X'"),
        (None, {"x": X}, "'b'"),
        (None, {"x": X.astype(np.float64), "b": B}, "float64"),
        (None, {"x": X.T, "b": B}, "3,2"),
        (None, {"x": np.array([None]), "b": B}, "NoneType"),
        (["w"], {"x": X, "b": B}, "no output 'w'; it has ['y', 'z']"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(names, feeds, words):
    with pytest.raises(jumar.Error) as caught:
        session(AFFINE).run(names, feeds)
    assert caught.value.code == "invalid_argument"
    assert words in str(caught.value)


def test_an_unknown_option_is_refused():
    with pytest.raises(jumar.Error, match="thread_count"):
        session(AFFINE, thread_count=2)


class Exporter:
    """Offers nothing but DLPack, as another library's tensor might."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X.astype(">f4"),
        X.repeat(2, 1)[:, ::2],
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        X.tolist(),
        Exporter(X),
    ],
    ids=["fortran", "big-endian", "strided", "unaligned", "read-only", "list", "dlpack"],
)
def test_any_layout_is_read(x):
    np.testing.assert_array_equal(session(AFFINE).run(["y"], {"x": x, "b": B})[0], X + B)


@pytest.mark.parametrize(
    "dtype",
    [bool, np.uint8, np.int64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.uint2],
)
def test_element_types_go_in_and_out(dtype):
    name = onnx.TensorProto.DataType.Name(number := onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    values = np.array([1, 0, 3, 2, -2 if dtype is ml_dtypes.int4 else 1]).astype(dtype)
    both = session(f"g ({name}[5] x) => (float[5] f, {name}[5] y) {{ f = Cast<to=1>(x) y = Cast<to={number}>(f) }}")
    assert both.get_inputs()[0].type == f"tensor({name})"
    as_floats, back = both.run(None, {"x": values})
    assert as_floats.tolist() == back.astype(np.float32).tolist() == values.astype(np.float32).tolist()
    assert back.dtype == dtype


def test_strings_sequences_optionals_and_maps():
    [joined] = session("g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }").run(None, {"x": ["é", ""]})
    assert joined.tolist() == ["éé", ""]
    grow = session("g (seq(float[?]) s, float[?] x) => (seq(float[?]) t) { t = SequenceInsert(s, x) }")
    assert [item.tolist() for item in grow.run(None, {"s": [B[:1]], "x": B})[0]] == [[1], [1, 0, -1]]
    has = session("g (optional(float[3]) o) => (bool y) { y = OptionalHasElement(o) }")
    assert [bool(has.run(None, {"o": value})[0]) for value in (None, B)] == [False, True]
    zipped = session(
        "g (float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(x) }"
    )
    assert zipped.run(None, {"x": [[0.25, 0.75]]}) == [[{7: 0.25, 9: 0.75}]]


ZIPPED = """g (float[N, 2] x) => (seq(map(string, float)) y) {
    y = ai.onnx.ml.ZipMap<classlabels_strings=["no", "sí"]>(x) }"""
# Here another node reads the maps, so they cannot stay in columns.
ZIPPED_AND_READ = ZIPPED.replace("y = ", "maps = ").replace("(x) }", "(x) y = Identity(maps) }")


@pytest.mark.parametrize("graph", [ZIPPED, ZIPPED_AND_READ])
@pytest.mark.parametrize("rows", [0, 1, 2, 300])
def test_each_row_gets_a_dict_of_its_own(graph, rows):
    x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
    [maps] = session(graph).run(None, {"x": x})
    assert maps == [{"no": 2.0 * row, "sí": 2.0 * row + 1} for row in range(rows)]


def test_strings_come_in_any_layout_and_keep_their_bytes():
    echo = session("g (string[N, 2] x) => (string[N, 2] y) { y = Identity(x) }")
    texts = np.array([["", "naïve"], ["a\0b", "\udcff"]], object)
    for given in [texts, texts.T.copy().T, texts.tolist(), [[b"", "naïve".encode()], [b"a\0b", b"\xff"]]]:
        assert echo.run(None, {"x": given})[0].tolist() == texts.tolist()
    assert echo.run(None, {"x": np.array([["one", "two"]])})[0].tolist() == [["one", "two"]]
    with pytest.raises(jumar.Error, match="str or bytes, not NoneType"):
        echo.run(None, {"x": np.empty((1, 2), object)})


def test_outputs_are_the_callers_own():
    echo = session("g (float[3] x) => (float[3] y, float[3] c) <float[3] c = {1, 2, 3}> { y = Identity(x) }")
    x = B.copy()
    y, constant = echo.run(None, {"x": x})
    x[:] = constant[:] = 9
    assert echo.run(None, {"x": x})[1].tolist() == [1, 2, 3]
    del echo, x
    gc.collect()
    assert y.tolist() == B.tolist()


def test_large_tensors_are_not_copied():
    """A copy of either 64 MiB tensor would show in the peak memory of a new process."""
    script = """
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        session.run(None, {"x": np.ones(1 << 16, np.float32)})
        x = np.ones(1 << 24, np.float32)
        before = peak()
        [y] = session.run(None, {"x": x})
        assert np.from_dlpack(y).ctypes.data == y.ctypes.data and y[-1] == -1
        print(peak() - before)"""
    assert 60 < float(in_new_process("g (float[N] x) => (float[N] y) { y = Neg(x) }", script)) < 96


@pytest.mark.parametrize("graph", [ENDLESS, "g (float[2] x) => (float[2] y) { y = Neg(x) }"], ids=["long", "short"])
def test_python_exits_cleanly_while_a_daemon_thread_runs(graph):
    script = """
        def serve():
            while True: session.run(None, {"x": np.zeros(2, np.float32)})
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(0.15)
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.05)
        sys.lingers_while_python_exits = Slow()"""
    in_new_process(graph, script)


def test_calls_leak_no_python_objects():
    affine, feeds = session(AFFINE), {"x": X, "b": [1, 0, -1]}
    affine.run(None, feeds)
    references = sys.getrefcount(X)
    tracemalloc.start()
    traced = []
    for _ in range(2):  # the first round fills the interpreter's caches
        for _ in range(2000):
            affine.run(None, feeds)
        traced.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced[1] - traced[0] < 16000
    assert sys.getrefcount(X) == references


def test_threads_share_a_session():
    affine = session(AFFINE)
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: affine.run(["y"], {"x": np.ones((n, 3), np.float32), "b": B})[0].sum(), range(200))
    assert list(sums) == [3 * n for n in range(200)]


def test_ctrl_c_cancels_while_other_threads_run():
    endless = session(ENDLESS)
    # The timer's thread needs the GIL, so this would hang if run() held it.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        endless.run(None, PAIR)
    with pytest.raises(jumar.Error) as caught:
        endless.run(None, PAIR, timeout=0.02)
    assert caught.value.code == "deadline_exceeded"


def test_a_closed_session_refuses_requests():
    with session(AFFINE) as affine:
        assert affine.explain({"x": X, "b": B})["slices"]
    with pytest.raises(jumar.Error):
        affine.run(None, {"x": X, "b": B})


def test_the_onnx_backend():
    np.testing.assert_array_equal(jumar.backend.run_model(parse(AFFINE), [X, B])["y"], X + B)
    [product] = jumar.backend.run_node(onnx.helper.make_node("Mul", ["a", "b"], ["c"]), [X, B])
    np.testing.assert_array_equal(product, X * B)
    assert not jumar.backend.supports_device("CUDA")


def test_a_variable_keeps_state_between_runs():
    counter = session(
        "g (int32[1] x, int32[N] before) => (int32[M] after) { after = Concat<axis = 0>(before, x) }",
        variables=[{"name": "seen", "input": "before", "output": "after", "capacity": 4}],
    )
    counter.set_variable("seen", [1])
    for number in (2, 3):
        assert counter.run(None, {"x": [number]}) == []
    np.testing.assert_array_equal(counter.get_variable("seen"), np.int32([1, 2, 3]), strict=True)
    with pytest.raises(jumar.Error, match="names no 'sen'"):
        counter.set_variable("sen", [1])


@pytest.mark.parametrize("name", ["m.onnxtxt", "M.ONNXTXT"])
def test_a_model_in_text_as_editors_save_it(name, tmp_path):
    def load(graph, encoding):
        (tmp_path / name).write_text(f'<ir_version: 10, opset_import: ["": 21]>\r\n{graph}', encoding)
        return jumar.InferenceSession(tmp_path / name)

    graph = "g () => (y) { y = Constant<value_float = 1e2>() }"
    assert load(graph, "utf-8-sig").run(None, {}) == [100]
    for text, encoding, cause in [(graph, "utf-16", "UTF-8"), (graph.replace("e2", "e99"), "utf-8", "out of range")]:
        with pytest.raises(jumar.Error, match=cause):
            load(text, encoding)


@pytest.mark.parametrize("threads", [1, 3])
def test_weights_that_are_read_in_parts_arrive_whole(threads, tmp_path):
    weights = np.random.default_rng(0).standard_normal((1301, 1025), np.float32)
    model = parse("g (int64[N] i) => (y) { y = Gather(w, i) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    [y] = jumar.InferenceSession(tmp_path / "model.onnx", threads=threads).run(None, {"i": np.arange(1301)})
    np.testing.assert_array_equal(y, weights)


@pytest.mark.parametrize("layout", [lambda mask: mask, lambda mask: mask.repeat(2)[::2]], ids=["dense", "strided"])
def test_any_byte_but_zero_is_true(layout):
    mask = layout(np.uint8([255, 0, 2, 1]).view(bool))
    logic = session("""g (bool[4] a, bool[4] b) => (f, n, x, e) {
        f = Cast<to=1>(a) n = Not(a) x = Xor(a, b) e = Equal(a, b) }""")
    results = logic.run(None, {"a": mask, "b": np.ones(4, bool)})
    assert [result.astype(int).tolist() for result in results] == [
        [1, 0, 1, 1],
        [0, 1, 0, 0],
        [0, 1, 0, 0],
        [1, 0, 1, 1],
    ]
    assert mask.view(np.uint8).tolist() == [255, 0, 2, 1]


@pytest.mark.parametrize(("element", "imported"), [("float", False), ("string", False), ("bfloat16", True)])
def test_no_request_waits_for_ml_dtypes(element, imported):
    script = f"""
        before = "ml_dtypes" in sys.modules
        session.run(None, {{"x": {["a"] if element == "string" else [1]}}})
        print(before, "ml_dtypes" in sys.modules)"""
    printed = in_new_process(f"g ({element}[N] x) => ({element}[N] y) {{ y = Identity(x) }}", script)
    assert printed == f"{imported} {imported}\n"


def test_file_names_need_not_be_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "model.onnx").write_bytes(parse(AFFINE).SerializeToString())
    with jumar.InferenceSession(folder / "model.onnx", cache_dir=folder / "cache", trace=str(folder / "t")) as affine:
        np.testing.assert_array_equal(affine.run(["y"], {"x": X, "b": B})[0], X + B)
    assert sorted(os.listdir(folder)) == ["cache", "model.onnx", "t"] and len(os.listdir(tmp_path)) == 1
    with pytest.raises(jumar.Error, match=r"caf\\xe9/missing"):
        jumar.InferenceSession(folder / "missing.onnx")


@pytest.mark.parametrize("everything", [None, [], (), ""])
def test_the_call_forms_of_onnx_runtime(everything):
    affine = jumar.InferenceSession(parse(AFFINE).SerializeToString(), None, None, threads=None, plugins=None)
    y, z = affine.run(everything, types.MappingProxyType({"x": X, "b": B}), None)
    np.testing.assert_array_equal([y, z], [X + B, np.maximum(X + B, 0)])


def test_containers_are_described_in_full():
    nested = session("""g (map(string, float) m, optional(seq(int64[2])) o, float[1, 2] x)
        => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(x) }""")
    assert [argument.type for argument in nested.get_inputs() + nested.get_outputs()] == [
        "map(string,tensor(float))",
        "optional(seq(tensor(int64)))",
        "tensor(float)",
        "seq(map(int64,tensor(float)))",
    ]


def test_a_model_from_bytes_takes_external_data(tmp_path):
    model = parse("g (float[N, 3] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(B, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    content, weights = (tmp_path / "m.onnx").read_bytes(), bytearray((tmp_path / "w.bin").read_bytes())
    for options in [{"external_data": {"w.bin": weights}}, {"external_data_folder": tmp_path}]:
        np.testing.assert_array_equal(jumar.InferenceSession(content, **options).run(None, {"x": X})[0], X + B)
    with pytest.raises(jumar.Error, match=r"w\.bin"):
        jumar.InferenceSession(content)


def test_dimensions_and_initializers_are_overridden():
    model = parse("g (float[N, C] x) => (float[N, C] y) <float[3] w = {5, 5, 5}> { y = Add(x, w) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    content = model.SerializeToString()
    fixed = jumar.InferenceSession(
        content, dimensions={"N": 2}, denoted_dimensions={"DATA_CHANNEL": 3}, initializers={"w": B}
    )
    assert (fixed.get_inputs()[0].shape, fixed.get_outputs()[0].shape) == ([2, 3], [2, "C"])
    np.testing.assert_array_equal(fixed.run(None, {"x": X})[0], X + B)
    with pytest.raises(jumar.Error, match=r"should be float32\[2,3\]"):
        fixed.run(None, {"x": X[:1]})
    with pytest.raises(jumar.Error, match=r"'w' is float32\[3\], so float32\[2,3\] cannot"):
        jumar.InferenceSession(content, initializers={"w": X})
    with pytest.raises(jumar.Error, match="cannot be -2"):
        jumar.InferenceSession(content, dimensions={"N": -2})


def test_outputs_are_written_to_the_callers_arrays():
    affine, buffer = session(AFFINE), np.empty((2, 3), np.float32)
    y, z = affine.run(None, {"x": X, "b": B}, into={"z": buffer})
    assert z is buffer
    np.testing.assert_array_equal([y, buffer], [X + B, np.maximum(X + B, 0)])
    narrow = np.empty(3, ml_dtypes.bfloat16)
    session("g (float[3] x) => (y) { y = Cast<to=16>(x) }").run(None, {"x": B}, into={"y": narrow})
    assert narrow.tolist() == B.tolist()


@pytest.mark.parametrize(
    "buffer",
    [np.empty((3, 2), np.float32).T, np.broadcast_to(X, (2, 3)), np.empty((2, 3)), np.empty(6, np.float32), X, [0]],
    ids=["strided", "read-only", "type", "shape", "input", "list"],
)
def test_a_wrong_buffer_is_refused(buffer):
    with pytest.raises(jumar.Error) as caught:
        session(AFFINE).run(None, {"x": X, "b": B}, into={"y": buffer})
    assert caught.value.code == "invalid_argument"


@pytest.mark.skipif(EMULATED_PYTHON.exists(), reason="the system's library is for another CPU")
def test_the_module_loads_after_the_systems_libstdcxx():
    """NumPy's wheel loads that library, which is older than the compiler's."""
    library = execute(system_program("g++"), "-print-file-name=libstdc++.so.6", env={"PATH": os.defpath}).stdout.strip()
    script = f"import jumar; jumar.InferenceSession({parse(AFFINE).SerializeToString()!r}).load()"
    execute(sys.executable, "-c", script, env={"PYTHONPATH": BUILD / "python", "LD_PRELOAD": library})
