"""Finding the highest concurrency that holds an objective, in few runs."""

import math
from dataclasses import dataclass

from loadgen import values as v
from loadgen.errors import RunError
from loadgen.jobs.drain import Drain, drain
from loadgen.jobs.steps import Step, take_step
from loadgen.model import Json
from loadgen.plan import MAX_LANES, option
from loadgen.run.coordinator import Coordinator


@dataclass(frozen=True)
class Search:
    # fmt: off
    max_conc: int = option("search", 1024, v.whole(1, MAX_LANES), "N", "the highest concurrency to try")
    precision: float = option("search", 0.1, v.share, "SHARE", "stop once a pass and a failure are this close")
    # fmt: on

    def next_point(self, held: int, broke: int | None) -> int | None:
        """Doubles until a failure, then halves the gap. `held` is 0 while nothing has passed."""
        if broke is None:
            return min(self.max_conc, 2 * held) if held < self.max_conc else None
        if broke - held <= max(1, self.precision * held):
            return None
        return min(broke - 1, max(held + 1, round(math.sqrt(held * broke)))) if held else broke // 2

    async def __call__(self, bench: Coordinator) -> tuple[Json, list[Step]]:
        steps: list[Step] = []
        held, broke, reason, trouble = 0, None, None, None
        point: int | None = min(bench.plan.conc, self.max_conc)
        while point is not None and trouble is None:
            steps.append(step := await take_step(bench, point))
            fault = step.fault(any_error=False)
            if step.inconclusive or (fault and not step.run.measured):
                trouble = step.inconclusive or (fault and fault[1])
                break
            held, broke, reason = (held, point, fault[1]) if fault else (point, broke, reason)
            if (point := self.next_point(held, broke)) is not None:
                try:
                    await bench.unless_stopped(drain(bench, Drain()))
                except RunError as error:
                    bench.stop(error.code, str(error))
                trouble = bench.stopped and bench.stopped[1]
        result = {
            "best_conc": held or None,
            "first_failing_conc": broke,
            "reason": reason,
            "cut_short_by": trouble,
            "conclusive": trouble is None and held > 0,
            "steps": [each.row() for each in steps],
        }
        return result, steps
