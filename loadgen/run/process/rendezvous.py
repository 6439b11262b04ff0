"""How the tasks of one `srun` find task 0: through a file in the shared folder.

The file holds a one-time secret that only its owner can read. Both ends prove that they know it before either
reads a message from the other.
"""

import contextlib
import hmac
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import orjson

from loadgen.base.clock import epoch_ns
from loadgen.base.errors import InputError, RunError
from loadgen.run.process.slurm import ALONE_HINT, SlurmStep

HANDSHAKE_TIMEOUT_S = 5.0
POLL_S = 0.1
_HELLO = struct.Struct("!Iq64s")  # rank, monotonic clock, host
_PROOF_BYTES = 32


class Guest(NamedTuple):
    """A process of another task that has proved itself."""

    connection: socket.socket
    rank: int
    host: str
    anchor_ns: int


def _card(folder: Path, step: SlurmStep) -> Path:
    return folder / f".rendezvous-{step.name}"


def _proof(secret: bytes, *parts: bytes) -> bytes:
    return hmac.digest(secret, b"".join(parts), "sha256")


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("closed during the handshake")
        data += more
    return data


class Host:
    """Task 0's listener, and the file that leads to it."""

    def __init__(self, folder: Path, step: SlurmStep, processes: int, on_guest: Callable[[Guest], object]) -> None:
        self._secret, self._on_guest, self._path = os.urandom(32), on_guest, _card(folder, step)
        self._listener = socket.create_server(("127.0.0.1" if step.host is None else "", 0), backlog=1024)
        address = [step.host or "127.0.0.1", self._listener.getsockname()[1]]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._path.unlink(missing_ok=True)
            with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(orjson.dumps({"address": address, "secret": self._secret.hex(), "processes": processes}))
        except OSError as error:
            raise InputError(f"{folder}: cannot write a run here ({error.strerror})") from None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._greet, args=[self._listener.accept()[0]], daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        try:
            connection.settimeout(HANDSHAKE_TIMEOUT_S)
            connection.sendall(challenge := os.urandom(_PROOF_BYTES))
            hello, heard_ns = _receive(connection, _HELLO.size), epoch_ns()
            if not hmac.compare_digest(_receive(connection, _PROOF_BYTES), _proof(self._secret, challenge, hello)):
                raise ConnectionError("a stranger")
            connection.sendall(_proof(self._secret, hello, challenge))
            rank, clock_ns, host = _HELLO.unpack(hello)
            self._on_guest(Guest(connection, rank, host.rstrip(b"\0").decode(errors="replace"), heard_ns - clock_ns))
        except (OSError, RuntimeError):
            connection.close()


def visit(folder: Path, step: SlurmStep, timeout_s: float) -> list[socket.socket]:
    """A connection to task 0 for each process that this task is to run."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            os.listdir(folder)  # NFS forgets that the file was missing only when the folder is read
            card = orjson.loads(_card(folder, step).read_bytes())
            return [
                _call(tuple(card["address"]), bytes.fromhex(card["secret"]), step) for _ in range(card["processes"])
            ]
        except (OSError, ValueError) as error:
            if time.monotonic() > deadline:
                cause = f"is --out {folder} shared between the nodes? ({error}); {ALONE_HINT}"
                raise RunError("task_missing", f"task 0 did not come within {timeout_s:g} s; {cause}") from None
        time.sleep(POLL_S)


def _call(address: tuple[str, int], secret: bytes, step: SlurmStep) -> socket.socket:
    connection = socket.create_connection(address, HANDSHAKE_TIMEOUT_S)
    challenge = _receive(connection, _PROOF_BYTES)
    hello = _HELLO.pack(step.rank, time.monotonic_ns(), socket.gethostname().encode())
    connection.sendall(hello + _proof(secret, challenge, hello))
    if not hmac.compare_digest(_receive(connection, _PROOF_BYTES), _proof(secret, hello, challenge)):
        raise ConnectionError("the peer is not task 0")
    return connection
