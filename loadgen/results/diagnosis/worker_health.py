"""Whether one worker holds back its peers: dead, slow or overloaded."""

import numpy as np

from loadgen.base.units import duration
from loadgen.results.diagnosis.schema import Cause, Outage
from loadgen.results.figures.schema import WorkerFigures
from loadgen.results.schema import RunFigures

SLOWER = 1.5  # times the others
BUSIER, MORE_PREFILL = 1.75, 1.25  # times the others' requests, and their uncached prompt tokens
LEAST_REQUESTS = 5
MOST_NAMED = 3


def dead_worker(figures: RunFigures) -> Cause | None:
    """If all fell silent and none came back as a new process, it was the server as a whole, or the network to it."""
    outages = figures["outages"]
    workers = [worker for worker in figures["engines"]["workers"] if worker["role"] != "frontend"]
    dead = {outage["url"] for outage in outages if outage["role"] != "frontend"}
    if not any(outage["restarted"] for outage in outages) and len(dead) in (0, len(workers)):
        return None
    reason = "a dead worker: " + "; ".join(map(outage_words, outages[:MOST_NAMED]))
    if len(outages) > MOST_NAMED:
        reason += f"; and {len(outages) - MOST_NAMED} more"
    return _cause(reason, None, "read that worker's log, and send what it was serving again with `loadgen resend`")


def outage_words(outage: Outage) -> str:
    words = [f"{outage['url']} went down at {outage['at_s']:.1f} s"]
    if outage["back_s"] is not None:
        words.append(f"{'had restarted' if outage['restarted'] else 'answered again'} at {outage['back_s']:.1f} s")
    words.append(f"{outage['lost_requests']:,} request(s) were lost")
    if outage["prefilled_again_tokens"] is not None:
        words.append(f"{outage['prefilled_again_tokens']:,} tokens were prefilled again")
    recovery_s = outage["recovery_s"]
    latency = "was not seen to come back" if recovery_s is None else f"was back after {duration(recovery_s)}"
    return f"{', '.join(words)}, and latency {latency}"


def lagging_worker(figures: RunFigures) -> Cause | None:
    """The one that costs the mean request most, against the others of its role."""
    workers = [w for w in figures["engines"]["workers"] if (w.get("requests") or 0) >= LEAST_REQUESTS]
    workers = [worker for worker in workers if worker["role"] != "frontend"]
    causes = []
    for worker in workers:
        peers = [other for other in workers if other is not worker and other["role"] == worker["role"]]
        if peers and (cause := _against(worker, peers, figures["tokens"]["output"]["mean"] or 1)):
            causes.append(cause)
    return max(causes, key=lambda cause: cause["cost_s"] or 0, default=None)


def _against(worker: WorkerFigures, peers: list[WorkerFigures], output_tokens: float) -> Cause | None:
    """A prefill worker is judged by its prompts. Any other by its step, which the luck of long prompts moves less."""
    prefills = worker["role"] == "prefill"
    own_s, *others_s = (each["prompt_s"] if prefills else each["step_s"] for each in (worker, *peers))
    if own_s is None or None in others_s:
        return None
    usual_s = float(np.median([each for each in others_s if each is not None]))
    if own_s < SLOWER * usual_s:
        return None
    requests, others = worker.get("requests") or 0, [peer.get("requests") or 0 for peer in peers]
    steps = 1 if prefills else output_tokens / (worker.get("acceptance_length") or 1)
    cost_s = (own_s - usual_s) * steps * requests / (requests + sum(others))
    unit = "prompt" if prefills else "step"
    evidence = f"{worker['url']} takes {duration(own_s)} a {unit}, the others {duration(usual_s)}"
    if (load := _more_load(worker, peers, own_s)) is not None:
        return _cause(
            f"an overloaded worker: {evidence}, with {load}", cost_s, "let the router weigh the workers' load"
        )
    remedy = "compare its flags, its GPU's clocks and its host's load with the others'"
    return _cause(f"a slow worker: {evidence}", cost_s, remedy)


def _more_load(worker: WorkerFigures, peers: list[WorkerFigures], own_s: float) -> str | None:
    """The load that would make any of its peers take as long, if it has such a load."""
    if (times := (worker.get("requests") or 0) / np.mean([peer.get("requests") or 0 for peer in peers])) >= BUSIER:
        return f"{times:.1f} times their requests"
    if worker["role"] == "prefill":
        own, *others = (
            (each.get("prompt_tokens") or 0) * (1 - (each.get("hit_rate") or 0)) for each in (worker, *peers)
        )
        times = own / max(1.0, float(np.mean(others)))
        return f"{times:.1f} times their uncached tokens" if times >= MORE_PREFILL else None
    batch = worker["step_batch"] or 1
    if own_s < SLOWER * np.median([_step_at(peer, batch) for peer in peers]):
        return f"batches of {batch:.1f} against {np.median([peer['step_batch'] or 1 for peer in peers]):.1f}"
    return None


def _step_at(worker: WorkerFigures, batch: float) -> float:
    """A step grows with its batch, at most in proportion."""
    step_s, own_batch = worker["step_s"] or 0, worker["step_batch"] or 1
    slope_s = step_s / own_batch if worker["step_slope_s"] is None else min(step_s / own_batch, worker["step_slope_s"])
    return step_s + slope_s * max(0, batch - own_batch)


def _cause(reason: str, cost_s: float | None, remedy: str) -> Cause:
    return {"code": "worker", "reason": reason, "cost_s": cost_s, "remedy": remedy, "ab_command": None}
