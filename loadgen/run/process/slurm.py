"""What a Slurm job tells us: this task's place among the others, and the time limit."""

import re
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.plan import values
from loadgen.plan.declare import read_option

MARGIN_S = 60.0
ALONE_HINT = "if only this task runs loadgen, give --tasks 1"


class SlurmStep(NamedTuple):
    """This task's place in an `srun` of several."""

    rank: int
    tasks: int
    name: str
    host: str | None  # how other nodes reach this one; None if all tasks share it


def current_step(env: Mapping[str, str], tasks: int | None = None) -> SlurmStep | None:
    """None unless this is one of several tasks that play a run together. `tasks` is the user's --tasks."""
    if tasks == 1:
        return None
    step = _step(env)
    if tasks is not None and step is None:
        raise InputError(f"--tasks {tasks}: this is not one of several Slurm tasks; start it with `srun -n {tasks}`")
    if step is not None and tasks not in (None, step.tasks):
        raise InputError(f"--tasks {tasks}: must be 1, or all {step.tasks} tasks of this Slurm step")
    return step


def _step(env: Mapping[str, str]) -> SlurmStep | None:
    # A batch script sees SLURM_NTASKS and SLURM_STEPMGR too, but is in no step.
    in_step = any(name.startswith("SLURM_STEP_") for name in env) or "SLURM_JOB_ID" not in env
    name = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in env else "SLURM_NTASKS"
    if not (in_step and "SLURM_PROCID" in env and name in env):
        return None
    tasks = read_option(name, values.whole(1), env[name])
    rank = read_option("SLURM_PROCID", values.whole(0, tasks - 1), env["SLURM_PROCID"])
    spread = re.search(r"[,\[]", env.get("SLURM_STEP_NODELIST", "")) or env.get("SLURM_STEP_NUM_NODES", "1") != "1"
    label = re.sub(r"[^\w.]", "_", f"{env.get('SLURM_JOB_ID', '0')}.{env.get('SLURM_STEP_ID', '0')}")
    return SlurmStep(rank, tasks, label, socket.gethostname() if spread else None) if tasks > 1 else None


def seconds_left(env: Mapping[str, str]) -> float | None:
    """Until we must stop in order to have the results written before the job's limit."""
    if env.get("SLURM_JOB_END_TIME", "").isdecimal():
        left: float | None = int(env["SLURM_JOB_END_TIME"]) - time.time()
    else:  # before Slurm 23.02
        left = _ask_squeue(env.get("SLURM_JOB_ID", ""))
    return None if left is None else left - min(MARGIN_S, left / 4)


def _ask_squeue(job: str) -> float | None:
    if not job.isdecimal() or not shutil.which("squeue"):
        return None
    try:
        answer = subprocess.run(["squeue", "-h", "-j", job, "-o", "%L"], capture_output=True, text=True, timeout=3)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", answer.stdout.strip())
    if found is None:
        return None
    return sum(int(n or 0) * unit for n, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True))
