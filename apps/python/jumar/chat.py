"""Chats with a language model in the terminal. Ctrl-C stops an answer, and Ctrl-D ends the chat."""

import argparse
import io
import sys
import unicodedata
from typing import Any

import jumar


def printable(text: str) -> str:
    """Without the control characters by which a model's output could command the terminal."""
    return "".join(letter for letter in text if letter in "\n\t" or unicodedata.category(letter) != "Cc")


def answer(generator: jumar.Generator, messages: list[dict[str, str]], options: dict[str, Any]) -> str:
    reply = generator.chat(messages, **options)
    try:
        for piece in reply:
            print(printable(piece), end="", flush=True)
    except KeyboardInterrupt:
        reply.cancel()
    print()
    return reply.text


def converse(generator: jumar.Generator, system: str | None, options: dict[str, Any]) -> None:
    opening = [{"role": "system", "content": system}] if system else []
    messages = opening
    while True:
        line = input("> " if sys.stdin.isatty() else "").strip()
        if line == "/new":
            messages = opening
        elif line:
            asked = [*messages, {"role": "user", "content": line}]
            try:
                messages = [*asked, {"role": "assistant", "content": answer(generator, asked, options)}]
            except jumar.Error as error:
                if error.code != "limit_exceeded":
                    raise
                print(f"{error}. Type /new to start again.", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser("python -m jumar.chat", description=__doc__, epilog="/new starts a new chat.")
    parser.add_argument("folder", help="a model as onnxruntime-genai's builder or Optimum writes it")
    parser.add_argument("--system", help="the system message")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--top-p", type=float, default=1)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--max-new-tokens", type=int, default=1024)
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())
    folder, system, device, threads = (options.pop(name) for name in ("folder", "system", "device", "threads"))
    # Erasing a character in a terminal may leave some of its bytes, and a terminal may lack one that the model says.
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        with jumar.Generator(folder, device=device, threads=threads) as generator:
            converse(generator, system, options)
    except (EOFError, KeyboardInterrupt):
        pass
    except (jumar.Error, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
