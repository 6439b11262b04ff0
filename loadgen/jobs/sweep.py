"""Playing a list of concurrencies, each into a folder of its own, with the server at rest in between."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from loadgen import values as v
from loadgen.console import Console
from loadgen.errors import InputError, RunError
from loadgen.jobs.drain import Drain, drain
from loadgen.plan import MAX_LANES, Plan, flag, read_option
from loadgen.report.write import run_text
from loadgen.run.coordinator import Coordinator
from loadgen.run.job import open_bench
from loadgen.rundir.folder import RUN, refuse_existing
from loadgen.rundir.read import RunFolder

if TYPE_CHECKING:
    from loadgen.figures.run import Run

OPEN_LOOP_CAP = 1024
INTERRUPTED = ("cancelled", "time_limit", "shard_died", "task_missing", "disk_full", "unhealthy", "preflight")
ENDS_THE_SWEEP = (*INTERRUPTED, "metrics_missing", "acceptance_mismatch")
MAY_DIFFER_ON_RESUME = ("conc", "out", "url", "metrics", "wait", "procs", "prometheus_port", "prometheus_host")


def read_points(value: object) -> tuple[int, ...]:
    points = () if value is None else read_option("--conc", v.listed(v.whole(1, MAX_LANES)), value)
    if len(set(points)) < len(points):
        raise InputError("--conc: a concurrency is listed twice")
    return tuple(points)


@dataclass(frozen=True)
class Sweep:
    points: tuple[int, ...] = ()  # none means the plan's own
    between: str | None = None
    resume: bool = False
    drain: Drain = Drain()  # noqa: RUF009
    folder_of: Callable[[Path, int], Path] | None = None  # given the job's folder and the point
    before: Callable[[Path], None] = lambda _: None
    after: Callable[["Run"], None] = lambda _: None

    def run(self, plan: Plan, console: Console, fork: bool = False) -> "list[Run] | None":
        """None in a Slurm task other than the first."""
        if (bench := open_bench(plan, console, fork)) is None:
            return None
        points = self.points or (OPEN_LOOP_CAP if bench.open_loop else plan.conc,)
        folders = {point: self._folder(bench.out, point) for point in points}
        finished = {point for point, folder in folders.items() if self.resume and _finished(folder, plan)}
        for folder in () if self.resume else dict.fromkeys([bench.out, *folders.values()]):
            refuse_existing(folder)
        seconds = (len(points) - len(finished)) * plan.duration
        return bench.play(partial(self._play, folders, finished), max(points), seconds, fork)

    def _folder(self, out: Path, point: int) -> Path:
        if self.folder_of is not None:
            return self.folder_of(out, point)
        return out / f"conc_{point}" if len(self.points) > 1 or (self.resume and not (out / RUN).exists()) else out

    async def _play(self, folders: dict[int, Path], finished: set[int], bench: Coordinator) -> "list[Run]":
        runs: list[Run] = []
        played = False
        for point, folder in folders.items():
            if point in finished:
                bench.console.say(f"{folder} is finished already")
                runs.append(_opened(folder))
                continue
            try:
                if played:
                    await bench.unless_stopped(self._rest(bench))
            except RunError as error:
                bench.stop(error.code, str(error))
            if played and bench.stopped:
                bench.console.say(f"the sweep ends before {folder.name}: {bench.stopped[1]}")
                break
            if self.resume and (folder / RUN).exists():
                spares = (folder.with_name(f"{folder.name}.unfinished-{n}") for n in count(1))
                bench.console.say(
                    f"kept the unfinished run as {folder.rename(next(p for p in spares if not p.exists()))}"
                )
            self.before(folder)
            runs.append(await bench.run(folder, conc=point))
            played = True
            bench.console.result(run_text(runs[-1]))
            self.after(runs[-1])
            if set(runs[-1].summary["invalid_reasons"]) & set(ENDS_THE_SWEEP):
                break
        if len(folders) > 1:
            from loadgen.report.sweep import write_sweep

            bench.console.result(write_sweep(bench.out, {bench.out.name: runs}))
        return runs

    async def _rest(self, bench: Coordinator) -> None:
        if self.between is None:
            return await drain(bench, self.drain)
        bench.console.say("running the --between command")
        process = await asyncio.create_subprocess_shell(self.between, start_new_session=True)
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
        if status:
            raise RunError("between", f"the --between command ended with status {status}")
        bench.restarted = True


def _opened(folder: Path) -> "Run":
    from loadgen.figures.run import Run

    return Run(folder)


def _finished(folder: Path, plan: Plan) -> bool:
    if not (folder / RUN).is_file():
        return False
    earlier = RunFolder(folder)
    now = v.json_object(plan.saved())
    for name, value in earlier.plan.items():
        if name not in MAY_DIFFER_ON_RESUME and now.get(name, value) != value:
            raise InputError(f"--resume: {folder} was run with {flag(name)} {value}, not {now[name]}")
    return bool(earlier.event("end")) and not any(event.get("code") in INTERRUPTED for event in earlier.events)
