"""Servers whose every reply is known, on the virtual clock: is "valid" true, and is it withheld only with cause?"""

import heapq
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from loadgen import load_run
from loadgen.base.clock import to_ns
from loadgen.base.model import Failure, Reply
from loadgen.load.schedule.admission import Share, player_for
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.virtual import LocalTraces, Rehearsal
from loadgen.plan.options import make_plan
from loadgen.workload.formats.weka import read_trace
from tests.results.report.folders import ORIGIN_NS, write_run
from tests.support import call, weka

DURATION_S, TOKENS, TURNS, NEVER_S = 60, 50, 4, 1e6
SHAPES = {"lanes": {"conc": 8}, "rate": {"conc": 64, "rate": 1.5}, "log": {"conc": 64}}
TRACE = read_trace(weka([call(0, k + 1, TOKENS, api_time=0) for k in range(TURNS)]), "test")


@dataclass(frozen=True)
class Server:
    seed: int
    noise: float = 0.3  # of the logarithm of TTFT
    grace_s: float = 30
    slots: int = 1000  # the requests that it serves at once
    hang_share: float = 0
    fail_share: float = 0
    connect_share: float = 0  # these wait 1 s for a connection
    late_s: float = 0  # the client sends every request this late
    freeze_at_s: float = NEVER_S


def draw(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    usual = {"noise": rng.uniform(0.05, 1), "grace_s": rng.choice([0, 2, 30]), "late_s": rng.uniform(0, 0.002)}
    faults = {
        "healthy": [{}],
        "overloaded": [{"slots": rng.randint(1, 6)}, {"connect_share": 10 ** rng.uniform(-2, -0.3)}],
        "frozen": [
            {"hang_share": 10 ** rng.uniform(-3, -1)},
            {"freeze_at_s": DURATION_S * (1 - 10 ** rng.uniform(-2.5, -0.5))},
        ],
        "failing": [{"fail_share": 10 ** rng.uniform(-2, -0.5)}, {"late_s": 10 ** rng.uniform(-2.5, -0.7)}],
    }
    return Server(seed, **usual | rng.choice(faults[kind]))


class KnownServer:
    """It notes when each reply would have come, whether or not the run waits for it."""

    def __init__(self, timeline, server, from_due):
        self.truth = []
        self._timeline, self._server, self._from_due = timeline, server, from_due
        self._flying, self._free_s = {}, [0.0] * server.slots

    def submit(self, dispatch, on_reply):
        server, now_s = self._server, self._timeline.now_ns() / 1e9
        rng = random.Random(f"{server.seed} {dispatch.session.slot.number} {dispatch.position}")
        ttft_s, decode_s = 0.3 * rng.lognormvariate(0, server.noise), 0.7 * rng.lognormvariate(0, 0.1)
        hangs, fails, queued = (rng.random() < p for p in (server.hang_share, server.fail_share, server.connect_share))
        connect_s = 1 if queued else 1e-4
        sent_s = now_s + server.late_s + connect_s
        first_s = max(sent_s, self._free_s[0]) + ttft_s
        heapq.heapreplace(self._free_s, first_s + decode_s)
        first_s, last_s = (t + NEVER_S * (hangs or t > server.freeze_at_s) for t in (first_s, first_s + decode_s))
        start_s = server.late_s + (dispatch.due_ns / 1e9 if self._from_due else now_s)
        self.truth.append({"ttft_s": first_s - start_s, "e2el_s": last_s - start_s})
        reply = Reply(to_ns(sent_s), to_ns(first_s), to_ns(last_s), to_ns(last_s), connect_ns=to_ns(connect_s))
        reply.input_tokens, reply.output_tokens = 100, TOKENS
        if fails:
            reply = Reply(reply.sent_ns, end_ns=reply.sent_ns + 10**7, error=Failure("server_error", "HTTP 500"))
        self._flying[id(dispatch)] = reply, self._timeline.at(reply.end_ns, lambda _: on_reply(reply), movable=False)

    def cancel(self, dispatch):
        reply, timer = self._flying[id(dispatch)]
        timer.cancel()
        now_ns, first_ns = self._timeline.now_ns(), reply.first_token_ns
        if first_ns is None or first_ns >= now_ns:
            return Reply(min(now_ns, reply.sent_ns), connect_ns=reply.connect_ns)
        return Reply(reply.sent_ns, first_ns, min(now_ns, to_ns(self._server.freeze_at_s)), connect_ns=reply.connect_ns)


def play(folder, shape, server):
    """The summary, and the true latencies of all that fell due. One that was never sent counts as never answered."""
    options = SHAPES[shape] | {"duration": DURATION_S, "grace": server.grace_s, "warmup": 0, "start": "0,0"}
    plan, rng = make_plan(url="http://unused", seed=server.seed, **options), random.Random(server.seed)
    log = sorted(float(rng.randrange(DURATION_S)) for _ in range(90)) if shape == "log" else None
    rehearsal = Rehearsal(plan, LocalTraces(1, lambda _: TRACE))
    known, records = KnownServer(rehearsal.timeline, server, shape != "lanes"), []

    def keep(dispatch, reply):
        records.append(record_of(dispatch, reply, PromptSize(100), "r", 0, rehearsal.now_ns, ORIGIN_NS))

    control = rehearsal.run(known, [partial(player_for, plan, Share(), log)], keep)
    stops = [("stop", rehearsal.stopped_ns / 1e9, control.stopped._asdict())] if control.stopped else []
    setup = {"latency_from": "send" if shape == "lanes" else "due"}
    summary = load_run(write_run(folder, records, [*stops, ("end", 99, {})], setup=setup, **options)).summary
    return summary, known.truth + [{"ttft_s": NEVER_S, "e2el_s": NEVER_S}] * summary["requests"]["unsent"]


@pytest.mark.parametrize("shape", SHAPES)
def test_valid_is_true_and_raises_no_false_alarm(tmp_path, shape):
    counts = Counter()
    for kind, trials in ("healthy", 100), ("overloaded", 40), ("frozen", 40), ("failing", 40):
        for seed in range(trials):
            found, truth = play(tmp_path / f"{kind}{seed}", shape, draw(kind, seed))
            counts[kind, found["valid"]] += 1
            for name in ("ttft_s", "e2el_s"):
                true_s = np.percentile([each[name] for each in truth], 90)
                assert (found[name]["at_least"]["p90"] or 0) <= true_s + 0.011, (
                    kind,
                    seed,
                )  # SENDING_S, and connecting
                if found["valid"]:
                    counts["held", bool(found[name]["p90_ci"][0] <= true_s <= found[name]["p90_ci"][1])] += 1
    assert counts["healthy", True] >= 99
    assert counts["held", True] >= 0.93 * (counts["held", True] + counts["held", False])
    assert all(counts[kind, valid] >= 5 for kind in ("overloaded", "frozen", "failing") for valid in (True, False))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "fault", [{"hang_share": 0.1}, {"freeze_at_s": 50}, {"connect_share": 0.4}, {"fail_share": 0.2}, {"late_s": 0.2}]
)
def test_neither_noise_nor_a_second_fault_excuses_a_fault(tmp_path, shape, fault):
    server = Server(1, **fault)
    if shape != "lanes" and "connect_share" in fault:  # Latency from when a request was due holds that wait.
        assert play(tmp_path, shape, server)[0]["valid"]
        return
    worse = [{"noise": 0.02}, {"noise": 1.0}, {"slots": 8}, {"hang_share": 0.15}, {"fail_share": 0.3}]
    assert not any(play(tmp_path / str(n), shape, replace(server, **more))[0]["valid"] for n, more in enumerate(worse))


def test_a_valid_run_has_the_true_throughput(tmp_path):
    """Against the same server with a perfect client and nothing frozen."""
    checked = 0
    for seed in range(40):
        server = replace(draw("frozen" if seed % 2 else "failing", seed), noise=0.3, fail_share=0, grace_s=30)
        if (found := play(tmp_path / str(seed), "lanes", server)[0])["valid"]:
            true = play(tmp_path / f"{seed}-true", "lanes", Server(seed))[0]["throughput"]["output_tokens_per_s"]
            # The harness's formula counts the time in which the last replies trail off, which a freeze leaves out.
            assert true * 0.97 <= found["throughput"]["output_tokens_per_s"] <= true * 1.03, server
            checked += 1
    assert checked >= 10
