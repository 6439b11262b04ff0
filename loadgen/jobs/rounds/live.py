"""Rounds against real servers, and the folder in which a job keeps them."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import msgspec

from loadgen.base.clock import NS_PER_S
from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import MB, parse_json, read_text, write_json
from loadgen.base.model import Json
from loadgen.base.reasons import Stop
from loadgen.jobs.drain import Drain, drain
from loadgen.jobs.resume import check_options, set_aside
from loadgen.jobs.rounds.history import History, Outcome, PlayedRound, Round, RoundOptions, RoundRow
from loadgen.plan.options import Plan
from loadgen.plan.shape import OPEN_LOOP_CAP
from loadgen.results.comparison.paired import RoundSample
from loadgen.results.folder.folder import holds_run
from loadgen.results.folder.info import FORMAT
from loadgen.results.folder.lock import locked
from loadgen.results.folder.read import find_runs
from loadgen.results.run import Run
from loadgen.run.coordinator import Coordinator
from loadgen.run.tasks import open_coordinator

DRAIN_POLL_S = 0.05
SLOWEST_START, LEAST_WAIT_S = 10, 600.0
"""A server is given up once it has taken this many times as long to start as any other has, and this long."""


class LiveTestbed:
    """Plays each round as an ordinary run of the coordinator."""

    def __init__(self, coordinator: Coordinator, cap: int | None) -> None:
        """`cap` replaces the concurrency, for an open loop that was given none."""
        self._coordinator, self._cap = coordinator, cap
        self._urls: set[str | None] = set()
        self._slowest_start_s = 0.0

    @property
    def stopped(self) -> Stop | None:
        return self._coordinator.stopped

    async def play(self, plan: Plan, folder: str, fresh: bool) -> PlayedRound:
        coordinator, began_s = self._coordinator, monotonic()
        if fresh:
            await coordinator.end_server()
        running = coordinator.server
        if holds_run(path := coordinator.out / folder):  # The job was killed during this round.
            set_aside(path)
        plan = replace(plan, conc=self._cap or plan.conc)
        run = await coordinator.run(path, plan, self._wait_s(plan), page=False)
        server, requests = coordinator.server, run.summary["requests"]
        if requests["cancelled"] or requests["dropped"]:
            await coordinator.unless_stopped(drain(coordinator, Drain(DRAIN_POLL_S)))
        cost_s, start_s = monotonic() - began_s, 0.0
        if server is not running:
            first, last = run.folder.event("warmup"), run.folder.event("end")
            start_s = cost_s - ((last["ns"] - first["ns"]) / NS_PER_S if first and last else 0)
            self._slowest_start_s = max(self._slowest_start_s, start_s if first else 0)
        exited = (server.exit if server else None) or (running.exit if running else None)
        return PlayedRound(outcome_of(run), cost_s, start_s, exited)

    def _wait_s(self, plan: Plan) -> float | None:
        """None leaves it to the coordinator, which does not wait long for a server that has answered before."""
        if plan.serve and self._slowest_start_s:
            return min(plan.wait, max(LEAST_WAIT_S, SLOWEST_START * self._slowest_start_s))
        is_new = plan.url not in self._urls
        self._urls.add(plan.url)
        return plan.wait if is_new else None


def outcome_of(run: Run) -> Outcome:
    sample = RoundSample.of(run.evidence.measured, run.summary["measured_s"])
    return Outcome(sample, run.fault, bool(set(run.stops) - {"until_ci"}), run.summary)


class RoundJob(NamedTuple):
    """What `ab` and `tune` each do in their own way."""

    file: str  # It is written after each round.
    about: Json  # what a resumed job must share with the earlier one, beside the plan
    play: Callable[[History], Awaitable[None]]
    results: Callable[[History], Mapping[str, object]]


def play_rounds(
    job: RoundJob, plan: Plan, options: RoundOptions, given: Collection[str], console: Console, fork: bool
) -> Json | None:
    """What the job's file holds in the end; None in a Slurm task other than the first.

    `given` names the plan's options that are not at their defaults.
    """
    if options.resume and plan.out is None:
        raise InputError("--resume needs --out")
    if (coordinator := open_coordinator(plan, console, fork)) is None:
        return None
    out, console.terse = coordinator.out, True
    cap = None if "conc" in given or coordinator.shape.lanes else OPEN_LOOP_CAP
    history = History(LiveTestbed(coordinator, cap), options)

    def save() -> Json:
        about = {"folder": str(out), **job.about, "plan": plan.saved(), "rounds": [each.row for each in history.rounds]}
        result = {"format": FORMAT, **job.results(history), **about}
        write_json(out / job.file, result)
        return result

    with locked(out):
        if options.resume and (out / job.file).exists():
            history.rounds = _earlier_rounds(out / job.file, plan, job.about, coordinator)
        elif (out / job.file).exists() or (find_runs(out) and not options.resume):
            raise InputError(f"{out}: already holds runs, which are never overwritten; give --resume or another --out")
        history.on_round = save
        console.say(f"the rounds go into {out}")
        coordinator.play(lambda _: job.play(history), cap or plan.conc, history.left_s, fork)
        return save()


def _earlier_rounds(path: Path, plan: Plan, about: Json, coordinator: Coordinator) -> list[Round]:
    stored = parse_json(read_text(path, 256 * MB), str(path))
    try:
        rows = msgspec.convert(stored["rounds"], list[RoundRow])
        check_options(path, stored["plan"], plan)
        differing = next((name for name, value in about.items() if stored[name] != value), None)
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: a field is missing or wrong ({error})") from None
    if differing:
        raise InputError(f"--resume: {path} was run with {differing} {stored[differing]}, not {about[differing]}")
    runs = [Run(path.parent / row["folder"]) for row in rows]
    corpus, traces = coordinator.inputs.corpus, next(filter(None, (run.folder.setup.traces for run in runs)), None)
    if corpus is not None and traces is not None and traces.digest not in (None, corpus.digest):
        raise InputError(f"--resume: the traces of {path} and of this run differ; choose another --out")
    rounds = [Round(row, outcome_of(run)) for row, run in zip(rows, runs, strict=True)]
    # A fault of the set-up ended the job, and may have been mended since.
    while rounds and rounds[-1].unusable and not rounds[-1].lost:
        rounds.pop()
    return rounds
