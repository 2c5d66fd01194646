"""What it takes to turn one model into a test directory."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from case_files import Arrays, Tolerance, data_set, write_arrays

Run = Callable[[Arrays], Arrays]

# With and without its optimisations, ONNX Runtime differs from itself by up to 7e-5 on the float models.
FLOAT = Tolerance(atol=2e-4)


@dataclass(frozen=True)
class Recipe:
    save: Callable[[Path], None]
    # Gets the reference runtime, since a decoder's next inputs are its last outputs.
    inputs: Callable[[Run], Iterable[Arrays]]
    tolerance: Tolerance = FLOAT
    # Gives the expected outputs in ONNX Runtime's place.
    reference: Run | None = None


def record(recipe: Recipe, case: Path) -> None:
    """Fills `case`, which appears only once it is complete."""
    draft = case.parent.with_suffix(".partial") / case.name
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    recipe.save(draft / "model.onnx")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(draft / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Arrays) -> Arrays:
        if recipe.reference:
            return recipe.reference(inputs)
        return dict(zip(names, session.run(names, inputs), strict=True))

    for index, inputs in enumerate(recipe.inputs(run)):
        ordered = {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()}
        write_arrays(data_set(draft, index), "input", ordered)
        write_arrays(data_set(draft, index), "output", run(ordered))
    recipe.tolerance.write(draft)
    case.parent.mkdir(exist_ok=True)
    draft.rename(case)
