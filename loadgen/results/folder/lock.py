"""The lock on a folder that a job is writing.

It is a POSIX record lock, which ends with its process, is not passed on to children, and holds across NFS clients.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from loadgen.base.errors import InputError

LOCK = ".lock"
_held: set[tuple[int, int]] = set()
"""The files that this process has locked. It must not open them again, since any close would free the lock."""


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder if need be, and removes it again if it stays empty. A process may nest locks on one folder."""
    path = folder / LOCK
    if _identity(path) in _held:
        yield
        return
    try:
        made = not folder.exists()
        descriptor, identity = _acquire(path)
    except OSError as error:
        raise InputError(f"{folder}: cannot write a run here ({error.strerror})") from None
    _held.add(identity)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if _identity(path) == identity:  # the folder may have been renamed
                path.unlink()
        _held.remove(identity)
        os.close(descriptor)
        if made:
            with contextlib.suppress(OSError):
                folder.rmdir()


def in_use(folder: Path) -> bool:
    """Whether another process holds the folder's lock."""
    if _identity(folder / LOCK) in _held:
        return False
    try:
        with (folder / LOCK).open("rb") as file:
            return _is_taken(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def refusal_in_use(folder: Path) -> InputError:
    return InputError(f"{folder}: is in use by a loadgen that is still running; wait for it, or choose another --out")


def _acquire(path: Path) -> tuple[int, tuple[int, int]]:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        if _is_taken(descriptor, fcntl.LOCK_EX):
            os.close(descriptor)
            raise refusal_in_use(path.parent)
        if (identity := _identity(path)) is not None and identity == _identity(descriptor):
            return descriptor, identity
        os.close(descriptor)  # its last holder removed the file after we had opened it


def _is_taken(descriptor: int, mode: int) -> bool:
    """Locks the file unless another process has. Where the file system has no locks, none is ever taken."""
    try:
        fcntl.lockf(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def _identity(file: Path | int) -> tuple[int, int] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_dev, found.st_ino
