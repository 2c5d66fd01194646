"""Files that ONNX Runtime saved for itself get a message that names the cause."""

import pytest
from helpers import parse

import jumar


def test_the_ort_format_is_refused(tmp_path):
    start_of_a_file = b"\x14\0\0\0ORTM" + bytes(40)
    (tmp_path / "model.ort").write_bytes(start_of_a_file)
    for source in (start_of_a_file, tmp_path / "model.ort"):
        with pytest.raises(jumar.Error, match=r"\.ort format; use the original \.onnx file"):
            jumar.InferenceSession(source)


def test_a_model_with_nchwc_operators_is_refused():
    model = parse("g (float[1, 8, 2, 2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    model.opset_import.add(domain="com.microsoft.nchwc", version=1)
    with pytest.raises(jumar.Error, match=r"optimised this model for one CPU.*use the original"):
        jumar.InferenceSession(model.SerializeToString())
