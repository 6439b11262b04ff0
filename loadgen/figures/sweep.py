"""Several runs side by side, and their frontiers."""

from loadgen.figures.frontier import ENOUGH_POINTS, frontier, gap_fillers
from loadgen.figures.latency import METRICS
from loadgen.figures.run import Run
from loadgen.model import Json
from loadgen.rundir.folder import FORMAT

AXES = {"e2el": "e2el_p90_s", "interactivity": "itl_p90_s"}  # a lower ITL is a higher interactivity


def summarize(sweeps: dict[str, list[Run]]) -> Json:
    """One frontier over all the runs given, as one curve may mix topologies."""
    points = [_point(name, run) for name, runs in sweeps.items() for run in sorted(runs, key=lambda run: run.load)]
    per_gpu = all(point["gpus"] for point in points)
    for point in points:
        total = point["total_tokens_per_s"]
        point["throughput"] = total and total / (point["gpus"] if per_gpu else 1)
    result: Json = {"format": FORMAT, "simulated": any(point["simulated"] for point in points), "per_gpu": per_gpu}
    warnings = [] if per_gpu else ["throughput is not per GPU, because a run has no --gpus"]
    for axis, key in AXES.items():
        kept = frontier([(point[key], point["throughput"]) if point["valid"] else (None, None) for point in points])
        for index, point in enumerate(points):
            point[f"on_{axis}_frontier"] = index in kept
        more = gap_fillers([points[index]["conc"] for index in kept], [point["conc"] for point in points])
        result[f"{axis}_frontier"] = {"points": kept, "suggested_conc": more}
        if len(kept) < ENOUGH_POINTS:
            advice = f"; try --conc {','.join(map(str, more))}" if more else ""
            warnings.append(f"the {axis} frontier has {len(kept)} point(s), under {ENOUGH_POINTS}{advice}")
    warnings += [
        f"{p['folder']} is invalid ({p['invalid_reasons']}) and kept off the frontier" for p in points if not p["valid"]
    ]
    return result | {"warnings": warnings, "points": points}


def _point(sweep: str, run: Run) -> Json:
    summary = run.summary
    return {
        "sweep": sweep,
        "folder": str(run.path),
        **{key: summary[key] for key in ("model", "conc", "rate", "valid", "official", "simulated")},
        "invalid_reasons": " ".join(summary["invalid_reasons"]),
        **{f"{name}_p90_s": summary[f"{name}_s"]["p90"] for name in METRICS},
        "interactivity_p90": summary["interactivity"]["p90"],
        **{key: summary["throughput"][key] for key in ("output_tokens_per_s", "total_tokens_per_s", "gpus")},
        "cache_hit": summary["cache"]["actual_hit"],
        "limited_by": summary["limited_by"]["code"],
        "slo_passed": summary["slo"] and summary["slo"]["passed"],
    }
