"""Whether one worker holds back its peers: dead, slow or overloaded."""

import numpy as np

from loadgen.base.units import duration
from loadgen.results.diagnosis.schema import Cause
from loadgen.results.figures.schema import WorkerFigures
from loadgen.results.schema import RunFigures

DEAD_FOR_S = 2.0
SLOWER, BUSIER = 1.5, 1.75  # times the others
LEAST_REQUESTS = 5


def dead_worker(figures: RunFigures) -> Cause | None:
    """One that restarted or stopped answering while requests failed, or one that was silent from then to the end."""
    workers = [worker for worker in figures["engines"]["workers"] if worker["role"] != "frontend"]
    troubles = {worker["url"]: _death(worker, figures) for worker in workers}
    dead = {url: words for url, words in troubles.items() if words}
    if not dead or len(dead) == len(workers):  # all at once is the server, or the network to it
        return None
    reason = "a dead worker: " + "; ".join(f"{url} {words}" for url, words in dead.items())
    return {"code": "worker", "reason": reason, "cost_s": None, "remedy": "read that worker's log"}


def _death(worker: WorkerFigures, figures: RunFigures) -> str | None:
    failed = figures["requests"]["failed"] > 0
    if worker["restarts"]:
        return f"restarted {worker['restarts']} time(s)"
    if not worker["gaps"] or not (worker["samples"] or failed):  # it may only lack a metrics page
        return None
    gap = max(worker["gaps"], key=lambda each: each["to_s"] - each["from_s"])
    long, to_the_end = gap["to_s"] - gap["from_s"] >= DEAD_FOR_S, gap["to_s"] >= figures["measured_s"]
    if (long and (failed or to_the_end)) or (failed and to_the_end):  # its failures may have ended the run at once
        return f"did not answer from {max(0, gap['from_s']):.0f} s to {gap['to_s']:.0f} s ({gap['cause']})"
    return None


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
    """A prefill worker is judged by its TTFT. Any other by its step, which the luck of long prompts moves less."""
    by_ttft = worker["role"] == "prefill"
    own_s, *others_s = (each["ttft_s"] if by_ttft else each["step_s"] for each in (worker, *peers))
    if own_s is None or None in others_s:
        return None
    usual_s = float(np.median([each for each in others_s if each is not None]))
    if own_s < SLOWER * usual_s:
        return None
    requests, others = worker.get("requests") or 0, [peer.get("requests") or 0 for peer in peers]
    steps = 1 if by_ttft else output_tokens / (worker.get("acceptance_length") or 1)
    cost_s = (own_s - usual_s) * steps * requests / (requests + sum(others))
    evidence = (
        f"{worker['url']} takes {duration(own_s)} a {'prompt' if by_ttft else 'step'}, the others {duration(usual_s)}"
    )
    if (load := requests / np.mean(others)) >= BUSIER:
        reason = f"an overloaded worker: {evidence}, with {load:.1f} times their requests"
        return {
            "code": "worker",
            "reason": reason,
            "cost_s": cost_s,
            "remedy": "let the router weigh the workers' load",
        }
    remedy = "compare its flags, its GPU's clocks and its host's load with the others'"
    return {"code": "worker", "reason": f"a slow worker: {evidence}", "cost_s": cost_s, "remedy": remedy}
