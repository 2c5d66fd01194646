"""Text encoders and decoders."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from onnxruntime.transformers.optimizer import optimize_model

from case_files import Arrays, Tolerance
from zoo.recipe import Recipe, Run
from zoo.sources import Adapter, Exporter, download, dynamo, torchscript

MINILM = "Xenova/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"

SENTENCES = [
    "A compiler turns a graph of operators into a plan that a device can run.",
    "The ferry left the harbour at dawn, carrying timber, wool and forty passengers.",
    "Bake the loaf for half an hour, then let it cool on a rack before you cut it.",
    "Nobody had expected the river to freeze so early in the year.",
]
TOKENS = {0: "batch", 1: "sequence"}
# An output in float16 is itself rounded by up to 5e-4.
HALF = Tolerance(rtol=2e-3, by_norm=True)


def tokens(repository: str, batch: int, length: int) -> Arrays:
    """The first row is full, and each later row has more padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [" ".join((SENTENCES[row:] + SENTENCES[:row]) * 10) for row in range(batch)]
    rows = [tokenizer(text, truncation=True, max_length=length - 3 * row) for row, text in enumerate(texts)]
    padded = tokenizer.pad(rows, return_tensors="np")
    ids = padded["input_ids"].astype(np.int64)
    mask = padded["attention_mask"].astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def minilm_inputs(_: Run) -> Iterator[Arrays]:
    return (tokens(MINILM, *size) for size in [(1, 16), (1, 128), (1, 512), (4, 37), (4, 128), (1, 7)])


def save_optimized_minilm(path: Path) -> None:
    download(MINILM, "onnx/model.onnx")(path)
    optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(str(path))


def one_pass(repository: str) -> Recipe:
    """The hidden states of a whole text, without a cache."""

    def inputs(batch: int, length: int) -> Arrays:
        return {name: array for name, array in tokens(repository, batch, length).items() if name != "token_type_ids"}

    def call(model: Any, ids: Any, mask: Any) -> Any:
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    def save(path: Path) -> None:
        model = Adapter(transformers.AutoModel.from_pretrained(repository, dtype="float32"), call)
        dynamo(model, inputs(2, 16), ["last_hidden_state"], dict.fromkeys(inputs(2, 16), TOKENS), path)

    return Recipe(save, lambda _: (inputs(*size) for size in [(1, 128), (2, 19)]))


def bert(dtype: str, export: Exporter) -> Recipe:
    def call(model: Any, ids: Any, mask: Any, types: Any) -> Any:
        return model(input_ids=ids, attention_mask=mask, token_type_ids=types).to_tuple()

    def save(path: Path) -> None:
        example = tokens(BERT, 2, 16)
        axes = dict.fromkeys([*example, "last_hidden_state"], TOKENS) | {"pooler_output": {0: "batch"}}
        model = Adapter(transformers.AutoModel.from_pretrained(BERT, dtype=dtype), call)
        export(model, example, ["last_hidden_state", "pooler_output"], axes, path)

    return Recipe(save, lambda _: (tokens(BERT, *size) for size in [(1, 128), (4, 23), (1, 9)]))


def decoder(repository: str, layers: int, heads: int, dtype: str = "float32") -> Recipe:
    """Greedy generation of 32 tokens: the prompt with an empty cache, then a token at a time."""
    names = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]

    def step(ids: Any, cache: list[Any]) -> Arrays:
        (batch, length), past = ids.shape, cache[0].shape[2]
        return {
            "input_ids": ids,
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
            **{f"past_key_values.{name}": array for name, array in zip(names, cache, strict=True)},
        }

    def blank_cache(batch: int, length: int) -> list[Any]:
        return [np.zeros((batch, heads, length, 64), dtype) for _ in names]

    def call(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    def save(path: Path) -> None:
        axes = dict.fromkeys(["input_ids", "position_ids", "logits"], TOKENS)
        axes["attention_mask"] = {0: "batch", 1: "total"}
        for name in names:
            axes[f"past_key_values.{name}"] = {0: "batch", 2: "past"}
            axes[f"present.{name}"] = {0: "batch", 2: "total"}
        load = transformers.AutoModelForCausalLM.from_pretrained
        model = Adapter(load(repository, dtype=dtype, attn_implementation="eager"), call)
        example = step(np.ones((2, 3), np.int64), blank_cache(2, 5))
        torchscript(model, example, ["logits", *(f"present.{name}" for name in names)], axes, path)

    def inputs(run: Run) -> Iterator[Arrays]:
        ids = transformers.AutoTokenizer.from_pretrained(repository)(SENTENCES[1], return_tensors="np")["input_ids"]
        feed = step(ids.astype(np.int64), blank_cache(1, 0))
        for _ in range(32):
            yield feed
            logits, *cache = run(feed).values()
            feed = step(logits[:, -1:].argmax(-1), cache)

    return Recipe(save, inputs)


def t5_inputs(batch: int, source: int, target: int) -> Arrays:
    inputs = tokens(T5, batch, source)
    del inputs["token_type_ids"]
    return inputs | {"decoder_input_ids": np.pad(inputs["input_ids"][:, : target - 1], [(0, 0), (1, 0)])}


def save_t5(path: Path) -> None:
    def call(model: Any, ids: Any, mask: Any, target: Any) -> Any:
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=target, use_cache=False).logits

    axes = {"input_ids": TOKENS, "attention_mask": TOKENS, "decoder_input_ids": {0: "batch", 1: "target"}}
    model = Adapter(transformers.AutoModelForSeq2SeqLM.from_pretrained(T5), call)
    dynamo(model, t5_inputs(2, 16, 5), ["logits"], axes, path)


RECIPES = {
    "minilm": Recipe(download(MINILM, "onnx/model.onnx"), minilm_inputs),
    # A last-bit difference moves a value to the next of 256 levels. With and without its optimisations, ONNX Runtime's
    # own results for one token have a cosine similarity as low as 0.986.
    "minilm-quantized": Recipe(
        download(MINILM, "onnx/model_quantized.onnx"), minilm_inputs, Tolerance(min_cosine=0.97)
    ),
    "minilm-optimized": Recipe(save_optimized_minilm, minilm_inputs),
    "bert": bert("float32", torchscript),
    "bert-fp16": replace(bert("float16", dynamo), tolerance=HALF),
    "mpnet": one_pass("sentence-transformers/all-mpnet-base-v2"),
    "smollm2": one_pass(SMOLLM),
    "smollm2-decoder": decoder(SMOLLM, layers=30, heads=3),
    # This model also casts to float16 three times in each layer, and its logits magnify that rounding.
    "smollm2-decoder-fp16": replace(
        decoder(SMOLLM, layers=30, heads=3, dtype="float16"), tolerance=replace(HALF, rtol=5e-3)
    ),
    "gpt2": decoder("openai-community/gpt2", layers=12, heads=12),
    "t5": Recipe(save_t5, lambda _: (t5_inputs(*size) for size in [(1, 64, 16), (2, 21, 7), (1, 12, 2)])),
}
