from typing import Any, NoReturn

from jumar import _core
from jumar._errors import Error
from jumar._host import SessionHost


class State:
    """One caller's own set of a session's variables, such as one conversation's. `create_state` makes one.

    Each call takes its turn after the requests that have already started on the state.
    """

    def __init__(self, host: SessionHost, handle: _core.State) -> None:
        self._host = host
        self._handle = handle

    def set_variable(self, name: str, value: Any) -> None:
        self._host.session().set_variable(name, value, self._handle)

    def get_variable(self, name: str) -> Any:
        return self._host.session().variable(name, self._handle)

    def copy(self) -> "State":
        """A new state with the same values. No tensor is copied until one of the two changes it."""
        return State(self._host, self._host.session().copy_state(self._handle))

    def reset(self) -> None:
        """Returns to the values that the state was created with."""
        self._host.session().reset_state(self._handle)

    def close(self) -> None:
        """Frees the variables. Dropping the state does so too."""
        self._handle.close()

    def __enter__(self) -> "State":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Error("a state cannot be pickled, because only its own process can reach its variables", "unavailable")
