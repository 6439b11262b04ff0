"""Points that have figures and no records: InferenceX's aggregates, and the harness's summaries."""

from pathlib import Path
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.files import MB, decode, parse_json, read_text
from loadgen.base.model import Json
from loadgen.inferencex.exit_status import LEAST_COVERAGE
from loadgen.inferencex.importing.about import HarnessSummary, at, figure
from loadgen.results.comparison.sweep_schema import PublishedPoint
from loadgen.results.verdict.official import FAILURE_LIMIT, OFFICIAL_CORPORA, OFFICIAL_DURATION_S

HEAD_BYTES = 32 * 1024


def is_aggregate(path: Path) -> bool:
    """Judged by its first bytes, since a folder of results may also hold large traces."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = decode(file.read(HEAD_BYTES), str(path), errors="replace").text
    return '"request_metrics"' in head and '"conc"' in head


def read_aggregates(path: Path) -> list[PublishedPoint]:
    """A file has one, or the list that InferenceX collects from a sweep, whose rows of fixed lengths are left out."""
    document = parse_json(read_text(path, 256 * MB), str(path))
    rows = document if isinstance(document, list) else [document]
    return [_from_aggregate(path, row) for row in rows if at(row, "request_metrics")]


def _from_aggregate(path: Path, row: Json) -> PublishedPoint:
    if (conc := _positive(row, "conc")) is None or not conc.is_integer():
        raise InputError(f"{path}: conc is not a number of lanes")
    latency, rates = (at(row, "request_metrics", name) for name in ("latency", "throughput"))
    total, per_gpu = _positive(rates, "total", "tokens_per_second"), _positive(rates, "per_gpu", "total_tput_tps")
    gpus = _positive(row, "num_gpus") or (total / per_gpu if total and per_gpu else 0)
    own = at(row, "request_metrics", "loadgen") or at(row, "dataset", "loadgen")
    ok, failed = figure(row, "num_requests_successful"), figure(row, "request_accounting", "records_error_dropped")
    reasons = _failures(ok, failed or 0)
    if at(own, "valid") is False:
        stated = at(own, "invalid_reasons")
        reasons = list(map(str, stated)) if stated and isinstance(stated, list) else ["invalid"]
    dataset, simulated = at(row, "dataset", "hf_dataset_name"), at(own, "simulated") is True
    corpus = f"hf:{dataset}" if dataset else None
    return PublishedPoint(
        path=path,
        model=str(row["model"]) if row.get("model") else None,
        corpus=corpus,
        conc=int(conc),
        successes=None if ok is None else int(ok),
        invalid_reasons=reasons,
        official=_official(corpus, figure(rates, "duration_seconds"), simulated) and at(own, "official") is not False,
        simulated=simulated,
        ttft_p90_s=_positive(latency, "ttft", "p90"),
        itl_p90_s=_positive(latency, "itl", "p90"),
        e2el_p90_s=_positive(latency, "e2el", "p90"),
        interactivity_p90=_positive(latency, "intvty", "p90"),
        e2e_interactivity_p90=_positive(latency, "e2e_norm_intvty", "p90"),
        output_tokens_per_s=_positive(rates, "output", "tokens_per_second"),
        total_tokens_per_s=total,
        gpus=round(gpus) or None,
        cache_hit=figure(row, "server_metrics", "cache", "overall_cache_hit_rate"),
        watts=_positive(row, "avg_total_gpu_power_w") if row.get("power_valid") else None,
    )


def from_summary(summary: HarnessSummary) -> PublishedPoint:
    """The harness's own figure for end-to-end throughput is not InferenceX's, so that one stays unknown."""
    options, document = summary.options(), summary.document
    if "conc" not in options:
        raise InputError(f"{summary.path}: states no concurrency, and there are no records beside it")

    def p90_s(name: str) -> float | None:
        return ms / 1e3 if (ms := _positive(document, name, "p90")) else None

    def rate(*kinds: str) -> float | None:
        """Over the span of the successes, as InferenceX has it. The harness's own rates are over the whole phase."""
        tokens = sum(figure(document, f"{kind}_sequence_length", "sum") or 0 for kind in kinds)
        return tokens / span_s if tokens > 0 and span_s else None

    span_s = _positive(document, "benchmark_duration", "avg")
    ok, itl_s, corpus = summary.count("request_count"), p90_s("inter_token_latency"), options.get("traces")
    cancelled = ["cancelled"] if document.get("was_cancelled") else []
    return PublishedPoint(
        path=summary.path.parent,
        model=options.get("model"),
        corpus=corpus,
        conc=options["conc"],
        successes=ok,
        invalid_reasons=[*cancelled, *_failures(ok, summary.count("error_request_count"))],
        official=_official(corpus, span_s, summary.simulated),
        simulated=summary.simulated,
        ttft_p90_s=p90_s("time_to_first_token"),
        itl_p90_s=itl_s,
        e2el_p90_s=p90_s("request_latency"),
        interactivity_p90=1 / itl_s if itl_s else None,
        output_tokens_per_s=rate("output"),
        total_tokens_per_s=rate("input", "output"),
    )


def _positive(document: Any, *path: str) -> float | None:
    value = figure(document, *path)
    return value if value is not None and value > 0 else None


def _failures(ok: float | None, failed: float) -> list[str]:
    if ok == 0:
        return ["no_success"]
    return ["failure_limit"] if ok and failed > FAILURE_LIMIT * (ok + failed) else []


def _official(corpus: str | None, span_s: float | None, simulated: bool) -> bool:
    """The span is that of the successes, which is a little less than the run's duration."""
    long_enough = (span_s or 0) >= LEAST_COVERAGE * OFFICIAL_DURATION_S
    return long_enough and not simulated and OFFICIAL_CORPORA.fullmatch((corpus or "").lower()) is not None
