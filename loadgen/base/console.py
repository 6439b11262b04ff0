"""What a job says while it runs: a live line or panel on a terminal, plain lines in a log."""

import contextlib
import shutil
import sys
from time import monotonic
from typing import TextIO

from loadgen.base.files import plain

LOG_INTERVALS_S = (5.0, 30.0)  # in a job's first minute, and after it


class Console:
    """Writes to the terminal and, if there is one, to a log. A failed write never raises."""

    def __init__(self, quiet: bool = False, log: TextIO | None = None) -> None:
        self.log = log
        self.interrupted = False  # by Ctrl-C, which a job answers by writing its results first
        self.terse = False  # A job of many short runs says nothing twice, and does not announce each run.
        self._said: set[str] = set()
        self._quiet = quiet
        self.live = not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._shown_lines = 0
        self._began = self._logged = monotonic()

    def say(self, text: str) -> None:
        if not (self.terse and text in self._said):
            self._write(sys.stderr, plain(text) + "\n")
        if self.terse:
            self._said.add(text)

    def announce(self, text: str) -> None:
        """What is said of every run."""
        if not self.terse:
            self.say(text)

    def result(self, text: str) -> None:
        """Text that has been made safe already, for standard output."""
        self._write(sys.stdout, text.rstrip("\n") + "\n")

    def progress(self, text: str) -> None:
        now = monotonic()
        if self.live:
            self._write(sys.stderr, plain(text, shutil.get_terminal_size().columns - 1), keep=False)
        elif not self.terse and now - self._logged >= LOG_INTERVALS_S[now - self._began > 60]:
            self._logged = now
            self.say(text)

    def panel(self, text: str) -> None:
        """For a `live` console: safe lines that fit the terminal, and that the next write replaces."""
        self._write(sys.stderr, text, keep=False)

    def _write(self, stream: TextIO | None, text: str, keep: bool = True) -> None:
        with contextlib.suppress(OSError, ValueError):  # a closed pipe or a full disk must not end the run
            if self._shown_lines:
                erase = "\x1b[A" * (self._shown_lines - 1) + "\r\x1b[J"
                print(erase, end="", file=sys.stderr, flush=keep)
            self._shown_lines = 0 if keep else text.count("\n") + 1
            if not self._quiet and stream is not None:
                print(text, end="", file=stream, flush=True)
        if keep and self.log is not None:
            with contextlib.suppress(OSError, ValueError):
                print(text, end="", file=self.log, flush=True)
