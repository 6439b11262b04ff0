"""What each prompt shared with earlier ones. The harness's records lack that, so it is looked up in the corpus."""

from collections.abc import Iterable, Iterator

import msgspec

from loadgen.base.errors import InputError
from loadgen.base.model import Record, Ref, Trace
from loadgen.workload.corpus import Corpus


class _Named(msgspec.Struct):
    id: str | int | None = None


def add_prompts(records: list[Record], corpus: Corpus) -> None:
    """`records` are by rising time. Raises InputError, and changes none, unless the corpus holds every one."""
    by_trace: dict[str, list[Record]] = {}
    for record in records:
        by_trace.setdefault(record.trace, []).append(record)
    changes: list[tuple[Record, dict[str, int]]] = []
    for trace in _traces_named(corpus, by_trace):
        changes += _changes(trace, by_trace.pop(trace.id, []), corpus.name)
    if by_trace:
        raise InputError(f"{corpus.name}: has no trace {next(iter(by_trace))!r}")
    for record, fields in changes:
        for name, value in fields.items():
            setattr(record, name, value)


def _traces_named(corpus: Corpus, names: Iterable[str]) -> Iterator[Trace]:
    """A run plays few of a corpus's traces, and finding a trace's id is much quicker than parsing it."""
    wanted = set(names)
    for index, position in enumerate(corpus.positions):
        if not wanted:
            return
        try:
            name = (
                msgspec.json.decode(corpus.spans[position].read(), type=_Named).id if corpus.format == "weka" else None
            )
        except msgspec.DecodeError:
            continue
        if name is None or str(name) in wanted:
            yield (trace := corpus.load(index))
            wanted.discard(trace.id)


def _changes(trace: Trace, records: list[Record], corpus_name: str) -> Iterator[tuple[Record, dict[str, int]]]:
    """Versions of the harness split a trace into streams differently, so a turn is found by its place in the file."""
    refs: dict[object, Ref] = {}
    tokens: dict[Ref, int] = {}
    for index, stream in enumerate(trace.streams):
        for position, (turn, prompt) in enumerate(zip(stream.turns, stream.prompts(), strict=True)):
            refs[turn.at] = refs[stream.id, position] = index, position
            tokens[index, position] = sum(message.tokens(trace.block_size) for message in prompt)
    ended_ns: dict[tuple[str, Ref], int] = {}
    begun: set[tuple[str, int]] = set()
    for record in records:
        if (ref := refs.get(record.at or (record.stream, record.turn))) is None:
            raise InputError(f"{corpus_name}: {trace.id!r} has no turn {record.turn} of {record.stream!r}")
        turn = trace.streams[ref[0]].turns[ref[1]]
        # As in a replay, only what this session has really sent can be in a cache.
        reusable = turn.kept_blocks if (record.session, ref[0]) in begun else 0
        if turn.source is None or ended_ns.get((record.session, turn.source), float("inf")) <= record.sent_ns:
            reusable = turn.framed_blocks
        ended_ns[record.session, ref] = record.end_ns
        begun.add((record.session, ref[0]))
        fields = {"planned_input_tokens": tokens[ref], "block_size": trace.block_size, "reusable_blocks": reusable}
        fields |= {name: getattr(turn, name) for name in ("hit_blocks", "total_blocks", "framed_blocks")}
        yield record, fields
