"""Why one run is slower than another: the causes whose cost differs, and the evidence."""

from collections.abc import Callable, Iterator
from typing import Literal, get_args

from loadgen.base.units import duration, number, percent
from loadgen.engines.identity import SettingValue
from loadgen.results.comparison.schema import ChangedSetting, ComparisonPoint, EvidenceRow, Explanation
from loadgen.results.diagnosis.limited_by import cause_of, part_s, queue_code, recomputed
from loadgen.results.diagnosis.schema import Cause, LimitCode, TtftPart
from loadgen.results.evidence import NOTICEABLE_LOSS
from loadgen.results.figures.schema import GaugeName
from loadgen.results.schema import Summary

LEAST_GROWTH = 1.15  # of a stage's own time
LEAST_OF_CHANGE = 0.15  # of the change in mean TTFT
STEPS_A_STAGE = 2
LEAST_SLOWER_TOKENS = 1.05
SAME_BATCH = 1.25
LOWER_ACCEPTANCE = 0.97
FAULTS: tuple[LimitCode, ...] = ("client", "worker", "errors")
CACHE_LOSSES: dict[LimitCode, str] = {
    "eviction": "eviction",
    "routing": "routing",
    "no_prefix_cache": "the lack of a prefix cache",
}
STAGES: dict[TtftPart, tuple[LimitCode, str]] = {
    "backlog": ("backlog", "the cap on sessions in flight"),
    "outside": ("network", "the network or router"),
    "router": ("router", "the router's queue"),
    "frontend": ("frontend", "the frontend"),
    "queue": ("queueing", "queueing"),
    "decode_frontend": ("frontend", "the decode worker's frontend"),
    "transfer": ("transfer", "KV transfer"),
    "decode_queue": ("decode_queue", "a decode worker with no room"),
    "first_step": ("first_step", "the decode worker's first step"),
    "unplaced": ("unknown", "time that cannot be placed"),
}
CHANCE_SETTINGS = ("seed", "port", "_id", "host", "_ip", "addr", "time", "throughput", "hash")
"""Endings of the names of settings that differ between any two starts of one engine."""


def explain(a: Summary, b: Summary, point: ComparisonPoint) -> Explanation:
    """A cause is looked for only behind a figure that differs by more than noise."""
    verdict, causes = point["verdict"], list[Cause]()
    sentence = "nothing differs by more than noise" if verdict == "within noise" else "too little was measured to tell"
    if verdict in ("worse", "better"):
        moved = {row["metric"] for row in point["rows"] if row["verdict"] == verdict}
        slow, fast = (b, a) if verdict == "worse" else (a, b)
        causes = _causes(slow, fast, moved)
        sentence = _sentence("B" if slow is b else "A", causes, slow, fast)
    return {
        "sentence": sentence,
        "causes": causes,
        "evidence": list(_evidence(a, b)),
        "settings": changed_settings(a, b),
    }


def _sentence(side: str, causes: list[Cause], slow: Summary, fast: Summary) -> str:
    if causes:
        return f"{side} is worse because of {', and '.join(cause['reason'] for cause in causes)}"
    if slow["ttft_split_s"] and fast["ttft_split_s"]:
        return f"{side} is worse, but no one stage explains it"
    return f"{side} is worse, and the engines' metrics do not say why"


def _causes(slow: Summary, fast: Summary, moved: set[str]) -> list[Cause]:
    """A faulty worker or client moves every stage, so it stands alone."""
    if faults := [cause for code, cause in _faults(slow).items() if code not in _faults(fast)]:
        return faults
    causes = list(_cache_losses(slow, fast))
    if "ttft" in moved and slow["ttft_split_s"] and fast["ttft_split_s"]:
        causes += _stages(slow, fast, cache_lost=bool(causes))
    if "itl" in moved:
        causes += _decode(slow, fast, prefill_grew=any(each["code"] in (*CACHE_LOSSES, "prefill") for each in causes))
    return sorted(causes, key=lambda cause: (cause["code"] not in CACHE_LOSSES, -(cause["cost_s"] or 0)))


def _faults(summary: Summary) -> dict[LimitCode, Cause]:
    limit = summary["limited_by"]
    faults: dict[LimitCode, Cause] = {}
    for each in (limit, *limit["others"]):
        if each["code"] in FAULTS:
            faults.setdefault(each["code"], _cause(summary, each["code"], each["reason"], each["cost_s"]))
    return faults


def _cause(summary: Summary, code: LimitCode, reason: str, cost_s: float | None) -> Cause:
    """With the run's own remedy if it has one, since that was chosen with the server's command at hand."""
    limit = summary["limited_by"]
    own = next((each for each in (limit, *limit["others"]) if each["code"] == code), None)
    own = own or cause_of(summary, code, reason)
    return {"code": code, "reason": reason, "cost_s": cost_s, "remedy": own["remedy"], "ab_command": own["ab_command"]}


def _cache_losses(slow: Summary, fast: Summary) -> Iterator[Cause]:
    before = recomputed(fast)
    for code, share in recomputed(slow).items():
        if share - before.get(code, 0) > NOTICEABLE_LOSS:
            hits = " against ".join(percent(side["cache"]["actual_hit"]) for side in (slow, fast))
            cost_s = max(0, part_s(slow, "prefill") - part_s(fast, "prefill"))
            yield _cause(slow, code, f"{CACHE_LOSSES[code]} (a cache hit of {hits})", cost_s or None)


def _stages(slow: Summary, fast: Summary, cache_lost: bool) -> Iterator[Cause]:
    """A lost cache explains a longer prefill. A longer step explains as much again in the queue and in prefill."""
    least_s = LEAST_OF_CHANGE * abs((slow["ttft_s"]["mean"] or 0) - (fast["ttft_s"]["mean"] or 0))
    longer_step_s = _step_s(slow) - _step_s(fast)
    stages = dict(STAGES)
    if not cache_lost:
        stages["prefill"] = "prefill", "prefill"
        if queue_code(slow) == "kv_full":
            stages["queue"] = "kv_full", "a full KV cache"
    for part, (code, name) in stages.items():
        slow_s, fast_s = part_s(slow, part), part_s(fast, part)
        explained_s = STEPS_A_STAGE * longer_step_s if part in ("queue", "prefill", "first_step") else 0
        if slow_s > LEAST_GROWTH * fast_s and slow_s - fast_s > max(least_s, explained_s):
            evidence = f"{duration(slow_s)} of TTFT against {duration(fast_s)}"
            if part == "prefill" and slow["prefill_tokens_per_s"] and fast["prefill_tokens_per_s"]:
                rates = " against ".join(number(side["prefill_tokens_per_s"]) for side in (slow, fast))
                evidence += f", at {rates} uncached tok/s"
            yield _cause(slow, code, f"{name} ({evidence})", slow_s - fast_s)


def _step_s(summary: Summary) -> float:
    return (summary["itl_s"]["p50"] or 0) * (summary["acceptance"]["measured"] or 1)


def _decode(slow: Summary, fast: Summary, prefill_grew: bool) -> Iterator[Cause]:
    """Prefill stalls the replies beside it. That moves their mean gap, but not the usual one."""
    slow_s, fast_s = slow["itl_s"]["mean"] or 0, fast["itl_s"]["mean"] or 0
    if slow_s < LEAST_SLOWER_TOKENS * fast_s:  # a few replies moved the P90, and decode as a whole did not
        return
    evidence = f"{duration(slow_s)} a token against {duration(fast_s)}"
    slow_length, fast_length = (side["acceptance"]["measured"] or 1 for side in (slow, fast))
    slow_batch, fast_batch = (_gauge(side, "running") or 1 for side in (slow, fast))
    slow_gap_s, fast_gap_s = (side["chunk_gap_s"]["p50"] or 0 for side in (slow, fast))
    if slow_length < LOWER_ACCEPTANCE * fast_length:
        evidence += f", with an AL of {slow_length:.2f} against {fast_length:.2f}"
    elif prefill_grew and not (slow_gap_s > SAME_BATCH * fast_gap_s and slow_batch < SAME_BATCH * fast_batch):
        return
    elif slow_batch >= SAME_BATCH * fast_batch:
        evidence += f", in batches of {slow_batch:.1f} against {fast_batch:.1f}"
    cost_s = (slow_s - fast_s) * (slow["tokens"]["output"]["mean"] or 0)
    yield _cause(slow, "decode", f"decode ({evidence})", cost_s)


def _gauge(summary: Summary, name: GaugeName) -> float | None:
    means = [gauge["mean"] for worker in summary["engines"]["workers"] if (gauge := worker.get(name))]
    return sum(means) if means else None


def _evidence(a: Summary, b: Summary) -> Iterator[EvidenceRow]:
    def row(name: str, unit: Literal["s", "share", "number"], read: Callable[[Summary], float | None]) -> EvidenceRow:
        return {"name": name, "unit": unit, "a": read(a), "b": read(b)}

    rows = [row("Mean TTFT", "s", lambda side: side["ttft_s"]["mean"])]
    for part in get_args(TtftPart):
        of_a, of_b = ((side["ttft_split_s"] or {}).get(part) for side in (a, b))
        rows.append({"name": f"- {part}", "unit": "s", "a": of_a, "b": of_b})
    rows += [
        row("Prefill, uncached tok/s", "number", lambda side: side["prefill_tokens_per_s"]),
        row("Cache hit", "share", lambda side: side["cache"]["actual_hit"]),
        row("Requests waiting", "number", lambda side: _gauge(side, "waiting")),
        row("Requests running", "number", lambda side: _gauge(side, "running")),
        row("Preemptions", "number", lambda side: side["engines"]["totals"].get("preemptions")),
        row("Failed requests", "number", lambda side: side["requests"]["failed"]),
        row("Acceptance length", "number", lambda side: side["acceptance"]["measured"]),
    ]
    return (each for each in rows if each["a"] or each["b"])


def changed_settings(a: Summary, b: Summary) -> list[ChangedSetting]:
    """A setting that one side does not state is unknown there, unless both sides state much the same ones."""
    of_a, of_b = _settings(a), _settings(b)
    names = of_a.keys() & of_b.keys()
    if len(names) > len(of_a.keys() ^ of_b.keys()):
        names = of_a.keys() | of_b.keys()
    return [
        {"name": name, "a": of_a.get(name), "b": of_b.get(name)}
        for name in sorted(names, key=lambda name: (name.count("."), name))
        if of_a.get(name) != of_b.get(name) and not name.endswith(CHANCE_SETTINGS)
    ]


def _settings(summary: Summary) -> dict[str, SettingValue]:
    """Those of the first engine of each role."""
    found: dict[str, SettingValue | None] = {"engines": len(summary["servers"]) or None}
    for server in reversed(summary["servers"]):
        own = {
            "engine": server["engine"],
            "version": server["version"],
            "GPU KV tokens": server["gpu_kv_tokens"],
            "host KV tokens": server["host_kv_tokens"],
            **server["settings"],
        }
        prefix = f"{server['role']}: " if server["role"] else ""
        found |= {prefix + name: value for name, value in own.items()}
    return {name: value for name, value in found.items() if value is not None}
