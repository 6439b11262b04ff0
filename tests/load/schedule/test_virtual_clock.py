"""The replay rules, on a virtual clock. A reply takes 2 s unless a test says otherwise."""

import gc
import itertools
import weakref
from dataclasses import dataclass
from functools import partial

import pytest

from loadgen.base.clock import Timeline, Timer, to_ns
from loadgen.base.model import Failure, Reply, outcome
from loadgen.load.schedule.arrivals import Arrivals
from loadgen.load.schedule.lanes import Lanes
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.session import Dispatch
from loadgen.load.schedule.starts import arrival_times
from loadgen.load.schedule.virtual import InstantSource, LocalTraces, Rehearsal
from loadgen.plan.options import make_plan
from loadgen.workload.corpus import open_corpus
from loadgen.workload.formats.weka import read_trace
from tests.support import call, subagent, weka

BUSY = [call(0, 1, out=1000)]  # with `slow`, keeps another lane in flight throughout
ERRORS = {"ok": None, "failed": Failure("server_error", "it broke"), "overflowed": Failure("overflow", "too long")}


@dataclass
class Sent:
    dispatch: Dispatch
    sent_s: float
    timer: Timer
    end_s: float | None = None
    outcome: str | None = None


class Scripted:
    """A rehearsal against a server whose `serve` gives each reply's seconds and outcome."""

    def __init__(self, plan, traces, serve, players):
        rehearsal = Rehearsal(plan, LocalTraces(len(traces), traces.__getitem__))
        self.timeline, self.serve, self.by_id = rehearsal.timeline, serve, {}
        self.unsent = []
        self.control = rehearsal.run(self, players, self.ended)
        self.sent, self.now_ns, self.stopped_ns = list(self.by_id.values()), rehearsal.now_ns, rehearsal.stopped_ns

    def submit(self, dispatch, on_reply):
        now_ns, (seconds, result) = self.timeline.now_ns(), self.serve(dispatch)
        reply = Reply(sent_ns=now_ns, end_ns=now_ns + to_ns(seconds), error=ERRORS[result])
        timer = self.timeline.at(reply.end_ns, lambda _: on_reply(reply), movable=False)
        self.by_id[id(dispatch)] = Sent(dispatch, now_ns / 1e9, timer)

    def cancel(self, dispatch):
        self.by_id[id(dispatch)].timer.cancel()
        return Reply()

    def ended(self, dispatch, reply):
        if reply.error and reply.error.kind == "unsent":
            self.unsent.append(record_of(dispatch, reply, PromptSize(), "", 0, 0, 0))
            return
        sent = self.by_id[id(dispatch)]
        sent.end_s, sent.outcome = reply.end_ns / 1e9, outcome(reply.error and reply.error.kind)


def steady(dispatch):
    return 2, "ok"


def slow(dispatch):
    return (10_000 if dispatch.turn.max_tokens == 1000 else 2), "ok"


def rehearse(*traces, serve=steady, at_s=None, **options):
    loaded = [read_trace(weka(requests, f"t{index}"), "test") for index, requests in enumerate(traces)]
    plan = make_plan(**{"url": "http://unused", "conc": len(traces), "warmup": 0, "duration": 100} | options)
    lanes = partial(Lanes, plan, quota=plan.requests, numbers=range(plan.conc))
    return Scripted(plan, loaded, serve, [partial(lanes, start_of=lambda lane, _: at_s and at_s[lane] * 1e3)])


def times(rehearsal, lane=0, generation=0):
    """When each request of one session left, by its place in the file."""
    seats = [(sent, sent.dispatch.session.slot) for sent in rehearsal.sent]
    return {s.dispatch.turn.at: pytest.approx(s.sent_s) for s, slot in seats if slot[1:] == (lane, generation)}


def test_think_time_counts_from_the_end_of_the_reply_here():
    assert times(rehearse([call(0, 1), call(6, 2), call(7, 3)])) == {(0,): 0, (1,): 7, (2,): 9}


def test_speedup_divides_think_time():
    assert times(rehearse([call(0, 1), call(6, 2)], speedup=100)) == {(0,): 0, (1,): 2.05}


def test_a_root_turn_joins_its_subagent():
    inner = [call(2, 1, first=50), call(3, 2, first=50), call(4, 3, first=50)]
    found = times(rehearse([call(0, 1), subagent(1.5, 3.5, inner), call(5, 2)]))
    assert found == {(0,): 0, (1, 0): 2.5, (1, 1): 4.5, (1, 2): 6.5, (2,): 8.5}


def test_a_background_subagent_is_not_waited_for_but_holds_the_lane():
    rehearsal = rehearse([call(0, 1), subagent(1, None, [call(1, 1, first=50), call(9, 2, first=50)]), call(2, 2)])
    assert times(rehearsal) == {(0,): 0, (1, 0): 2, (2,): 3, (1, 1): 11}
    assert times(rehearsal, generation=1)[0,] == 13


def test_a_child_that_overlapped_its_parent_counts_from_the_parents_send():
    found = times(rehearse([call(0, 1, api_time=5), subagent(1, 1, [call(1, 1, first=50)]), call(5, 2)]))
    assert found[1, 0] == 1


def test_a_turn_waits_for_what_had_ended_in_another_stream():
    def serve(dispatch):
        return (8 if dispatch.turn.at == (1,) else 2), "ok"

    trace = [
        call(0, 4, api_time=3),
        call(1, 2, first=50, out=100),
        call(2.5, 3, first=50, out=100),
        call(3, 5),
        call(5, 6),
    ]
    found = times(rehearse(trace, serve=serve))
    assert found[1,] == 1 and found[3,] == 9  # its own time had come at 2 s


def test_an_idle_session_is_brought_forward_after_its_cap():
    found = times(rehearse([call(0, 1), call(5000, 2)], BUSY, serve=slow, duration=1000))
    assert found == {(0,): 0, (1,): 302}


def test_with_nothing_in_flight_all_timers_move_together():
    rehearsal = rehearse([call(0, 1), call(101, 2)], [call(0, 1), call(102, 2)])
    assert (times(rehearsal, 0)[1,], times(rehearsal, 1)[1,]) == (12, 13)


def test_speedup_divides_both_caps():
    assert times(rehearse([call(0, 1), call(5000, 2)], speedup=10))[1,] == 3
    assert times(rehearse([call(0, 1), call(5000, 2)], BUSY, serve=slow, speedup=10))[1,] == 32


def test_warm_up_primes_history_then_plays_turns_without_waits():
    rehearsal = rehearse([call(k * 50, k + 1) for k in range(8)], at_s=[120], warmup=2, requests=1)
    found = [(sent.dispatch.position, sent.dispatch.warmup, sent.sent_s) for sent in rehearsal.sent]
    assert found == [(2, True, 0), (3, True, 2), (4, True, 4), (5, False, 6)]


def test_at_the_hand_over_streams_keep_their_offsets_and_the_earliest_is_due_at_once():
    def serve(dispatch):
        return (5 if dispatch.session.slot.lane else 2), "ok"

    rehearsal = rehearse([call(0, 1), call(50, 2)], [call(0, 1), call(54, 2)], serve=serve, at_s=[20, 20])
    assert rehearsal.control.began_ns == 5e9
    assert (times(rehearsal, 0)[1,], times(rehearsal, 1)[1,]) == (5, 9)


def test_a_wait_on_history_is_already_met():
    trace = [call(0, 1), subagent(1, 2, [call(1, 1, first=50)]), call(10, 2)]
    assert times(rehearse(trace, at_s=[5])) == {(0,): 0, (2,): 2}


def test_priming_requests_are_spread_so_that_the_start_instants_meet():
    trace = [call(0, 1), call(100, 2)]
    sent = rehearse(trace, trace, trace, at_s=[3, 50, 8], requests=1).sent
    assert [(s.dispatch.session.slot.lane, s.sent_s) for s in sent if s.dispatch.warmup] == [(1, 0), (2, 2), (0, 7)]


def test_no_lane_plays_a_warm_up_turn_until_every_priming_request_has_returned():
    def serve(dispatch):
        return (9 if dispatch.session.slot.lane else 2), "ok"

    trace = [call(0, 1), call(100, 2), call(200, 3)]
    assert times(rehearse(trace, trace, serve=serve, at_s=[50, 50], warmup=1))[1,] == 9


def test_a_session_begun_in_warm_up_resumes_at_its_offset_from_its_first_turn():
    short, later = [call(0, 1), call(20, 2)], [call(5, 1), call(9, 2), call(13, 3)]
    steady_lane = [call(t, t + 1) for t in (0, 10, 11, 12, 22)]
    rehearsal = rehearse(short, steady_lane, later, conc=2, at_s=[10, 9], warmup=3, duration=20)
    began_s = rehearsal.control.began_ns / 1e9
    assert (times(rehearsal, 0, 1)[2,], times(rehearsal, 1)[4,]) == (began_s, began_s + (22 - 9) - (13 - 5))


def test_replies_count_within_the_grace_period_and_are_cancelled_after_it():
    def serve(dispatch):
        return (12, 40)[dispatch.session.slot.lane], "ok"

    rehearsal = rehearse([call(0, 1), call(1, 2)], [call(0, 1)], serve=serve, duration=10, grace=5)
    assert [(sent.outcome, sent.end_s) for sent in rehearsal.sent] == [("ok", 12), ("cancelled", 15)]


def test_a_failed_turn_is_not_retried_and_releases_what_waits_for_it():
    def serve(dispatch):
        return 2, "failed" if dispatch.stream else "ok"

    trace = [call(0, 1), subagent(1, 1, [call(1, 1, first=50)]), call(2, 2)]
    assert times(rehearse(trace, serve=serve, failure_limit=1)) == {(0,): 0, (1, 0): 2, (2,): 4}


def test_an_overflow_ends_its_session():
    rehearsal = rehearse(
        [call(0, 1), call(1, 2), call(2, 3)], serve=lambda d: (2, "overflowed" if d.position else "ok")
    )
    assert list(times(rehearsal)) == [(0,), (1,)] and rehearsal.control.stopped is None


def test_the_failure_limit_applies_once_ten_requests_have_ended_and_no_lane_spins():
    rehearsal = rehearse([call(0, 1)], serve=lambda _: (0, "failed"))
    assert rehearsal.control.stopped[0] == "failure_limit"
    assert [sent.sent_s for sent in rehearsal.sent] == pytest.approx([k / 10 for k in range(10)])


@pytest.mark.parametrize(("pause", "sent_s"), [(0.1, [0, 1.1, 2.2]), (0, [0, 1, 2])])
def test_the_pause_after_a_failure_holds_within_and_between_sessions(pause, sent_s):
    rehearsal = rehearse([call(0, 1), call(1, 2)], serve=lambda _: (1, "failed"), failure_pause=pause, requests=3)
    assert [sent.sent_s for sent in rehearsal.sent] == pytest.approx(sent_s)


@pytest.mark.parametrize(("rule", "stops"), [("clear", False), ("harness", True)])
def test_two_early_failures_stop_a_run_only_by_the_harnesss_rule(rule, stops):
    outcomes = itertools.chain(["failed"] * 2, itertools.repeat("ok"))
    rehearsal = rehearse([call(0, 1)], serve=lambda _: (1, next(outcomes)), failure_rule=rule)
    assert (rehearsal.control.stopped is not None) == stops


def test_the_warm_ups_timeout_counts_from_its_last_request():
    rehearsal = rehearse([call(k, k + 1) for k in range(30)], at_s=[0.5], warmup=10, warmup_timeout=3)
    assert rehearsal.control.stopped is None and rehearsal.control.began_ns == to_ns(22)


def test_exactly_the_limit_does_not_stop_a_run():
    outcomes = itertools.cycle(["ok"] * 9 + ["failed"])
    assert rehearse([call(0, 1)], serve=lambda _: (1, next(outcomes))).control.stopped is None


@pytest.mark.parametrize(
    ("reply", "code", "end_s"), [((2, "failed"), "warmup_failed", 2), ((9999, "ok"), "warmup_timeout", 1800)]
)
def test_warm_up_ends_the_run(reply, code, end_s):
    rehearsal = rehearse([call(0, 1), call(9, 2)], serve=lambda _: reply, at_s=[5])
    assert (rehearsal.control.stopped[0], rehearsal.now_ns / 1e9, rehearsal.control.began_ns) == (code, end_s, None)
    assert rehearsal.stopped_ns / 1e9 == end_s


def test_an_open_loop_keeps_the_due_time_of_a_session_that_the_cap_held_back():
    plan = make_plan(rate=1, arrival="even", duration=5)
    player = partial(Arrivals, plan, quota=None, arrivals=enumerate(arrival_times(1, "even", 1, 0)), cap=1)
    rehearsal = Scripted(plan, [read_trace(weka([call(0, 1)]), "test")], steady, [player])
    assert [(sent.dispatch.due_ns / 1e9, sent.sent_s) for sent in rehearsal.sent] == [(0, 0), (1, 2), (2, 4)]


def test_poisson_bursts_keep_the_rate():
    arrivals = list(itertools.islice(arrival_times(10, "poisson", 4, 1), 8000))
    assert len(set(arrivals)) == 2000 and arrivals[-1] == pytest.approx(800, rel=0.06)


def test_any_number_of_shards_sends_the_same_requests_for_an_hour():
    corpus, plan = open_corpus(None).narrowed(None, 10), make_plan(url="http://unused", conc=6)
    traces = list(map(corpus.load, range(10)))

    def sent_by(shards):
        players = [partial(Lanes, plan, quota=None, numbers=range(k, 6, shards)) for k in range(shards)]
        rehearsal = Scripted(plan, traces, lambda d: (1 + d.turn.max_tokens / 50, "ok"), players)
        return sorted(
            (s.dispatch.session.slot, s.dispatch.session.trace.id, s.dispatch.turn.at, s.sent_s) for s in rehearsal.sent
        )

    assert len(one := sent_by(1)) > 300 and sent_by(3) == one


def test_a_finished_session_and_its_prompts_are_let_go():
    trace, flying, played = read_trace(weka([call(0, 1), call(1, 2)]), "test"), [], weakref.WeakSet()
    plan, timeline = make_plan(conc=3, warmup=0, idle_cap=1000), Timeline(lambda: 0)
    lanes = Lanes(
        plan,
        timeline,
        InstantSource(LocalTraces(1, lambda _: trace), 3),
        flying.append,
        None,
        range(3),
        lambda *_: None,
    )
    lanes.warm_up()
    lanes.measure(0)
    for _ in range(600):
        played.add(flying[0].session)
        lanes.ended(flying.pop(0), "ok")
    gc.collect()
    assert flying[0].session.slot.generation == 100 and len(played) <= 3


def test_a_rehearsal_keeps_no_finished_session():
    trace, played, alive = read_trace(weka([call(0, 1), call(1, 2)]), "test"), weakref.WeakSet(), []
    rehearsal = Rehearsal(make_plan(conc=3, warmup=0, requests=600), LocalTraces(1, lambda _: trace))

    class Server:
        def submit(self, dispatch, on_reply):
            played.add(dispatch.session)
            if dispatch.session.slot.generation == 90:
                gc.collect()
                alive.append(len(played))
            rehearsal.timeline.at(rehearsal.now_ns + 1, lambda _: on_reply(Reply()), movable=False)

    rehearsal.run(Server())
    assert alive and max(alive) <= 4  # one a lane, and the one whose end admitted this one
