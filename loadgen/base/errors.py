"""The two failures that reach a user as one line instead of a traceback."""

from loadgen.base.reasons import Code


class InputError(ValueError):
    """A file, flag or variable is wrong. The message names the place and the cause. Exit status 2."""


class RunError(RuntimeError):
    """The input was fine but the job could not go on. Exit status 1."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
