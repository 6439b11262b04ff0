"""Several runs side by side, and their frontiers."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

from loadgen.base.errors import InputError
from loadgen.results.comparison.frontier import ENOUGH_POINTS, frontier, gap_fillers
from loadgen.results.comparison.history import histories
from loadgen.results.comparison.sweep_schema import Frontier, PublishedPoint, SweepPoint, SweepSummary
from loadgen.results.comparison.workload import SAMPLE_OPTIONS, named_workload, workload_of
from loadgen.results.folder.info import FORMAT
from loadgen.results.folder.read import find_runs
from loadgen.results.run import Run

Published = dict[str, list[PublishedPoint]]


class StoredSweep:
    """A folder of runs. Public: `path`, `runs` by rising load, `valid`, and `summary` as in `sweep.json`."""

    def __init__(self, path: Path) -> None:
        self.path, self.runs = path, sorted(map(Run, find_runs(path)), key=lambda run: run.load)
        if not self.runs:
            raise InputError(f"{path}: holds no run")

    def __repr__(self) -> str:
        return f"StoredSweep({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def summary(self) -> SweepSummary:
        return summarize({self.path.resolve().name: self.runs})

    @property
    def valid(self) -> bool:
        return all(run.valid for run in self.runs)


def summarize(sweeps: dict[str, list[Run]], published: Published | None = None) -> SweepSummary:
    """One frontier over all the runs given, as one curve may mix topologies."""
    named = [
        (name, run)
        for name, runs in sweeps.items()
        for run in sorted(runs, key=lambda run: (run.load, run.folder.info.created_ns))
    ]
    others = [(name, point) for name, points in (published or {}).items() for point in points]
    per_gpu = all(run.summary["throughput"]["gpus"] for _, run in named) and all(point.gpus for _, point in others)
    points = [_point(name, run, per_gpu) for name, run in named]
    if others:
        points += [_published_point(name, point, per_gpu) for name, point in others]
        order = list(dict.fromkeys(point["sweep"] for point in points))
        points.sort(key=lambda point: (order.index(point["sweep"]), point["rate"] or point["conc"]))
    workloads = [(run.path, workload_of(run)) for _, run in named if run.valid]
    workloads += [(point.path, named_workload(point.model, point.corpus)) for _, point in others]
    by_e2el = _frontier(points, "e2el_p90_s")
    by_interactivity = _frontier(points, "itl_p90_s")  # a lower ITL is a higher interactivity
    by_e2e_interactivity = _frontier(points, "e2e_interactivity_p90")
    for index, point in enumerate(points):
        point["on_e2el_frontier"] = index in by_e2el["points"]
        point["on_interactivity_frontier"] = index in by_interactivity["points"]
        point["on_e2e_interactivity_frontier"] = index in by_e2e_interactivity["points"]
        kept = point["on_e2el_frontier"] or point["on_interactivity_frontier"]
        point["gated"] = kept and bool(point["e2e_interactivity_p90"]) and index not in by_e2e_interactivity["points"]
    history = histories([run for _, run in named], points)
    is_curve = not history or len({point["rate"] or point["conc"] for point in points}) > 1
    return {
        "format": FORMAT,
        "simulated": any(point["simulated"] for point in points),
        "predicted": all(point["predicted"] for point in points),
        "per_gpu": per_gpu,
        "e2el_frontier": by_e2el,
        "interactivity_frontier": by_interactivity,
        "e2e_interactivity_frontier": by_e2e_interactivity,
        "power_frontier": _frontier(points, "e2el_p90_s", "tokens_per_s_per_mw"),
        "cheapest": _cheapest(points),
        "history": history,
        "warnings": [
            *_mixed_workloads(workloads),
            *_warnings(points, per_gpu, {"e2el": by_e2el, "interactivity": by_interactivity} if is_curve else {}),
        ],
        "points": points,
    }


def _point(sweep: str, run: Run, per_gpu: bool) -> SweepPoint:
    summary = run.summary
    rates, slo, power, cost = summary["throughput"], summary["slo"], summary["power"], summary["cost"]
    plotted = rates["per_gpu"] if per_gpu and rates["per_gpu"] else rates
    return {
        "sweep": sweep,
        "folder": str(run.path),
        "model": summary["model"],
        "conc": summary["conc"],
        "rate": summary["rate"],
        "valid": summary["valid"],
        "official": summary["official"],
        "simulated": summary["simulated"],
        "predicted": summary["predicted"],
        "invalid_reasons": " ".join(summary["invalid_reasons"]),
        "ttft_p90_s": summary["ttft_s"]["p90"],
        "itl_p90_s": summary["itl_s"]["p90"],
        "e2el_p90_s": summary["e2el_s"]["p90"],
        "interactivity_p90": summary["interactivity"]["p90"],
        "output_tokens_per_s": rates["output_tokens_per_s"],
        "total_tokens_per_s": rates["total_tokens_per_s"],
        "gpus": rates["gpus"],
        "cache_hit": summary["cache"]["actual_hit"],
        "limited_by": summary["limited_by"]["code"],
        "slo_passed": slo["passed"] if slo else None,
        "throughput": plotted["total_tokens_per_s"],
        "on_e2el_frontier": False,
        "on_interactivity_frontier": False,
        "watts": power["watts"] if power else None,
        "tokens_per_s_per_mw": power["tokens_per_s_per_mw"] if power else None,
        "cost_per_million_tokens": cost["per_million_tokens"] if cost else None,
        "cost_per_agent_hour": cost["per_agent_hour"] if cost else None,
        "e2e_interactivity_p90": summary["e2e_interactivity"]["p90"],
        "on_e2e_interactivity_frontier": False,
        "gated": False,
        "published": False,
    }


def _published_point(sweep: str, point: PublishedPoint, per_gpu: bool) -> SweepPoint:
    total, watts = point.total_tokens_per_s, point.watts
    return {
        "sweep": sweep,
        "folder": str(point.path),
        "model": point.model,
        "conc": point.conc,
        "rate": None,
        "valid": not point.invalid_reasons,
        "official": point.official,
        "simulated": point.simulated,
        "predicted": False,
        "invalid_reasons": " ".join(point.invalid_reasons),
        "ttft_p90_s": point.ttft_p90_s,
        "itl_p90_s": point.itl_p90_s,
        "e2el_p90_s": point.e2el_p90_s,
        "interactivity_p90": point.interactivity_p90,
        "output_tokens_per_s": point.output_tokens_per_s,
        "total_tokens_per_s": total,
        "gpus": point.gpus,
        "cache_hit": point.cache_hit,
        "limited_by": "unknown",
        "slo_passed": None,
        "throughput": total / point.gpus if per_gpu and total and point.gpus else total,
        "on_e2el_frontier": False,
        "on_interactivity_frontier": False,
        "watts": watts,
        "tokens_per_s_per_mw": 1e6 * total / watts if total and watts else None,
        "cost_per_million_tokens": None,
        "cost_per_agent_hour": None,
        "e2e_interactivity_p90": point.e2e_interactivity_p90,
        "on_e2e_interactivity_frontier": False,
        "gated": False,
        "published": True,
    }


def _counted(points: list[SweepPoint]) -> list[bool]:
    """Whether each may be on a frontier, or the cheapest. A prediction never competes with a measurement."""
    measured = not all(point["predicted"] for point in points)
    return [point["valid"] and not (measured and point["predicted"]) for point in points]


def _cheapest(points: list[SweepPoint]) -> int | None:
    priced = [
        (cost, index)
        for index, (point, counts) in enumerate(zip(points, _counted(points), strict=True))
        if (cost := point["cost_per_million_tokens"]) and counts and point["slo_passed"] is not False
    ]
    return min(priced)[1] if priced else None


def _frontier(
    points: list[SweepPoint],
    axis: Literal["e2el_p90_s", "itl_p90_s", "e2e_interactivity_p90"],
    gain: Literal["throughput", "tokens_per_s_per_mw"] = "throughput",
) -> Frontier:
    def latency(point: SweepPoint) -> float | None:
        value = point[axis]
        return 1 / value if value and axis == "e2e_interactivity_p90" else value

    counted = zip(points, _counted(points), strict=True)
    kept = frontier([(latency(point), point[gain]) if counts else (None, None) for point, counts in counted])
    suggested = gap_fillers([points[index]["conc"] for index in kept], [point["conc"] for point in points])
    by_sweep: dict[str, list[int]] = {}
    for conc in suggested:
        _, nearest = min((abs(math.log(points[index]["conc"] / conc)), index) for index in kept)
        by_sweep.setdefault(points[nearest]["sweep"], []).append(conc)
    return {"points": kept, "suggested_conc": suggested, "suggested_by_sweep": by_sweep}


def hint(found: Frontier) -> str:
    """What to run for more points: each concurrency on the config of the frontier's nearest point."""
    by_sweep = found["suggested_by_sweep"]
    return " and ".join(f"--conc {','.join(map(str, concs))} on {name}" for name, concs in by_sweep.items())


def _mixed_workloads(workloads: list[tuple[Path, dict[str, object]]]) -> Iterator[str]:
    """One sentence for each setting that differs, with the first run that has each value."""
    first_with: dict[str, dict[str, Path]] = {}
    for path, workload in workloads:
        for name, value in workload.items():
            first_with.setdefault(name, {}).setdefault(str(value), path)
    for name, paths in first_with.items():
        if len(paths) > 1 and name not in SAMPLE_OPTIONS:
            values = ", ".join(f"{value} in {path}" for value, path in paths.items())
            yield f"the frontier mixes different workloads: {name} is {values}"


def _warnings(points: list[SweepPoint], per_gpu: bool, frontiers: dict[str, Frontier]) -> Iterator[str]:
    if not per_gpu:
        yield "throughput is not per GPU, because a run has no --gpus"
    for axis, found in frontiers.items():
        if len(found["points"]) < ENOUGH_POINTS:
            text = f"the {axis} frontier has {len(found['points'])} point(s), under {ENOUGH_POINTS}"
            if found["suggested_conc"]:
                text += f"; try {hint(found)}"
            yield text
    if lacking := sum(point["published"] and not point["e2e_interactivity_p90"] for point in points):
        yield f"{lacking} published point(s) state no normalised interactivity, so that frontier is drawn without them"
    for point in points:
        if not point["valid"]:
            yield f"{point['folder']} is invalid ({point['invalid_reasons']}) and kept off the frontier"
