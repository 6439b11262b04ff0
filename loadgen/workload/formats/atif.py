"""The Agent Trajectory Interchange Format of Harbor: version 1 as one object, and version 2 as lines."""

import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json, LoggedCounts
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import (
    hashed,
    items,
    label,
    moment_if_any,
    quantity,
    records,
    tokens,
    word,
)
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import (
    Transcript,
    estimated_tokens,
    in_passes,
)
from loadgen.workload.parsing.usage import UsageReader
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall, UsageSession
from loadgen.workload.sessions.token_counts import UsageSessions

MOST_CALLS_IN_STEP, MAX_DEPTH = 1000, 64


class _Step(NamedTuple):
    place: str
    start: float | None
    end: float | None
    calls: int  # 0 for anything but a reply that a model made for this trajectory
    counts: LoggedCounts
    model: str
    tokens: int  # estimated, of what it says
    result_tokens: int
    children: list[list[str]]  # for each subagent that it starts, the names that may find it


@dataclass(eq=False)
class _Trajectory:
    name: str
    steps: list[_Step] = field(default_factory=list)
    sequel: str = ""  # the file that continues it


def recognise(head: FileHead) -> bool:
    versioned = re.search(rb'(?i)"schema_version"\s*:\s*"ATIF', head.data) and head.keys & {"steps", "meta"}
    return bool(versioned) or head.keys >= {"schema_version", "agent", "steps"}


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} ATIF file(s), without their text")
    reader = _Reader(reading)
    for span in files:
        for record, place in records(span, reading):
            reader.take(record, span.name, place)
    return UsageSessions(reader.sessions(), reading)


class _Reader:
    """Trajectories refer to each other by path and by id, so all are read before any becomes a session."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._all: list[_Trajectory] = []
        self._named: dict[str, _Trajectory] = {}  # by path; by path and id; or by folder and session
        self._played: set[_Trajectory] = set()
        self._usage = UsageReader()

    def take(self, record: Json, path: str, place: str) -> None:
        kind, own = word(record, "type").lower(), f"{path}#{word(record, 'trajectory_id')}"
        if "steps" in record:
            self._named[posixpath.normpath(path)] = self._document(record, path, place, 0)
        elif word(part(record.get("meta")), "document_type").lower() == "events":
            raise InputError(f"{place}: ATIF events are not read; consolidate them into trajectories first")
        elif kind in ("trajectory", "step"):
            if own not in self._named:
                self._named[own] = self._new(record, path)
            about = part(record.get("trajectory"))
            parent = self._named.get(f"{path}#{word(about, 'parent_trajectory_id')}")
            if about and parent and parent.steps:  # it is played there unless an earlier step names it
                parent.steps[-1].children.append([own])
            if kind == "step":
                self._named[own].steps.append(self._step(part(record.get("step")), path, place))

    def _new(self, top: Json, path: str) -> _Trajectory:
        self._all.append(_Trajectory(label(word(top, "trajectory_id") or word(top, "session_id") or hashed(path))))
        return self._all[-1]

    def _document(self, top: Json, path: str, place: str, depth: int) -> _Trajectory:
        if depth > MAX_DEPTH:
            raise InputError(f"{place}: its subagents pass the limit of {MAX_DEPTH} levels")
        trajectory = self._new(top, path)
        trajectory.sequel = _beside(path, word(top, "continued_trajectory_ref"))
        self._named.setdefault(_beside(path, f"#{word(top, 'session_id')}"), trajectory)
        listed = enumerate(items(top.get("steps")))
        trajectory.steps = [self._step(step, path, f"{place}: steps[{index}]") for index, step in listed]
        for index, child in enumerate(items(top.get("subagent_trajectories"))):
            inner = self._document(child, path, f"{place}: subagent_trajectories[{index}]", depth + 1)
            self._named[f"{path}#{word(child, 'trajectory_id')}"] = inner
        return trajectory

    def _step(self, step: Json, path: str, place: str) -> _Step:
        metrics, actions = part(step.get("metrics")), items(step.get("actions"))
        results = items(part(step.get("observation")).get("results"))
        if (source := word(step, "source").lower()) not in ("agent", "user", "system"):
            self._reading.counter("step(s) have an unknown 'source', and are taken for input", place)
        is_copy = step.get("is_copied_context") or step.get("original_trajectory_id")
        calls = 1 if step.get("llm_call_count") is None else tokens(step, "llm_call_count", place)
        if calls > MOST_CALLS_IN_STEP:
            raise InputError(f"{place}: over the limit of {MOST_CALLS_IN_STEP:,} calls in a step")
        start = moment_if_any(step, "start_time", place)
        end = moment_if_any(step, "timestamp", place) or moment_if_any(step, "end_time", place) or start
        duration_ms = quantity(metrics, "duration_ms", place) or quantity(
            part(metrics.get("extra")), "latency_ms", place
        )
        if end and (duration_s := min(duration_ms / 1000, end)):
            start, end = (start, start + duration_s) if start else (end - duration_s, end)
        references = [each for result in results for each in items(result.get("subagent_trajectory_ref"))]
        references += filter(None, (part(part(action.get("canonical")).get("subagent")) for action in actions))
        said = [step.get(key) for key in ("message", "content", "reasoning_content", "tool_calls")]
        return _Step(
            place=place,
            start=start,
            end=end,
            calls=calls if source == "agent" and not is_copy else 0,
            counts=self._usage.read({key: value for key, value in metrics.items() if key != "granular"}, place),
            model=sys.intern(word(step, "model_name")),
            tokens=estimated_tokens([*said, *(action.get("arguments") for action in actions)]),
            result_tokens=estimated_tokens([each.get("content") or each.get("output") for each in results + actions]),
            children=[_names_of(reference, path) for reference in references],
        )

    def sessions(self) -> Iterator[UsageSession]:
        inner = {child for each in self._all for step in each.steps for child in self._children(step, each)}
        inner |= {self._named.get(each.sequel) for each in self._all}
        names: Counter[str] = Counter()
        for trajectory in sorted(self._all, key=inner.__contains__):  # the last are left over only if they form a ring
            if trajectory not in self._played:
                names[trajectory.name] += 1
                session = UsageSession(trajectory.name + (f".{n}" if (n := names[trajectory.name]) > 1 else ""))
                session.calls = self._play(trajectory, Transcript(), session, 0)
                yield session

    def _children(self, step: _Step, parent: _Trajectory) -> Iterator[_Trajectory | None]:
        for names in step.children:
            yield next((found for found in map(self._named.get, names) if found not in (None, parent)), None)

    def _play(self, first: _Trajectory, transcript: Transcript, session: UsageSession, depth: int) -> list[CountedCall]:
        """The calls of a trajectory and its sequels. Its subagents are added to the session."""
        trajectory: _Trajectory | None = first
        while trajectory is not None and trajectory not in self._played:
            self._played.add(trajectory)
            for step in trajectory.steps:
                _add(step, transcript, self._reading)
                for child in self._children(step, trajectory):
                    if child is None:
                        self._reading.counter("subagent(s) are in files that are not here", step.place)
                    elif child not in self._played and depth < MAX_DEPTH:
                        its = Transcript(transcript.now)
                        calls = self._play(child, its, session, depth + 1)
                        session.subagents[f"{child.name}.{len(session.subagents)}"] = calls
                        if step.end is None:
                            transcript.input(its.now, 0)
            trajectory = self._named.get(trajectory.sequel)
        return transcript.calls


def _add(step: _Step, transcript: Transcript, reading: Reading) -> None:
    if not step.calls:
        transcript.input(step.end, step.tokens + step.result_tokens)
        return
    if step.end is None:
        reading.counter("step(s) have no time, and follow the last at once", step.place)
    transcript.input(step.start, 0)
    if step.calls == 1:
        transcript.reply(step.end, step.counts, step.tokens, step.place, step.model)
    else:  # its counts are sums, so each call is given their mean
        mean = LoggedCounts(*(count and count // step.calls for count in step.counts))
        transcript.reply(step.end, mean, step.tokens // step.calls, step.place, step.model)
        whole = transcript.calls.pop()
        passes = in_passes(
            whole, [LoggedCounts(whole.input_tokens, whole.cached_tokens, whole.output_tokens)] * step.calls
        )
        transcript.calls += (call._replace(input_estimated=True, output_estimated=True) for call in passes)
    transcript.input(None, step.result_tokens)


def _names_of(reference: Json, path: str) -> list[str]:
    own, file, session = (word(reference, key) for key in ("trajectory_id", "trajectory_path", "session_id"))
    names = [own and f"{path}#{own}", _beside(path, file), session and _beside(path, f"#{session}")]
    return [name for name in names if name]


def _beside(path: str, name: str) -> str:
    """It is only compared with the files that were given, and never opened."""
    return name and posixpath.normpath(posixpath.join(posixpath.dirname(path), name))


FORMAT = Format("ATIF", recognise, read, agent_log=True)
