"""A job's points, each with the files that InferenceX looks for."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import write_json
from loadgen.inferencex.aggregate import aggregate, job_fields
from loadgen.inferencex.environment import JobEnvironment
from loadgen.inferencex.exit_status import STILL_PASSES, job_failure
from loadgen.inferencex.export import ARTIFACTS, write_aiperf
from loadgen.inferencex.export_metrics import NAME
from loadgen.jobs.drain import Drain
from loadgen.jobs.sidecar_power import JobPower
from loadgen.jobs.sweep import Sweep
from loadgen.plan.options import Plan

if TYPE_CHECKING:
    from loadgen.results.run import Run


class Sidecar:
    """A sweep whose folders, logs and limits come from the job's environment."""

    def __init__(
        self, environment: JobEnvironment, plan: Plan, points: tuple[int, ...], console: Console, resolved: str
    ) -> None:
        self._environment, self._plan, self._console, self._resolved = environment, plan, console, resolved
        self._fields = job_fields(environment.env)  # read now, so that a bad variable does not cost the run
        self._points, self._power = points, JobPower(environment, plan, points)
        self._failed = False

    def run(self, between: str | None, resume: bool) -> bool:
        """Whether the job passes."""
        drain = Drain(self._environment.drain_poll_s, self._environment.drain_timeout_s)
        sweep = Sweep(
            self._points, between, resume, drain, self._folder_of, self._begin, self._export, logs_phases=True
        )
        result = sweep.run(self._plan, self._console, fork=True)
        # A point that --resume has kept was not exported again.
        return len(result.runs) == result.asked and not self._failed and not any(map(job_failure, result.runs))

    def _folder_of(self, out: Path, point: int) -> Path:
        return self._environment.result_folder(out, point) / ARTIFACTS

    def _begin(self, folder: Path, point: int) -> None:
        shown = {name: value for name, value in self._plan.saved().items() if name in self._environment.options}
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            words = shlex.join(f"{name}={value}" for name, value in shown.items())
            (folder.parent / "benchmark_command.txt").write_text(f"loadgen sidecar  # {' '.join(words.split())}\n")
            if self._console.log is not None:
                self._console.log.close()
            self._console.log = (folder.parent / "benchmark.log").open("a", encoding="utf-8")
            print(self._resolved, file=self._console.log)
            self._power.begin(point)
        except OSError as error:
            raise InputError(
                f"{error.filename or folder.parent}: cannot write results here ({error.strerror}); set RESULT_DIR"
            ) from None

    def _export(self, run: "Run") -> None:
        write_aiperf(run, self._environment.labels)
        if failure := job_failure(run):
            self._fail(failure)
        elif not run.valid:
            self._console.say(f"warning: {STILL_PASSES}")
        power_fields, problems = self._power.finish(run, passed=failure is None)
        if problems and self._power.required:
            self._fail(f"its power is invalid: {', '.join(problems)} (REQUIRE_POWER)")
        elif problems:
            self._console.say(f"warning: the job's power is invalid: {', '.join(problems)}")
        if path := self._environment.aggregate_path(run.plan["conc"]):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, aggregate(run, self._fields, self._environment.labels.get("dataset")) | power_fields)
        requests, exported = run.summary["requests"], run.path / f"{NAME}.json"
        if requests["failed"] > self._environment.failure_limit * (requests["ok"] + requests["failed"]):
            self._fail(
                f"more than {self._environment.failure_limit:.0%} of requests failed (AIPERF_FAILED_REQUEST_THRESHOLD)"
            )
        prefix = self._environment.env.get("AIPERF_REQUIRED_SERVER_METRIC_PREFIX")
        if prefix and not (exported.is_file() and f'"{prefix}'.encode() in exported.read_bytes()):
            self._fail(f"no scraped metric starts with {prefix} (AIPERF_REQUIRED_SERVER_METRIC_PREFIX)")

    def _fail(self, reason: str) -> None:
        self._failed = True
        self._console.say(f"the job fails: {reason}")
