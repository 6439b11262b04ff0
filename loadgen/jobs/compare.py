"""Comparing two folders of runs, ours or the AgentX harness's, and the gate of `--fail-over`."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from loadgen.base.files import write_whole
from loadgen.base.model import Outcome
from loadgen.inferencex.importing.convert import CorpusSource
from loadgen.inferencex.importing.find import run_folders
from loadgen.plan import values
from loadgen.plan.declare import read_option
from loadgen.results.comparison.compare import Sample, by_load, compare
from loadgen.results.comparison.gate import gate
from loadgen.results.comparison.schema import GatedComparison
from loadgen.results.comparison.workload import workload_of
from loadgen.results.figures.latency import METRICS
from loadgen.results.report.comparison import comparison_page
from loadgen.results.report.page import render_page
from loadgen.results.run import Run


@dataclass(frozen=True)
class CompareOptions:
    """What to compare. Each side is a run, a folder of repeats, or a sweep."""

    a: Path  # the baseline
    b: Path  # the candidate
    fail_over: float | None = None  # the share by which B may be worse; None means no gate
    html: Path | None = None  # where to write a page that overlays both sides


def read_gate(percent: object) -> float | None:
    if percent is None:
        return None
    return float(read_option("--fail-over", values.number(0), str(percent).removesuffix("%"))) / 100


def compare_folders(options: CompareOptions) -> GatedComparison:
    a, b = read_samples(options.a), read_samples(options.b)
    comparison = compare(a, b)
    failures, doubts = ([], []) if options.fail_over is None else gate(comparison, options.fail_over)
    result: GatedComparison = {**comparison, "gate_failures": failures, "gate_doubts": doubts}
    if options.html is not None:
        options.html.parent.mkdir(parents=True, exist_ok=True)
        write_whole(options.html, render_page(comparison_page(result, options.a, options.b, by_load(a, b))))
    return result


def read_samples(path: Path) -> list[Sample]:
    """The runs at or below `path`."""
    with tempfile.TemporaryDirectory(prefix="loadgen-") as converted:
        return [
            _sample(Run(folder), source)
            for source, folder in run_folders(path, Path(converted), CorpusSource()).items()
        ]


def _sample(run: Run, path: Path) -> Sample:
    summary = run.summary
    ok, values = run.successes()
    columns = {name: values[name] for name in METRICS}
    columns |= {name: ok[name] for name in ("session", "sent", "end", "input_tokens", "output_tokens")}
    table = run.folder.table
    in_profile = table.has("phase", "profile")
    imported = run.folder.setup.imported
    counted = [each for each in get_args(Outcome) if imported is None or each in imported.outcomes]
    return Sample(
        path=path,
        load=run.load,
        workload=workload_of(run),
        invalid_reasons=summary["invalid_reasons"],
        simulated=summary["simulated"],
        turns=list(zip(ok.texts("stream"), ok["turn"].astype(int).tolist(), strict=True)),
        columns=columns,
        outcomes={each: table["session"][in_profile & table.has("outcome", each)] for each in counted},
        summary=summary,
    )
