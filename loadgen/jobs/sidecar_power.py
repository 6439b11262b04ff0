"""What a sidecar owes InferenceX about power, before and after each point."""

from pathlib import Path
from typing import TYPE_CHECKING

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.inferencex.environment import JobEnvironment
from loadgen.inferencex.power import MeasurementWindow, write_audit, write_missing_audit
from loadgen.plan.options import Plan

if TYPE_CHECKING:
    from loadgen.results.run import Run

WINDOWS = "SRT_MEASUREMENT_WINDOW_DIR"


class JobPower:
    """On one node loadgen samples and audits. On several, srt-slurm samples, and is told the windows."""

    def __init__(self, environment: JobEnvironment, plan: Plan, points: tuple[int, ...]) -> None:
        self.required = environment.switch("REQUIRE_POWER")
        self._wanted, self._plan = environment.wants_power or bool(plan.power), plan
        self._multinode = environment.switch("IS_MULTINODE")
        self._windows: dict[int, MeasurementWindow] = {}
        self.problem: str | None = None  # known before any load
        if not self._wanted or plan.power:
            return
        if not self._multinode:
            self.problem = "this host has no NVML, nvidia-smi or amd-smi"
        elif WINDOWS not in environment.env:
            self.problem = f"the job has several nodes and no {WINDOWS}; turn on srt-slurm's telemetry"
        else:
            windows, out = Path(environment.env[WINDOWS]), Path(environment.options["out"])
            self._windows = {
                point: MeasurementWindow(windows, environment.result_folder(out, point), point) for point in points
            }
            if any(".." in window.result_path.parts for window in self._windows.values()):
                self._windows, self.problem = {}, f"{out} is outside the logs that hold {WINDOWS}"
        if self.problem and self.required:
            raise InputError(f"REQUIRE_POWER is set, but {self.problem}")

    def begin(self, point: int) -> None:
        if point in self._windows:
            self._windows[point].open()

    def finish(self, run: "Run", passed: bool) -> tuple[Json, list[str]]:
        """Gives the aggregate's power fields, and what is wrong with the power."""
        if window := self._windows.get(run.plan["conc"]):
            return {}, window.complete(run) if passed else ["the run failed"]
        if not self._wanted:
            return {}, []
        if self.problem:
            code = "multinode_power_contract_missing" if self._multinode else "telemetry_file_missing"
            return write_missing_audit(run.path.parent, code), [self.problem]
        return write_audit(run, run.path.parent, self._plan.gpus)
