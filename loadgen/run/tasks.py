"""Opening a job: where its results go, and which part this process plays in it."""

import contextlib
import os
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.files import user_path
from loadgen.plan.options import Plan
from loadgen.run.coordinator import Coordinator
from loadgen.run.process import rendezvous, slurm
from loadgen.run.process.children import EXIT_S, Children
from loadgen.run.shard import main as shard


def open_coordinator(plan: Plan, console: Console, fork: bool) -> Coordinator | None:
    """Under `srun -n N` only task 0 gets one. The others lend it their cores, and return when it is done."""
    step = slurm.current_step(os.environ, plan.tasks)
    out = job_folder(plan)
    if step is None or step.rank == 0:
        return Coordinator(plan, out, console, step)
    own, *others = rendezvous.visit(out, step, plan.join_timeout)
    with contextlib.closing(Children(fork, inherited=[own])) as children:
        for connection in others:
            children.start_on("loadgen.run.shard.main", connection)
        console.say(f"task {step.rank} of {step.tasks} has joined; task 0 writes the results to {out}")
        shard.main(own)  # in this very process, so that the task's death is noticed
        children.wait(EXIT_S)
    return None


def job_folder(plan: Plan) -> Path:
    """The same in every task of a step."""
    if plan.out:
        return user_path(plan.out)
    if (step := slurm.current_step(os.environ, plan.tasks)) is not None:
        return Path("runs", f"slurm-{step.name}")
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = chain([stamp], (f"{stamp}-{n}" for n in count(2)))
    return next(Path("runs", name) for name in names if not Path("runs", name).exists())
