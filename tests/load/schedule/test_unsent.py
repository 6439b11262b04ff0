"""Every turn that fell due has a record, and says how long it waited for what."""

from functools import partial

import pytest

from loadgen.base.clock import Timeline, to_ns
from loadgen.load.schedule import player as player_module
from loadgen.load.schedule.admission import Share, player_for
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.shard_control import Measure, ShardControl, StopSending
from loadgen.plan.options import make_plan
from loadgen.workload.formats.weka import read_trace
from tests.load.schedule.test_virtual_clock import Scripted, rehearse, steady
from tests.support import call, subagent, weka


class ByHand:
    """One shard whose clock, traces and replies move only when the test says so."""

    size, owns_cursor = 10_000, False

    def __init__(self, requests, **options):
        self.trace, self.now_ns, self.withheld, self.flying, self.unsent = (
            read_trace(weka(requests), "t"),
            0,
            None,
            [],
            [],
        )
        plan = make_plan(**{"url": "http://unused", "conc": 1, "warmup": 0, "start": "0,0", "duration": 10} | options)
        self.timeline = Timeline(lambda: self.now_ns)
        self.player = player_for(plan, Share(), None, self.timeline, self, self.flying.append)
        self.shard_control = ShardControl(self.player, lambda: None, self.note)
        self.player.warm_up()
        self.shard_control.obey(Measure(0))
        self.timeline.fire()

    def draw(self, count, then):
        then(range(1, 1 + count))

    def get(self, position, then):
        if self.withheld is None:
            then(self.trace)
        else:
            self.withheld.append(partial(then, self.trace))

    def note(self, dispatch, reply):
        self.unsent.append(record_of(dispatch, reply, PromptSize(), "", 0, self.now_ns, 0))

    def reply_at(self, seconds):
        self.now_ns = to_ns(seconds)
        self.player.ended(self.flying.pop(0), "ok")

    def finish_at(self, seconds):
        self.now_ns = to_ns(seconds)
        assert self.shard_control.status().finished and self.shard_control.status().outcomes["unsent"] == len(
            self.unsent
        )
        return [(r.turn, r.due_ns / 1e9, r.sent_ns / 1e9, r.end_ns / 1e9) for r in self.unsent]


def open_loop(**options):
    plan = make_plan(**{"url": "http://unused", "rate": 1, "arrival": "even", "conc": 1, "duration": 5.5} | options)
    return Scripted(plan, [read_trace(weka([call(0, 1)]), "t")], steady, [partial(player_for, plan, Share(), None)])


def test_arrivals_that_the_cap_held_to_the_end_are_recorded():
    found = [(r.session, r.due_ns / 1e9, r.held_ns / 1e9, r.sent_ns / 1e9, r.end_ns / 1e9) for r in open_loop().unsent]
    assert found == [("s3", 3, 2.5, 5.5, 5.5), ("s4", 4, 1.5, 5.5, 5.5), ("s5", 5, 0.5, 5.5, 5.5)]


@pytest.mark.parametrize(("requests", "unsent"), [(2, 0), (4, 1)])
def test_what_the_quota_would_refuse_is_not_unsent(requests, unsent):
    assert len(open_loop(requests=requests).unsent) == unsent


def test_a_backlog_is_recorded_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(player_module, "MAX_UNSENT", 2500)
    assert len(open_loop(rate=1000).unsent) == 2500


def test_a_run_that_keeps_up_leaves_nothing_unsent():
    assert not open_loop(conc=4, duration=5).unsent and not rehearse([call(0, 1), call(4, 2)]).unsent


@pytest.mark.parametrize("fired", [False, True])
@pytest.mark.parametrize(("t", "expected"), [(4, [(1, 5, 10, 10)]), (11, [])])
def test_a_stall_across_the_end_loses_only_the_turns_that_were_due(fired, t, expected):
    shard = ByHand([call(0, 1), call(t, 2)])
    shard.reply_at(2)
    shard.now_ns = to_ns(20)
    if fired:
        shard.timeline.fire()
    assert shard.finish_at(20) == expected and not shard.flying


def test_an_order_to_stop_is_the_moment_that_sending_stopped():
    shard = ByHand([call(0, 1), call(4, 2)])
    shard.reply_at(2)
    shard.now_ns = to_ns(7)
    shard.shard_control.obey(StopSending(0))
    assert shard.finish_at(8) == [(1, 5, 7, 7)]


def starved_lane():
    """Its traces stop coming, and it falls vacant for good at 2 s."""
    shard = ByHand([call(0, 1)])
    shard.withheld = []
    while shard.flying:
        shard.reply_at(2)
    return shard


def test_a_lane_that_still_waits_for_its_trace_is_recorded():
    assert starved_lane().finish_at(11) == [(0, 2, 10, 10)]


def test_a_late_trace_keeps_the_moment_that_its_lane_fell_vacant():
    shard = starved_lane()
    shard.now_ns = to_ns(8)
    for deliver in shard.withheld[:]:
        deliver()
    assert [dispatch.due_ns for dispatch in shard.flying] == [2e9]


def test_the_wait_for_another_stream_is_told_apart_from_think_time():
    inner = [call(2, 1, first=50), call(3, 2, first=50), call(4, 3, first=50)]
    sent = rehearse([call(0, 1), subagent(1.5, 3.5, inner), call(5, 2)], requests=5).sent
    assert [(s.dispatch.due_ns / 1e9, s.dispatch.blocked_ns / 1e9) for s in sent if s.dispatch.blocked_ns] == [
        (8.5, 2.5)
    ]
