"""The corpus that a plan names: one source, or a mix of several in which each has its share of the sessions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from loadgen.base.errors import InputError
from loadgen.base.model import Trace
from loadgen.plan.options import Plan
from loadgen.plan.values import weighted_path
from loadgen.workload.corpus import Corpus, Progress, open_corpus
from loadgen.workload.read_options import ReadOptions
from loadgen.workload.sessions.text import Count

MAX_ROUND = 100_000  # sessions, after which the order of the sources repeats
LONG_MIX = 100_000  # sessions; a mix is no longer than this, or than its sources together
Place = tuple[int, int]  # a source, and the index of a trace in it


def corpus_for(plan: Plan, sources: str | Sequence[str] | None, progress: Progress = lambda _: None) -> Corpus:
    """Each source is read and narrowed by the plan's options of `Trait.READING`."""

    def read(source: str | None) -> Corpus:
        return open_corpus(source, ReadOptions.of(plan), progress).narrowed(plan.max_context_length, plan.max_traces)

    if sources is None or isinstance(sources, str):
        return read(sources and weighted_path(sources)[0])
    paths, weights = zip(*map(weighted_path, sources), strict=True)
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise InputError(f"--traces: {twice[0]} is given twice; give it a weight instead, as in {twice[0]}:2")
    return mixed([read(path) for path in paths], _whole_weights(weights))


def mixed(parts: list[Corpus], weights: list[int]) -> Corpus:
    """Arrival logs that have no weights keep their times. In any other mix, the sources take turns by their weights."""
    notes = [note if part.name in note else f"{part.name}: {note}" for part in parts for note in part.notes]
    times = None
    if max(weights) == 1 and all(part.times is not None for part in parts):
        timed = sorted((t, n, index) for n, part in enumerate(parts) for index, t in enumerate(part.arrivals() or ()))
        times, places = [t for t, _, _ in timed], [(n, index) for _, n, index in timed]
    else:
        places = _in_turn([len(part) for part in parts], weights)
        logs = (part for part in parts if part.times is not None)
        notes += (
            f"{log.name}: its arrival times are not used in this mix, where the weights set its share" for log in logs
        )

    def read(position: int, count: Count) -> Trace:
        source, index = places[position]
        return replace(parts[source].load(index, count), source=parts[source].name)

    def peak(position: int) -> int:
        source, index = places[position]
        return parts[source].peak(parts[source].positions[index])

    return Corpus(
        name=" + ".join(part.name for part in parts),
        format="mix" if times is None else "log",
        positions=range(len(places)),
        read=read,
        peak=peak,
        times=times,
        notes=notes,
        reading="; ".join(f"{part.name} as {part.reading}" for part in parts),
        left_out=sum(part.left_out for part in parts),
        parts=parts,
        weights=weights,
    )


def _whole_weights(weights: Sequence[Fraction]) -> list[int]:
    """The smallest whole numbers in the same proportions."""
    if not all(weights):
        raise InputError("--traces: a weight must be above 0")
    shares = [weight / sum(weights) for weight in weights]
    if (sessions := math.lcm(*(share.denominator for share in shares))) > MAX_ROUND:
        raise InputError(f"--traces: these weights take over {MAX_ROUND:,} sessions to come true; round them")
    return [int(share * sessions) for share in shares]


def _in_turn(sizes: list[int], weights: list[int]) -> list[Place]:
    """Whole rounds, until every trace has had its turn. In a round, each source's turns are spread evenly."""
    turns = sorted(((k + 0.5) / weight, source, k) for source, weight in enumerate(weights) for k in range(weight))
    rounds = max(math.ceil(size / weight) for size, weight in zip(sizes, weights, strict=True))
    rounds = min(rounds, math.ceil(max(LONG_MIX, sum(sizes)) / len(turns)))
    return [(source, (done * weights[source] + k) % sizes[source]) for done in range(rounds) for _, source, k in turns]
