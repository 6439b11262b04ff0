"""Random faults on the virtual clock: a valid run's figures are the truth's, within the bounds of docs/metrics.md."""

import random
from collections import Counter
from dataclasses import astuple, dataclass, replace

import numpy as np
import pytest

from loadgen import load_run
from loadgen.base.clock import to_ns
from loadgen.base.model import Reply
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.virtual import LocalTraces, Rehearsal
from loadgen.plan.options import make_plan
from loadgen.workload.formats.weka import read_trace
from tests.results.report.folders import ORIGIN_NS, write_run
from tests.support import call, weka

LANES, DURATION_S, GRACE_S, TOKENS = 12, 120, 30, 50
NEVER_S = 1e6


@dataclass(frozen=True)
class Faults:
    hang_share: float = 0
    slow_share: float = 0  # these take 20 times as long to their first token
    connect_share: float = 0  # these wait 1 s for a connection
    late_s: float = 0  # the client sends every request this late
    freeze_at_s: float = NEVER_S

    @classmethod
    def draw(cls, rng):
        sizes = {
            "hang_share": 10 ** rng.uniform(-3.5, -1.5),
            "slow_share": 10 ** rng.uniform(-2, -0.5),
            "connect_share": 10 ** rng.uniform(-2, -0.3),
            "late_s": 10 ** rng.uniform(-2.5, -0.7),
            "freeze_at_s": DURATION_S * (1 - 10 ** rng.uniform(-2.5, -0.5)),
        }
        return cls(**dict(rng.sample(sorted(sizes.items()), rng.randint(1, 2))))


class FaultyServer:
    """It notes when each reply would have come, whether or not the run waits for it."""

    def __init__(self, timeline, faults):
        self.truth = []
        self._timeline, self._faults, self._flying = timeline, faults, {}

    def submit(self, dispatch, on_reply):
        faults, rng = self._faults, random.Random(f"{dispatch.session.slot[1:]}{dispatch.position}")
        ttft_s, decode_s = 0.3 * rng.lognormvariate(0, 0.3), 0.7 * rng.lognormvariate(0, 0.1)
        hangs, slow, queued = (rng.random() < share for share in astuple(faults)[:3])
        connect_s = 1 if queued else 0
        sent_s = self._timeline.now_ns() / 1e9 + faults.late_s + connect_s
        first_s = sent_s + (NEVER_S if hangs else ttft_s * (20 if slow else 1))
        first_s, last_s = (NEVER_S + t if t > faults.freeze_at_s else t for t in (first_s, first_s + decode_s))
        start_s = sent_s - connect_s
        self.truth.append({"ttft_s": first_s - start_s, "e2el_s": last_s - start_s, "end_s": last_s})
        reply = Reply(to_ns(sent_s), to_ns(first_s), to_ns(last_s), to_ns(last_s), connect_ns=to_ns(connect_s))
        reply.input_tokens, reply.output_tokens = 100, TOKENS
        self._flying[id(dispatch)] = reply, self._timeline.at(reply.end_ns, lambda _: on_reply(reply), movable=False)

    def cancel(self, dispatch):
        reply, timer = self._flying[id(dispatch)]
        timer.cancel()
        first_ns = reply.first_token_ns if reply.first_token_ns < self._timeline.now_ns() else None
        return Reply(reply.sent_ns, first_ns, first_ns, connect_ns=reply.connect_ns)


def play(folder, faults):
    options = {"conc": LANES, "duration": DURATION_S, "grace": GRACE_S, "warmup": 0, "start": "0,0"}
    trace = read_trace(weka([call(0, k + 1, TOKENS, api_time=0) for k in range(8)]), "test")
    rehearsal = Rehearsal(make_plan(url="http://unused", **options), LocalTraces(1, lambda _: trace))
    server, records = FaultyServer(rehearsal.timeline, faults), []

    def keep(dispatch, reply):
        records.append(record_of(dispatch, reply, PromptSize(100), "r", 0, rehearsal.now_ns, ORIGIN_NS))

    rehearsal.run(server, on_end=keep)
    return load_run(write_run(folder, records, **options)).summary, server.truth


def test_a_valid_run_has_the_true_figures(tmp_path):
    verdicts = Counter()
    for seed in range(80):
        faults = Faults.draw(random.Random(seed))
        found, truth = play(tmp_path / str(seed), faults)
        verdicts[found["valid"]] += 1
        if not found["valid"]:
            continue
        for name in ("ttft_s", "e2el_s"):
            true_s, (low, high) = np.percentile([each[name] for each in truth], 90), found[name]["p90_ci"]
            assert low <= true_s <= high or true_s == pytest.approx(found[name]["p90"], rel=0.03), (faults, name)
        # The same server with a perfect client and nothing frozen. Each of the two may cost 3%.
        healthy = replace(faults, hang_share=0, late_s=0, freeze_at_s=NEVER_S)
        unhindered, replies = play(tmp_path / f"{seed}-true", healthy)
        off_by = 0.03 * (bool(faults.late_s) + bool(faults.hang_share or faults.freeze_at_s < NEVER_S))
        # The harness's formula counts the time in which the last replies trail off. This rate does not.
        in_window = TOKENS * sum(each["end_s"] <= DURATION_S for each in replies) / DURATION_S
        low, high = sorted([unhindered["throughput"]["output_tokens_per_s"], in_window])
        assert low * (1 - off_by) <= found["throughput"]["output_tokens_per_s"] <= high * (1 + off_by), faults
    assert verdicts[True] >= 20 and verdicts[False] >= 20


def test_a_slow_server_alone_is_no_fault(tmp_path):
    assert all(play(tmp_path / str(share), Faults(slow_share=share))[0]["valid"] for share in (0, 0.02, 0.1, 0.3))
