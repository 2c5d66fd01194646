"""Between text and tokens. It needs the wheel's extra `text`: tokenizers and Jinja2."""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jumar._errors import Error

Message = Mapping[str, Any]

_NEEDS_EXTRA = "text needs the packages tokenizers and Jinja2; `pip install jumar[text]` installs them"
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """The tokenizer and the chat template in a model's folder."""

    def __init__(self, folder: Path) -> None:
        try:
            import tokenizers
        except ImportError as error:
            raise ImportError(_NEEDS_EXTRA) from error
        path = folder / "tokenizer.json"
        if not path.exists():
            raise Error(f"text needs the file '{path}'", "not_found")
        self._folder = folder
        self._tokenizer = tokenizers.Tokenizer.from_buffer(path.read_bytes())
        # A file may ask for both, but a prompt that is too long must be an error.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The text of a special token becomes that token."""
        _check_text(text)
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Leaves special tokens out."""
        text: str = self._tokenizer.decode(list(ids))
        return text

    def encode_chat(self, messages: Sequence[Message], **variables: Any) -> list[int]:
        """The prompt for the assistant's next message. `variables`, such as `tools`, go to the template.

        Only the template makes special tokens. Their text in a message stays text, so nobody can forge a turn.
        """
        messages = _checked_messages(messages)
        hider = _SpecialTextHider(self._special_texts, json.dumps([messages, variables], default=str))
        text = self._render(hider.hide(messages), hider.hide(variables))
        if not hider.has_hidden:
            return self.encode(text, add_special_tokens=False)

        _check_text(text)
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        ids: list[int] = []
        start = 0
        for token, (begin, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self._special_ids and self._special_ids[token] in text[begin:end]:
                ids += [*self._encode_plain(hider.reveal(text[start:begin])), token]
                start = end
        return ids + self._encode_plain(hider.reveal(text[start:]))

    def _encode_plain(self, text: str) -> list[int]:
        ids: list[int] = self._plain_tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    @functools.cached_property
    def _plain_tokenizer(self) -> Any:
        copy = type(self._tokenizer).from_str(self._tokenizer.to_str())
        copy.encode_special_tokens = True
        return copy

    @functools.cached_property
    def _special_ids(self) -> dict[int, str]:
        return {id: token.content for id, token in self._tokenizer.get_added_tokens_decoder().items() if token.special}

    @property
    def _special_texts(self) -> Iterable[str]:
        return self._special_ids.values()

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        path = self._folder / "tokenizer_config.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _template_source(self) -> str:
        path = self._folder / "chat_template.jinja"
        source = path.read_text(encoding="utf-8") if path.exists() else self._config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        if not source:
            raise Error(f"the model in '{self._folder}' has no chat template; complete() needs none", "not_found")
        return str(source)

    @functools.cached_property
    def _template(self) -> Any:
        from jinja2.ext import Extension
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        class GenerationTag(Extension):
            """Templates mark the assistant's text for training with {% generation %}. It changes no text."""

            tags = {"generation"}  # noqa: RUF012 - Jinja2 declares it so

            def parse(self, parser: Any) -> Any:
                next(parser.stream)
                return parser.parse_statements(("name:endgeneration",), drop_needle=True)

        # A template comes with a downloaded model, so it runs in a sandbox. The settings are those of transformers.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", GenerationTag]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        environment.globals["raise_exception"] = _refuse_messages
        environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
        for name, token in self._config.items():
            if name.endswith("_token") and token is not None:
                environment.globals[name] = token["content"] if isinstance(token, dict) else token
        return environment.from_string(self._template_source())

    def _render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        try:
            import jinja2
        except ImportError as error:
            raise ImportError(_NEEDS_EXTRA) from error
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            return str(self._template.render({**defaults, **variables, "messages": messages}))
        except (jinja2.TemplateError, TypeError) as error:
            raise Error(f"the chat template failed: {error}", "invalid_argument") from error


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"the text must be a str, not {type(text).__name__}; generate() takes token ids")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"the text is not valid Unicode: {error}", "invalid_argument") from None


def _checked_messages(messages: Iterable[Message]) -> list[Message]:
    """Many templates would render a malformed message without complaint, as nothing or as Python's repr()."""
    listed = list(messages) if isinstance(messages, Iterable) else []
    if not listed or not all(isinstance(message, Mapping) and "role" in message for message in listed):
        raise Error('messages must be a list of one or more {"role": ..., "content": ...}', "invalid_argument")
    # A message that calls tools may say nothing.
    return [
        message
        if message.get("tool_calls") and not message.get("content")
        else {**message, "content": _content_of(message)}
        for message in listed
    ]


def _content_of(message: Message) -> Any:
    content = message.get("content")
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        return "".join(part["text"] for part in content)
    # A tool's result may be any JSON, which the template prints in its own way.
    if isinstance(content, str) or (message["role"] in ("tool", "ipython") and content is not None):
        return content
    raise Error('a message\'s content must be text, or a list of {"type": "text", "text": ...}', "invalid_argument")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _refuse_messages(reason: str) -> NoReturn:
    raise Error(f"the chat template refuses the messages: {reason}", "invalid_argument")


class _SpecialTextHider:
    """Puts a mark inside the text of special tokens, so that the tokenizer does not recognise them."""

    def __init__(self, special_texts: Iterable[str], all_text: str) -> None:
        self._texts = [text for text in special_texts if len(text) > 1 and json.dumps(text)[1:-1] in all_text]
        self._mark = "\ue000"  # a character for private use
        while json.dumps(self._mark)[1:-1] in all_text:
            self._mark += "\ue001"

    @property
    def has_hidden(self) -> bool:
        return bool(self._texts)

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            for text in self._texts:
                value = value.replace(text, text[0] + self._mark + text[1:])
        elif isinstance(value, Mapping):
            value = {self.hide(key): self.hide(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            value = [self.hide(item) for item in value]
        return value

    def reveal(self, text: str) -> str:
        return text.replace(self._mark, "")


class Detokenizer:
    """Turns tokens into text as they come.

    A token's text depends on the tokens before it, which may hold the first bytes of a character or decide on a space.
    So each token is decoded behind the last ones that were settled, and the new text is the difference.
    """

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._settled = list(context)
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._pending_text()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        self._settled, self._pending = self._pending, []
        return text

    def finish(self) -> str:
        """What is left, with a replacement character for bytes that never became whole."""
        return self._pending_text()

    def _pending_text(self) -> str:
        before = self._tokenizer.decode(self._settled)
        return self._tokenizer.decode(self._settled + self._pending)[len(before) :]


class StopStrings:
    """Passes text on until one of the strings occurs, and holds back what may be the start of one."""

    def __init__(self, strings: str | Iterable[str]) -> None:
        self._strings = [strings] if isinstance(strings, str) else list(strings)
        if not all(isinstance(string, str) and string for string in self._strings):
            raise Error("each stop string must be text that is not empty", "invalid_argument")
        self._held = ""
        self.found = False

    def add(self, text: str) -> str:
        text = self._held + text
        starts = [start for string in self._strings if (start := text.find(string)) >= 0]
        if starts:
            self.found = True
            self._held = ""
            return text[: min(starts)]
        may_start = (i for i in range(len(text)) if any(string.startswith(text[i:]) for string in self._strings))
        safe = next(may_start, len(text))
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        return self._held
