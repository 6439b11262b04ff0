"""Where trace bytes are: files, folders, archives and the hub, as spans that are read only when needed."""

import bz2
import gzip
import lzma
import os
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from loadgen.base import hub
from loadgen.base.errors import InputError
from loadgen.base.files import MB, decode, plain, user_path

MAX_TRACE_BYTES = 1024 * MB
MAX_UNPACKED_BYTES = 32 * 1024 * MB
MAX_RATIO = 1000  # real traces shrink about 200-fold at best
RATIO_APPLIES_BYTES = 64 * MB
CHUNK = MB
HEAD_BYTES = 16 * 1024
DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
PACKED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst", ".zstd", ".tar", ".tgz", ".zip")
AGENT_FOLDERS = (".claude", ".codex", ".gemini", ".openhands", ".local")  # hidden, but not to be passed over
HUB_FILE = "traces.jsonl"
_OPENING_BYTES = 3  # the longest byte-order mark
_BLANK = b" \t\r\n"


class Spool:
    """An unnamed temporary file that holds what had to be unpacked. It is made on first use."""

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def add(self, name: str, data: bytes) -> "Span":
        span = Span(name, self, self.file.tell(), len(data))
        self.file.write(data)
        self.file.flush()
        return span


class Span(NamedTuple):
    """A range of bytes in a file or a spool."""

    name: str  # for messages
    store: Path | Spool
    offset: int
    size: int
    line: int = 0  # within a file of lines; 0 for a whole file

    @property
    def place(self) -> str:
        return f"{self.name}: line {self.line}" if self.line else self.name

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        size = self.size - start if size is None else min(size, self.size - start)
        if size > MAX_TRACE_BYTES:
            raise InputError(f"{self.place}: over the limit of {MAX_TRACE_BYTES // MB} MB for one trace or table")
        try:
            if isinstance(self.store, Spool):
                return os.pread(self.store.file.fileno(), size, self.offset + start)
            with self.store.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), size, self.offset + start)
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror}") from None

    def chunks(self) -> Iterator[bytes]:
        return (self.read(start, CHUNK) for start in range(0, self.size, CHUNK))

    def lines(self) -> Iterator["Span"]:
        """Its lines that are not blank, found without parsing or holding them."""
        start, number = 0, 1
        for end in self._line_ends():
            line = Span(self.name, self.store, self.offset + start, end - start, number)
            if line.size > 4096 or line.read().strip(_BLANK):
                yield line
            start, number = end + 1, number + 1

    def _line_ends(self) -> Iterator[int]:
        for index, chunk in enumerate(self.chunks()):
            at = -1
            while (at := chunk.find(b"\n", at + 1)) >= 0:
                yield index * CHUNK + at
        yield self.size


def resolve(source: str, refresh: bool = False) -> Path:
    """The path of a source. `hf:OWNER/NAME[@REVISION]` is downloaded if it is not cached, or if `refresh` is set."""
    if not source.lower().startswith("hf:"):
        return user_path(source)
    repo = source[3:]
    if not hub.REPO_ID.fullmatch(repo):
        raise InputError(f"{source}: expected hf:OWNER/NAME or hf:OWNER/NAME@REVISION")
    snapshot = None if refresh else hub.cached(repo, "dataset")
    if snapshot is None or not (snapshot / HUB_FILE).is_file():
        snapshot = hub.download(repo, [HUB_FILE], "dataset")
    return snapshot / HUB_FILE


def find(path: Path) -> list[Span]:
    """A span of plain UTF-8 for each data file, in name order."""
    try:
        if path.is_dir():
            paths = sorted(p for p in path.iterdir() if _is_data(p.name) and p.is_file())
        elif path.is_file() or not path.exists():
            paths = [path]
        else:
            raise InputError(f"{path}: not a file or folder")
        spool = Spool()
        return [span for p in paths for span in _unpack(Span(str(p), p, 0, p.stat().st_size), spool)]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None


def find_nested(folder: Path) -> list[Span]:
    """The JSON files in the folder's subfolders, which is where agents keep their logs."""
    spool, spans = Spool(), []
    try:
        for path in sorted(folder.glob("*/**/*.[jJ][sS][oO][nN]*")):
            if _is_data(path.relative_to(folder).as_posix()) and path.is_file():
                spans += _unpack(Span(str(path), path, 0, path.stat().st_size), spool)
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    return spans


def _is_data(name: str) -> bool:
    parts = [part for part in PurePosixPath(name).parts if part not in AGENT_FOLDERS]
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in parts)
    return not hidden and name.lower().endswith(DATA_SUFFIXES + PACKED_SUFFIXES)


def _open_zstd(file: IO[bytes]) -> Any:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)


_PACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
}


def _unpack(span: Span, spool: Spool, in_archive: bool = False) -> list[Span]:
    head = span.read(0, 512)
    packer = next((opener for magic, opener in _PACKERS.items() if head.startswith(magic)), None)
    is_tar, is_zip = head[257:262] == b"ustar", head.startswith(b"PK\x03\x04")
    if not (packer or is_tar or is_zip):
        return [_as_utf8(span, spool)]
    if in_archive:
        raise InputError(f"{span.name}: an archive within an archive; unpack it first")
    assert isinstance(span.store, Path)
    try:
        with span.store.open("rb") as file:
            members = _zip_members(file) if is_zip else _stream_members(file, packer)
            parts = [_store(span, span.name + name, _chunks(member), spool) for name, member in members]
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own
        raise InputError(f"{span.name}: cannot be unpacked; is it cut short? ({plain(error, 120)})") from None
    return [inner for part in sorted(parts, key=lambda s: s.name) for inner in _unpack(part, spool, in_archive=True)]


def _as_utf8(span: Span, spool: Spool) -> Span:
    """A UTF-8 file stays where it is, unread, so that a large corpus opens at once. Any other is copied as UTF-8."""
    opening = decode(span.read(0, _OPENING_BYTES), span.name, errors="replace")
    if opening.encoding != "utf-8":
        return _store(span, span.name, [decode(span.read(), span.name).text.encode()], spool)
    if opening.text or not span.size:
        return span
    return span._replace(offset=span.offset + _OPENING_BYTES, size=span.size - _OPENING_BYTES)  # they held no text


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(file) as archive:
        yield from ((f":{name}", archive.open(name)) for name in archive.namelist() if _is_data(name))


def _stream_members(file: IO[bytes], packer: Callable[[IO[bytes]], Any] | None) -> Iterator[tuple[str, IO[bytes]]]:
    def from_start() -> Any:
        file.seek(0)
        return packer(file) if packer else file

    probe = from_start()
    if probe.read(512)[257:262] != b"ustar":
        yield "", from_start()
        return
    with tarfile.open(fileobj=from_start(), mode="r|", bufsize=64 * 1024) as archive:
        for member in archive:
            if member.isfile() and _is_data(member.name) and (content := archive.extractfile(member)):
                yield f":{member.name}", content


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


def _store(origin: Span, name: str, chunks: Iterable[bytes], spool: Spool) -> Span:
    offset = spool.file.tell()
    for chunk in chunks:
        spool.file.write(chunk)
        size = spool.file.tell() - offset
        if spool.file.tell() > MAX_UNPACKED_BYTES or size > max(RATIO_APPLIES_BYTES, MAX_RATIO * origin.size):
            limit = f"{MAX_RATIO} times its size, or {MAX_UNPACKED_BYTES // MB // 1024} GB"
            raise InputError(f"{name}: unpacks to over the limit of {limit}")
    spool.file.flush()
    return Span(name, spool, offset, spool.file.tell() - offset)
