"""What is timed. Run as a module, it times one engine in a process of its own, and prints JSON."""

import json
import sys
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from generation.engines import ENGINES, Engine, Request
from generation.models import MODELS, Llama

Figures = dict[str, float]  # all in milliseconds

# Every prompt is new, so that no engine finds it in a cache.
RANDOM = np.random.default_rng(0)
TEXT_TO_EDIT = (
    "The ferry left the harbour at dawn, carrying timber, wool and forty passengers. Nobody had expected the river "
    "to freeze so early in the year, and the captain kept close to the southern bank, where the current was "
    "stronger. By noon the wind had dropped. The cook served barley soup from a copper pot, and a boy with a fiddle"
    " played until his fingers were too cold. At the third bend they met a barge that had been stuck since Tuesday,"
    " and took its crew aboard. They reached the town two hours after dark, and teh whole quay came out with "
    "lanterns to meet them."
)
# The answer's lines begin alike and go on differently, so every draft is wrong.
LIST_TASK = "Name ten animals, and say what each of them eats."


def prompt(model: Llama, length: int) -> list[int]:
    tokens: list[int] = RANDOM.integers(3, model.vocabulary, length).tolist()
    return tokens


def milliseconds_a_token(times: list[float]) -> float:
    return (times[-1] - times[0]) / (len(times) - 1) * 1e3


def one_user(length: int) -> Callable[[Engine, Llama], Figures]:
    def measure(engine: Engine, model: Llama) -> Figures:
        [times] = engine.serve([Request(prompt(model, length), 49)])
        return {
            f"First token after {length:,}": times[0] * 1e3,
            f"Each token after {length:,}": milliseconds_a_token(times),
        }

    return measure


def eight_users(engine: Engine, model: Llama) -> Figures:
    times = engine.serve([Request(prompt(model, 128), 64, arrival=0.02 * user) for user in range(8)])
    return {"Eight users, 128 tokens in and 64 out": max(map(max, times)) * 1e3}


def chat(title: str, task: str, repeats: bool = False, users: int = 1) -> Callable[[Engine, Llama], Figures]:
    """The worth of drafts depends on what the answer says, so these need a trained model."""

    def measure(engine: Engine, model: Llama) -> Figures:
        if not model.repository:
            return {}
        from tokenizers import Tokenizer

        text = f"<|im_start|>user\n{task}<|im_end|>\n<|im_start|>assistant\n"
        ids = Tokenizer.from_file(str(model.folder / "tokenizer.json")).encode(text).ids
        times, *_ = engine.serve([Request(ids, 110, repeats=repeats)] * users)
        return {f"Each token of {title}": milliseconds_a_token(times)}

    return measure


def long_arrival(engine: Engine, model: Llama) -> Figures:
    """The gaps between one user's tokens, from when another's long prompt arrives until it has its first token."""
    arrival = 0.1  # before the quickest engine has finished the first answer
    running, [answered] = engine.serve([Request(prompt(model, 16), 400), Request(prompt(model, 3072), 1, arrival)])
    gaps = [after - before for before, after in pairwise(running) if after > arrival and before < answered]
    return {"p99 between tokens, while 3,072 arrive": float(np.percentile(gaps, 99)) * 1e3}


WORKLOADS = {
    "short": one_user(128),
    "long": one_user(3072),
    "users": eight_users,
    "editing": chat("an edit", f"Copy this text, and correct its spelling:\n\n{TEXT_TO_EDIT}", repeats=True),
    "prose": chat("an explanation", "Why is the sky blue? Explain it in detail."),
    "list": chat("a numbered list", LIST_TASK),
    "lists": chat("eight such lists", LIST_TASK, users=8),
    "arrival": long_arrival,
}


def main(engine_name: str, model_name: str, threads: str, *names: str) -> None:
    model = MODELS[model_name]
    engine = ENGINES[engine_name](model, int(threads))
    engine.serve([Request(prompt(model, 128), 49)])
    figures: Figures = {}
    for name in names:
        figures |= WORKLOADS[name](engine, model)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
