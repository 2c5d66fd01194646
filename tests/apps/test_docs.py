"""Runs the examples in the manual and in apps/examples."""

import re
import shlex
import sys

import numpy as np
import onnx
import pytest
import tokenizers
from helpers import BUILD, ROOT, cli, code_blocks, execute, parse


def python(*arguments, **options):
    return execute(sys.executable, *arguments, env={"PYTHONPATH": BUILD / "python"}, **options)


@pytest.mark.parametrize("command", "".join(code_blocks("cli.md", "sh")).splitlines())
def test_cli_page(manual_folder, command):
    program, *arguments = shlex.split(command)
    assert program == "jumar"
    (manual_folder / "tests").symlink_to(ROOT / "tests")
    cli(*arguments, cwd=manual_folder)


def test_python_page(manual_folder):
    result = python("-c", "\n".join(code_blocks("python.md", "python")), cwd=manual_folder)
    assert result.stdout.startswith("x tensor(float) ['batch', 8]\n")


def test_async_requests():
    lines = execute(BUILD / "bin/example_async_requests").stdout.splitlines()
    assert lines == ["future: 3", "cancelled: cancelled", "deadline: deadline_exceeded", "callback: 5"]


def test_build_graph():
    assert execute(BUILD / "bin/example_build_graph").stdout == "plans: 1\ny: 11 0\ntotal: 33\n"


def test_extend():
    first, second, *streams = execute(BUILD / "bin/example_extend").stdout.splitlines()
    np.testing.assert_allclose([float(first), float(second)], [2 + np.sin(8), 3 + np.sin(27)], rtol=1e-5)
    assert "stream: wave" in streams


def test_embeddings(save, tmp_path):
    """The model gives each word an axis of its own, so similarity follows from the words that two sentences share."""
    model = parse("""g (int64[B, S] input_ids, int64[B, S] attention_mask, int64[B, S] token_type_ids)
        => (float[B, S, 4] last_hidden_state) { last_hidden_state = Gather(table, input_ids) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype=np.float32), "table"))
    save(model, "onnx/model.onnx")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "warm": 1, "bread": 2, "train": 3}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    result = python(ROOT / "apps/examples/embeddings.py", "--model", tmp_path, "warm bread", "train", "bread")
    assert re.findall(r"(\S+)  (.*)", result.stdout) == [("1.00", "warm bread"), ("0.71", "bread"), ("0.00", "train")]


def test_scenarios_page(manual_folder):
    (manual_folder / "lost.yaml").write_text(code_blocks("scenarios.md", "yaml")[0])
    program, *arguments = shlex.split(code_blocks("scenarios.md", "text")[0])
    assert program == "jumar"
    cli(*arguments, cwd=manual_folder)
    assert 'failures="0"' in (manual_folder / "report.xml").read_text()
