"""Speech recognition and synthesis."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16

from case_files import Arrays, Tolerance
from zoo.recipe import Recipe, Run
from zoo.sources import Adapter, download, dynamo, torchscript

WHISPER = "openai/whisper-tiny"
WHISPER_SMALL = "openai/whisper-small"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 16000


def sound(batch: int, samples: int) -> Any:
    """Rising tones in noise."""
    time = np.arange(samples) / SAMPLE_RATE
    tones = np.sin(2 * np.pi * np.arange(1, batch + 1)[:, None] * 200 * time * (1 + time))
    return (tones + np.random.default_rng(0).normal(0, 0.2, tones.shape)).astype(np.float32)


def whisper_inputs(batch: int, length: int) -> Arrays:
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    features = processor.feature_extractor(list(sound(batch, 3 * SAMPLE_RATE)), sampling_rate=SAMPLE_RATE)
    ids = processor.tokenizer("The ferry left the harbour at dawn, carrying timber and wool.")["input_ids"][:length]
    return {"input_features": np.stack(features["input_features"]), "decoder_input_ids": np.tile(ids, (batch, 1))}


def save_whisper(path: Path) -> None:
    def call(model: Any, features: Any, ids: Any) -> Any:
        return model(input_features=features, decoder_input_ids=ids, use_cache=False).logits

    axes = {"input_features": {0: "batch"}, "decoder_input_ids": {0: "batch", 1: "target"}}
    model = Adapter(transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER), call)
    dynamo(model, whisper_inputs(2, 5), ["logits"], axes, path)


def whisper_encoder() -> Adapter:
    encoder = transformers.AutoModel.from_pretrained(WHISPER_SMALL, dtype="float32").encoder
    return Adapter(encoder, lambda model, features: model(features).last_hidden_state)


def encoder_inputs() -> Arrays:
    return {"input_features": whisper_inputs(1, 1)["input_features"]}


def save_half_encoder(path: Path) -> None:
    """Opset 14 has no LayerNormalization, so the squares of Whisper's outlier channels are float16 tensors."""
    torchscript(whisper_encoder(), encoder_inputs(), ["last_hidden_state"], {}, path, opset=14)
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def encode_in_pytorch(inputs: Arrays) -> Arrays:
    with torch.no_grad():
        return {"last_hidden_state": whisper_encoder()(torch.from_numpy(inputs["input_features"])).numpy()}


def save_wav2vec2(path: Path) -> None:
    axes = {"input_values": {0: "batch", 1: "samples"}, "logits": {0: "batch", 1: "frames"}}
    model = Adapter(transformers.AutoModelForCTC.from_pretrained(WAV2VEC2), lambda model, audio: model(audio).logits)
    torchscript(model, {"input_values": sound(2, 4000)}, ["logits"], axes, path)


def piper_inputs(_: Run) -> Iterator[Arrays]:
    """Both noise scales are zero, so the voice is the same on every run."""
    repository, file = PIPER
    ids = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_text())["phoneme_id_map"]
    for phonemes in ["ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚɹ æt dˈɔːn.", "həlˈoʊ."]:  # noqa: RUF001
        row = [ids[symbol][0] for symbol in f"^_{'_'.join(phonemes)}_$"]
        yield {
            "input": np.array([row], np.int64),
            "input_lengths": np.array([len(row)], np.int64),
            "scales": np.array([0, 1, 0], np.float32),
        }


RECIPES = {
    "whisper-tiny": Recipe(save_whisper, lambda _: (whisper_inputs(*size) for size in [(1, 12), (2, 3)])),
    "whisper-small-fp16": Recipe(
        save_half_encoder, lambda _: [encoder_inputs()], Tolerance(rtol=2e-3, by_norm=True), encode_in_pytorch
    ),
    "wav2vec2": Recipe(save_wav2vec2, lambda _: ({"input_values": sound(*size)} for size in [(1, 32000), (2, 9000)])),
    "piper": Recipe(download(*PIPER), piper_inputs),
}
