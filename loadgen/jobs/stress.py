"""Raising the load in steps until the server gives way, then backing off to see whether it recovers."""

import asyncio
from dataclasses import dataclass
from time import monotonic

from loadgen import values as v
from loadgen.jobs.steps import Step, take_step
from loadgen.model import Json
from loadgen.plan import MAX_LANES, option
from loadgen.run.coordinator import Coordinator

LEAST_GAIN = 0.1
"""Throughput has stopped growing if it gains under this share of the load's own increase."""
RECOVERED = 1.5  # times the P90 E2EL that the same load had before


@dataclass(frozen=True)
class Stress:
    # fmt: off
    max_conc: int = option("stress", 1024, v.whole(1, MAX_LANES), "N", "never put more sessions than this in flight")
    growth: float = option("stress", 2.0, v.number(1.05, 16), "X", "multiply the load by this at each step")
    time_limit: float = option("stress", 900.0, v.some_seconds, "TIME", "end the whole test by then")
    recovery: float = option("stress", 120.0, v.seconds, "TIME", "how long to wait for the server to recover")
    # fmt: on

    async def __call__(self, bench: Coordinator) -> tuple[Json, list[Step]]:
        asyncio.get_running_loop().call_later(self.time_limit, bench.stop, "time_limit", "--time-limit has passed")
        deadline = monotonic() + self.time_limit
        steps: list[Step] = []
        good: list[Step] = []
        load: float = bench.plan.rate or min(bench.plan.conc, self.max_conc)
        while True:
            steps.append(step := await take_step(bench, load))
            if (ending := self._ending(step, good, bench)) is not None:
                break
            good.append(step)
            if load >= self.max_conc and not bench.plan.rate:
                ending = "max_conc", f"the server still held at --max-conc {self.max_conc}"
            elif bench.stopped or monotonic() + bench.plan.duration > deadline:
                ending = bench.stopped or ("time_limit", "--time-limit leaves no room for another step")
            if ending is not None:
                break
            load = (
                load * self.growth if bench.plan.rate else min(self.max_conc, max(load + 1, round(load * self.growth)))
            )
        broke = ending[0] not in ("max_conc", "time_limit", "cancelled", "inconclusive")
        answered = bool(good or step.run.summary["requests"]["ok"])
        recovered_s = await self._recovery(bench, good[-1] if good else None, load) if broke and answered else None
        result = {
            "unit": "sessions/s" if bench.plan.rate else "lanes",
            "knee": good[-1].load if good and broke else None,
            "highest_held": good[-1].load if good else None,
            "breaking_point": load if broke else None,
            "failed_first": {"code": ending[0], "reason": ending[1]} if broke else None,
            "ended_by": {"code": ending[0], "reason": ending[1]},
            "recovered": None
            if not (broke and answered) or (recovered_s is None and bench.stopped)
            else recovered_s is not None,
            "recovered_after_s": recovered_s,
            "conclusive": answered and ending[0] not in ("cancelled", "inconclusive"),
            "steps": [each.row() for each in steps],
        }
        return result, steps

    def _ending(self, step: Step, good: list[Step], bench: Coordinator) -> tuple[str, str] | None:
        if step.inconclusive is not None:
            return bench.stopped or ("inconclusive", step.inconclusive)
        if (fault := step.fault(any_error=True)) is not None:
            return fault
        if good and (gain := step.throughput / good[-1].throughput - 1) < LEAST_GAIN * (step.load / good[-1].load - 1):
            return (
                "plateau",
                f"throughput changed by {gain:+.0%} when the load went from {good[-1].load:g} to {step.load:g}",
            )
        return None

    async def _recovery(self, bench: Coordinator, before: Step | None, broke_at: float) -> float | None:
        """Seconds from backing off to the start of the first step that is as good as it was before."""
        began, attempt = monotonic(), 0
        load = before.load if before else broke_at / 2 if bench.plan.rate else max(1, broke_at // 2)
        while not bench.stopped and (left_s := began + self.recovery - monotonic()) > 0:
            attempt += 1
            step = await take_step(bench, load, f"recovery_{attempt}", left_s)
            slow = before and before.e2el_s and (step.e2el_s or 0) > RECOVERED * before.e2el_s
            if not (slow or step.inconclusive or (step.fault(any_error=True) or ("slo",))[0] != "slo"):
                return max(0.0, monotonic() - began - step.run.seconds_since_measuring())
            await bench.unless_stopped(asyncio.sleep(1))
        return None
