class Error(RuntimeError):
    """Every failure of Jumar's. `code` is a name such as "invalid_argument" or "deadline_exceeded"."""

    def __init__(self, message: str, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code
