"""Opening a job: where its results go, and which part this process plays in it."""

import contextlib
import os
import signal
from collections.abc import Callable
from datetime import datetime
from itertools import count
from pathlib import Path

from loadgen.plan import Plan
from loadgen.run import rendezvous, slurm
from loadgen.run.bench import Bench
from loadgen.run.children import STOP_SIGNALS, Children
from loadgen.run.console import Console


def open_bench(plan: Plan, console: Console, fork: bool) -> Bench | None:
    """Under `srun -n N` only task 0 gets a bench. The others lend it their cores, and return when it is done."""
    step = slurm.current_step(os.environ)
    out = Path(plan.out).expanduser() if plan.out else _default_folder(step)
    if step is None or step.rank == 0:
        return Bench(plan, out, console, step)
    with contextlib.closing(Children(fork)) as children:
        for connection in rendezvous.visit(out, step, plan.join_timeout):
            children.start_on("shard", connection)
        console.say(f"task {step.rank} of {step.tasks} has joined; task 0 writes the results to {out}")
        _wait(children, console.say)
    return None


def _wait(children: Children, say: Callable[[str], None]) -> None:
    before = {number: signal.signal(number, lambda caught, _: children.signal(caught)) for number in STOP_SIGNALS}
    statuses = children.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    if any(statuses):
        say("a shard of this task died")


def _default_folder(step: slurm.Step | None) -> Path:
    if step is not None:
        return Path("runs", f"slurm-{step.name}")
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return next(path for n in count(1) if not (path := Path("runs", stamp + f"-{n}" * (n > 1))).exists())
