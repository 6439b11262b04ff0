"""A seeded generator of synthetic agent sessions, as WEKA traces. The defaults are fitted to real ones."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from loadgen.base.model import Json
from loadgen.plan import values as v
from loadgen.plan.declare import option
from loadgen.workload.sessions.weka_json import weka_request, weka_trace

BLOCK = 64
MODEL = "synthetic"
Z90 = NormalDist().inv_cdf(0.9)


def _knob(default: float, read: v.Reader, text: str) -> Any:
    return option("sessions", default, read, "N", text)


@dataclass(frozen=True)
class Knobs:
    """The options of `loadgen traces synth`."""

    count: int = _knob(48, v.whole(1, 100_000), "sessions")
    seed: int = _knob(32, v.whole(0), "the same seed gives the same file")
    turns: int = _knob(42, v.whole(1, 10_000), "root turns of the median session")
    system_tokens: int = _knob(15_000, v.whole(0, 1_000_000), "tokens of tools and system text")
    first_tokens: int = _knob(30_000, v.whole(1, 1_000_000), "median size of the first user message")
    new_tokens: int = _knob(400, v.whole(1, 1_000_000), "median tokens that tools and the user add in a turn")
    output_tokens: int = _knob(216, v.whole(1, 100_000), "median output")
    wait: float = _knob(10, v.number(0), "median seconds between turns")
    max_context: int = _knob(300_000, v.whole(256, 4_000_000), "a session compacts rather than pass this")
    subagent_rate: float = _knob(0.004, v.share, "chance that a turn spawns subagents")
    edit_rate: float = _knob(0.03, v.share, "chance that a turn rewrites part of its history")


def generate(knobs: Knobs) -> Iterator[Json]:
    """Session lengths and first prompts are spread evenly over their distributions, so few sessions fit well."""
    rng = random.Random(knobs.seed)
    quantiles = [NormalDist().inv_cdf((k + 0.5) / knobs.count) for k in range(knobs.count)]
    lengths, openings = rng.sample(quantiles, knobs.count), rng.sample(quantiles, knobs.count)
    for number, (length, opening) in enumerate(zip(lengths, openings, strict=True)):
        turns, first = round(knobs.turns * math.exp(0.95 * length)), knobs.first_tokens * math.exp(1.0 * opening)
        session = _SessionGenerator(knobs, rng)
        requests, _ = session.conversation(0.0, max(1, turns), round(first), top=True)
        yield weka_trace(f"synthetic_{number:04d}", BLOCK, requests, session.system_tokens)


class _SessionGenerator:
    def __init__(self, knobs: Knobs, rng: random.Random) -> None:
        self.knobs, self.rng = knobs, rng
        self.system_tokens = min(knobs.system_tokens, knobs.max_context // 4) // BLOCK * BLOCK
        self.blocks = 0
        self.agents = 0

    def draw(self, median: float, p90_ratio: float, most: float) -> float:
        return min(most, median * self.rng.lognormvariate(0, math.log(p90_ratio) / Z90))

    def conversation(self, t: float, turns: int, first_tokens: int, top: bool) -> tuple[list[Json], float]:
        knobs = self.knobs
        tokens = min(self.system_tokens + first_tokens, knobs.max_context * 3 // 4)
        ids: list[int] = []
        requests: list[Json] = []
        end = t
        for _ in range(turns):
            output = max(1, round(self.draw(knobs.output_tokens, 900 / 216, min(8000, knobs.max_context // 8))))
            if tokens + output > knobs.max_context:  # a compaction: the system text stays, the rest is a summary
                ids = ids[: self.system_tokens // BLOCK]
                tokens = self.system_tokens + max(BLOCK, knobs.max_context // 12)
            elif self.rng.random() < knobs.edit_rate:
                ids = ids[: self.rng.randint(min(len(ids), self.system_tokens // BLOCK + 1), len(ids))]
            fresh = tokens // BLOCK - len(ids)
            ids = ids + list(range(self.blocks, self.blocks + fresh))
            self.blocks += fresh
            api_time = round(2 + output / 60, 2)
            requests.append(weka_request(round(t, 2), MODEL, tokens, output, ids) | {"api_time": api_time})
            t = end = round(t, 2) + api_time
            if top and self.rng.random() < knobs.subagent_rate:
                agents = [self.subagent(t + 0.1) for _ in range(self.rng.randint(1, 3))]
                requests += agents
                t += 0.2 + max(agent["duration_ms"] for agent in agents) / 1000
            t += self.draw(knobs.wait, 12, 7200)
            tokens += output + round(self.draw(knobs.new_tokens, 7, knobs.max_context // 8))
        return requests, end

    def subagent(self, t: float) -> Json:
        self.agents += 1
        requests, end = self.conversation(t, self.rng.randint(2, 8), self.knobs.first_tokens // 10 + BLOCK, top=False)
        return {
            "t": round(t, 2),
            "type": "subagent",
            "agent_id": f"agent_{self.agents:03d}",
            "subagent_type": MODEL,
            "status": "completed",
            "duration_ms": round((end - t) * 1000),
            "models": [MODEL],
            "system_tokens": self.system_tokens,
            "requests": requests,
        }
