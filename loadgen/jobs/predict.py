"""Predicting runs from measured ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import user_path, write_json
from loadgen.base.model import Json
from loadgen.inferencex.importing.convert import CorpusSource
from loadgen.inferencex.importing.find import default_place, run_folders
from loadgen.plan.declare import Trait, names_with, overridden, read_fields
from loadgen.plan.options import Plan, make_plan, stored_options
from loadgen.plan.shape import LoadShape
from loadgen.results.folder.folder import refuse_existing
from loadgen.results.folder.info import FORMAT
from loadgen.results.folder.read import find_runs
from loadgen.results.report.sweep import write_sweep
from loadgen.results.report.write import write_reports
from loadgen.results.run import Run
from loadgen.simulation.prediction import doubts
from loadgen.simulation.prediction.evidence import ENDLESS_TOKENS, server_of, session_order, stretches_of
from loadgen.simulation.prediction.fit import fit, own_errors
from loadgen.simulation.prediction.predictor import Predictor
from loadgen.simulation.prediction.schema import PredictedPoint, Prediction
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus
from loadgen.workload.fixed import fixed_corpus
from loadgen.workload.mix import corpus_for

PREDICTION = "prediction.json"
WHAT_IFS = (
    *("cache_tokens", "host_tokens", "host_rate", "max_batch", "chunk_tokens", "long_prefill_tokens"),
    *("workers", "prefill_workers", "transfer_rate", "router", "acceptance"),
)
PLAN_OPTIONS = names_with(Plan, Trait.PREDICTED)
VARIANT_PAIRS = 2


@dataclass(frozen=True)
class PredictOptions:
    """What to fit to, and what to predict."""

    runs: tuple[Path, ...]  # each a run, or a folder of runs
    points: tuple[int, ...] = ()
    like: Path | None = None
    changes: Json = field(default_factory=dict)  # options of `PLAN_OPTIONS` and `WHAT_IFS`, not yet validated


def fitted_server(path: Path) -> Settings:
    runs = _measured_runs((path,))
    return fit([stretch for run in runs for stretch in stretches_of(run)]).best.applied_to(server_of(runs[0]))


def predict(options: PredictOptions, console: Console) -> Prediction:
    if unknown := sorted(options.changes.keys() - {*WHAT_IFS, *PLAN_OPTIONS}):
        raise InputError(f"unknown option {unknown[0]!r}")
    if not (runs := _measured_runs(options.runs, traces := options.changes.get("traces"))):
        raise InputError("a prediction needs a run to fit to")
    like = None if options.like is None else _one_run(options.like, traces)
    what_ifs = read_fields(Settings, {name: x for name, x in options.changes.items() if name in WHAT_IFS})
    plan = _plan(like or runs[0], {name: x for name, x in options.changes.items() if name not in WHAT_IFS})
    out = user_path(plan.out or f"runs/predicted-{datetime.now():%Y%m%d-%H%M%S}")
    if earlier := find_runs(out):
        refuse_existing(earlier[0])
    corpus, server = _corpus(plan, "traces" in options.changes), _server(runs[0], like, what_ifs)
    if plan.gpus and "gpus" not in options.changes and not like:
        plan = replace(plan, gpus=max(1, plan.gpus * server.workers // server_of(runs[0]).workers))
    stretches = [stretches_of(run) for run in runs]
    console.progress(f"fitting the server model to {len(runs)} run(s)")
    fitted = fit([stretch for each in stretches for stretch in each])
    errors = {str(run.path): own_errors(each[-1], fitted.best) for run, each in zip(runs, stretches, strict=True)}
    fits = (fitted.best, *fitted.variants[: 2 * VARIANT_PAIRS])
    stated = {name: x for name, x in what_ifs.items() if name == "transfer_rate"}
    servers = [replace(each.applied_to(server), seed=seed, **stated) for seed, each in enumerate(fits)]
    order = session_order(like, len(corpus)) if like and like.folder.shape.lanes else None
    predictor = Predictor(plan, corpus, order, servers, errors)
    capacity = None
    if plan.slo and not like and LoadShape.of(plan, corpus.times is not None).lanes:
        capacity = predictor.capacity(lambda conc: console.progress(f"trying {conc} agents against the SLO"))
    concs = options.points or (capacity and capacity["worth_measuring"]) or (plan.conc,)
    predicted, points = _write_points(predictor, concs, out, like, console)
    warnings = [text for run in runs for text in doubts.of_run(run)]
    warnings += doubts.of_fit(fitted, errors)
    warnings += doubts.of_what_ifs(server_of(runs[0]), servers[0], "host_rate" in what_ifs)
    warnings += doubts.of_workload(corpus, like or runs[0], predicted)
    prediction: Prediction = {
        "format": FORMAT,
        "predicted": True,
        "folder": str(out),
        "parameters": fitted.parameters(),
        "server": _sizes(servers[0]),
        "own_errors": errors,
        "points": points,
        "capacity": capacity,
        "warnings": list(dict.fromkeys(warnings)),
    }
    write_json(out / PREDICTION, prediction)
    return prediction


def _write_points(
    predictor: Predictor, concs: Sequence[int], out: Path, like: Run | None, console: Console
) -> tuple[list[Run], list[PredictedPoint]]:
    runs, points = [], []
    for conc in concs:
        console.progress(f"predicting {conc} lanes")
        predictor.write(conc, folder := out / f"conc_{conc}" if len(concs) > 1 else out)
        runs.append(run := write_reports(folder, console.say))
        figures = predictor.ranges(run, like.summary if like and conc == like.plan["conc"] else None)
        passed = slo["passed"] if (slo := run.summary["slo"]) else None
        points.append(PredictedPoint(conc=conc, folder=str(folder), figures=figures, slo_passed=passed))
    if len(runs) > 1:
        write_sweep(out, {out.name: runs})
    return runs, points


def _runs_in(path: Path, traces: object) -> list[Run]:
    corpus = CorpusSource(None if traces is None else str(traces), download=True)
    return list(map(Run, run_folders(path, default_place(path), corpus).values()))


def _one_run(path: Path, traces: object) -> Run:
    if len(runs := _runs_in(path, traces)) > 1:
        raise InputError(f"--like {path}: holds {len(runs)} runs; name one")
    return runs[0]


def _measured_runs(paths: tuple[Path, ...], traces: object = None) -> list[Run]:
    runs = [run for path in paths for run in _runs_in(path, traces)]
    if len({run.summary["model"] for run in runs}) > 1:
        raise InputError("the runs are of different models, and one fit is of one server")
    return runs


def _plan(run: Run, changes: Json) -> Plan:
    stored = stored_options(run.plan) | {"duration": run.plan["duration"], "speedup": run.plan["speedup"]}
    inherited = {name: value for name, value in stored.items() if name in PLAN_OPTIONS and name != "out"}
    plan = make_plan(**overridden(Plan, inherited, changes))
    return replace(plan, model=run.summary["model"], warmup_timeout=1e9)


def _corpus(plan: Plan, named: bool) -> Corpus:
    if plan.isl:
        return fixed_corpus(plan.isl, plan.osl, plan.shared_prefix)
    try:
        return corpus_for(plan, plan.traces)
    except InputError as error:
        raise error if named else InputError(f"{error}; --traces says where the run's corpus is now") from None


def _server(run: Run, like: Run | None, what_ifs: dict[str, Any]) -> Settings:
    server = server_of(run)
    if like is not None and (other := server_of(like)).cache_tokens != ENDLESS_TOKENS:
        server = replace(server, cache_tokens=other.cache_tokens, host_tokens=other.host_tokens, workers=other.workers)
    if "acceptance" in what_ifs:
        server = replace(server, k=math.ceil(max(what_ifs["acceptance"])))
    server = replace(server, **what_ifs)
    server.check()
    return server


def _sizes(server: Settings) -> dict[str, float | str | None]:
    sizes = {name: getattr(server, name) for name in (*WHAT_IFS, "frontend_threads")}
    sizes["acceptance"] = server.acceptance[0] if server.acceptance else None
    return sizes | {"cache_tokens": None} if server.cache_tokens == ENDLESS_TOKENS else sizes
