"""One output folder of the harness, written elsewhere as a run folder of ours."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loadgen.base import hub
from loadgen.base.clock import NS_PER_S, to_ns
from loadgen.base.errors import InputError
from loadgen.base.files import plain, write_whole
from loadgen.base.model import ErrorKind, Json, Record, outcome
from loadgen.base.reasons import Code, Stop
from loadgen.base.units import percent
from loadgen.base.version import __version__
from loadgen.inferencex.export import OVERFLOWS, RECORDS
from loadgen.inferencex.importing.about import HarnessLog, HarnessSummary, at, figure
from loadgen.inferencex.importing.prompts import add_prompts
from loadgen.inferencex.importing.records import assign_lanes, read_records, unrecorded
from loadgen.inferencex.importing.scrapes import read_scrapes
from loadgen.plan.options import Plan
from loadgen.results.folder import folder as names
from loadgen.results.folder.folder import Folder
from loadgen.results.folder.info import RUN, ImportInfo, RunInfo, SetupInfo, TracesInfo, read_info
from loadgen.workload.mix import corpus_for

UNKNOWN_CORPUS = "the harness's corpus"  # with no name, a prediction would play the bundled sessions
DERIVED = (
    names.EVENTS,
    names.REQUESTS,
    names.METRICS,
    names.SUMMARY,
    names.EARLIER_SUMMARY,
    names.HTML,
    names.CSV,
    RUN,
)


class CorpusSource(NamedTuple):
    """Where to look for the traces that a run played, besides the place that the run names."""

    traces: str | None = None
    download: bool = False  # a corpus on the hub is otherwise used only if it is cached


def records_file(folder: Path) -> Path | None:
    """It may be compressed."""
    paths = (folder / f"{RECORDS}{suffix}" for suffix in ("", ".gz", ".xz", ".zst", ".bz2"))
    return next(filter(Path.is_file, paths), None)


def imported_from(run: Path) -> Path | None:
    imported = read_info(run).setup.imported
    return None if imported is None else Path(imported.folder)


def convert(source: Path, out: Path, gpus: int | None, corpus: CorpusSource) -> None:
    """An earlier conversion in `out` is replaced, and any other run there is refused."""
    summary, log, path = HarnessSummary.read(source), HarnessLog.read(source), records_file(source)
    assert path is not None
    records, cut_short = read_records(path)
    if not records:
        raise InputError(f"{path}: has no records")
    options = summary.options()
    origin_ns, end_ns = _measured_phase(records, log, None if _abort(summary, log) else options.get("duration"))
    implied: Json = {"traces": UNKNOWN_CORPUS, "duration": max(1, end_ns - origin_ns) / NS_PER_S, "failure_pause": 0.0}
    implied |= {"conc": assign_lanes(records, options.get("conc")), "gpus": gpus}
    plan = Plan(**implied | options)
    warnings = list(_doubts(summary, log))
    traces = _add_prompts(records, plan, corpus, summary, warnings)
    scrapes = _scrapes(source, origin_ns, end_ns, warnings)
    stops = [*_abort(summary, log), *_losses(records, cut_short, summary)]
    records += list(unrecorded(records, _only_counted(records, summary, log), end_ns))

    version = plain(summary.document.get("aiperf_version") or "unknown", 40)
    counted = {"ok": True, "failed": True, "overflowed": summary.document, "cancelled": log.cancelled is not None}
    imported = ImportInfo(str(source.resolve()), version, sorted(options), [name for name in counted if counted[name]])
    setup = SetupInfo(model=plan.model, simulated=summary.simulated, traces=traces, imported=imported)
    created_ns = min(record.due_ns for record in records)
    folder = _new_folder(out, RunInfo(created_ns=created_ns, versions={"loadgen": __version__}, plan=plan, setup=setup))
    write_whole(out / names.REQUESTS, map(names.line, records))
    if scrapes:
        write_whole(out / names.METRICS, [scrapes])
    events = [{"event": "warning", "ns": created_ns, "text": text} for text in warnings]
    if any(record.phase == "profile" for record in records):
        events.append({"event": "measure", "ns": origin_ns})
    events += [{"event": "stop", "ns": end_ns, "code": code, "reason": reason} for code, reason in stops]
    for event in [*events, {"event": "end", "ns": end_ns}]:
        folder.append(names.EVENTS, event)
    folder.release_reserve()


def _new_folder(out: Path, info: RunInfo) -> Folder:
    if (out / RUN).is_file() and imported_from(out):
        for name in DERIVED:
            (out / name).unlink(missing_ok=True)
    return Folder(out, info)


def _measured_phase(records: list[Record], log: HarnessLog, duration_s: float | None) -> tuple[int, int]:
    """The harness's files give the phase's times without their zone, so the records have to show them."""
    last_ns = max(record.end_ns for record in records)
    origin_ns = min((record.due_ns for record in records if record.phase == "profile"), default=last_ns)
    return origin_ns, max(last_ns, origin_ns + to_ns(log.elapsed_s or duration_s or 0))


def _abort(summary: HarnessSummary, log: HarnessLog) -> list[Stop]:
    if log.aborted:
        code: Code = "failure_limit" if "threshold" in log.aborted or "failure_limit" in log.aborted else "cancelled"
        return [Stop(code, f"the harness aborted the run {plain(log.aborted, 300)}")]
    if summary.document.get("was_cancelled"):
        return [Stop("cancelled", "the harness marked the run as cancelled")]
    if not summary.document and log.started and log.cancelled is None:
        return [Stop("killed", "the harness's log has no end: it was killed, or is still going")]
    return []


def _count(records: list[Record], wanted: str) -> int:
    measured = (record.error for record in records if record.phase == "profile")
    return sum(outcome(error.kind if error else None) == wanted for error in measured)


def _losses(records: list[Record], cut_short: bool, summary: HarnessSummary) -> Iterator[Stop]:
    if (found := _count(records, "ok")) < (counted := summary.count("request_count")):
        yield Stop("incomplete", f"{RECORDS} has {found:,} of the {counted:,} successes that the harness counted")
    elif cut_short:
        yield Stop("incomplete", f"the last line of {RECORDS} is cut short")


def _only_counted(records: list[Record], summary: HarnessSummary, log: HarnessLog) -> list[ErrorKind]:
    overflow: list[ErrorKind] = ["overflow"]
    cancelled: list[ErrorKind] = ["cancelled"]
    overflows = summary.count(OVERFLOWS) - _count(records, "overflowed")
    return overflow * overflows + cancelled * ((log.cancelled or 0) - _count(records, "cancelled"))


def _doubts(summary: HarnessSummary, log: HarnessLog) -> Iterator[str]:
    if not summary.document:
        yield f"there is no {summary.path.name}, so the concurrency and the duration are as the records show them"
    if log.cancelled is None:
        yield "the harness's log is missing or has no end, so requests that it cut off at the end are not counted"
    if reasons := at(summary.document, "metadata", "submission_invalid_reasons"):
        yield f"the harness marked the run as no valid submission: {plain(reasons, 200)}"


def _add_prompts(
    records: list[Record], plan: Plan, source: CorpusSource, summary: HarnessSummary, warnings: list[str]
) -> TracesInfo:
    own, causes = str(plan.traces or UNKNOWN_CORPUS), []
    at_hand = bool(source.download or hub.cached(own[3:], "dataset")) if own.startswith("hf:") else Path(own).exists()
    for name in filter(None, [source.traces, own if at_hand else None]):
        try:
            corpus = corpus_for(replace(plan, traces=name), name)
            add_prompts(records, corpus)
        except InputError as error:
            causes.append(f" ({error})")
        else:
            return TracesInfo(own, corpus.format, len(corpus), corpus.left_out, corpus.digest)
    text = f"cache misses are not explained without the traces that the run played{''.join(causes[:1])}; give --traces"
    if (ideal := figure(summary.document, "theoretical_prefix_cache_hit", "avg")) is not None:
        text += f". By the harness, the ideal hit is {percent(ideal / 100)}"
    warnings.append(text)
    return TracesInfo(own)


def _scrapes(source: Path, origin_ns: int, end_ns: int, warnings: list[str]) -> bytes:
    """The engines' figures only add to a report, so a file that cannot be read costs no more than those."""
    try:
        scrapes = read_scrapes(source, origin_ns, end_ns)
    except InputError as error:
        warnings.append(f"the engines' metrics are left out: {error}")
        return b""
    if scrapes.data and not scrapes.over_time:
        warnings.append(
            "the engines' metrics have no time slices, so KV usage stands at its peak, and each other gauge at its mean"
        )
    return scrapes.data
