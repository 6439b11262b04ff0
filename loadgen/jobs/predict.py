"""Predicting runs from measured ones."""

import contextlib
import gc
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import user_path, write_json
from loadgen.base.model import Json
from loadgen.inferencex.importing.convert import CorpusSource
from loadgen.inferencex.importing.find import default_place, run_folders
from loadgen.jobs import size
from loadgen.load.schedule.admission import Share, player_for
from loadgen.plan import values
from loadgen.plan.declare import Trait, flag, names_with, overridden, read_fields, read_option
from loadgen.plan.options import MAX_LANES, Plan, make_plan, stored_options
from loadgen.plan.shape import OPEN_LOOP_CAP, LoadShape
from loadgen.results.folder.folder import refuse_existing
from loadgen.results.folder.info import FORMAT
from loadgen.results.folder.read import find_runs
from loadgen.results.report.sweep import write_sweep
from loadgen.results.report.write import write_reports
from loadgen.results.run import Run
from loadgen.simulation.prediction import doubts
from loadgen.simulation.prediction.capacity import capacity
from loadgen.simulation.prediction.evidence import ENDLESS_TOKENS, WHAT_IFS, server_of, session_order, stretches_of
from loadgen.simulation.prediction.fit import fit, own_errors
from loadgen.simulation.prediction.predictor import Load, Played, Predictor, most_typical
from loadgen.simulation.prediction.schema import Capacity, PredictedPoint, Prediction
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus
from loadgen.workload.fixed import fixed_corpus
from loadgen.workload.mix import corpus_for

PREDICTION = "prediction.json"
PLAN_OPTIONS = names_with(Plan, Trait.PREDICTED)


@dataclass(frozen=True)
class PredictOptions:
    """What to fit to, and what to predict."""

    runs: tuple[Path, ...]  # each a run, or a folder of runs
    points: tuple[int, ...] = ()
    like: Path | None = None
    changes: Json = field(default_factory=dict)  # options of `PLAN_OPTIONS` and `WHAT_IFS`, not yet validated
    agents: int | str | None = None
    alternatives: tuple[str, ...] = ()


def fitted_server(path: Path) -> Settings:
    runs = _measured_runs((path,))
    return fit([stretch for run in runs for stretch in stretches_of(run)]).best.applied_to(server_of(runs[0]))


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """The parsed traces are millions of objects, and walking them again and again took a third of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_rare_collections()
def predict(options: PredictOptions, console: Console) -> Prediction:
    question = _Question(options)
    runs, out = question.runs, question.out
    console.progress(f"fitting the server model to {len(runs)} run(s)")
    stretches = [stretches_of(run) for run in runs]
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot write a run here ({error.strerror})") from None
    fitted = fit([stretch for each in stretches for stretch in each])
    errors = {str(run.path): own_errors(each[-1], fitted.best) for run, each in zip(runs, stretches, strict=True)}
    changes, fits, sizing = question.servers[0][1], None, None
    with tempfile.TemporaryDirectory(prefix="loadgen-") as scratch:
        predictor = Predictor(question.server, fitted, errors, Path(scratch), console.progress)
        if question.sizes:
            gpus = question.gpus_a_worker or 1
            sizing, played, variants = size.size(
                predictor, question.plan, question.corpus, runs[0], question.servers, gpus
            )
            points = [_written(predictor, played, variants, out, None, console)]
            changes = changes | {"workers": sizing["workers"], "prefill_workers": sizing["prefill_workers"]}
        else:
            fits, points = _predict_points(predictor, question, options.points, console)
    predicted = [Run(Path(point["folder"])) for point in points]
    if len(predicted) > 1:
        write_sweep(out, {out.name: predicted})
    warnings = [text for run in runs for text in doubts.of_run(run)]
    warnings += doubts.of_fit(fitted, errors)
    for _, own in question.servers:
        stated = {*own, *(each["name"] for each in fitted.parameters())}
        warnings += doubts.of_what_ifs(server_of(runs[0]), predictor.server(own), stated)
    warnings += doubts.of_workload(question.corpus, question.like or runs[0], predicted)
    if question.sizes:
        warnings += doubts.of_sizing(question.plan, question.corpus, question.gpus_a_worker is not None)
    prediction: Prediction = {
        "format": FORMAT,
        "predicted": True,
        "folder": str(out),
        "parameters": fitted.parameters(),
        "server": _sizes(predictor.server(changes)),
        "own_errors": errors,
        "points": points,
        "capacity": fits,
        "workers": sizing["workers"] if sizing else None,
        "sizing": sizing,
        "warnings": list(dict.fromkeys(warnings)),
    }
    write_json(out / PREDICTION, prediction)
    return prediction


class _Question:
    """The options, read and checked before anything slow begins."""

    def __init__(self, options: PredictOptions) -> None:
        if unknown := sorted(options.changes.keys() - {*WHAT_IFS, *PLAN_OPTIONS}):
            raise InputError(f"unknown option {unknown[0]!r}")
        what_ifs = read_fields(Settings, {name: x for name, x in options.changes.items() if name in WHAT_IFS})
        changes = {name: x for name, x in options.changes.items() if name not in WHAT_IFS}
        self.servers = [("", what_ifs), *((x, what_ifs | size.read_alternative(x)) for x in options.alternatives)]
        self.runs = _measured_runs(options.runs, traces := _own_corpus(changes))
        if not self.runs:
            raise InputError("a prediction needs a run to fit to")
        self.like = None if options.like is None else _one_run(options.like, traces)
        run, self.server = self.like or self.runs[0], _server(self.runs[0], self.like)
        self.sizes = _asks_for_workers(options, has_slo=bool(changes.get("slo") or run.plan["slo"]))
        if options.agents is not None:
            changes["conc"] = read_option("--agents", values.whole(1, MAX_LANES), options.agents)
        elif "rate" in changes and run.folder.shape.lanes:
            changes["conc"] = OPEN_LOOP_CAP  # The run's lanes would hold the arrivals back.
        self.gpus_a_worker = size.gpus_a_worker(run, read_fields(Plan, {"gpus": changes.get("gpus")}).get("gpus"))
        if self.sizes:
            changes["gpus"] = self.gpus_a_worker or 1  # Each try sets its own, and a price needs some.
        elif run.plan["gpus"] and "gpus" not in changes and not self.like:
            changes["gpus"] = max(
                1, run.plan["gpus"] * what_ifs.get("workers", self.server.workers) // self.server.workers
            )
        dropped = ["out", *["requests"] * self.sizes, *["rate", "arrival", "burst"] * (options.agents is not None)]
        self.plan = _plan(run, changes, dropped)
        self.out = user_path(self.plan.out or f"runs/predicted-{datetime.now():%Y%m%d-%H%M%S}")
        if earlier := find_runs(self.out):
            refuse_existing(earlier[0])
        corpus = _corpus(self.plan, "traces" in changes)
        self.corpus = replace(corpus, read=cache(corpus.read))
        if options.agents is not None and corpus.times is not None:
            raise InputError(f"--agents: {corpus.name} is a log of arrivals, which has no agents; size it with --rate")
        if self.sizes and "duration" not in changes:
            self.plan = size.steady_plan(self.plan, self.corpus, run)
        for _, own in self.servers:
            if "acceptance" in own:
                own["k"] = math.ceil(max(own["acceptance"]))
            sized: Json = {"workers": 2, "prefill_workers": 0} if self.sizes else {}
            replace(self.server, **own | sized).check()


def _asks_for_workers(options: PredictOptions, has_slo: bool) -> bool:
    """A rate asks for them unless the server or the run is given in full."""
    given = {
        "conc": options.points,
        "like": options.like,
        "rate": options.agents is not None and "rate" in options.changes,
    }
    given |= {name: name in options.changes for name in ("workers", "prefill_workers", "requests")}
    fixed = next((name for name, value in given.items() if value), None)
    if options.agents is not None and fixed:
        raise InputError(f"--agents and {flag(fixed)} exclude each other")
    if options.agents is not None and not has_slo:
        raise InputError("--agents needs --slo, such as 'ttft.p90<2s,itl.p90<25ms'")
    sizes = options.agents is not None or ("rate" in options.changes and has_slo and not fixed)
    if options.alternatives and not sizes:
        raise InputError("--alternative needs --slo with --agents or --rate, and the workers left open")
    return sizes


def _predict_points(
    predictor: Predictor, question: _Question, concs: Sequence[int], console: Console
) -> tuple[Capacity | None, list[PredictedPoint]]:
    plan, corpus, like, out = question.plan, question.corpus, question.like, question.out

    @cache
    def play(conc: int, variant: int) -> Played:
        console.progress(f"predicting {conc} lanes" + ", for the range" * bool(variant))
        load = Load(replace(plan, conc=conc), corpus)
        if like and like.folder.shape.lanes and conc == plan.conc:
            order = session_order(like, len(corpus))
            load = load._replace(players=[partial(player_for, plan, Share(), corpus.arrivals(), order=order)])
        return predictor.play(load, question.servers[0][1], variant)

    fits = None
    if plan.slo and not like and LoadShape.of(plan, corpus.times is not None).lanes:
        fits = capacity(play, plan.conc)
    concs, points = concs or (fits and fits["worth_measuring"]) or (plan.conc,), []
    for conc in concs:
        variants = [play(conc, variant) for variant in predictor.variants_for(play(conc, 0))]
        # The capacity was found with the best fit, so its points must be that fit's too.
        played = variants[0] if fits else most_typical(variants)
        measured = like if like and conc == like.plan["conc"] else None
        folder = out / f"conc_{conc}" if len(concs) > 1 else out
        points.append(_written(predictor, played, variants, folder, measured, console))
    return fits, points


def _written(
    predictor: Predictor, played: Played, variants: list[Played], folder: Path, measured: Run | None, console: Console
) -> PredictedPoint:
    shutil.copytree(played.run.path, folder, dirs_exist_ok=True)
    slo = write_reports(folder, console.say).summary["slo"]
    return {
        "conc": played.load.plan.conc,
        "folder": str(folder),
        "figures": predictor.figures(played, variants, measured.summary if measured else None),
        "ttft_split_s": played.ttft_split_s,
        "slo_passed": slo["passed"] if slo else None,
    }


def _own_corpus(changes: Json) -> str | None:
    """What may be the traces that a run of the harness played. It cannot have played a mix."""
    traces = read_fields(Plan, {"traces": changes.get("traces")}).get("traces")
    return traces if isinstance(traces, str) else None


def _runs_in(path: Path, traces: str | None) -> list[Run]:
    corpus = CorpusSource(traces, download=True)
    return list(map(Run, run_folders(path, default_place(path), corpus).values()))


def _one_run(path: Path, traces: str | None) -> Run:
    if len(runs := _runs_in(path, traces)) > 1:
        raise InputError(f"--like {path}: holds {len(runs)} runs; name one")
    return runs[0]


def _measured_runs(paths: tuple[Path, ...], traces: str | None = None) -> list[Run]:
    runs = [run for path in paths for run in _runs_in(path, traces)]
    if len({run.summary["model"] for run in runs}) > 1:
        raise InputError("the runs are of different models, and one fit is of one server")
    return runs


def _plan(run: Run, changes: Json, dropped: Sequence[str]) -> Plan:
    stored = stored_options(run.plan) | {"duration": run.plan["duration"], "speedup": run.plan["speedup"]}
    inherited = {name: value for name, value in stored.items() if name in PLAN_OPTIONS and name not in dropped}
    plan = make_plan(**overridden(Plan, inherited, changes))
    return replace(plan, model=run.summary["model"], warmup_timeout=1e9)


def _corpus(plan: Plan, named: bool) -> Corpus:
    if plan.isl:
        return fixed_corpus(plan.isl, plan.osl, plan.shared_prefix)
    try:
        return corpus_for(plan, plan.traces)
    except InputError as error:
        raise error if named else InputError(f"{error}; --traces says where the run's corpus is now") from None


def _server(run: Run, like: Run | None) -> Settings:
    server = server_of(run)
    if like is None or (other := server_of(like)).cache_tokens == ENDLESS_TOKENS:
        return server
    return replace(other, model=server.model, router=server.router, k=server.k, acceptance=server.acceptance)


def _sizes(server: Settings) -> dict[str, float | str | None]:
    sizes = {name: getattr(server, name) for name in (*WHAT_IFS, "frontend_threads")}
    sizes["acceptance"] = server.acceptance[0] if server.acceptance else None
    sizes["host_rate"] = server.host_rate if server.host_tokens else None
    sizes["transfer_rate"] = round(server.transfer_rate) if server.prefill_workers else None
    return sizes | {"cache_tokens": None} if server.cache_tokens == ENDLESS_TOKENS else sizes
