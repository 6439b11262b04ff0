"""The lines of the harness's `profile_export.jsonl`, as our records."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec

from loadgen.base.errors import InputError
from loadgen.base.files import plain
from loadgen.base.model import ErrorKind, Failure, Record
from loadgen.results.folder.table import json_object
from loadgen.workload.parsing import sources

NS_PER_MS = 10**6
MESSAGE_CHARS = 300
_KIND_BY_WORD: dict[str, ErrorKind] = {  # by a word in the name of the harness's exception
    "cancel": "cancelled",
    "timeout": "timeout",
    "connector": "connect",
    "disconnect": "reset",
    "reset": "reset",
    "payload": "cut_off",
    "invalidinferenceresult": "empty",
}
_Whole = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class _Value(msgspec.Struct):
    value: _Amount | None = None


class _Signed(msgspec.Struct):
    value: float | None = None


class _Values(msgspec.Struct):
    value: list[Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]] = []


class _Metrics(msgspec.Struct):
    """Times are in milliseconds."""

    time_to_first_token: _Value = msgspec.field(default_factory=_Value)
    request_latency: _Value = msgspec.field(default_factory=_Value)
    input_sequence_length: _Value = msgspec.field(default_factory=_Value)
    output_sequence_length: _Value = msgspec.field(default_factory=_Value)
    usage_completion_tokens: _Value = msgspec.field(default_factory=_Value)
    usage_prompt_cache_read_tokens: _Value = msgspec.field(default_factory=_Value)
    osl_mismatch_diff_pct: _Signed = msgspec.field(default_factory=_Signed)
    inter_chunk_latency: _Values = msgspec.field(default_factory=_Values)


class _Metadata(msgspec.Struct):
    request_start_ns: _Whole
    request_end_ns: _Whole
    credit_issued_ns: _Whole | None = None
    request_ack_ns: _Whole | None = None
    benchmark_phase: str = "profiling"
    x_request_id: str | None = None
    x_correlation_id: str | None = None
    parent_correlation_id: str | None = None
    root_correlation_id: str | None = None
    conversation_id: str | None = None
    turn_index: _Whole | None = None
    source_trace_id: str | None = None
    source_outer_idx: _Whole | None = None
    source_inner_idx: _Whole | None = None
    was_cancelled: bool = False
    context_overflow_skip: bool = False


class _Error(msgspec.Struct):
    code: Any = None
    type: str | None = None
    message: str | None = None


class _Row(msgspec.Struct):
    metadata: _Metadata
    metrics: _Metrics = msgspec.field(default_factory=_Metrics)
    error: _Error | None = None


_ROW = msgspec.json.Decoder(_Row)


def read_records(path: Path) -> tuple[list[Record], bool]:
    """By rising time, each session under the harness's id. Also whether the last line was cut short."""
    records, cut_short = [], False
    lines = [line for span in sources.find(path) for line in span.lines()]
    for line in lines:
        try:
            records.append(_record(_ROW.decode(line.read())))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cut_short = bool(records) and line is lines[-1] and json_object(line.read()) is None
            if not cut_short:
                raise InputError(f"{line.place}: not a record of the harness ({plain(error, 200)})") from None
    return sorted(records, key=lambda record: record.sent_ns), cut_short


def _record(row: _Row) -> Record:
    about, metrics, error = row.metadata, row.metrics, _failure(row)
    sent_ns, stream = about.request_start_ns, about.conversation_id or ""

    def after(latency: _Value) -> int | None:
        return None if error or not latency.value else sent_ns + round(latency.value * NS_PER_MS)

    def tokens(count: _Value) -> int | None:
        return None if error or count.value is None else round(count.value)

    record = Record(
        request_id=about.x_request_id or "",
        phase="profile" if about.benchmark_phase == "profiling" else "warmup",
        shard=0,
        session=about.root_correlation_id or about.parent_correlation_id or about.x_correlation_id or stream,
        trace=about.source_trace_id or stream.partition("::")[0],
        stream=stream,
        turn=about.turn_index or 0,
        at=tuple(index for index in (about.source_outer_idx, about.source_inner_idx) if index is not None),
        due_ns=min(about.credit_issued_ns or sent_ns, sent_ns),
        sent_ns=sent_ns,
        first_byte_ns=about.request_ack_ns,
        first_token_ns=after(metrics.time_to_first_token),
        last_token_ns=after(metrics.request_latency),
        end_ns=max(about.request_end_ns, sent_ns),
        input_tokens=tokens(metrics.input_sequence_length),
        output_tokens=tokens(metrics.output_sequence_length),
        cached_tokens=tokens(metrics.usage_prompt_cache_read_tokens),
        error=error,
    )
    if record.output_tokens and (off := metrics.osl_mismatch_diff_pct.value) is not None and off > -100:
        record.planned_output_tokens = round(record.output_tokens / (1 + off / 100))
    if gaps_ms := metrics.inter_chunk_latency.value:
        longest = gaps_ms.index(max(gaps_ms))
        record.longest_gap_ns = round(gaps_ms[longest] * NS_PER_MS)
        record.longest_gap_at_ns = round(sum(gaps_ms[:longest]) * NS_PER_MS)
        if metrics.usage_completion_tokens.value:  # the harness's own count of tokens may be below that of the chunks
            record.chunks = len(gaps_ms) + 1
    return record


def _failure(row: _Row) -> Failure | None:
    """As in InferenceX's aggregation, a row with no `error` is a success even if it is marked as cancelled."""
    error = row.error or _Error()
    message, name = (error.message or error.type or "")[:MESSAGE_CHARS], error.type or ""
    if row.metadata.context_overflow_skip:
        return Failure("overflow", message)
    if row.error is None:
        return None
    if row.metadata.was_cancelled:
        return Failure("cancelled", message)
    kinds: list[ErrorKind] = [kind for kind in get_args(ErrorKind) if kind == name]  # from loadgen's own export
    kinds += [kind for word, kind in _KIND_BY_WORD.items() if word in name.lower()]
    if isinstance(error.code, int) and error.code >= 400 and kinds[:1] != ["cancelled"]:
        kinds = ["rate_limited" if error.code == 429 else "server_error" if error.code >= 500 else "http_error"]
    return Failure(kinds[0] if kinds else "stream_error", message)


def assign_lanes(records: list[Record], lanes: int | None) -> int:
    """Numbers the sessions and gives each a lane, which the harness does not record. Gives the number of lanes.

    A session takes the lane that was vacated last before it began. If `lanes` is None, there are as many as that needs.
    """
    sessions: dict[str, list[Record]] = {}
    for record in records:
        sessions.setdefault(record.session, []).append(record)
    ends_ns: list[int] = []
    generations: list[int] = []
    for number, own in enumerate(sessions.values()):
        if vacant := [(end_ns, lane) for lane, end_ns in enumerate(ends_ns) if end_ns <= own[0].sent_ns]:
            lane = max(vacant)[1]
        elif len(ends_ns) == lanes:
            lane = ends_ns.index(min(ends_ns))
        else:
            lane = len(ends_ns)
            ends_ns.append(0)
            generations.append(0)
        for record in own:
            record.session, record.lane, record.generation = f"s{number}", lane, generations[lane]
        ends_ns[lane] = max(record.end_ns for record in own)
        generations[lane] += 1
    return lanes or max(1, len(ends_ns))


def unrecorded(records: list[Record], kinds: list[ErrorKind], end_ns: int) -> Iterator[Record]:
    """Requests that the harness only counted. They take no time, and are dealt out to the latest sessions."""
    sessions = dict.fromkeys(record.session for record in reversed(records) if record.phase == "profile")
    for kind, session in zip(kinds, itertools.cycle(sessions or [""]), strict=False):
        yield Record(
            request_id="",
            phase="profile",
            shard=0,
            session=session,
            due_ns=end_ns,
            sent_ns=end_ns,
            first_token_ns=None,
            last_token_ns=None,
            end_ns=end_ns,
            input_tokens=None,
            output_tokens=None,
            cached_tokens=None,
            error=Failure(kind, "the harness counted it, and kept no record"),
        )
