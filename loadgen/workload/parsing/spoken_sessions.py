"""Sessions from traced calls that each have their whole prompt as text."""

import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadgen.base.model import Stream, Trace
from loadgen.workload.parsing.sources import Span
from loadgen.workload.sessions.branches import Branch, TextRequest, branched_trace
from loadgen.workload.sessions.chains import SLACK_S, RecordedCall
from loadgen.workload.sessions.counted_calls import CountedCall
from loadgen.workload.sessions.text import Count, Said
from loadgen.workload.sessions.traces import Traces
from loadgen.workload.sessions.waits import find_waits

_NO_IDS = np.empty(0, np.int64)


class _Call(NamedTuple):
    position: int
    counted: CountedCall
    chat: list[Said]
    reply: str


@dataclass
class SpokenSessions(Traces):
    """Named sessions. A call's text is read back only when its session is loaded."""

    sessions: list[tuple[str, list[CountedCall]]]
    texts: dict[str, Span]  # the pickled chat and reply, by the call's place

    def __len__(self) -> int:
        return len(self.sessions)

    def trace(self, position: int, count: Count) -> Trace:
        name, counted = self.sessions[position]
        calls, known = [], dict[Said, Said]()
        for number, call in enumerate(counted):
            chat, reply = pickle.loads(self.texts[call.place].read())
            calls.append(_Call(number, call, [known.setdefault(said, said) for said in chat], reply))
        return branched_trace(_branches(name, _threads(calls)), count)


def _threads(calls: list[_Call]) -> list[list[_Call]]:
    """Calls that overlap go on different streams. Of those that are free, each takes the one that it continues."""
    threads: list[list[_Call]] = []
    for call in sorted(calls, key=lambda call: call.counted.start):
        if free := [thread for thread in threads if thread[-1].counted.end <= call.counted.start + SLACK_S]:
            max(free, key=lambda thread: _continuity(thread[-1], call)).append(call)
        else:
            threads.append([call])
    return threads


def _continuity(last: _Call, call: _Call) -> int:
    return len(last.chat) if [said.text for said in call.chat[: len(last.chat)]] == [s.text for s in last.chat] else 0


def _branches(name: str, threads: list[list[_Call]]) -> list[Branch]:
    origin = threads[0][0].counted.start
    timed = [[_recorded(call, origin) for call in thread] for thread in threads]
    waits = find_waits(dict(enumerate(timed)))
    branches = []
    for index, (thread, times) in enumerate(zip(threads, timed, strict=True)):
        branch = Branch(Stream(name, ()))
        if index:  # it began while a root turn was running
            t = times[0].t
            spawner = max(k for k, call in enumerate(timed[0]) if call.t <= t)
            branch.stream = Stream(f"{name}::fa:{index - 1:03d}", (), spawner, None, t, t - timed[0][spawner].t, True)
        for k, call in enumerate(thread):
            logged = call.counted.logged
            output = logged.output_tokens or call.reply or call.counted.output_tokens
            delay_s = max(0.0, times[k].t - times[k - 1].end) if k else None
            after = waits.get((index, k), ())
            request = TextRequest(times[k].at, times[k].t, delay_s, [*call.chat], output, after, logged)
            branch.requests.append(request)
        branches.append(branch)
    return branches


def _recorded(call: _Call, origin: float) -> RecordedCall:
    start, end = round(call.counted.start - origin, 6), round(call.counted.end - origin, 6)
    return RecordedCall((call.position,), start, end - start, "", 0, 0, _NO_IDS)
