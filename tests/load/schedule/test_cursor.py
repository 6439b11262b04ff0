"""Later sessions come from one cursor, however many shards there are and however far away it is."""

from functools import partial

import pytest

from loadgen.base.clock import to_ns
from loadgen.load.schedule.admission import Share, player_for
from loadgen.plan.options import make_plan
from loadgen.workload.formats.weka import read_trace
from tests.load.schedule.test_virtual_clock import Scripted, rehearse
from tests.support import call, weka


class Remote:
    """A trace source whose answers take time, as the coordinator's do."""

    def __init__(self, source, timeline, trip_s, parse_s, owns_cursor):
        self.size, self.owns_cursor = source.size, owns_cursor
        self.source, self.timeline, self.trip_s, self.parse_s = source, timeline, trip_s, parse_s

    def after(self, seconds, then, answer):
        if seconds:
            self.timeline.at(self.timeline.now_ns() + to_ns(seconds), lambda _: then(answer), movable=False)
        else:
            then(answer)

    def draw(self, count, then):
        self.source.draw(count, partial(self.after, self.trip_s, then))

    def get(self, position, then):
        self.source.get(position, partial(self.after, self.parse_s, then))


def play(shards, reply_s, trip_s=0, parse_s=0, **options):
    """Sessions of one turn, whose length `reply_s` gives by their number."""
    plan = make_plan(url="http://unused", conc=6, warmup=0, **options)

    def player(shard, timeline, source, send):
        remote = Remote(source, timeline, trip_s, parse_s, shards == 1)
        return player_for(plan, Share(shard, shards), None, timeline, remote, send)

    traces = [read_trace(weka([call(0, 1)], f"t{index}"), "test") for index in range(40)]
    players = [partial(player, shard) for shard in range(shards)]
    return Scripted(plan, traces, lambda dispatch: (reply_s(dispatch.session.slot.number), "ok"), players).sent


def numbers(sent):
    return sorted(each.dispatch.session.slot.number for each in sent)


def test_the_lane_that_falls_vacant_first_gets_the_next_trace():
    def serve(dispatch):
        return (2, 7)[dispatch.session.slot.lane], "ok"

    sent = rehearse(*[[call(0, 1)]] * 6, conc=2, duration=9, serve=serve).sent
    found = [(each.dispatch.session.slot.lane, each.dispatch.session.trace.id) for each in sent]
    assert found == [(0, "t0"), (1, "t1"), (0, "t2"), (0, "t3"), (0, "t4"), (1, "t5"), (0, "t0")]


def test_sessions_that_end_in_warm_up_draw_from_it_too():
    sent = rehearse(*[[call(0, 1)]] * 9, conc=2, warmup=2, requests=2).sent
    assert [(each.dispatch.session.trace.id, each.dispatch.warmup) for each in sent] == [
        (f"t{index}", index < 4) for index in range(6)
    ]


@pytest.mark.parametrize("shards", [1, 2, 6])
def test_the_sessions_played_are_neighbours_even_if_one_lane_is_stuck(shards):
    sent = play(shards, lambda number: 1000 if number == 1 else 1 + number % 7 / 3, trip_s=0.001, duration=60.5)
    assert numbers(sent) == list(range(len(sent))) and len(sent) > 100
    assert all(each.dispatch.session.trace.id == f"t{each.dispatch.session.slot.number % 40}" for each in sent)


@pytest.mark.parametrize("shards", [2, 3])
def test_very_short_sessions_lose_no_throughput_to_the_round_trip_and_leave_no_gap(shards):
    sent = play(shards, lambda _: 0.004, trip_s=0.004, duration=4)
    assert len(sent) > 0.98 * 6 * 4 / 0.004
    assert len(set(numbers(sent))) == len(sent) and numbers(sent)[-1] < len(sent) + 6


def test_a_lone_shard_has_the_next_traces_at_hand():
    sent = play(1, lambda _: 1, parse_s=2, duration=60)
    assert len(sent) >= 6 * 59 and all(each.sent_s == each.dispatch.due_ns / 1e9 for each in sent[12:])
