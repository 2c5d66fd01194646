"""Runs sherpa-onnx's published binaries, which call ONNX Runtime's C library, with Jumar's library preloaded or not."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path
from typing import Any

import numpy as np

from packages.programs import SPEECH

NAMES = ["sherpa-onnx-offline-tts", "sherpa-onnx-vad"]


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise RuntimeError(f"{package} is not installed")
    return Path(spec.origin).parent


def arguments(name: str, inputs: Path, output: Path) -> list[str]:
    if name == "sherpa-onnx-vad":
        return [
            f"--silero-vad-model={folder_of('silero_vad')}/data/silero_vad.onnx",
            f"{inputs}/speech.wav",
            str(output),
        ]
    return [
        f"--vits-model={inputs}/sherpa-voice.onnx",
        f"--vits-tokens={inputs}/sherpa-tokens.txt",
        f"--vits-lexicon={inputs}/sherpa-lexicon.txt",
        "--vits-noise-scale=0",
        "--vits-noise-scale-w=0",
        f"--output-filename={output}",
        SPEECH,
    ]


def measure(name: str, on_jumar: bool, inputs: Path) -> dict[str, Any]:
    """The answer is the audio that the program writes, and the time is that of the whole process."""
    with tempfile.TemporaryDirectory() as temporary:
        output, options, trace = (Path(temporary) / file for file in ["output.wav", "options.yaml", "trace.json"])
        # Only Jumar writes this trace, so it shows which library ran the model.
        options.write_text(f"trace: {trace}")
        environment = os.environ | {"JUMAR_OPTIONS": str(options)}
        if on_jumar:
            environment["LD_PRELOAD"] = str(folder_of("jumar") / "lib/libjumar_onnxruntime.so")
        command = [str(Path(sys.executable).parent / name), *arguments(name, inputs, output)]
        start = time.perf_counter()
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if ended.returncode != 0:
            raise RuntimeError(ended.stderr)
        with wave.open(str(output)) as audio:
            samples = np.frombuffer(audio.readframes(audio.getnframes()), np.int16) / 32768
        engine = "Jumar" if trace.exists() else "ONNX Runtime"
    return {"engine": engine, "answers": [samples], "first": seconds, "later": seconds}
