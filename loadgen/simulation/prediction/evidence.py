"""What a measured run tells the server model: the server's sizes, and requests to fit its speed to."""

from dataclasses import dataclass, replace

import numpy as np

from loadgen.base.errors import InputError
from loadgen.load.schedule.lanes import SessionOrder
from loadgen.results.diagnosis.schema import TtftPart
from loadgen.results.folder.table import Floats, Mask, Table
from loadgen.results.run import Run
from loadgen.results.schema import Summary
from loadgen.simulation.server.settings import Settings

WHAT_IFS = (
    *("cache_tokens", "host_tokens", "host_rate", "max_batch", "chunk_tokens", "long_prefill_tokens"),
    *("workers", "prefill_workers", "transfer_rate", "router", "acceptance"),
)
"""The fields of `Settings` that a prediction may change."""
MOST_MEASURED, MOST_WARM_UP = 400, 100  # requests of a run that are fitted to, unless it has more lanes
LEAST_REQUESTS = 10
USUAL_CHUNK_TOKENS, ENDLESS_TOKENS = 8192, 10**12
CHUNK_SETTINGS = ("scheduler.max_num_batched_tokens", "chunked_prefill_size")
LONG_PREFILL_SETTINGS = ("scheduler.long_prefill_token_threshold",)
BATCH_SETTINGS = ("scheduler.max_num_seqs", "max_running_requests")
BEFORE_THE_SCHEDULER: tuple[TtftPart, ...] = ("outside", "router", "frontend")  # The model's frontend is all of these.


@dataclass(frozen=True)
class Stretch:
    """Requests that one server got in a row, by rising time. Those with a NaN latency only add load."""

    settings: Settings
    sent_s: Floats
    prompt_tokens: Floats
    cached_tokens: Floats
    output_tokens: Floats
    streams: list[str]
    ttft_s: Floats
    decode_s: Floats  # from the first token to the last
    frontend_s: float | None = None  # the mean time before the scheduler, by the engines' histograms
    transfer_s: float | None = None  # and under disaggregation, the mean time of a transfer


def server_of(run: Run) -> Settings:
    """All but its speed. Each data-parallel rank is a worker."""
    summary = run.summary
    engines = [server for server in summary["servers"] if server["role"] != "frontend"]
    settings = Settings(
        model=summary["model"] or Settings.model,
        cache_tokens=ENDLESS_TOKENS,
        chunk_tokens=USUAL_CHUNK_TOKENS,
        workers=max(1, sum(server["ranks"] or 1 for server in engines)),
        router="round_robin" if summary["cache"]["scattered"] else "consistent_hash",
    )
    if (length := summary["acceptance"]["measured"]) and length > 1:
        settings = replace(settings, k=int(length), acceptance=(length,))
    if not engines:
        return settings
    prefill = [server for server in engines if server["role"] == "prefill"]
    if prefill and len(prefill) < len(engines):
        settings = replace(settings, prefill_workers=sum(server["ranks"] or 1 for server in prefill))
    first = (prefill or engines)[0]

    def stated(names: tuple[str, ...], usual: int) -> int:
        values = (first["settings"].get(name) for name in names)
        return next((value for value in values if isinstance(value, int) and value > 0), usual)

    return replace(
        settings,
        cache_tokens=first["gpu_kv_tokens"] or ENDLESS_TOKENS,
        host_tokens=first["host_kv_tokens"] or 0,
        chunk_tokens=stated(CHUNK_SETTINGS, USUAL_CHUNK_TOKENS),
        long_prefill_tokens=stated(LONG_PREFILL_SETTINGS, 0),
        max_batch=stated(BATCH_SETTINGS, Settings.max_batch),
    )


def stretches_of(run: Run) -> list[Stretch]:
    """The warm-up, whose long misses show prefill, and the start of the measurement."""
    if len(run.evidence.ok) < LEAST_REQUESTS:
        raise InputError(f"{run.path}: has {len(run.evidence.ok)} measured replies, and a fit needs {LEAST_REQUESTS}")
    ok, imported = run.evidence.ok, run.folder.setup.imported
    if imported and np.isnan(ok["cached_tokens"]).all() and not ok["total_blocks"].any():
        raise InputError(
            f"{imported.folder}: its records show no cache hits; give the traces that it played as --traces"
        )
    table, conc, settings = run.folder.table, run.plan["conc"], server_of(run)
    stated = not run.summary["cache"]["usage_counts_transfers"]
    served = table.has("outcome", "ok") | table.has("outcome", "cancelled")
    warm_up = _stretch(table, served & table.has("phase", "warmup"), max(MOST_WARM_UP, conc), settings, stated)
    measured = _stretch(table, served & table.has("phase", "profile"), max(MOST_MEASURED, 3 * conc), settings, stated)
    measured = replace(measured, frontend_s=mean_frontend_s(run.summary))
    if settings.prefill_workers and (split := run.summary["ttft_split_s"]):
        measured = replace(measured, transfer_s=split["transfer"])
    return [warm_up, measured] if len(warm_up.sent_s) else [measured]


def mean_frontend_s(summary: Summary) -> float | None:
    split = summary["ttft_split_s"]
    if not split or split["frontend"] is None:
        return None
    return sum(split[part] or 0 for part in (*BEFORE_THE_SCHEDULER, "decode_frontend"))


def _stretch(table: Table, chosen: Mask, most: int, settings: Settings, hits_stated: bool) -> Stretch:
    rows = np.flatnonzero(chosen)
    rows = rows[table["sent"][rows].argsort()]
    until_s = table["sent"][rows[most]] if len(rows) > most else np.inf  # from then on, some of the load is left out
    part = table.where(rows[:most])
    ok = part.has("outcome", "ok")
    prompt = np.nan_to_num(np.where(np.isnan(part["input_tokens"]), part["planned_input_tokens"], part["input_tokens"]))
    ideal = part["reusable_blocks"] * part["block_size"]
    cached = np.where(np.isnan(part["cached_tokens"]) | (not hits_stated), ideal, part["cached_tokens"])
    output = np.where(np.isnan(part["output_tokens"]), part["planned_output_tokens"], part["output_tokens"])
    return Stretch(
        settings,
        part["sent"] - part["sent"].min(initial=np.inf),
        prompt,
        np.minimum(cached, prompt),
        np.fmax(1, output),
        [f"{session}-{stream}" for session, stream in zip(part.texts("session"), part.texts("stream"), strict=True)],
        np.where(ok & (part["first_token"] < until_s), part["first_token"] - part["sent"], np.nan),
        np.where(ok & (part["last_token"] < until_s), part["last_token"] - part["first_token"], np.nan),
    )


def session_order(run: Run, corpus_size: int) -> SessionOrder:
    """The numbers are moved up by whole passes over the corpus, out of the cursor's way."""
    table = run.folder.table
    part = table.where(~table.has("phase", "probe") & ~table.has("outcome", "unsent") & (table["generation"] > 0))
    seats = zip(part["lane"].tolist(), part["generation"].tolist(), part.texts("session"), strict=True)
    return {(int(lane), int(generation)): int(name[1:]) + corpus_size * 10**9 for lane, generation, name in seats}
