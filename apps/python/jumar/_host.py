"""Keeps a session usable across fork and pickle. Threads survive neither, so the session is opened again."""

import copy
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jumar import _core
from jumar._errors import Error
from jumar._source import ModelSource

LogSink = Callable[[int, str], None]

_VERSION_BYTES = 16
# A worker drops its copy after each task, so this many loads that no copy uses are kept for the next.
_KEPT_UNUSED = 2

_reopening = threading.RLock()


def _renew_lock() -> None:
    """Another thread may have held the lock at the moment of the fork, and that thread is gone."""
    global _reopening
    _reopening = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def log_to_logging(level: int, line: str) -> None:
    logging.getLogger("jumar").log(level, "%s", line)


class ThreadPool:
    """Threads that several sessions share, as their option `pool`. 0 threads is one for each physical core."""

    def __init__(self, threads: int = 0) -> None:
        self._requested = threads
        self._process = os.getpid()
        self._pool = _core.ThreadPool(threads)

    @property
    def threads(self) -> int:
        return self._current().threads

    def _current(self) -> _core.ThreadPool:
        with _reopening:
            if self._process != os.getpid():
                ThreadPool.__init__(self, self._requested)
            return self._pool

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadPool, (self._requested,)


@dataclass
class _Recipe:
    """How to add a graph again."""

    source: ModelSource
    options: bytes
    instances: int = 1


class _Opened(NamedTuple):
    """The library's objects, which serve only the process that made them."""

    process: int
    session: _core.Session
    graphs: dict[str, _core.Graph]


class SessionHost:
    """Owns the library's session, and remembers what was added to it.

    `make_options` and `log_sink` must be picklable.
    """

    def __init__(
        self,
        make_options: Callable[[], _core.SessionOptions],
        log_sink: LogSink = log_to_logging,
        pool: ThreadPool | None = None,
        recipes: Mapping[str, _Recipe] | None = None,
    ) -> None:
        self._make_options = make_options
        self._log_sink = log_sink
        self._pool = pool
        self.options = make_options()
        self._recipes: dict[str, _Recipe] = {}
        self._closed = False
        self._version = os.urandom(_VERSION_BYTES)  # names the session and its graphs, as they are now
        self._shared: _SharedLoad | None = None
        self._opened = _Opened(os.getpid(), self._open(self.options), {})
        for id, recipe in (recipes or {}).items():
            for _ in range(recipe.instances):
                self.add(id, copy.copy(recipe.source), recipe.options)

    def session(self) -> _core.Session:
        return self._current().session

    def graph(self, id: str) -> _core.Graph:
        # Every request comes through here, so the usual case makes no further call.
        process, _, graphs = self._opened
        if process != _core.process_id():
            graphs = self._current().graphs
        try:
            return graphs[id]
        except KeyError:
            raise Error(f"the session has no graph '{id}'", "not_found") from None

    def ids(self) -> list[str]:
        return list(self._recipes)

    def add(self, id: str, source: ModelSource, options: bytes) -> None:
        _, session, graphs = self._prepare_change()
        model = source.load(session)
        if id in graphs:
            graphs[id].add_instance(model)
            self._recipes[id].instances += 1
        else:
            graphs[id] = _core.Graph(session, id, model, options)
            self._recipes[id] = _Recipe(source, options)

    def replace(self, id: str, source: ModelSource, options: bytes | None) -> None:
        session = self._prepare_change().session
        self.graph(id).replace(source.load(session), options)
        old = self._recipes[id]
        self._recipes[id] = _Recipe(source, options or old.options, old.instances)

    def remove(self, id: str) -> None:
        _, session, graphs = self._prepare_change()
        session.remove(id)
        del graphs[id], self._recipes[id]

    def close(self) -> None:
        self._closed = True
        with _reopening:
            shared, self._shared = self._shared, None
            if shared is not None:
                shared.users.discard(self)
                if shared.users:
                    # Other copies go on using the library's session, so this one turns to an ended one of its own.
                    self._opened = _Opened(os.getpid(), self._open(_core.SessionOptions(b"{}")), {})
                else:
                    del _unpickled[self._version]
        self._opened.session.close()

    def _open(self, options: _core.SessionOptions) -> _core.Session:
        return _core.Session(options, self._log_sink, self._pool._current() if self._pool else None)

    def _current(self) -> _Opened:
        if self._opened.process != os.getpid():
            with _reopening:
                if self._opened.process != os.getpid():
                    self._opened = self._open_after_fork()
        return self._opened

    def _open_after_fork(self) -> _Opened:
        self._check_copyable("used in a forked process")
        if any(device.startswith("ascend") for device in self.options.devices):
            raise Error("CANN does not survive a fork; start processes with spawn, or fork first", "unavailable")
        session = self._open(self.options.for_forked_child())
        graphs = {}
        for id, recipe in self._recipes.items():
            try:
                model = recipe.source.load(session)
            except Error:
                # The files have changed. The inherited weights are a last resort, since a thread of the parent may have
                # held a lock on them.
                model = self._opened.graphs[id].model
            graphs[id] = _core.Graph(session, id, model, recipe.options)
            for _ in range(1, recipe.instances):
                graphs[id].add_instance(model)
        return _Opened(os.getpid(), session, graphs)

    def _check_copyable(self, action: str) -> None:
        if self._closed:
            raise Error(f"the session is closed, so it cannot be {action}", "not_found")
        for id, graph in self._opened.graphs.items():
            if graph.has_variables:
                reason = f"the graph '{id}' keeps state in variables, which only the process that made them can reach"
                raise Error(f"the session cannot be {action}: {reason}; make a session in each process", "unavailable")

    def __getstate__(self) -> tuple[Any, ...]:
        self._check_copyable("pickled")
        for recipe in self._recipes.values():
            if recipe.source.has_changed():
                path = os.fsdecode(recipe.source.path_or_bytes)
                raise Error(f"the session cannot be pickled: '{path}' was changed or deleted", "unavailable")
        return self._version, self._make_options, self._log_sink, self._pool, self._recipes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """Engines such as Dask unpickle a session for each task, so copies of one session share one load."""
        version, make_options, log_sink, pool, recipes = state
        with _reopening:
            shared = _unpickled.pop(version, None) or _SharedLoad(SessionHost(make_options, log_sink, pool, recipes))
            _unpickled[version] = shared
            unused = [other for other, load in _unpickled.items() if other != version and not load.users]
            for other in unused[:-_KEPT_UNUSED]:
                del _unpickled[other]
            shared.host._current()
            vars(self).update(vars(shared.host), _version=version, _shared=shared)
            shared.users.add(self)

    def _prepare_change(self) -> _Opened:
        """Gives this host a session of its own, so that the change reaches no other copy."""
        if self._shared is not None:
            with _reopening:
                own = SessionHost(self._make_options, self._log_sink, self._pool, self._recipes)
                self._shared.users.discard(self)
                vars(self).update(vars(own))
        self._version = os.urandom(_VERSION_BYTES)
        return self._current()


@dataclass
class _SharedLoad:
    """What the unpickled copies of one session have in common. Its host never changes."""

    host: SessionHost
    users: weakref.WeakSet[SessionHost] = field(default_factory=weakref.WeakSet)


# By the version of the session that was pickled, with the most recently unpickled last.
_unpickled: dict[bytes, _SharedLoad] = {}
