"""What a job says while it runs: one live line on a terminal, plain lines in a log."""

import contextlib
import shutil
import sys
from time import monotonic
from typing import TextIO

from loadgen.files import plain

LOG_INTERVALS_S = (5.0, 30.0)  # in a job's first minute, and after it


class Console:
    """Writes to the terminal and, if there is one, to a log. A failed write never raises."""

    def __init__(self, quiet: bool = False, log: TextIO | None = None) -> None:
        self.log = log
        self._quiet = quiet
        self._live = not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._shown = False
        self._began = self._logged = monotonic()

    def say(self, text: str) -> None:
        self._write(sys.stderr, plain(text) + "\n")

    def result(self, text: str) -> None:
        """Text that has been made safe already, for standard output."""
        self._write(sys.stdout, text.rstrip("\n") + "\n")

    def progress(self, text: str) -> None:
        now = monotonic()
        if self._live:
            self._write(sys.stderr, plain(text, shutil.get_terminal_size().columns - 1), keep=False)
        elif now - self._logged >= LOG_INTERVALS_S[now - self._began > 60]:
            self._logged = now
            self.say(text)

    def _write(self, stream: TextIO | None, text: str, keep: bool = True) -> None:
        with contextlib.suppress(OSError, ValueError):  # a closed pipe or a full disk must not end the run
            if self._shown:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown = not keep
            if not self._quiet and stream is not None:
                print(text, end="", file=stream, flush=True)
        if keep and self.log is not None:
            with contextlib.suppress(OSError, ValueError):
                print(text, end="", file=self.log, flush=True)
