import numpy as np
import onnx
import pytest
from helpers import cli
from onnx import helper

NUMBERS = np.arange(24).reshape(2, 3, 4)
TYPES = ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.fixture
def through_jumar(save, tmp_path):
    """Gives what an Identity model saves, once it has read `path` as an input of `dtype`."""

    def run(path, dtype, status=0):
        element = onnx.TensorProto.STRING if dtype.kind in "SU" else helper.np_dtype_to_tensor_dtype(dtype)
        x, y = (helper.make_tensor_value_info(name, element, None) for name in "xy")
        model = save(helper.make_model(helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "g", [x], [y])))
        result = cli("run", model, "-i", path if path.suffix == ".npz" else f"x={path}", "-o", tmp_path, status=status)
        return result.stderr if status else np.load(tmp_path / "output_0.npy")

    return run


@pytest.mark.parametrize(
    "array",
    [NUMBERS.astype(">" + code, order="F") for code in TYPES]
    + [
        np.float32(2.5),
        np.zeros((0, 3), "f4", order="F"),
        NUMBERS * 1j + 1,
        np.array([["é☃", ""], ["a b", "😀"]], ">U4").T,
    ],
    ids=lambda array: f"{array.dtype.str}{array.shape}",
)
def test_any_order_of_bytes_and_axes(array, through_jumar, tmp_path):
    np.save(tmp_path / "x.npy", array)
    native = array.dtype.newbyteorder("=")
    got = through_jumar(tmp_path / "x.npy", native)
    assert got.shape == array.shape and got.tolist() == array.tolist()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_header_version(version, through_jumar, tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, NUMBERS, version=(version, 0))
    np.testing.assert_array_equal(through_jumar(tmp_path / "x.npy", NUMBERS.dtype), NUMBERS, strict=True)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_archives(write, through_jumar, tmp_path):
    path = tmp_path / "inputs.npz"
    write(path, x=NUMBERS.T)
    np.testing.assert_array_equal(through_jumar(path, NUMBERS.dtype), NUMBERS.T, strict=True)
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") - 9] ^= 0x10
    path.write_bytes(content)
    assert "inputs.npz" in through_jumar(path, NUMBERS.dtype, status=1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:20], "truncated"),
        (lambda content: b"", "not a NumPy array"),
        (lambda content: content.replace(b"(2, 3, 4), }       ", b"(2000000000, 4), } "), "truncated"),
        (lambda content: content.replace(b"(2, 3, 4)", b"(2,-3, 4)"), "malformed"),
        (lambda content: content.replace(b"'<i8'", b"'|O' "), "pickled"),
        (lambda content: content.replace(b"<i8", b"<m8"), "m8"),
    ],
)
def test_a_bad_file_gets_an_error(damage, message, through_jumar, tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, NUMBERS)
    path.write_bytes(damage(path.read_bytes()))
    assert message in through_jumar(path, NUMBERS.dtype, status=1)
