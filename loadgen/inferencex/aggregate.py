"""InferenceX's one-file result of a point, for jobs that do not run its own aggregation script."""

from typing import Any, Literal

import numpy as np

from loadgen import values as v
from loadgen.figures import stats
from loadgen.figures.latency import Latencies, harness_latencies
from loadgen.figures.run import Run
from loadgen.figures.schema import GaugeName, Statistic, Summary, TokenRates
from loadgen.inferencex.job_shape import Environment, job_shape, read_variable
from loadgen.model import Json
from loadgen.rundir.table import Floats, Table
from loadgen.version import __version__

STATISTICS: tuple[Literal[Statistic, "std"], ...] = ("mean", "p50", "p75", "p90", "p95", "std")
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
    optional = {
        "router": read_variable(env, "ROUTER_METADATA", v.json_object, None),
        "kv_p2p_transfer": env.get("KV_P2P_TRANSFER"),
    }
    return {
        **{key: env.get(name, "") for key, name in TEXTS.items()},
        "spec_decoding": env.get("SPEC_DECODING", "none"),
        "scenario_type": "agentic-coding",
        **{name.lower(): read_variable(env, name, v.switch, False) for name in ("DISAGG", "IS_MULTINODE")},
        "kv_offloading": env.get("KV_OFFLOADING", "none"),
        "kv_offload_backend": read_variable(env, "KV_OFFLOAD_BACKEND_METADATA", v.json_object, None),
        "allocated_cpu_dram_gb": read_variable(env, "TOTAL_CPU_DRAM_GB", v.whole(0), 0),
        **job_shape(env).sizes,
        **{key: value for key, value in optional.items() if value},
    }


def aggregate(run: Run, fields: Json, dataset: Json | None) -> Json:
    summary, table = run.summary, run.folder.table
    ok, _ = run.successes()
    values = harness_latencies(ok, summary["latency_from"] == "due")
    kept = table.where(~table.has("phase", "probe") & (table.has("outcome", "ok") | table.has("outcome", "failed")))
    kinds = {kind: count for kind in kept.labels["error"] if kind and (count := int(kept.has("error", kind).sum()))}
    servers = _server_metrics(summary)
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
        result["dataset"] = dataset | {"num_dataset_entries": run.folder.trace_count}
    result |= {
        "request_metrics": _request_metrics(ok, values, summary),
        "server_metrics": servers,
        "kv_cache_pool_tokens": servers["kv_cache"]["gpu_total_tokens"],
        "producer": f"loadgen {__version__}",
        "simulated": summary["simulated"],
        "valid": summary["valid"],
        "invalid_reasons": summary["invalid_reasons"],
        "official": summary["official"],
        "unofficial_reasons": summary["unofficial_reasons"],
    }
    rounded: Json = _rounded(result)
    return rounded


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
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


def _server_metrics(summary: Summary) -> Json:
    """The part that loadgen's vocabulary covers. InferenceX's script adds offload traffic and the server log."""
    totals = summary["engines"]["totals"]
    workers = [worker for worker in summary["engines"]["workers"] if worker["engine"]]

    def hit_rate(hits: float | None) -> float | None:
        return None if hits is None else stats.ratio(hits, totals["prefix_queries"] or 0)

    def peak(name: GaugeName) -> float | None:
        return max((gauge["max"] for worker in workers if (gauge := worker[name])), default=None)

    pool = sum(int(w["capacity_tokens"]) * max(1, len(w["ranks"])) for w in workers if w["capacity_tokens"])
    return {
        "present": bool(workers),
        "adapter": workers[0]["engine"] if workers else "none",
        "cache": {
            "gpu_cache_hit_rate": hit_rate(totals["gpu_hits"]),
            "cpu_cache_hit_rate": hit_rate(totals["offload_hits"]),
            "overall_cache_hit_rate": totals["hit_rate"],
            "prefix_cache_hits": totals["gpu_hits"],
            "prefix_cache_queries": totals["prefix_queries"],
        },
        "kv_cache": {
            "gpu_usage_pct": peak("kv_usage"),
            "cpu_usage_pct": peak("host_kv_usage"),
            "gpu_total_tokens": pool or None,
        },
        "kv_offload": {},
        "tokens": {
            "prompt_total": totals["prompt_tokens"] or summary["tokens"]["input_total"],
            "generation_total": totals["generated_tokens"] or summary["tokens"]["output_total"],
            "requests_completed": summary["requests"]["ok"],
        },
        "sources": [],
    }
