"""A corpus: traces of any format, indexed at once and parsed one by one."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import orjson

from loadgen.base.errors import InputError
from loadgen.base.files import bundled
from loadgen.base.model import Json, Trace
from loadgen.plan.options import Plan, flag
from loadgen.workload.formats import (
    aiperf_dag,
    claude_code,
    codex,
    conversations,
    csv_logs,
    mooncake,
    otel,
    tracelab,
    weka,
)
from loadgen.workload.parsing import recognition, sources
from loadgen.workload.parsing.fields import fields_of
from loadgen.workload.parsing.recognition import AGENT_LOGS, HEAD_BYTES, Kind
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading, ReadOptions
from loadgen.workload.sessions.arrivals import ArrivalLog
from loadgen.workload.sessions.branches import BranchedSessions
from loadgen.workload.sessions.logged_rows import LoggedSessions
from loadgen.workload.sessions.token_counts import UsageSessions

READ_OPTIONS = ("max_context_length", "max_traces", *ReadOptions._fields)
BUNDLED = "synthetic.jsonl.xz"
Count = Callable[[str], int]  # the tokens in a text
KNOWN = (
    "WEKA, Claude Code, Codex, TraceLab, OpenTelemetry, AIPerf, Mooncake, Bailian, GuideLLM, Azure, BurstGPT, "
    "ShareGPT or OpenAI conversations"
)


@dataclass(frozen=True)
class Corpus:
    """The traces that a run plays. Each is parsed only when it is loaded."""

    name: str
    format: Literal["weka", "log", "conversations", "fixed"]
    positions: Sequence[int]  # in the source, of the traces that `narrowed` has kept
    read: Callable[[int, Count], Trace]
    peak: Callable[[int], int]  # the largest input plus output
    spans: Sequence[Span] = ()
    times: Sequence[float] | None = None  # arrival logs only, in seconds
    raw: Callable[[int], Any] | None = None  # a trace as WEKA's JSON, where the format gives that directly
    notes: list[str] = field(default_factory=list)
    reading: str = ""  # how the files were understood
    left_out: int = 0  # traces of the source that `narrowed` has not kept

    def __len__(self) -> int:
        return len(self.positions)

    def load(self, index: int, count: Count = conversations.rough_count) -> Trace:
        return self.read(self.positions[index], count)

    def peaks(self) -> list[int]:
        return [self.peak(position) for position in self.positions]

    def arrivals(self) -> list[float] | None:
        if (times := self.times) is None:
            return None
        return [times[position] - times[self.positions[0]] for position in self.positions]

    @cached_property
    def digest(self) -> str:
        """It reads every file."""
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


def corpus_for(plan: Plan, source: str | None) -> Corpus:
    """Read and narrowed by the plan's `READ_OPTIONS`."""
    return open_corpus(source, ReadOptions.of(plan)).narrowed(plan.max_context_length, plan.max_traces)


def open_corpus(source: str | None, options: ReadOptions | None = None) -> Corpus:
    """A file, folder, archive or `hf:OWNER/NAME`, recognised by content. None is the bundled sessions."""
    name = source or "bundled synthetic sessions"
    path = bundled("traces") / BUNDLED if source is None else sources.resolve(source)
    files = _recognised(path)
    kinds = {found for _, found in files}
    kind = next((each for each in recognition.KINDS if each in kinds), None)
    if kind is None:
        raise InputError(_unrecognised(name, [span for span, _ in files]))
    wanted = AGENT_LOGS if kind in AGENT_LOGS else (kind,)
    spans = [span for span, found in files if found in wanted]
    reading = Reading(options or ReadOptions())
    if strays := [span.name for span, found in files if found not in wanted]:
        reading.notes.append(f"skipped {len(strays)} file(s) of another format, such as {strays[0]}")
    corpus = _OPENERS[kind](name, spans, reading)
    for option, value in reading.options._asdict().items():
        if value is not None and option not in reading.consulted:
            reading.notes.append(f"{flag(option)} is not used: {name} does not leave that open")
    return replace(corpus, notes=reading.warnings(), reading="; ".join(reading.facts))


def _recognised(path: Path) -> list[tuple[Span, Kind | None]]:
    """Subfolders are searched only for agents' logs, and only if the folder itself has no other traces."""
    files = [(span, recognition.kind_of(span)) for span in sources.find(path)]
    if not path.is_dir() or any(kind not in (None, *AGENT_LOGS) for _, kind in files):
        return files
    nested = [(span, recognition.kind_of(span)) for span in sources.find_nested(path)]
    if any(kind in AGENT_LOGS for _, kind in files + nested):
        files += [(span, kind if kind in AGENT_LOGS else None) for span, kind in nested]
    return files


def _open_weka(name: str, spans: list[Span], reading: Reading) -> Corpus:
    documents = _all_documents(spans)
    reading.facts.append("WEKA sessions")
    block_size = reading.options.block_size or weka.USUAL_BLOCK
    with contextlib.suppress(InputError):  # a broken trace is named when it is loaded
        block_size = weka.check_block_size(_parse(documents[0]), documents[0].place, reading)

    def read(position: int, _: Count) -> Trace:
        return weka.read_trace(_parse(documents[position]), documents[position].place, block_size)

    def peak(position: int) -> int:
        return weka.peak_tokens(documents[position].read()) or conversations.peak_of(read(position, len))

    def raw(position: int) -> Any:
        top = _parse(documents[position])
        if block_size != weka.USUAL_BLOCK and fields_of(top, name).get("block_size") is None:
            top["block_size"] = block_size
        return top

    return Corpus(name, "weka", range(len(documents)), read, peak, documents, raw=raw)


def _open_rows(name: str, spans: list[Span], reading: Reading) -> Corpus:
    return _of_log(name, spans, mooncake.read_rows(_objects(spans), name, reading))


def _open_tables(name: str, spans: list[Span], reading: Reading) -> Corpus:
    return _of_log(name, spans, csv_logs.read_tables(spans, reading))


def _open_conversations(name: str, spans: list[Span], reading: Reading) -> Corpus:
    documents = list(_objects(spans))
    if mooncake.are_requests([top for top, _ in documents]):
        return _of_log(name, spans, mooncake.read_rows(documents, name, reading))
    talks = conversations.read_all(documents, reading)
    return Corpus(name, "conversations", range(len(talks.talks)), talks.trace, talks.peak, spans)


def _open_dag(name: str, spans: list[Span], reading: Reading) -> Corpus:
    return _of_log(name, spans, aiperf_dag.read_rows(_objects(spans), reading))


def _open_tracelab(name: str, spans: list[Span], reading: Reading) -> Corpus:
    reading.facts.append("TraceLab rounds")
    return _of_log(name, spans, UsageSessions(tracelab.read_sessions(spans, reading), name, reading))


def _open_otel(name: str, spans: list[Span], reading: Reading) -> Corpus:
    return _of_log(name, spans, otel.read_sessions(spans, name, reading))


def _open_agent_logs(name: str, spans: list[Span], reading: Reading) -> Corpus:
    kinds, sessions = [recognition.kind_of(span) for span in spans], []
    for kind, agent, read in (
        ("claude", "Claude Code", claude_code.read_sessions),
        ("codex", "Codex", codex.read_sessions),
    ):
        if logs := [span for span, found in zip(spans, kinds, strict=True) if found == kind]:
            reading.facts.append(f"{len(logs):,} {agent} log(s), without their text")
            sessions += read(logs, reading)
    return _of_log(name, spans, UsageSessions(sessions, name, reading))


_OPENERS = {
    "weka": _open_weka,
    "rows": _open_rows,
    "table": _open_tables,
    "conversations": _open_conversations,
    "dag": _open_dag,
    "tracelab": _open_tracelab,
    "otel": _open_otel,
    **dict.fromkeys(AGENT_LOGS, _open_agent_logs),
}


def _of_log(
    name: str, spans: list[Span], log: ArrivalLog | LoggedSessions | BranchedSessions | UsageSessions
) -> Corpus:
    times = log.times() if isinstance(log, ArrivalLog | LoggedSessions) else None
    raw = log.weka if isinstance(log, UsageSessions) else None
    positions = range(len(log))
    return Corpus(name, "conversations" if times is None else "log", positions, log.trace, log.peak, spans, times, raw)


def _objects(spans: list[Span]) -> Iterator[tuple[Json, str]]:
    return ((fields_of(_parse(span), span.place), span.place) for span in _all_documents(spans))


def _unrecognised(name: str, spans: list[Span]) -> str:
    if len(spans) != 1:
        return f"{name}: holds no trace file ({KNOWN})"
    head = spans[0].read(0, HEAD_BYTES).strip()
    if head[:1] in (b"{", b"[") and spans[0].size <= HEAD_BYTES:
        has_lines = head.partition(b"\n")[0].rstrip().endswith(b"}")
        _parse(next(spans[0].lines()) if has_lines else spans[0])  # broken JSON raises its own, better message
    return f"{spans[0].name}: line 1: not a known trace format ({KNOWN})" if head else f"{spans[0].name}: is empty"


def _parse(span: Span) -> Any:
    return weka.parse(span.read(), span.name, span.line or 1)


def _last_byte(span: Span) -> bytes:
    return span.read(max(0, span.size - 4096)).rstrip()[-1:]


def _all_documents(spans: list[Span]) -> list[Span]:
    documents = [document for span in spans for document in _documents(span, alone=len(spans) == 1)]
    for document in documents:
        if _last_byte(document) != b"}":  # cut short: say so now, not an hour into the run
            _parse(document)
    return documents


def _documents(span: Span, alone: bool) -> list[Span]:
    """One span for each JSON object: the file, its lines, or the items of its list."""
    if span.read(0, HEAD_BYTES).lstrip().startswith(b"["):
        spool, items = sources.Spool(), []
        for index, item in enumerate(_parse(span)):
            data = orjson.dumps(item)
            items.append(Span(f"{span.name}[{index}]", spool, spool.file.tell(), len(data)))
            spool.file.write(data)
        spool.file.flush()
        return items
    if not alone and span.name.lower().endswith(".json"):
        return [span]
    lines = span.lines()
    first = next(lines)
    rest = list(lines) if _last_byte(first) == b"}" else []
    return [first, *rest] if rest and rest[0].read(0, 4096).lstrip().startswith(b"{") else [span]
