"""Sizing a deployment: the answer to `predict --agents` or `--rate`, with its alternatives."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan.declare import Trait, flag, names_with, read_fields
from loadgen.plan.options import MAX_LANES, Plan, stored_options
from loadgen.results.run import Run
from loadgen.simulation.prediction.bottleneck import bottleneck
from loadgen.simulation.prediction.evidence import WHAT_IFS, server_of
from loadgen.simulation.prediction.predictor import LEAST_VARIANTS, Changes, Played, Predictor
from loadgen.simulation.prediction.schema import SizedServer, Sizing
from loadgen.simulation.prediction.sizing import Sized, Sizer
from loadgen.simulation.prediction.slices import Slicer
from loadgen.simulation.prediction.steady_arrivals import Pace, Sessions
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus

STEADY_S, STEADY_RAMPS = 3600, 6  # in the traces' own time; under a rate
PARALLEL_SETTINGS = ("parallel.tensor_parallel_size", "parallel.pipeline_parallel_size", "tp_size", "pp_size")


class Answer(NamedTuple):
    """A sizing, and the run on which its first deployment was judged."""

    sizing: Sizing
    played: Played
    variants: list[Played]


def read_alternative(text: str) -> Changes:
    """`split` and settings of the server, as in `split,host-tokens=8m`."""
    changes: Json = {}
    for item in text.split(","):
        name, _, value = item.strip().lstrip("-").partition("=")
        name = name.replace("-", "_")
        if name == "split" and not value:
            name, value = "prefill_workers", "1"
        elif name not in WHAT_IFS or name == "workers" or not value:
            raise InputError(f"--alternative {text}: expected split, or a setting such as host-tokens=8m")
        changes[name] = value
    return read_fields(Settings, changes)


def gpus_a_worker(run: Run, stated: int | None) -> int | None:
    """`stated` is the GPUs of the whole run."""
    if gpus := stated or run.plan["gpus"]:
        return max(1, round(gpus / server_of(run).workers))
    settings = next((each["settings"] for each in run.summary["servers"] if each["role"] != "frontend"), {})
    sizes = [size for name in PARALLEL_SETTINGS if isinstance(size := settings.get(name), int)]
    return math.prod(sizes) if sizes else None


def steady_plan(plan: Plan, corpus: Corpus, run: Run) -> Plan:
    """Caches fill and slow workers gather sessions, so a short run flatters a server."""
    ramp_s = Sessions.of(plan, corpus, Pace.of(run.summary)).ramp_s if plan.rate else 0
    return replace(plan, duration=math.ceil(max(plan.duration, STEADY_S / plan.speedup, STEADY_RAMPS * ramp_s)))


def size(
    predictor: Predictor, plan: Plan, corpus: Corpus, run: Run, servers: Sequence[tuple[str, Changes]], gpus: int
) -> Answer:
    """`servers` has the one that was asked about, and then its alternatives by name. `gpus` are those of a worker."""
    slicer = Slicer(plan, corpus, Pace.of(run.summary))
    sizer, deployments, results = Sizer(predictor, slicer, gpus), [], list[Sized]()
    measured_agents = run.folder.shape.lanes or run.summary["requests"]["sessions"]
    start = round(slicer.agents * server_of(run).workers / measured_agents * plan.speedup / run.plan["speedup"])
    for name, changes in servers:
        results.append(sized := sizer.size(changes, start))
        deployments.append(_deployment(predictor, name, sized, plan, slicer.agents, gpus))
        start = results[0].workers or start
    first = results[0]
    low = high = confirm = None
    variants = []
    if workers := first.workers:
        doubt = first.rough.doubt(workers)
        low, high = max(1, round(workers / doubt)), round(workers * doubt)
        variants = [first.rough.play(workers, variant) for variant in range(1 + LEAST_VARIANTS)]
        confirm = _confirming_run(replace(plan, gpus=workers * gpus), run, slicer)
    sizing: Sizing = {
        "agents": None if plan.rate else plan.conc,
        "rate": plan.rate,
        **deployments[0],
        "low": low,
        "high": high,
        "played_workers": first.played.changes["workers"],
        "confirm": confirm,
        "alternatives": deployments[1:],
    }
    return Answer(sizing, first.played, variants)


def _deployment(predictor: Predictor, name: str, sized: Sized, plan: Plan, agents: float, gpus: int) -> SizedServer:
    workers, summary = sized.workers, sized.played.summary
    per_hour = workers * gpus * plan.gpu_price if workers and plan.gpu_price else None
    assert summary["slo"] is not None
    return {
        "name": name,
        "workers": workers,
        "prefill_workers": sized.prefill_workers,
        "gpus": workers and workers * gpus,
        "sessions_at_once": agents,
        "cost_per_hour": per_hour,
        "cost_per_agent_hour": per_hour and per_hour / agents,
        "objectives": summary["slo"]["objectives"],
        "limited_by": bottleneck(sized.strained, predictor.server(sized.strained.changes)),
    }


def _confirming_run(plan: Plan, run: Run, slicer: Slicer) -> str:
    """The whole load, as `replay` would send it. The measured run gives the options that a prediction ignores."""
    if plan.rate:  # A real run starts idle, so it must outlast its ramp, however short the slices were.
        duration = max(plan.duration, math.ceil(STEADY_RAMPS * slicer.sessions.ramp_s))
        plan = replace(plan, duration=duration, conc=min(MAX_LANES, math.ceil(4 * slicer.agents) + 100))
    plan = replace(plan, url="URL", out=None, grace=max(plan.grace, Plan.grace))
    wanted = {*names_with(Plan, Trait.PREDICTED | Trait.WORKLOAD)} - {*names_with(Plan, Trait.SECRET)}
    predicted = names_with(Plan, Trait.PREDICTED)
    options = {name: x for name, x in stored_options(run.plan).items() if name in wanted and name not in predicted}
    options |= {name: x for name, x in stored_options(plan.saved()).items() if name in predicted}
    words = ["loadgen", "replay", "--url", "URL"]
    for name, value in options.items():
        if value is True:
            words.append(flag(name))
        elif name == "traces" and isinstance(value, list):
            words += [word for path in value for word in (flag(name), path)]
        else:
            items = value if isinstance(value, list) else [value]
            words += [flag(name), ",".join(f"{x:g}" if isinstance(x, float) else str(x) for x in items)]
    return shlex.join(words)
