"""Each request's latencies, and the run's throughput. docs/metrics.md gives the same formulas in words."""

import numpy as np

from loadgen.clock import NS_PER_S
from loadgen.figures import stats
from loadgen.model import Json
from loadgen.rundir.table import Floats, Table

METRICS = ("ttft", "itl", "e2el")


def latencies(table: Table, from_due: bool) -> dict[str, Floats]:
    """In seconds; NaN where a reply cannot show one."""
    start, first, last = table["due" if from_due else "sent"], table["first_token"], table["last_token"]
    # Divide by tokens, not chunks: speculative decoding puts several tokens in one chunk. Reasoning that was never
    # streamed came before the first token that we saw.
    later_tokens = _positive(table["output_tokens"] - table["hidden_tokens"] - 1)
    return {
        "ttft": first - start,
        "e2el": last - start,
        "itl": _positive(last - first) / later_tokens,
        "full_response_itl": _positive(table["end"] - first) / later_tokens,
        "e2el_per_token": (last - start) / _positive(table["output_tokens"]),
    }


def harness_latencies(table: Table, from_due: bool) -> dict[str, Floats]:
    """As the AgentX harness has them: it times only chunks with text, and divides by every token that is counted."""
    start = table["due" if from_due else "sent"]
    no_text = (table["silent_chunks"] > 0) & (table["silent_chunks"] == table["chunks"])
    first = np.where(no_text, np.nan, table["first_token"] + table["silent_head_ns"] / NS_PER_S)
    last = np.where(no_text, np.nan, table["last_token"] - table["silent_tail_ns"] / NS_PER_S)
    later_tokens = _positive(table["output_tokens"] - 1)
    return {
        "ttft": first - start,
        "e2el": last - start,
        "itl": (last - first) / later_tokens,
        "full_response_itl": (table["end"] - first) / later_tokens,
        "e2el_per_token": (last - start) / _positive(table["output_tokens"]),
    }


def _positive(values: Floats) -> Floats:
    """A reply that came in one read shows no time between its tokens."""
    return np.where(values > 0, values, np.nan)


def throughput(ok: Table, gpus: int | None) -> Json:
    span_s = float(ok["end"].max() - ok["sent"].min()) if len(ok) else 0.0
    tokens = {kind: float(np.nansum(ok[f"{kind}_tokens"])) for kind in ("input", "output")}
    tokens["total"] = tokens["input"] + tokens["output"]
    counted_s = span_s if tokens["total"] else 0.0
    rates = {f"{kind}_tokens_per_s": stats.ratio(count, counted_s) for kind, count in tokens.items()}
    per_gpu = {name: rate and rate / gpus for name, rate in rates.items()} if gpus else None
    return rates | {
        "requests_per_s": stats.ratio(len(ok), span_s),
        "duration_s": span_s or None,
        "gpus": gpus,
        "per_gpu": per_gpu,
    }


def service_level(objectives: list[Json], ok: Table, values: dict[str, Floats], summary: Json) -> Json | None:
    """An objective passes on its statistic. Goodput counts the requests that each kept every limit."""
    if not objectives:
        return None
    good, results = np.ones(len(ok), bool), []
    for objective in objectives:
        metric, statistic, limit_s = objective["metric"], objective["statistic"], objective["limit_s"]
        value = summary[f"{metric}_s"][statistic]
        good &= ~(values[metric] > limit_s)
        passed = value is not None and value <= limit_s
        results.append({"name": f"{metric}.{statistic}", "limit_s": limit_s, "value_s": value, "passed": passed})
    span_s, requests = summary["throughput"]["duration_s"] or 0, summary["requests"]
    goodput = {
        "share": stats.ratio(good.sum(), requests["ok"] + requests["failed"]),
        "requests_per_s": stats.ratio(good.sum(), span_s),
        "output_tokens_per_s": stats.ratio(np.nansum(ok["output_tokens"][good]), span_s),
    }
    return {"passed": all(result["passed"] for result in results), "objectives": results, "goodput": goodput}
