"""An answer as it comes: tokens, or text. Each works with `for` and with `async for`."""

import asyncio
import itertools
from collections.abc import Sequence

from jumar import _core
from jumar._text import Detokenizer, StopStrings


class TokenStream:
    """The token ids of one answer. Dropping it, or cancelling the task that awaits it, cancels the conversation."""

    def __init__(self, conversation: _core.Conversation, scored: bool) -> None:
        self._conversation = conversation
        self._scored = scored
        self.tokens: list[int] = []
        """The tokens given so far."""
        self.log_probabilities: list[float] = []
        """One for each token given so far, if they were asked for."""
        self.alternatives: list[list[tuple[int, float]]] = []
        """For each of those, the likeliest tokens with their log-probabilities."""

    @property
    def finish_reason(self) -> str | None:
        """Once the last token was given, "stop" or "length"."""
        return self._conversation.finish_reason

    def cancel(self) -> None:
        """Ends the conversation. After the tokens that already exist, the stream raises an Error."""
        self._conversation.cancel()

    def __iter__(self) -> "TokenStream":
        return self

    def __next__(self) -> int:
        token = self._conversation.next()
        if token is None:
            raise StopIteration
        self.tokens.append(token.id)
        if self._scored:
            self.log_probabilities.append(token.log_probability)
            self.alternatives.append(token.alternatives)
        return token.id

    def __aiter__(self) -> "TokenStream":
        return self

    async def __anext__(self) -> int:
        try:
            while not self._conversation.is_ready():
                await _until_ready(self._conversation)
        except asyncio.CancelledError:
            self.cancel()
            raise
        token = next(self, None)
        if token is None:
            raise StopAsyncIteration
        return token


class _Waiters:
    """The tasks of one event loop that wait for tokens. They share one file, since a process may open only so many."""

    def __init__(self) -> None:
        self.doorbell = _core.Doorbell()
        self.events: dict[int, asyncio.Event] = {}

    def wake(self) -> None:
        for ticket in self.doorbell.take_tickets():
            if ticket in self.events:
                self.events[ticket].set()


_waiters_of: dict[asyncio.AbstractEventLoop, _Waiters] = {}
_tickets = itertools.count()


async def _until_ready(conversation: _core.Conversation) -> None:
    loop = asyncio.get_running_loop()
    waiters = _waiters_of.get(loop)
    if waiters is None:
        # A loop that was closed while a task waited never ran that task's cleanup.
        for closed in [other for other in list(_waiters_of) if other.is_closed()]:
            _waiters_of.pop(closed, None)
        waiters = _waiters_of[loop] = _Waiters()
        loop.add_reader(waiters.doorbell.descriptor, waiters.wake)
    ticket = next(_tickets)
    waiters.events[ticket] = asyncio.Event()
    try:
        conversation.watch(waiters.doorbell, ticket)
        await waiters.events[ticket].wait()
    finally:
        del waiters.events[ticket]
        if not waiters.events:
            _waiters_of.pop(loop, None)
            loop.remove_reader(waiters.doorbell.descriptor)


class TextStream:
    """The text of one answer, in pieces that never split a character and never include a stop string."""

    def __init__(
        self, stream: TokenStream, prompt_tokens: int, detokenizer: Detokenizer, stop: StopStrings, end: Sequence[int]
    ) -> None:
        self.stream = stream
        """The tokens behind the text, with their log-probabilities."""
        self.prompt_tokens = prompt_tokens
        self.text = ""
        """The pieces given so far, joined."""
        self.finish_reason: str | None = None
        """Once the text has ended, "stop" or "length"."""
        self._detokenizer = detokenizer
        self._stop = stop
        self._end_tokens = end

    def cancel(self) -> None:
        self.stream.cancel()

    def __iter__(self) -> "TextStream":
        return self

    def __next__(self) -> str:
        while self.finish_reason is None:
            if piece := self._add(next(self.stream, None)):
                return piece
        raise StopIteration

    def __aiter__(self) -> "TextStream":
        return self

    async def __anext__(self) -> str:
        while self.finish_reason is None:
            if piece := self._add(await anext(self.stream, None)):
                return piece
        raise StopAsyncIteration

    def _add(self, token: int | None) -> str:
        """Gives the text that `token` settles. None is the end of the tokens."""
        if token is None:
            piece = self._stop.add(self._detokenizer.finish()) + self._stop.finish()
            self.finish_reason = self.stream.finish_reason
        else:
            piece = "" if token in self._end_tokens else self._stop.add(self._detokenizer.add(token))
        if self._stop.found:
            self.finish_reason = "stop"
            self.stream.cancel()
        self.text += piece
        return piece
