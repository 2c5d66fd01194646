"""jumar.onnxruntime, in what it shares with ONNX Runtime. With JUMAR_PEER=1, these tests run on the real package."""

import importlib
import os
import queue
import threading

import numpy as np
import onnx
import pytest
from helpers import AFFINE, ENDLESS, parse

PACKAGE = "onnxruntime" if os.environ.get("JUMAR_PEER") else "jumar.onnxruntime"
ort = importlib.import_module(PACKAGE)
errors = importlib.import_module(f"{PACKAGE}.capi.onnxruntime_pybind11_state")

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
B = np.float32([1, 0, -1])
FEED = {"x": X, "b": B}
Y, Z = X + B, np.maximum(X + B, 0)
PAIR = {"x": np.zeros(2, np.float32)}
CPU = "CPUExecutionProvider"


def content(graph):
    return parse(graph, 21).SerializeToString()


def session(graph=AFFINE, *arguments, **keywords):
    return ort.InferenceSession(content(graph), *arguments, **keywords)


def with_external_weights(folder):
    """The bytes of a model that adds B, which is in the file w.bin."""
    model = parse("g (float[N, 3] x) => (float[N, 3] y) { y = Add(x, w) }", 21)
    model.graph.initializer.append(onnx.numpy_helper.from_array(B, "w"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return (folder / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((), {}),
        ((None, [CPU], [{}]), {}),
        ((ort.SessionOptions(), []), {}),
        ((), {"sess_options": None, "providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]}),
        ((), {"disabled_optimizers": ["ConstantFolding"], "enable_fallback": 0}),
    ],
)
def test_the_ways_to_make_a_session(arguments, keywords, save):
    path = save(parse(AFFINE, 21))
    for model in [path, str(path), path.read_bytes()]:
        affine = ort.InferenceSession(model, *arguments, **keywords)
        assert affine.get_providers() == [CPU]
        np.testing.assert_array_equal(affine.run(None, FEED), [Y, Z])
    assert affine._model_path is None and ort.InferenceSession(path)._model_path == str(path)


def test_the_ways_to_run():
    affine = session()
    for everything in [None, [], ""]:
        np.testing.assert_array_equal(affine.run(everything, FEED, None), [Y, Z])
    np.testing.assert_array_equal(affine.run(("z", "y", "z"), FEED, ort.RunOptions()), [Z, Y, Z])
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X), "b": B.tolist(), "unknown": None}
    np.testing.assert_array_equal(affine.run(output_names=["y"], input_feed=feed, run_options=None), [Y])


def test_a_model_describes_itself():
    model = parse(
        """g (float[N, 2] x, optional(seq(float[2])) o, float[1] w) => (seq(map(int64, float)) y, bool h)
        <float[1] w = {2}> { m = Mul(x, w) y = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(m)
        h = OptionalHasElement(o) }""",
        21,
    )
    model.graph.doc_string, model.model_version = "about", 3
    onnx.helper.set_model_props(model, {"rate": "16000"})
    described = ort.InferenceSession(model.SerializeToString())
    arguments = described.get_inputs() + described.get_overridable_initializers() + described.get_outputs()
    assert [str(argument) for argument in arguments] == [
        "NodeArg(name='x', type='tensor(float)', shape=['N', 2])",
        "NodeArg(name='o', type='optional(seq(tensor(float)))', shape=[])",
        "NodeArg(name='w', type='tensor(float)', shape=[1])",
        "NodeArg(name='y', type='seq(map(int64,tensor(float)))', shape=[])",
        "NodeArg(name='h', type='tensor(bool)', shape=[])",
    ]
    described.get_inputs()[0].shape[0] = 1
    assert described.get_inputs()[0].shape == ["N", 2]
    meta = described.get_modelmeta()
    assert (meta.graph_description, meta.version, meta.custom_metadata_map) == ("about", 3, {"rate": "16000"})
    assert described.run(None, {"x": np.float32([[1, 2]])}) == [[{7: 2, 9: 4}], False]
    zipped, has = described.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(np.float32([[1, 2]]))})
    assert (zipped.data_type(), zipped.is_tensor(), has.is_tensor()) == ("seq(map(int64,tensor(float)))", False, True)


@pytest.mark.parametrize(
    ("call", "raised"),
    [
        (lambda: ort.InferenceSession("missing.onnx"), errors.NoSuchFile),
        (lambda: ort.InferenceSession(b"junkjunk"), errors.InvalidProtobuf),
        (lambda: ort.InferenceSession(3), TypeError),
        (lambda: session(providers=[CPU], provider_options=[], enable_fallback=0), ValueError),
        (lambda: session(providers=[3], enable_fallback=0), ValueError),
        (lambda: session().run(None, {"x": X}), ValueError),
        (lambda: session().run(None, FEED | {"q": X}), errors.InvalidArgument),
        (lambda: session().run(None, FEED | {"x": X.T}), errors.InvalidArgument),
        (lambda: session().run(None, FEED | {"x": X.astype(float)}), errors.InvalidArgument),
        (lambda: session().run(["q"], FEED), errors.InvalidArgument),
        (lambda: session().run("y", FEED), TypeError),
        (lambda: ort.SessionOptions().get_session_config_entry("unset"), RuntimeError),
        (lambda: setattr(ort.SessionOptions(), "intra_op_threads", 1), AttributeError),
        (lambda: ort.SessionOptions().add_provider("CUDAExecutionProvider", {}), errors.InvalidArgument),
        (lambda: ort.OrtValue.ortvalue_from_numpy(X, "cuda"), RuntimeError),
        (lambda: ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(B), RuntimeError),
        (lambda: session().io_binding().bind_cpu_input("q", X), RuntimeError),
    ],
)
def test_each_failure_has_its_class(call, raised):
    with pytest.raises(raised):
        call()


@pytest.mark.parametrize("name", ["CUDAExecutionProvider", "CANNExecutionProvider"])
def test_an_unavailable_provider_warns_and_falls_back(name):
    assert name not in ort.get_available_providers()
    with pytest.warns(UserWarning, match=f"'{name}' is not in available provider names"):
        affine = session(providers=[name])
    assert (affine.get_providers(), affine.get_provider_options()) == ([CPU], {CPU: {}})
    affine.set_providers([CPU])
    np.testing.assert_array_equal(affine.run(None, FEED), [Y, Z])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("providers", [CPU, [[CPU, {}]], ["Unknown"]])
def test_malformed_providers_fall_back_too(providers):
    assert session(providers=providers).get_providers() == [CPU]


def test_tuning_hints_are_accepted():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.inter_op_num_threads, options.log_severity_level = 2, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("gpu_graph_id", "-1")
    affine = session(AFFINE, options)
    np.testing.assert_array_equal(affine.run(None, FEED, run_options), [Y, Z])
    assert affine.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert affine.end_profiling() == ""


def test_the_number_of_threads_is_honoured():
    def threads_started(count):
        options = ort.SessionOptions()
        options.intra_op_num_threads = count
        before = set(os.listdir("/proc/self/task"))
        product = session("g (float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }", options)
        product.run(None, {"x": np.ones((512, 512), np.float32)})
        return len(set(os.listdir("/proc/self/task")) - before)

    assert threads_started(2) < 8 < 15 <= threads_started(16)


def test_a_free_dimension_is_fixed():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("N", 4)
    affine = session(AFFINE, options)
    assert affine.get_inputs()[0].shape == affine.get_outputs()[0].shape == [4, 3]
    with pytest.raises(errors.InvalidArgument):
        affine.run(None, FEED)


def test_weights_come_from_the_options(tmp_path):
    model, weights = with_external_weights(tmp_path), B * 2
    in_folder, in_memory, as_value = ort.SessionOptions(), ort.SessionOptions(), ort.SessionOptions()
    in_folder.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    in_memory.add_external_initializers_from_files_in_memory(["w.bin"], [weights.view(np.uint8)], [weights.nbytes])
    value = ort.OrtValue.ortvalue_from_numpy(weights)
    as_value.add_external_initializers(["w"], [value])
    for options, added in [(in_folder, B), (in_memory, weights), (as_value, weights)]:
        np.testing.assert_array_equal(ort.InferenceSession(model, options).run(None, {"x": X}), [X + added])


def test_terminate_stops_runs_until_it_is_cleared():
    affine, options = session(), ort.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(errors.Fail, match="terminate flag"):
        session(ENDLESS).run(None, PAIR, options)
    with pytest.raises(errors.Fail, match="terminate flag"):
        affine.run(None, FEED, options)
    options.terminate = False
    np.testing.assert_array_equal(affine.run(None, FEED, options), [Y, Z])


def test_run_async_calls_back():
    calls, options = queue.Queue(), ort.RunOptions()
    affine, endless = session(), session(ENDLESS)
    affine.run_async(["z"], FEED, lambda *call: calls.put(call), "first")
    outputs, user_data, error = calls.get(timeout=20)
    assert (outputs[0].tolist(), user_data, error) == (Z.tolist(), "first", "")
    affine.run_async(None, FEED | {"x": B}, lambda *call: calls.put(call), "wrong")
    endless.run_async(None, PAIR, lambda *call: calls.put(call), "stopped", options)
    for expected in ["wrong", "stopped"]:
        outputs, user_data, error = calls.get(timeout=20)
        assert (outputs, user_data) == ([], expected) and error
        options.terminate = True
    assert "terminate flag" in error


def test_an_ortvalue_shares_its_array():
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.device_name()) == ([2, 3], "tensor(float)", "cpu")
    assert (value.element_type(), value.tensor_size_in_bytes()) == (onnx.TensorProto.FLOAT, 24)
    assert value.data_ptr() == array.ctypes.data == np.from_dlpack(value).ctypes.data
    value.update_inplace(Y)
    np.testing.assert_array_equal([array, np.asarray(value)], [Y, Y])
    for element_type in [np.int64, onnx.TensorProto.INT64]:
        assert ort.OrtValue.ortvalue_from_shape_and_type([2], element_type).numpy().dtype == np.int64
    narrow = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), onnx.TensorProto.BFLOAT16)
    widen = session("g (bfloat16[1] x) => (float[1] y) { y = Cast<to=1>(x) }")
    assert widen.run_with_ort_values(["y"], {"x": narrow})[0].numpy().tolist() == [1]


def test_a_binding_reads_and_writes_the_callers_memory():
    affine, x, z = session(), X.copy(), np.zeros_like(X)
    binding = affine.io_binding()
    with pytest.raises(RuntimeError):
        affine.run_with_iobinding(binding)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("b", B)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for scale in [1, 2]:
        x[:] = X * scale
        binding.synchronize_inputs()
        affine.run_with_iobinding(binding)
        np.testing.assert_array_equal([z, *binding.copy_outputs_to_cpu()], [np.maximum(x + B, 0)] * 2 + [x + B])
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        affine.run_with_iobinding(binding)


def test_one_value_is_bound_as_input_and_output():
    double = session("g (float[3] x) => (float[3] y) { y = Add(x, x) }")
    state, binding = ort.OrtValue.ortvalue_from_numpy(B.copy()), double.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        double.run_with_iobinding(binding)
    np.testing.assert_array_equal(state.numpy(), B * 8)
