"""Sentence embeddings from text: ranks sentences by how close they are to the first. Needs `tokenizers`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import jumar

SENTENCES = ["How do I bake bread?", "The train leaves at noon.", "Knead the dough and put it in a hot oven."]


def fetch(model: str, file: str) -> str:
    return str(Path(model, file)) if Path(model).is_dir() else hf_hub_download(model, file)


def embed(model: str, sentences: list[str]) -> NDArray[Any]:
    tokenizer = Tokenizer.from_file(fetch(model, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(sentences)
    mask = np.array([row.attention_mask for row in rows])
    feeds = {"input_ids": [row.ids for row in rows], "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}

    session = jumar.InferenceSession(fetch(model, "onnx/model.onnx"))
    [tokens] = session.run(["last_hidden_state"], feeds)

    pooled: NDArray[Any] = (tokens * mask[..., None]).sum(axis=1)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    return pooled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument(
        "--model", default="Xenova/all-MiniLM-L6-v2", help="a folder, or a name on the Hugging Face hub"
    )
    arguments = parser.parse_args()
    vectors = embed(arguments.model, arguments.sentences)
    for similarity, sentence in sorted(zip(vectors @ vectors[0], arguments.sentences, strict=True), reverse=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
