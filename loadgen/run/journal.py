"""What happens in a run, said on the console and kept in the run folder. A failed write never raises."""

from loadgen.base.console import Console
from loadgen.base.model import Record
from loadgen.base.reasons import Code
from loadgen.results.folder import folder as names
from loadgen.results.folder.folder import Folder
from loadgen.results.folder.info import RUN


class Journal:
    """One run's events, warnings and probes."""

    def __init__(self, folder: Folder, console: Console) -> None:
        self.folder = folder
        self.error: OSError | None = None
        self.stops: list[Code] = []
        self._console = console
        self._said: set[object] = set()

    @property
    def simulated(self) -> bool:
        return self.folder.info.setup.simulated

    def event(self, kind: str, **about: object) -> None:
        try:
            self.folder.event(kind, **about)
        except OSError as error:
            self._failed(error, names.EVENTS)

    def describe(self, **more: object) -> None:
        try:
            self.folder.describe(**more)
        except OSError as error:
            self._failed(error, RUN)

    def probe(self, record: Record) -> None:
        try:
            self.folder.append(names.PROBES, record)
        except OSError as error:
            self._failed(error, names.PROBES)

    def warn(self, text: str, once: object = None) -> None:
        if self._first(once or text):
            self._console.say(f"warning: {text}")
            self.event("warning", text=text)

    def stop(self, code: Code, reason: str) -> None:
        if self._first((code, reason) if code == "shard_died" else code):
            self.stops.append(code)
            self._console.say(f"stopping: {reason}")
            self.event("stop", code=code, reason=reason)

    def _first(self, key: object) -> bool:
        new = key not in self._said
        self._said.add(key)
        return new

    def _failed(self, error: OSError, name: str) -> None:
        self.error = OSError(error.errno, error.strerror, str(self.folder.path / name))
