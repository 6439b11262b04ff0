"""InferenceX's one-file result of a point, for jobs that do not run its own aggregation script."""

from typing import Any, Final, Literal

import numpy as np

from loadgen.base.model import Json
from loadgen.base.version import __version__
from loadgen.inferencex.export import described_dataset
from loadgen.inferencex.export_metrics import NAME, metric_families
from loadgen.inferencex.job_shape import Environment, job_shape, read_variable
from loadgen.inferencex.server_metrics import server_metrics
from loadgen.plan import values as v
from loadgen.results.figures import stats
from loadgen.results.figures.latency import Latencies, harness_latencies
from loadgen.results.figures.schema import Statistic, TokenRates
from loadgen.results.folder.table import Floats, Table
from loadgen.results.run import Run
from loadgen.results.schema import Summary

STATISTICS: tuple[Literal[Statistic, "std"], ...] = ("mean", "p50", "p75", "p90", "p95", "std")
VERDICT: Final = ("simulated", "valid", "invalid_reasons", "official", "unofficial_reasons")
TEXTS = {
    "hw": "RUNNER_TYPE",
    "image": "IMAGE",
    "recipe_fingerprint": "RECIPE_FINGERPRINT",
    "model": "MODEL",
    "infmax_model_prefix": "MODEL_PREFIX",
    "framework": "FRAMEWORK",
    "precision": "PRECISION",
}


def job_fields(env: Environment) -> Json:
    shape = job_shape(env)
    optional = {
        "router": read_variable(env, "ROUTER_METADATA", v.json_object, None),
        "kv_p2p_transfer": env.get("KV_P2P_TRANSFER"),
        "spec_algorithm": env.get("SPEC_ALGORITHM"),
        "spec_draft_model": env.get("SPEC_DRAFT_MODEL"),
    }
    return {
        **{key: env.get(name, "") for key, name in TEXTS.items()},
        "spec_decoding": env.get("SPEC_DECODING", "none"),
        "scenario_type": "agentic-coding",
        **{name.lower(): read_variable(env, name, v.switch, False) for name in ("DISAGG", "IS_MULTINODE")},
        "kv_offloading": env.get("KV_OFFLOADING", "none"),
        "kv_offload_backend": read_variable(env, "KV_OFFLOAD_BACKEND_METADATA", v.json_object, None),
        "allocated_cpu_dram_gb": read_variable(env, "TOTAL_CPU_DRAM_GB", v.whole(0), 0),
        "num_gpus": shape.gpus,
        **shape.sizes,
        **{key: value for key, value in optional.items() if value},
    }


def aggregate(run: Run, fields: Json, dataset: Json | None) -> Json:
    """InferenceX's schema withholds a row with a top-level key that it does not know, so ours lie deeper."""
    summary, table = run.summary, run.folder.table
    ok, _ = run.successes()
    values = harness_latencies(ok)
    kept = table.where(~table.has("phase", "probe") & (table.has("outcome", "ok") | table.has("outcome", "failed")))
    kinds = {kind: count for kind in kept.labels["error"] if kind and (count := int(kept.has("error", kind).sum()))}
    servers = server_metrics(metric_families(run, slices=False), summary, fields["framework"])
    accounting = {
        "records_total": len(kept),
        "records_profiled": len(ok),
        "records_dropped_total": len(kept) - len(ok),
        "records_warmup_dropped": int(kept.has("phase", "warmup").sum()),
        "records_error_dropped": sum(kinds.values()),
        "error_categories": kinds,
    }
    result = fields | {
        "conc": summary["conc"],
        "num_requests_total": len(kept),
        "num_requests_successful": len(ok),
        "request_accounting": accounting,
    }
    if dataset:
        result["dataset"] = described_dataset(run, dataset)
    verdict = {name: summary[name] for name in VERDICT}
    result |= {
        "num_gpus": run.plan["gpus"] or fields["num_gpus"],
        "request_metrics": _request_metrics(ok, values, summary) | {"loadgen": {"version": __version__, **verdict}},
        "server_metrics": servers,
        "kv_cache_pool_tokens": servers["kv_cache"]["gpu_total_tokens"],
    }
    if warnings := _warnings(summary, servers["present"]):
        result["warnings"] = warnings
    rounded: Json = _rounded(result)
    return rounded


def _warnings(summary: Summary, scraped: bool) -> list[str]:
    warnings = []
    if summary["simulated"]:
        warnings.append("simulated: these are a simulator's figures, not an engine's")
    if not summary["valid"]:
        warnings.append(f"invalid: {', '.join(summary['invalid_reasons'])}")
    if not scraped:
        warnings.append(f"{NAME}.json missing or empty")
    return warnings


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 5) if isinstance(value, float) else value


def _described(values: Floats) -> Json:
    figures = stats.describe(values)
    return {name: figures[name] for name in STATISTICS if figures["count"]}


def _inverted(values: Floats) -> Json:
    """One over each statistic. The standard deviation is that of the inverses."""
    values = values[values > 0]
    if not len(values):
        return {}
    inverses = {name: 1 / figure for name, figure in _described(values).items() if name != "std"}
    return inverses | {"std": _described(1 / values)["std"]}


def _request_metrics(ok: Table, values: Latencies, summary: Summary) -> Json:
    rates = summary["throughput"]
    latency = {name: _described(values[name]) for name in ("ttft", "e2el", "itl", "full_response_itl")}
    inverses = {"intvty": "itl", "e2e_norm_intvty": "e2el_per_token", "full_response_intvty": "full_response_itl"}
    seconds = (ok["end"] - ok["end"].min(initial=np.inf)).astype(int)
    per_second = np.bincount(seconds)[:-1].astype(float)  # the last second is not whole
    whole, per_gpu = _by_kind(rates), _by_kind(rates["per_gpu"] or rates)
    lengths = {"input": "input_tokens", "output_actual": "output_tokens", "output_expected": "planned_output_tokens"}
    return {
        "qps": {"window_seconds": 1.0, "samples": len(per_second), **_described(per_second)},
        "latency": latency | {"tpot": latency["itl"]} | {name: _inverted(values[of]) for name, of in inverses.items()},
        "tokens": {name: _described(ok[column]) for name, column in lengths.items()},
        "throughput": {
            **{kind: {"tokens_per_second": rate} for kind, rate in whole.items()},
            "duration_seconds": rates["duration_s"],
            "per_gpu": {f"{kind}_tput_tps": rate for kind, rate in per_gpu.items()},
        },
        "cache": {"theoretical_cache_hit_rate": summary["cache"]["ideal_hit"]},
    }


def _by_kind(rates: TokenRates) -> dict[str, float | None]:
    return {
        "input": rates["input_tokens_per_s"],
        "output": rates["output_tokens_per_s"],
        "total": rates["total_tokens_per_s"],
    }
