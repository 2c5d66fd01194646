"""The test directories that ship with onnx, and those in tests/cases."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, cli
from onnx_cases import assert_all_pass, check

CORPUS = Path(onnx.__file__).parent / "backend/test/data"
LINES = Path(__file__).with_name("corpus_exclusions.txt").read_text().splitlines()
EXCLUDED = {words[0]: words[1] for line in LINES if (words := line.split()) and words[0] != "#"}
DRAWN = [name for name, status in EXCLUDED.items() if status == "wrong" and "resize" not in name]
DRAWS = 40_000


def test_corpus():
    reports = check(CORPUS)
    assert len(reports) == 1905
    for name, status in EXCLUDED.items():
        report = reports.pop(name)
        # An unseeded draw of a few values matches the recorded one now and then.
        may_match = "bernoulli" in name and "seed" not in name
        assert report["status"] == status or (may_match and report["status"] == "pass"), name
    assert_all_pass(reports)


@pytest.mark.parametrize("options", [[], ["--no-fuse"], ["--device", "sim:910b2", "--strict"]], ids=" ".join)
def test_regression_cases(options):
    assert_all_pass(check(ROOT / "tests/cases", *options))


def run_enlarged(name, tmp_path, first_input):
    """Runs a corpus model on its own inputs, but for a first one of another shape."""
    model = onnx.load(CORPUS / name / "model.onnx")
    for value in [model.graph.input[0], *model.graph.output]:
        value.type.tensor_type.ClearField("shape")
    onnx.save(model, tmp_path / "model.onnx")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    np.save(tmp_path / "x.npy", first_input.astype(dtype))
    files = [tmp_path / "x.npy", *sorted((CORPUS / name).glob("test_data_set_0/input_*.pb"))[1:]]
    inputs = [f"-i{value.name}={file}" for value, file in zip(model.graph.input, files, strict=True)]
    cli("run", tmp_path / "model.onnx", *inputs, "-o", tmp_path)
    return [np.load(tmp_path / f"output_{index}.npy") for index in range(len(model.graph.output))]


def assert_frequency(hits, chance):
    assert abs(hits.mean() - chance) <= 6 * np.sqrt(chance * (1 - chance) / hits.size)


@pytest.mark.parametrize("name", [name for name in DRAWN if "bernoulli" in name])
def test_bernoulli_by_distribution(name, tmp_path):
    chances = np.array([0, 0.1, 0.5, 0.9, 1])
    (y,) = run_enlarged(name, tmp_path, np.tile(chances, (DRAWS, 1)))
    assert set(np.unique(y)) == {0, 1}
    # ONNX's function body tests `random > p`, so an expansion gives ones with the chance 1 - p.
    for column, chance in zip(y.T, 1 - chances if "expanded" in name else chances, strict=True):
        assert_frequency(column, chance)


@pytest.mark.parametrize("name", [name for name in DRAWN if "dropout" in name])
def test_training_dropout_by_distribution(name, tmp_path):
    ratio = onnx.numpy_helper.to_array(onnx.load_tensor(CORPUS / name / "test_data_set_0/input_1.pb"))
    x = np.linspace(1, 2, DRAWS)
    y, *mask = run_enlarged(name, tmp_path, x)
    kept = y != 0
    assert_frequency(kept, 1 - ratio)
    assert_frequency(kept[::2] & kept[1::2], (1 - ratio) ** 2)
    np.testing.assert_allclose(y[kept], x[kept] / (1 - ratio), rtol=1e-6)
    assert all(np.array_equal(given, kept) for given in mask)
