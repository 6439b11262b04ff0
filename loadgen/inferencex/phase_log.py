"""The AgentX harness's `Phase …` lines. InferenceX's dashboard and its profiler read them, so their words are fixed."""

import contextlib
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from time import monotonic
from typing import Literal

from loadgen.base.files import plain
from loadgen.base.reasons import Stop
from loadgen.load.schedule.run_control import RunControl
from loadgen.plan.options import Plan

LOG = Path("logs/aiperf.log")
PROGRESS_S = 30.0
WARMUP, PROFILING = "Phase warmup (warmup)", "Phase profiling (profiling)"


class PhaseLog:
    """Writes one run's lines to its folder and to the console, each as soon as the shards' statuses show it."""

    def __init__(
        self, folder: Path, plan: Plan, say: Callable[[str], None], now_s: Callable[[], float] = monotonic
    ) -> None:
        self._path, self._plan, self._say, self._now_s = folder / LOG, plan, say, now_s
        self._stage: Literal["warmup", "sending", "grace", "over"] = "warmup"
        self._began_s = self._progress_s = now_s()
        self._sent = 0
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            self._path.write_bytes(b"")
        self._write("NOTICE", f"{WARMUP} started | phase_index=0")

    def see(self, control: RunControl) -> None:
        """One status can show several stages at once, as when nothing is in flight at the end of the duration."""
        if self._stage == "warmup":
            self._see_warmup(control)
        if self._stage == "sending" and all(status.spent or status.finished for status in control.statuses):
            self._sending_complete(PROFILING, control.outcomes, control.in_flight)
            waiting = "Waiting for event 'profiling phase credits returned' with timeout of"
            self._write("INFO", f"{waiting} {self._plan.grace:.1f}s")
            self._stage = "grace"
        if self._stage == "grace" and control.finished:
            self._complete(PROFILING, control.outcomes, control)
        if self._stage != "over" and control.finished:
            if (stop := _abort(control)) is not None:
                self._write("WARNING", f"Run aborted ({stop.code}): {stop.reason}. Will exit non-zero.")
            self._stage = "over"

    def _see_warmup(self, control: RunControl) -> None:
        outcomes = sum((status.warmup_outcomes for status in control.statuses), Counter[str]())
        measuring = any(status.measuring for status in control.statuses)
        if measuring or control.finished:
            self._sending_complete(WARMUP, outcomes, in_flight=0)
            self._complete(WARMUP, outcomes, control)
        elif (now_s := self._now_s()) - self._progress_s >= PROGRESS_S:
            self._progress_s, ended, flying = now_s, outcomes.total(), control.in_flight
            counts = (
                f"returned={ended:,} | sent={ended + flying:,} | in_flight={flying:,} | errors={_errors(outcomes):,}"
            )
            self._write("INFO", f"Phase warmup progress | {counts} | elapsed={now_s - self._began_s:.1f}s")
        if measuring:
            target = f"target: {self._plan.duration:.1f}s duration"
            self._write("NOTICE", f"{PROFILING} started | phase_index=0 | profiling_index=0 | {target}")
            self._stage, self._began_s = "sending", self._now_s()

    def _sending_complete(self, phase: str, outcomes: Counter[str], in_flight: int) -> None:
        self._sent = outcomes.total() - outcomes["unsent"] + in_flight
        counts = f"sent={self._sent:,}, completed={_completed(outcomes):,}, in_flight={in_flight:,}"
        self._write("NOTICE", f"{phase} sending complete | {counts}")

    def _complete(self, phase: str, outcomes: Counter[str], control: RunControl) -> None:
        """Whatever was sent and has no record in the export counts as cancelled, so that the counts add up."""
        completed = _completed(outcomes)
        counts = f"completed={completed:,}, cancelled={self._sent - completed:,}, errors={_errors(outcomes):,}"
        text = f"{phase} complete | {counts} | elapsed={self._now_s() - self._began_s:.2f}s"
        if _abort(control):
            text += " | was_cancelled=True"
        elif outcomes["cancelled"]:
            text += " | grace_period_timeout=True"
        self._write("NOTICE", text)

    def _write(self, level: str, text: str) -> None:
        line = f"{datetime.now().isoformat(' ', 'milliseconds')} - loadgen - {level} - {plain(text)}"
        self._say(line)
        with contextlib.suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            print(line, file=file)  # a full disk stops the run by its records, with a reason


def _abort(control: RunControl) -> Stop | None:
    return None if control.stopped and control.stopped.code == "until_ci" else control.stopped


def _errors(outcomes: Counter[str]) -> int:
    return outcomes["failed"] + outcomes["overflowed"]


def _completed(outcomes: Counter[str]) -> int:
    return outcomes["ok"] + _errors(outcomes)
