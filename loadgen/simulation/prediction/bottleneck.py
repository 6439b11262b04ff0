"""What keeps a predicted deployment from doing with fewer workers."""

from loadgen.base.units import duration, percent
from loadgen.results.schema import Summary
from loadgen.simulation.prediction.predictor import Played
from loadgen.simulation.prediction.schema import Bottleneck
from loadgen.simulation.prediction.slices import keeps_sessions
from loadgen.simulation.prediction.slo_search import tightest
from loadgen.simulation.server.settings import Settings

STALLED_SHARE = 0.25
PARTS = {
    "frontend": "the frontend",
    "queue": "the wait in the queue",
    "prefill": "prefill",
    "decode_frontend": "the decode worker's frontend",
    "transfer": "the transfer of KV",
    "decode_queue": "the wait for room on a decode worker",
    "first_step": "the decode worker's first step",
}


def bottleneck(played: Played, server: Settings) -> Bottleneck:
    """From a run that strains the SLO."""
    summary, split = played.summary, played.ttft_split_s
    objective, gaps = tightest(summary)["name"], summary["chunk_gap_s"]
    ok = played.run.evidence.ok
    uncached = (ok["input_tokens"] - ok["cached_tokens"]).sum()
    repeated = 1 - (ok["input_tokens"] - ok["reusable_blocks"] * ok["block_size"]).sum() / max(1, uncached)
    ttft_s, e2el_s = summary["ttft_s"]["mean"] or 0, summary["e2el_s"]["mean"] or 0
    if objective.startswith("ttft") or (objective.startswith("e2el") and 2 * ttft_s > e2el_s):
        code = max(split, key=split.__getitem__)
        reason = f"{PARTS[code]} takes {duration(split[code])} of a mean TTFT of {duration(sum(split.values()))}"
    elif objective in ("gap.max", "gap.p99") and not server.prefill_workers:
        code, reason = "prefill", "steps that also prefill make the longest gaps"
    elif (stalled := _stalled_share(summary, server)) > STALLED_SHARE and not server.prefill_workers:
        code, reason = "prefill", f"slow replies spend {percent(stalled)} of their time behind other requests' prefills"
    else:
        code, reason = "decode", f"a decode step takes {duration(gaps['p50'])}"
    if code in ("queue", "prefill") and repeated > 0.5:
        code = "cache" if keeps_sessions(server, played.load.plan) else "routing"
        lost = "went to another worker" if code == "routing" else "had been evicted"
        reason += f", and {percent(repeated)} of the tokens that are prefilled {lost}"
    return {"objective": objective, "code": code, "reason": reason}


def _stalled_share(summary: Summary, server: Settings) -> float:
    """Few steps prefill, so a percentile of the gaps is a plain decode step, and the rest of an ITL is their doing."""
    gaps, tokens_a_step = summary["chunk_gap_s"], server.acceptance[0] if server.acceptance else 1
    pairs = (gaps["p50"], gaps["mean"]), (gaps["p90"], (summary["itl_s"]["p90"] or 0) * tokens_a_step)
    return max((1 - step_s / whole_s for step_s, whole_s in pairs if step_s and whole_s), default=0)
