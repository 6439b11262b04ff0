"""A corpus: traces of any format, indexed at once and parsed one by one."""

import hashlib
import random
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from loadgen.base.errors import InputError
from loadgen.base.files import bundled, text_digest
from loadgen.base.model import Json, Trace
from loadgen.plan.declare import Trait, flag, names_with
from loadgen.plan.options import Plan
from loadgen.workload.formats import all_formats
from loadgen.workload.formats.weka import WekaTraces
from loadgen.workload.parsing import sources
from loadgen.workload.parsing.documents import parse
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading, ReadOptions
from loadgen.workload.sessions.text import Count, rough_count
from loadgen.workload.sessions.traces import JoinedTraces

READ_OPTIONS = names_with(Plan, Trait.READING)
Kind = Literal["weka", "log", "conversations", "fixed", "mix"]
Progress = Callable[[str], None]
BUNDLED = "synthetic.jsonl.xz"


@dataclass(frozen=True)
class Corpus:
    """The traces that a run plays. Each is parsed only when it is loaded."""

    name: str
    format: Kind
    positions: Sequence[int]  # in the source, of the traces that `narrowed` has kept
    read: Callable[[int, Count], Trace]
    peak: Callable[[int], int]  # the largest input plus output
    spans: Sequence[Span] = ()
    times: Sequence[float] | None = None  # arrival logs only, in seconds
    raw: Callable[[int], Json | None] = lambda _: None  # a trace as WEKA's JSON, where the format gives that directly
    notes: list[str] = field(default_factory=list)
    reading: str = ""  # how the files were understood
    left_out: int = 0  # traces of the source that `narrowed` has not kept
    has_logged_counts: bool = False  # its turns may have `logged`
    parts: Sequence["Corpus"] = ()  # the sources of a mix
    weights: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    def load(self, index: int, count: Count = rough_count) -> Trace:
        return self.read(self.positions[index], count)

    def peaks(self) -> list[int]:
        """Of a mix, those of each source's traces once."""
        if self.parts:
            return [peak for part in self.parts for peak in part.peaks()]
        return [self.peak(position) for position in self.positions]

    def arrivals(self, indexes: Sequence[int] | None = None) -> list[float] | None:
        """Of these traces, or of all, from the first of them."""
        if (times := self.times) is None:
            return None
        positions = self.positions if indexes is None else [self.positions[index] for index in indexes]
        return [times[position] - times[positions[0]] for position in positions]

    @cached_property
    def digest(self) -> str:
        """It reads every file."""
        if self.parts:
            return text_digest(repr(([part.digest for part in self.parts], list(self.weights))))
        digest = hashlib.sha256(b"" if self.spans else self.name.encode())
        for span in self.spans:
            for chunk in span.chunks():
                digest.update(chunk)
        return digest.hexdigest()

    def narrowed(self, max_context: int | None, max_traces: int | None) -> "Corpus":
        """The first `max_traces` of the traces that fit `max_context` tokens."""
        positions, notes = self.positions, list(self.notes)
        if max_context is not None:
            peaks = self.peaks()
            positions = [p for p, peak in zip(positions, peaks, strict=True) if peak <= max_context]
            if not positions:
                raise InputError(f"{self.name}: no trace fits {max_context:,} tokens; the smallest has {min(peaks):,}")
            if dropped := len(peaks) - len(positions):
                notes.append(f"dropped {dropped} of {len(peaks)} traces that pass {max_context:,} tokens")
        kept = positions[:max_traces]
        return replace(self, positions=kept, notes=notes, left_out=self.left_out + len(self) - len(kept))


def trace_order(plan: Plan, corpus: Corpus) -> Sequence[int]:
    """The indexes of the traces as a run takes them. A shuffled log keeps its order, and begins further on."""
    indexes, rng = range(len(corpus)), random.Random(plan.seed)
    if not plan.shuffle or corpus.format == "fixed":
        return indexes
    if plan.rate is None and (times := corpus.arrivals()) is not None:
        return indexes[rng.randrange(max(1, bisect_right(times, times[-1] - plan.duration * plan.speedup))) :]
    return rng.sample(indexes, len(indexes))


def open_corpus(source: str | None, options: ReadOptions | None = None, progress: Progress = lambda _: None) -> Corpus:
    """A file, folder, archive or `hf:OWNER/NAME`, recognised by content. None is the bundled sessions."""
    name = source or "bundled synthetic sessions"
    reading = Reading(name, options or ReadOptions(), progress=progress)
    chosen = _chosen_files(bundled("traces") / BUNDLED if source is None else sources.resolve(source), reading)
    reading.total_bytes = sum(span.size for files in chosen.values() for span in files)
    parts = [found.read(files, reading) for found, files in chosen.items()]
    traces = parts[0] if len(parts) == 1 else JoinedTraces(parts)
    for option, value in reading.options._asdict().items():
        if value is not None and option not in reading.consulted:
            reading.notes.append(f"{flag(option)} is not used: {name} does not leave that open")
    times = traces.times()
    kind: Kind = "conversations" if times is None else "log"
    spans = [span for files in chosen.values() for span in files]
    if isinstance(traces, WekaTraces):
        kind, spans = "weka", traces.documents
    return Corpus(
        name=name,
        format=kind,
        positions=range(len(traces)),
        read=traces.trace,
        peak=traces.peak,
        spans=spans,
        times=times,
        raw=traces.weka,
        notes=reading.warnings(),
        reading="; ".join(reading.facts),
        has_logged_counts=reading.has_logged_counts,
    )


def _chosen_files(path: Path, reading: Reading) -> dict[Format, list[Span]]:
    """The files of the first format that is found, or else those of every agent's logs."""
    files = _recognised(path, reading)
    present = {found for _, found in files if found is not None}
    if not present:
        raise InputError(_unrecognised(reading.source, [span for span, _ in files]))
    if others := {found for found in present if not found.agent_log}:
        wanted = [next(found for found in all_formats() if found in others)]
    else:
        wanted = [found for found in all_formats() if found in present]
    if strays := [span.name for span, found in files if found not in wanted]:
        reading.notes.append(f"skipped {len(strays)} file(s) of another format, such as {strays[0]}")
    return {each: [span for span, found in files if found == each] for each in wanted}


def _recognised(path: Path, reading: Reading) -> list[tuple[Span, Format | None]]:
    """Subfolders are searched only for agents' logs, and only if the folder itself has no other traces."""
    files = [(span, _format_of(span, reading)) for span in sources.find(path)]
    if not path.is_dir() or any(found and not found.agent_log for _, found in files):
        return files
    nested = [(span, _format_of(span, reading)) for span in sources.find_nested(path)]
    if any(found and found.agent_log for _, found in files + nested):
        files += [(span, found if found and found.agent_log else None) for span, found in nested]
    return files


def _format_of(span: Span, reading: Reading) -> Format | None:
    reading.progress(f"looking at {span.name}")
    head = FileHead(span)
    return next((found for found in all_formats() if found.recognise(head)), None)


def _unrecognised(name: str, spans: list[Span]) -> str:
    known = ", ".join(found.name for found in all_formats())
    if len(spans) != 1:
        return f"{name}: holds no trace file ({known})"
    head = spans[0].read(0, sources.HEAD_BYTES).strip()
    if head[:1] in (b"{", b"[") and spans[0].size <= sources.HEAD_BYTES:
        has_lines = head.partition(b"\n")[0].rstrip().endswith(b"}")
        parse(next(spans[0].lines()) if has_lines else spans[0])  # broken JSON raises its own, better message
    return f"{spans[0].name}: line 1: not a known trace format ({known})" if head else f"{spans[0].name}: is empty"
