import functools
import numbers
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jumar import _core, _options
from jumar._errors import Error
from jumar._host import log_to_logging
from jumar._streams import TextStream, TokenStream
from jumar._text import Detokenizer, Message, StopStrings, Tokenizer

_GENERATOR_OPTIONS = (
    "cache_type",
    "cache_bytes",
    "context_length",
    "kept_tokens",
    "max_conversations",
    "max_queued",
    "step_tokens",
)
# The tokens at the end of a prompt that the first token of its continuation is decoded behind.
_CONTEXT_TOKENS = 4


def _token_list(ids: Iterable[int], name: str) -> list[int]:
    if isinstance(ids, str | bytes):
        raise TypeError(f"{name} must be token ids; complete() and chat() take text")
    try:
        tokens = [operator.index(token) for token in ids]
    except TypeError as error:
        raise TypeError(f"{name} must be one flat list of token ids: {error}") from None
    if any(abs(token) >= 2**31 for token in tokens):
        raise Error(f"{name} has a token that is outside the vocabulary", "invalid_argument")
    return tokens


def _integer(name: str, value: Any) -> int:
    """A number past 32 bits becomes the nearest within them, which is as far past any model's limits."""
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return max(-(2**31), min(int(value), 2**31 - 1))


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


class Generator:
    """A language model, from a folder as onnxruntime-genai's builder or Optimum writes it.

    Conversations of all threads and tasks share its batches. `options` are a session's, such as `threads=4`, and the
    generator's own, such as `cache_type="fp16"`. docs/generation.md lists them.
    """

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        own = _core.GeneratorOptions()
        for name in _GENERATOR_OPTIONS:
            if (value := options.pop(name, None)) is not None:
                try:
                    setattr(own, name, value)
                except TypeError:
                    raise Error(f"the option {name} cannot be {value!r}", "invalid_argument") from None
        self._folder = Path(folder).absolute()
        self._session = _core.Session(_core.SessionOptions(_options.encode(options)), log_to_logging)
        self._generator = _core.Generator(self._session, os.fsencode(folder), own)

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self._generator.context_length

    @property
    def vocabulary_size(self) -> int:
        return self._generator.vocabulary_size

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    def generate(
        self,
        ids: Iterable[int],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        repetition_penalty: float = 1,
        seed: int | None = None,
        stop_tokens: Iterable[int] = (),
        ignore_eos: bool = False,
        log_probabilities: int | None = None,
        speculate: bool = False,
        timeout: float | None = None,
        features: Any = None,
    ) -> TokenStream:
        """Starts a conversation at once, and gives an iterator of the token ids that follow `ids`.

        Temperature 0 is greedy. A stop token that ends the answer is its last. `timeout` is in seconds.
        """
        sampling = _core.SamplingOptions(
            temperature=_real("temperature", temperature),
            top_k=_integer("top_k", top_k),
            top_p=_real("top_p", top_p),
            repetition_penalty=_real("repetition_penalty", repetition_penalty),
            seed=None if seed is None else operator.index(seed) % 2**64,
            log_probabilities=None if log_probabilities is None else _integer("log_probabilities", log_probabilities),
        )
        options = _core.GenerateOptions(
            max_new_tokens=None if max_new_tokens is None else _integer("max_new_tokens", max_new_tokens),
            sampling=sampling,
            stop_tokens=_token_list(stop_tokens, "stop_tokens"),
            ignore_eos=bool(ignore_eos),
            speculate=bool(speculate),
        )
        timeout = None if timeout is None else _real("timeout", timeout)
        conversation = self._generator.generate(_token_list(ids, "the prompt"), options, timeout, features)
        return TokenStream(conversation, scored=log_probabilities is not None)

    def complete(self, prompt: str, *, stop: str | Iterable[str] = (), **options: Any) -> TextStream:
        """The text that follows `prompt`, up to any of the strings `stop`. `options` are those of generate()."""
        # Beside features, the prompt is a decoder's opening tokens, which the tokenizer must not wrap in its own.
        ids = self.tokenizer.encode(prompt, add_special_tokens=options.get("features") is None)
        continues_prompt = not self._generator.has_encoder
        return self._text(ids, ids[-_CONTEXT_TOKENS:] if continues_prompt else [], stop, options)

    def chat(
        self,
        messages: str | Sequence[Message],
        *,
        stop: str | Iterable[str] = (),
        template_variables: dict[str, Any] | None = None,
        **options: Any,
    ) -> TextStream:
        """The assistant's reply to `messages`, each with a "role" and a "content". A string is one user's message."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._text(self.tokenizer.encode_chat(messages, **template_variables or {}), [], stop, options)

    def _text(
        self, ids: list[int], context: list[int], stop: str | Iterable[str], options: dict[str, Any]
    ) -> TextStream:
        stop_strings = StopStrings(stop)
        stop_tokens = _token_list(options.pop("stop_tokens", ()), "stop_tokens")
        stream = self.generate(ids, stop_tokens=stop_tokens, **options)
        end_tokens = stop_tokens if options.get("ignore_eos") else stop_tokens + self._generator.stop_tokens
        return TextStream(stream, len(ids), Detokenizer(self.tokenizer, context), stop_strings, end_tokens)

    def counters(self) -> dict[str, int]:
        """Conversations and pages at this moment, and steps and tokens so far."""
        return self._generator.counters()

    def close(self) -> None:
        """Cancels every conversation and frees the threads and the memory. Dropping the generator does so too."""
        self._generator.close()
        self._session.close()

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
