"""The process that owns a server which we start. It outlives loadgen just long enough to end that server.

It reads one line of JSON from its standard input, starts the command in a process group of its own, and copies its
output to the log with keys hidden. When that input closes, which it also does if loadgen is killed, it ends the group.
If the server exits by itself, it prints one line that says how.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import IO, NoReturn

from loadgen.base.redaction import Redactor

END = b"end\n"
GRACE_S, ORPHAN_GRACE_S = 15.0, 4.0
"""How long a server has to exit before it is killed: when loadgen ends it, and when loadgen is gone."""
POLL_S = 0.02
LAST_LINES, LINE_SHOWN, LONGEST_LINE = 6, 200, 1 << 20
PR_SET_CHILD_SUBREAPER = 36


def main() -> NoReturn:
    order = json.loads(sys.stdin.buffer.readline())
    print("started", flush=True)
    if sys.platform == "linux":  # Orphans of the server then become our children, even those that left its group.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)  # Slurm signals every process, and loadgen decides.
    redactor, last = Redactor(order["secrets"]), deque[str](maxlen=LAST_LINES)
    try:
        log = open(order["log"], "a", encoding="utf-8")  # noqa: SIM115
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        server = subprocess.Popen(order["words"], env=os.environ | order["env"], start_new_session=True, **pipes)  # type: ignore[call-overload]
    except OSError as error:
        _report(f"could not be started ({error.strerror}: {redactor.message(str(error.filename))})", [])
        os._exit(0)
    copying = threading.Thread(target=_copy, args=(server.stdout, log, redactor, last), daemon=True)
    copying.start()
    grace_s = ORPHAN_GRACE_S
    while (status := server.poll()) is None:
        if select.select([sys.stdin], [], [], POLL_S)[0]:
            grace_s = GRACE_S if os.read(sys.stdin.fileno(), len(END)) else ORPHAN_GRACE_S
            break
    else:
        copying.join(10 * POLL_S)  # Its children may hold the pipe open.
        _report(f"was killed by signal {-status}" if status < 0 else f"exited with status {status}", list(last))
    _end_all(server.pid, grace_s)
    copying.join(10 * POLL_S)
    os._exit(0)


def _report(how: str, last_lines: list[str]) -> None:
    with contextlib.suppress(OSError):
        print(json.dumps([how, last_lines]), flush=True)


def _copy(output: IO[bytes], log: IO[str], redactor: Redactor, last: deque[str]) -> None:
    while data := output.readline(LONGEST_LINE):
        line = redactor.message(data.decode(errors="replace"))
        if line.strip():
            last.append(line.strip()[-LINE_SHOWN:])
        with contextlib.suppress(OSError):  # A full disk must not block the server.
            print(line, end="", file=log, flush=True)


def _end_all(group: int, grace_s: float) -> None:
    """Returns once no process of the group is left, nor any that has left the group."""
    kill_at, told = time.monotonic() + grace_s, set[int]()
    while True:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        alive = [target for target in (-group, *_children(group)) if _signal(target, 0)]
        if not alive:
            return
        for target in alive:
            if time.monotonic() > kill_at:
                _signal(target, signal.SIGKILL)
            elif target not in told:
                told.add(target)
                _signal(target, signal.SIGTERM)
        time.sleep(POLL_S)


def _children(outside_group: int) -> list[int]:
    with contextlib.suppress(OSError):
        pids = map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())
        return [pid for pid in pids if os.getpgid(pid) != outside_group]
    return []


def _signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True
