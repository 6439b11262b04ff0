"""Parsing grows in proportion to a trace. Work is counted in lines of Python run, and in bytes of the result."""

import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.workload.formats.weka import read_trace
from loadgen.workload.sessions import waits
from loadgen.workload.sessions.chains import SLACK_S, RecordedCall
from loadgen.workload.sessions.traces import peak_of
from tests.workload.sessions.shapes import SHAPES, streams_in_step


def lines_run(work):
    count = 0

    def tracer(*_):
        nonlocal count
        count += 1
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        result = work()
    finally:
        sys.settrace(before)
    return count, result


def cost(requests):
    def parse():
        trace = read_trace({"id": "t", "requests": requests}, "t")
        return trace, peak_of(trace)

    lines, parsed = lines_run(parse)
    return lines, len(pickle.dumps(parsed))


@pytest.mark.parametrize("shape", SHAPES)
def test_eight_times_the_requests_take_about_eight_times_the_work(shape):
    (lines, size), (more_lines, larger_size) = cost(shape(150)), cost(shape(1200))
    assert more_lines < 10 * lines
    assert larger_size < 10 * size


def test_a_wait_for_many_streams_survives_the_way_to_a_shard():
    trace = pickle.loads(pickle.dumps(read_trace({"id": "t", "requests": streams_in_step(100)}, "t")))
    assert sorted(trace.streams[7].turns[1].after) == [(index, 0) for index in range(50) if index != 7]


TIMES = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 6)), min_size=1, max_size=4)


def calls_at(times):
    return [RecordedCall((2 * k,), t, api_time, "m", 1, 1, None) for k, (t, api_time) in enumerate(times)]


@pytest.mark.parametrize("max_listed", [0, 16])
@given(st.lists(TIMES, min_size=2, max_size=6))
def test_waits_are_those_of_the_rule(max_listed, times):
    streams = dict(enumerate(map(calls_at, times)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(waits, "MAX_LISTED", max_listed)
        found = waits.find_waits(streams)
    spans = sorted((call.end, call.t, index, k) for index, calls in streams.items() for k, call in enumerate(calls))
    for _, start, index, k in spans:
        latest = {span[2]: span for span in spans if span[:2] < (start, start) and span[2] != index}
        newest = max((span[1] for span in latest.values()), default=0)
        assert set(found[index, k]) == {span[2:] for span in latest.values() if span[:2] >= (newest, newest)}


@given(TIMES, st.lists(st.tuples(st.integers(0, 8), st.integers(0, 14)), max_size=5))
def test_anchors_are_those_of_the_rule(times, children):
    root = sorted(calls_at(times), key=lambda call: call.order)
    for (position, end), found in zip(children, waits.anchors(root, children), strict=True):
        before = [k for k, call in enumerate(root) if call.at[0] < position]
        later = [k for k, call in enumerate(root) if call.at[0] > position and call.t + SLACK_S >= end]
        assert found == (max(before, default=None), min(later, key=lambda k: root[k].at, default=None))
