"""Playing a list of concurrencies, each into a folder of its own, with the server at rest in between."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from loadgen.base.console import Console
from loadgen.base.errors import InputError, RunError
from loadgen.base.reasons import blame
from loadgen.jobs.drain import Drain, drain
from loadgen.jobs.resume import Resumption, set_aside
from loadgen.plan import values as v
from loadgen.plan.declare import read_option
from loadgen.plan.options import MAX_LANES, Plan
from loadgen.plan.shape import OPEN_LOOP_CAP
from loadgen.results.folder.folder import SUMMARY, holds_run, refuse_existing
from loadgen.results.folder.info import RUN
from loadgen.results.folder.lock import locked
from loadgen.run.coordinator import Coordinator
from loadgen.run.tasks import open_coordinator

if TYPE_CHECKING:
    from loadgen.results.run import Run


def read_points(value: object) -> tuple[int, ...]:
    points = () if value is None else read_option("--conc", v.listed(v.whole(1, MAX_LANES)), value)
    if len(set(points)) < len(points):
        raise InputError("--conc: a concurrency is listed twice")
    return tuple(points)


def _ends_sweep(run: "Run") -> bool:
    """A fault of the set-up that has stopped one point would stop the others too."""
    stopping = (code for code in run.summary["invalid_reasons"] if code in run.stops)
    return any(blame(code) in ("setup", "interrupted") for code in stopping)


class SweepResult(NamedTuple):
    """The runs of a sweep, in order. A Slurm task other than the first has none, and was asked for none."""

    runs: "list[Run]"
    asked: int

    @property
    def passed(self) -> bool:
        return len(self.runs) == self.asked and all(run.valid for run in self.runs)


@dataclass(frozen=True)
class Sweep:
    """The options of a sweep. A single run is a sweep of one point."""

    points: tuple[int, ...] = ()  # none means the plan's own
    between: str | None = None
    resume: bool = False
    drain: Drain = field(default_factory=Drain)
    folder_of: Callable[[Path, int], Path] | None = None  # given the job's folder and the point
    before: Callable[[Path, int], None] = lambda _folder, _point: None
    after: Callable[["Run"], None] = lambda _: None
    restart: bool = False  # the server of --serve, for each point
    logs_phases: bool = False  # in the AgentX harness's words

    def run(self, plan: Plan, console: Console, fork: bool = False) -> SweepResult:
        if self.restart and not plan.serve:
            raise InputError("--restart needs --serve")
        if (coordinator := open_coordinator(plan, console, fork)) is None:
            return SweepResult([], 0)
        coordinator.logs_phases = self.logs_phases
        points = self.points or (plan.conc if coordinator.shape.lanes else OPEN_LOOP_CAP,)
        folders = {point: self._folder(coordinator.out, point) for point in points}
        with locked(coordinator.out):
            finished = set()
            if self.resume:
                resumption = Resumption(
                    coordinator.out, {path: at for at, path in folders.items()}, plan, coordinator.inputs
                )
                coordinator.check_setup = resumption.check_setup
                finished = {point for point, folder in folders.items() if folder in resumption.kept}
            else:
                for folder in (coordinator.out, *folders.values()):
                    refuse_existing(folder)
            seconds = (len(points) - len(finished)) * plan.duration
            runs = coordinator.play(partial(self._play, folders, finished), max(points), seconds, fork)
        return SweepResult(runs, len(points))

    def _folder(self, out: Path, point: int) -> Path:
        if self.folder_of is not None:
            return self.folder_of(out, point)
        return out / f"conc_{point}" if len(self.points) > 1 or (self.resume and not (out / RUN).exists()) else out

    async def _play(self, folders: dict[int, Path], finished: set[int], coordinator: Coordinator) -> "list[Run]":
        console = coordinator.console
        runs: list[Run] = []
        played = False
        for point, folder in folders.items():
            if point in finished:
                console.say(f"{folder} is finished already")
                runs.append(self._reopen(folder, console))
                continue
            if played:
                await coordinator.unless_stopped(self._rest(coordinator))
                if coordinator.stopped:
                    console.say(f"the sweep ends before {folder.name}: {coordinator.stopped.reason}")
                    break
            if self.resume and holds_run(folder):
                console.say(f"playing {folder} again; the earlier run is kept as {set_aside(folder)}")
            self.before(folder, point)
            run = await coordinator.run(folder, replace(coordinator.plan, conc=point))
            runs.append(run)
            played = True
            from loadgen.results.report.write import run_text  # not before the first request

            console.result(run_text(run))
            self.after(run)
            if _ends_sweep(run):
                break
        if len(folders) > 1:
            from loadgen.results.report.sweep import write_sweep

            console.result(write_sweep(coordinator.out, {coordinator.out.name: runs}))
        return runs

    def _reopen(self, folder: Path, console: Console) -> "Run":
        """A finished point. If its job was killed before the report, that is written now."""
        from loadgen.results.report.write import write_reports
        from loadgen.results.run import Run

        if (folder / SUMMARY).exists():
            return Run(folder)
        run = write_reports(folder, console.say)
        self.after(run)
        return run

    async def _rest(self, coordinator: Coordinator) -> None:
        if self.restart:
            await coordinator.end_server()
        if self.between is None:
            await drain(coordinator, self.drain)
            return
        coordinator.console.say("running the --between command")
        process = await asyncio.create_subprocess_shell(self.between, start_new_session=True)
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
        if status:
            raise RunError("between", f"the --between command ended with status {status}")
        coordinator.expect_restart()
