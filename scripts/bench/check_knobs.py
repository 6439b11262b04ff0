"""Predicts other runs of a server from one base run, and only then reads what they measured.

    python -m scripts.bench.check_knobs BASE RUN[:SETTING=VALUE,...]... [--traces DIR] [--probe RUN]

Of each RUN only the plan is read. Its settings are `predict`'s flags for what differs from the base run's server:

    runs/c14
    runs/chunks:chunk-tokens=24576
    runs/capped:long-prefill-tokens=1024
    runs/host:host-tokens=1198372
    runs/split:workers=2,prefill-workers=1,cache-tokens=300000,shared-gpu=1

With shared-gpu=1 the workers take turns on one GPU. A run that is not disaggregated cannot show how fast KV moves, so
state transfer-rate, or give as --probe a run of a few prompts, one at a time, on the disaggregated server.

A direction is taken against the run that has the same lanes and no settings, or else against the base run.
"""

import argparse
import contextlib
import json
import math
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import loadgen
from loadgen.jobs.predict import PLAN_OPTIONS
from loadgen.plan.options import stored_options
from loadgen.simulation.prediction.evidence import BEFORE_THE_SCHEDULER
from loadgen.simulation.prediction.predictor import P90S, figures_of
from loadgen.simulation.server.settings import Settings
from tests.live.common import expect, failures

SHOWN = (*P90S, "gap_p99_s", "gap_max_s", "total_tokens_per_s")
CHANCE = 0.1  # Two short runs of one server differ by about this, so a smaller change has no direction.
LEAST_PART = 0.1  # of the mean TTFT; smaller parts are shown and not judged
KNEE_TTFT = 2  # Below the knee, P90 TTFT is under this many times the base run's.


class Case(NamedTuple):
    path: Path
    settings: dict[str, str]
    plan: dict

    @classmethod
    def read(cls, text):
        path, _, settings = text.partition(":")
        pairs = (
            item.replace("-", "_", item.partition("=")[0].count("-")).split("=") for item in settings.split(",") if item
        )
        return cls(Path(path), dict(pairs), json.loads(Path(path, "run.json").read_text())["plan"])


class SharedCost(NamedTuple):
    """The GPU's time is sliced evenly among the workers that have work. The CPU's is not."""

    cost: object
    engines: list

    def step_s(self, work):
        gpu_s = self.cost._replace(schedule_s=0, launch_s=0).step_s(work)
        return max(self.cost.step_s(work), gpu_s * sum(bool(engine.running) for engine in self.engines))


@contextlib.contextmanager
def one_gpu():
    def make(settings, timeline, usual=Settings.make_deployment):
        deployment = usual(settings, timeline)
        engines = [worker.engine for worker in deployment.workers]
        for engine in engines:
            engine.config = replace(engine.config, cost=SharedCost(engine.config.cost, engines))
        return deployment

    short_jumps = mock.patch("loadgen.simulation.model.engine.MOST_STEPS_ALIKE", 4)
    with mock.patch.object(Settings, "make_deployment", make), short_jumps:
        yield


def predict(base, case, arguments):
    settings = dict(case.settings)
    options = {name: x for name, x in stored_options(case.plan).items() if name in PLAN_OPTIONS and name != "slo"}
    options |= {name: case.plan[name] for name in ("conc", "duration", "grace", "warmup", "speedup", "seed")}
    fitted_to = [base.path, *filter(None, [arguments.probe if "prefill_workers" in settings else None])]
    with tempfile.TemporaryDirectory() as out, one_gpu() if settings.pop("shared_gpu", 0) else contextlib.nullcontext():
        options |= {"out": out, "traces": arguments.traces or options.get("traces")}
        point = loadgen.predict(*fitted_to, **options | settings)["points"][0]
    shown = ", ".join(f"{name} {point['figures'][name]['value']:.4g}" for name in SHOWN)
    print(f"       predicted {case.path.name}: {shown}", flush=True)
    return point


def direction(ratio):
    return 0 if abs(math.log(ratio)) < CHANCE else math.copysign(1, ratio - 1)


def report(case, against, points, summaries):
    """Gives each P90's error, whether its range held, and its width."""
    figures, truth = points[case.path]["figures"], figures_of(summaries[case.path])
    other_figures, other_truth = points[against.path]["figures"], figures_of(summaries[against.path])
    invalid = "".join(f", invalid as {reason}" for reason in summaries[case.path]["invalid_reasons"])
    print(f"\n{case.path.name}, against {against.path.name}{invalid}")
    print(f"  {'':<20}predicted  measured   error  range                  change: predicted  measured")
    rows, wrong = [], []
    for name in (name for name in SHOWN if truth[name] and other_truth[name]):
        value, low, high = (figures[name][end] for end in ("value", "low", "high"))
        error, held = value / truth[name] - 1, low <= truth[name] <= high
        ours, real = value / other_figures[name]["value"], truth[name] / other_truth[name]
        # Where only one of the two changes is clear, they must at least lean the same way or be near each other.
        right = direction(ours) == direction(real) or (ours - 1) * (real - 1) > 0 or not direction(ours / real)
        span = f"{low:.4g} to {high:.4g}, {'held' if held else 'MISSED'}"
        changes = f"{ours - 1:+9.0%} {real - 1:+9.0%}  {'' if right else 'WRONG'}"
        print(f"  {name:<20}{value:9.4g} {truth[name]:9.4g} {error:+7.0%}  {span:<31}{changes}")
        rows += [(abs(error), held, (high - low) / 2 / value)] * (name in P90S)
        wrong += [name] * (not right)
    if truth["cache_hit"] is not None:
        print(f"  {'cache_hit':<20}{figures['cache_hit']['value']:9.1%} {truth['cache_hit']:9.1%}")
    report_split(case, points[case.path]["ttft_split_s"], summaries[case.path]["ttft_split_s"])
    expect(not wrong, f"{case.path.name}: every direction is right" + "".join(f", but not {name}" for name in wrong))
    return rows


def report_split(case, predicted, split):
    measured = {part: (split or {}).get(part) or 0 for part in predicted}
    measured["frontend"] = sum((split or {}).get(part) or 0 for part in BEFORE_THE_SCHEDULER)
    total_s, errors = sum(filter(None, (split or {}).values())), []
    for part, seconds in predicted.items():
        judged = measured[part] > LEAST_PART * total_s
        errors += [seconds / measured[part] - 1] if judged else []
        print(f"  mean {part:<16}{seconds:8.3f} {measured[part]:9.3f}" + (f" {errors[-1]:+7.0%}" if judged else ""))
    if unplaced_s := (split or {}).get("unplaced"):
        print(f"  mean {'unplaced':<15}{'':9} {unplaced_s:9.3f}")
    if "transfer" in predicted:
        worst = max(map(abs, errors), default=math.inf)
        expect(worst <= 0.25, f"{case.path.name}: the worst error of a part of TTFT is {worst:.0%} (target 25%)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", type=Case.read)
    parser.add_argument("runs", type=Case.read, nargs="+")
    parser.add_argument("--traces", help="where the runs' corpus is now")
    parser.add_argument("--probe", type=Path)
    arguments = parser.parse_args()
    base, cases = arguments.base, [arguments.base, *arguments.runs]
    points = {case.path: predict(base, case, arguments) for case in cases}
    summaries = {case.path: loadgen.load_run(case.path).summary for case in cases}
    plain = {case.plan["conc"]: case for case in reversed(cases) if not case.settings}
    rows, light = [], []
    for case in arguments.runs:
        rows += (own := report(case, plain.get(case.plan["conc"], base) if case.settings else base, points, summaries))
        light += own * (summaries[case.path]["ttft_s"]["p90"] < KNEE_TTFT * summaries[base.path]["ttft_s"]["p90"])
    errors, held, _ = zip(*rows, strict=True)
    print()
    expect((median := statistics.median(errors)) <= 0.1, f"the P90s' median error is {median:.1%} (target 10%)")
    expect(max(errors) <= 0.25, f"their worst error is {max(errors):.1%} (target 25%)")
    expect(sum(held) >= 0.9 * len(held), f"{sum(held)} of {len(held)} lie in their ranges (target nine of ten)")
    if light:
        width = statistics.median(row[2] for row in light)
        expect(width <= 0.2, f"below the knee the median range is ±{width:.0%} (target ±20%)")


if __name__ == "__main__":
    main()
    sys.exit(bool(failures))
