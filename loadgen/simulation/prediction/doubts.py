"""What a prediction does not know, in words."""

from collections.abc import Collection, Iterator

import numpy as np

from loadgen.plan.options import Plan
from loadgen.results.run import Run
from loadgen.simulation.prediction.evidence import ENDLESS_TOKENS, mean_frontend_s, server_of
from loadgen.simulation.prediction.fit import Fit
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus

HYBRID_SETTINGS = ("cache.sliding_window", "cache.mamba_block_size")
LARGE_ERROR = 0.25


def of_run(run: Run) -> Iterator[str]:
    """Where this run's server is not what the model is, or is not known."""
    summary, settings = run.summary, server_of(run)
    engines = [server for server in summary["servers"] if server["role"] != "frontend"]
    if summary["cache"]["usage_counts_transfers"] and not settings.prefill_workers:
        yield "the server is disaggregated, but its workers' roles are unknown, so each is taken to prefill and decode"
    elif settings.prefill_workers:
        yield "a disaggregated server states no request's hit, so the fit takes every possible hit as made"
    if not run.valid:
        yield f"{run.path} is invalid ({', '.join(summary['invalid_reasons'])}), so the fit may be wrong too"
    if summary["simulated"]:
        yield f"{run.path} is simulated, so the predictions are of the simulator"
    if settings.cache_tokens == ENDLESS_TOKENS:
        yield "the server did not state its KV capacity, so the cache never fills unless --cache-tokens is given"
    if any(server["prefix_caching"] is False for server in engines):
        yield "the server has no prefix cache, and the model always has one"
    if any(server["settings"].get(name) for server in engines for name in HYBRID_SETTINGS):
        yield "the server's cache has sliding-window or state layers, and the model has only full attention"
    if len({(server["gpu_kv_tokens"], server["model"]) for server in engines}) > 1:
        yield "the workers differ, and the model's are all like the first"
    if settings.workers > 1:
        yield f"records name no worker, so the fit shares requests among {settings.workers} by {settings.router}"
    if mean_frontend_s(summary) is None:
        yield "the engines do not split TTFT, so only the sizes of prompts tell the frontend from prefill"
    if np.isnan(run.evidence.ok["cached_tokens"]).all():
        yield "replies did not state their cached tokens, so the fit takes every possible hit as made"


def of_fit(fitted: Fit, own_errors: dict[str, dict[str, float | None]]) -> Iterator[str]:
    if unseen := [each["name"] for each in fitted.parameters() if not each["evidence"]]:
        yield f"the runs give no evidence for {', '.join(unseen)}: each is too small to see, or looks like another"
    if not fitted.threads_known:
        yield "prompts seldom met in the frontend, so it is taken to have one thread; a run at a higher load would tell"
    for path, by_metric in own_errors.items():
        if wrong := [name.upper() for name, error in by_metric.items() if abs(error or 0) > LARGE_ERROR]:
            yield f"the model misses P90 {' and '.join(wrong)} of {path} itself by over {LARGE_ERROR:.0%}"


def of_what_ifs(measured: Settings, asked: Settings, stated: Collection[str]) -> Iterator[str]:
    """`stated` names the settings that the user gave or that the fit found."""
    if asked.host_tokens and "host_rate" not in stated:
        yield f"the host tier's speed is not fitted, and is taken as {asked.host_rate:,} tokens/s; see --host-rate"
    if asked.prefill_workers and "transfer_rate" not in stated:
        rate = f"{asked.transfer_rate:,.0f} tokens/s"
        yield f"no run was disaggregated, so KV is taken to move at {rate}; see --transfer-rate"
    if asked.acceptance and not measured.acceptance:
        yield "the runs did not speculate, so what drafting adds to a step is left out"


def of_sizing(plan: Plan, corpus: Corpus, gpus_known: bool) -> Iterator[str]:
    if not gpus_known:
        yield "the run does not say how many GPUs it had, so a worker is taken to have one; see --gpus"
    if plan.speedup != 1 and corpus.format != "fixed":
        yield f"the agents' waits are divided by {plan.speedup:g}; --speedup 1 sizes for agents at their recorded pace"


def of_workload(corpus: Corpus, measured: Run, predicted: list[Run]) -> Iterator[str]:
    traces = measured.folder.setup.traces
    if corpus.format != "fixed" and traces and traces.digest not in (None, corpus.digest):
        yield f"these traces are not those that {measured.path} played"
    for run in predicted:
        if not run.valid:
            yield f"{run.path} would be invalid ({', '.join(run.summary['invalid_reasons'])})"
