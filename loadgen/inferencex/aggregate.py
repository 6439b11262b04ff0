"""InferenceX's one-file result of a point, for jobs that do not run its own aggregation script."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from loadgen import values as v
from loadgen.figures import stats
from loadgen.figures.latency import harness_latencies
from loadgen.model import Json
from loadgen.plan import read_option
from loadgen.rundir.table import Floats, Table
from loadgen.version import __version__

if TYPE_CHECKING:
    from loadgen.figures.run import Run

Environment = Mapping[str, str]
STATISTICS = ("mean", "p50", "p75", "p90", "p95", "std")
TEXTS = {
    "hw": "RUNNER_TYPE",
    "image": "IMAGE",
    "recipe_fingerprint": "RECIPE_FINGERPRINT",
    "model": "MODEL",
    "infmax_model_prefix": "MODEL_PREFIX",
    "framework": "FRAMEWORK",
    "precision": "PRECISION",
}


def _read(env: Environment, name: str, reader: v.Reader, default: Any) -> Any:
    return read_option(name, reader, env[name]) if env.get(name, "null") not in ("", "null") else default


def job_shape(env: Environment) -> tuple[Json, int]:
    """The parallel sizes, and the number of GPUs. Expert and decode-context parallelism add none."""

    def sizes(prefix: str, **names: str) -> Json:
        return {key: _read(env, prefix + name, v.whole(0), 1) for key, name in names.items()}

    common = {"pp": "PP_SIZE", "dcp_size": "DCP_SIZE", "pcp_size": "PCP_SIZE"}
    if not _read(env, "IS_MULTINODE", v.switch, False):
        one: Json = sizes("", tp="TP", ep="EP_SIZE", **common) | {"dp_attention": env.get("DP_ATTENTION", "false")}
        return one, one["tp"] * one["pp"] * one["pcp_size"]
    shape: Json = {}
    for role in ("prefill", "decode"):
        prefix = f"{role.upper()}_"
        own = sizes(prefix, ep="EP", **common) | {
            key: _read(env, prefix + key.upper(), v.whole(0), 0) for key in ("num_workers", "tp")
        }
        shape[f"num_{role}_gpu"] = gpus = own["num_workers"] * own["tp"] * own["pp"] * own["pcp_size"]
        own |= {} if gpus or role == "prefill" else {"tp": 0, "ep": 0, **dict.fromkeys(common, 1)}
        own |= {"dp_attention": env.get(prefix + "DP_ATTN", "false")}
        own |= {"hw": env[prefix + "HARDWARE"]} if env.get(prefix + "HARDWARE") else {}
        shape |= {f"{role}_{key}": value for key, value in own.items()}
    attention = any(_read(env, f"{role}_DP_ATTN", v.switch, False) for role in ("PREFILL", "DECODE"))
    both = {"tp": shape["prefill_tp"] + shape["decode_tp"], "ep": max(shape["prefill_ep"], shape["decode_ep"])}
    return shape | both | {"dp_attention": str(attention).lower()}, shape["num_prefill_gpu"] + shape["num_decode_gpu"]


def job_fields(env: Environment) -> Json:
    optional = {
        "router": _read(env, "ROUTER_METADATA", v.json_object, None),
        "kv_p2p_transfer": env.get("KV_P2P_TRANSFER"),
    }
    return {
        **{key: env.get(name, "") for key, name in TEXTS.items()},
        "spec_decoding": env.get("SPEC_DECODING", "none"),
        "scenario_type": "agentic-coding",
        **{name.lower(): _read(env, name, v.switch, False) for name in ("DISAGG", "IS_MULTINODE")},
        "kv_offloading": env.get("KV_OFFLOADING", "none"),
        "kv_offload_backend": _read(env, "KV_OFFLOAD_BACKEND_METADATA", v.json_object, None),
        "allocated_cpu_dram_gb": _read(env, "TOTAL_CPU_DRAM_GB", v.whole(0), 0),
        **job_shape(env)[0],
        **{key: value for key, value in optional.items() if value},
    }


def aggregate(run: "Run", fields: Json, dataset: Json | None) -> Json:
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
        **(
            {"dataset": dataset | {"num_dataset_entries": run.folder.setup.get("traces", {}).get("count")}}
            if dataset
            else {}
        ),
        "request_metrics": _request_metrics(ok, values, summary),
        "server_metrics": servers,
        "kv_cache_pool_tokens": servers["kv_cache"]["gpu_total_tokens"],
        "producer": f"loadgen {__version__}",
        **{key: summary[key] for key in ("simulated", "valid", "invalid_reasons", "official", "unofficial_reasons")},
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
    values = values[values > 0]
    return {name: _described(1 / values)[name] if name == "std" else 1 / x for name, x in _described(values).items()}


def _request_metrics(ok: Table, values: dict[str, Floats], summary: Json) -> Json:
    rates = summary["throughput"]
    latency = {name: _described(values[name]) for name in ("ttft", "e2el", "itl", "full_response_itl")}
    inverses = {"intvty": "itl", "e2e_norm_intvty": "e2el_per_token", "full_response_intvty": "full_response_itl"}
    seconds = (ok["end"] - ok["end"].min(initial=np.inf)).astype(int)
    per_second = np.bincount(seconds)[:-1].astype(float)  # the last second is not whole
    kinds = ("input", "output", "total")
    lengths = {"input": "input_tokens", "output_actual": "output_tokens", "output_expected": "planned_output_tokens"}
    return {
        "qps": {"window_seconds": 1.0, "samples": len(per_second), **_described(per_second)},
        "latency": latency | {"tpot": latency["itl"]} | {name: _inverted(values[of]) for name, of in inverses.items()},
        "tokens": {name: _described(ok[column]) for name, column in lengths.items()},
        "throughput": {
            **{kind: {"tokens_per_second": rates[f"{kind}_tokens_per_s"]} for kind in kinds},
            "duration_seconds": rates["duration_s"],
            "per_gpu": {f"{kind}_tput_tps": (rates["per_gpu"] or rates)[f"{kind}_tokens_per_s"] for kind in kinds},
        },
        "cache": {"theoretical_cache_hit_rate": summary["cache"]["ideal_hit"]},
    }


def _server_metrics(summary: Json) -> Json:
    """The part that loadgen's vocabulary covers. InferenceX's script adds offload traffic and the server log."""
    totals = summary["engines"]["totals"]
    workers = [worker for worker in summary["engines"]["workers"] if worker["engine"]]

    def rate(name: str) -> float | None:
        return None if totals[name] is None else stats.ratio(totals[name], totals["prefix_queries"] or 0)

    def peak(name: str) -> float | None:
        return max((worker[name]["max"] for worker in workers if worker[name]), default=None)

    pool = sum(int(w["capacity_tokens"]) * max(1, len(w["ranks"])) for w in workers if w["capacity_tokens"])
    return {
        "present": bool(workers),
        "adapter": workers[0]["engine"] if workers else "none",
        "cache": {
            "gpu_cache_hit_rate": rate("gpu_hits"),
            "cpu_cache_hit_rate": rate("offload_hits"),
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
