import numpy as np
import onnx
import pytest
from helpers import AFFINE, cli, cli_json
from onnx import numpy_helper

X = np.array([[1, -2, 3]], np.float32)
B = np.array([10, 1, 0], np.float32)


def write(folder, role, values):
    """`values` holds (name, value) pairs. A list is a sequence."""
    folder.mkdir(exist_ok=True)
    for index, (name, value) in enumerate(values):
        proto = (numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array)(value, name)
        (folder / f"{role}_{index}.pb").write_bytes(proto.SerializeToString())


@pytest.fixture
def case(save):
    def make(name, model, inputs, outputs, index=0):
        folder = save(model, f"{name}/model.onnx").parent
        write(folder / f"test_data_set_{index}", "input", inputs)
        write(folder / f"test_data_set_{index}", "output", outputs)
        return folder

    return make


def test_each_case_gets_its_status_and_a_failure_stops_nothing(case, tmp_path):
    inputs = [("x", X), ("b", B)]
    case("a/unknown", "g (float[1] x) => (float[1] y) { y = com.example.Nothing(x) }", [], [("y", B)])
    case("b/wrong", AFFINE, inputs, [("y", X + B + np.float32([0, 0, 1]))])
    case("c/right", AFFINE, inputs, [("y", X + B)])
    report = cli_json("check", tmp_path, status=1)
    assert (report["passed"], report["failed"]) == (1, 2)
    assert [(c["name"], c["status"], c["compiles"]) for c in report["cases"]] == [
        ("a/unknown", "refused", 0),
        ("b/wrong", "wrong", 1),
        ("c/right", "pass", 1),
    ]
    lines = cli("check", tmp_path, status=1).stdout.splitlines()
    assert "output 'y'" in lines[-2] and "at [0, 2], is 3 but should be 4" in lines[-2]
    assert lines[-1] == "1 passed, 2 failed"


def test_values_match_by_name_and_else_by_position(case, tmp_path):
    case("named", AFFINE, [("b", B), ("x", X)], [("z", np.maximum(X + B, 0)), ("y", X + B)])
    case("unnamed", AFFINE, [("", X), ("other", B)], [("", X + B), ("", np.maximum(X + B, 0))])
    assert cli_json("check", tmp_path)["passed"] == 2


def test_data_sets_run_in_numeric_order_on_one_plan(case):
    for index, rows, error in [(1, 2, 0), (2, 5, 1), (10, 3, 1)]:
        x = X.repeat(rows, 0)
        folder = case("many", AFFINE, [("x", x), ("b", B)], [("y", x + B + error)], index)
    [report] = cli_json("check", folder, status=1)["cases"]
    assert report["error"].startswith("test_data_set_2:")
    assert report["compiles"] == 1


@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        (np.float32([np.nan, np.inf, 1000]), np.float32([np.nan, np.inf, 1000.9]), True),
        (np.float32([1000]), np.float32([1001.1]), False),
        (np.float32([np.nan]), np.float32([0]), False),
        (np.float32([1]), np.float32([np.inf]), False),
        (np.float32([-np.inf]), np.float32([np.inf]), False),
        (np.float32([1]), np.float64([1]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.array(["a", "é"]), np.array(["a", "é"]), True),
        (np.array(["a", "b"]), np.array(["a", "c"]), False),
        (np.complex64([1 + 2j]), np.complex64([1 + 3j]), False),
        ([B, X], [B, X], True),
        ([B, X], [B], False),
        ([B, X], [B, -X], False),
    ],
)
def test_what_counts_as_equal(case, got, expected, agrees):
    helper = onnx.helper
    if isinstance(got, list):
        info = helper.make_tensor_sequence_value_info("x", onnx.TensorProto.FLOAT, None)
    else:
        info = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(got.dtype), got.shape)
    model = helper.make_model(helper.make_graph([], "g", [info], [info]))
    [report] = cli_json("check", case("same", model, [("x", got)], [("x", expected)]), status=int(not agrees))["cases"]
    assert report["status"] == ("pass" if agrees else "wrong")


def test_a_flag_overrides_the_directorys_tolerance(case):
    folder = case("loose", AFFINE, [("x", X), ("b", B)], [("y", X + B + np.float32(0.25))])
    cli("check", folder, status=1)
    (folder / "data.json").write_text('{"atol": 0.5}')
    cli("check", folder)
    cli("check", folder, "--atol", "0.1", status=1)


def test_nothing_to_check_is_a_failure(case, tmp_path):
    assert "holds a model.onnx" in cli("check", tmp_path, status=1).stderr
    assert "not a directory" in cli("check", tmp_path / "missing", status=1).stderr
    assert "no output_K.pb" in cli("check", case("bare", AFFINE, [("x", X), ("b", B)], []), status=1).stdout


@pytest.mark.parametrize(
    ("stated", "near", "far", "reason"),
    [
        ('{"by_norm": true, "rtol": 0.01}', [11, -1.1, 3], [11, -1.2, 3], "relative error"),
        ('{"min_cosine": 0.999}', [22, -2.5, 6], [11, 1, 3], "cosine similarity"),
    ],
)
def test_a_case_may_be_judged_by_norm_or_by_cosine(case, stated, near, far, reason):
    inputs = [("x", X), ("b", B)]
    folders = [case(name, AFFINE, inputs, [("y", np.float32([y]))]) for name, y in [("near", near), ("far", far)]]
    cli("check", folders[0], status=1)
    for folder in folders:
        (folder / "data.json").write_text(stated)
    cli("check", folders[0])
    assert reason in cli("check", folders[1], status=1).stdout
