"""Starting loadgen's helper processes. Each gets one end of a socket, and exits when the other end closes."""

import contextlib
import importlib
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
EXIT_S = 5.0  # for a child to exit once it has been told to
POLL_S = 0.002


class Children:
    """The child processes of a job.

    Forking spares each child its imports, but only a process that has no threads or event loop yet may fork.
    """

    def __init__(self, fork: bool, inherited: Sequence[socket.socket] = ()) -> None:
        self._fork = fork and sys.platform == "linux"
        self._sockets = list(inherited)  # a forked child must close them
        self._spawned: list[subprocess.Popen[bytes]] = []
        self.pids: list[int] = []

    def start(self, module: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._sockets.append(ours)
        self.start_on(module, theirs)
        return ours

    def start_on(self, module: str, connection: socket.socket) -> None:
        """Run `main(connection)` of the module with this full name."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the child has chosen how to take them
        try:
            if not self._fork:
                self._spawn(module, connection.fileno())
            elif pid := os.fork():
                self.pids.append(pid)
            else:
                for inherited in self._sockets:
                    inherited.close()
                _become(module, connection)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        connection.close()

    def wait(self, timeout_s: float) -> None:
        """`pids` keeps those that have not ended by then."""
        until = time.monotonic() + timeout_s
        while True:
            if self._fork:
                self.pids = [pid for pid in self.pids if not os.waitpid(pid, os.WNOHANG)[0]]
            else:
                self.pids = [process.pid for process in self._spawned if process.poll() is None]
            if not self.pids or time.monotonic() >= until:
                return
            time.sleep(POLL_S)

    def close(self) -> None:
        for pid in self.pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait(EXIT_S)
        for connection in self._sockets:
            connection.close()

    def _spawn(self, module: str, descriptor: int) -> None:
        command = [*python_calling(__name__, "_resume"), module, str(descriptor)]
        self._spawned.append(subprocess.Popen(command, pass_fds=[descriptor], stdin=subprocess.DEVNULL))
        self.pids.append(self._spawned[-1].pid)


def python_calling(module: str, function: str) -> list[str]:
    """The command of a new interpreter that calls one of our functions, even if loadgen is not installed."""
    code = f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); import {module}; {module}.{function}()"
    return [sys.executable, "-P", "-c", code]


def _resume() -> NoReturn:
    _become(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))


def _become(module: str, connection: socket.socket) -> NoReturn:
    status = 1
    try:
        for number in STOP_SIGNALS:  # a terminal or Slurm signals every process; the coordinator decides
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        importlib.import_module(module).main(connection)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
