"""The slowest requests, so that a bad percentile can be followed to them."""

from typing import NamedTuple

import numpy as np

from loadgen.engines.discovery import Worker
from loadgen.results.diagnosis.schema import SlowRequest
from loadgen.results.figures.latency import METRICS, Latencies
from loadgen.results.figures.schema import EngineFigures
from loadgen.results.folder.table import Table

SHOWN = 10


class Requests(NamedTuple):
    """The successful requests, with what the figures have found out about each."""

    ok: Table
    latencies: Latencies
    miss_causes: list[str | None]
    workers: list[str | None]

    def describe(self, row: int) -> SlowRequest:
        ok = self.ok

        def text(name: str) -> str:
            return ok.labels[name][int(ok[name][row])]

        def count(name: str) -> int | None:
            return None if np.isnan(ok[name][row]) else int(ok[name][row])

        def seconds(metric: str) -> float | None:
            return None if np.isnan(value := self.latencies[metric][row]) else float(value)

        return {
            "request_id": text("request_id"),
            "traceparent": text("traceparent") or None,
            "session": text("session"),
            "trace": text("trace"),
            "stream": text("stream"),
            "turn": int(ok["turn"][row]),
            "sent_s": float(ok["sent"][row]),
            "ttft_s": seconds("ttft"),
            "itl_s": seconds("itl"),
            "e2el_s": seconds("e2el"),
            "input_tokens": count("input_tokens"),
            "cached_tokens": count("cached_tokens"),
            "output_tokens": count("output_tokens"),
            "miss_cause": self.miss_causes[row],
            "worker": self.workers[row],
        }

    def slowest(self) -> dict[str, list[SlowRequest]]:
        result = {}
        for metric in METRICS:
            values = self.latencies[metric]
            rows = np.argsort(-values, kind="stable")[:SHOWN]
            result[metric] = [self.describe(row) for row in rows[~np.isnan(values[rows])].tolist()]
        return result


def workers_of(ok: Table, engines: EngineFigures, affinity: tuple[str, ...]) -> list[str | None]:
    """Routers do not say where they sent a request, so it is known only where one worker served them all."""
    workers = [worker for worker in engines["workers"] if worker["role"] != "frontend"]
    unscraped = any(check["verdict"] == "fewer" for check in engines["cross_check"].values())
    if len(workers) != 1 or unscraped or workers[0]["engine"] in (None, "dynamo") or workers[0]["mixed_processes"]:
        return [None] * len(ok)
    name, ranks = Worker(workers[0]["url"]).base, workers[0]["rank_count"]
    if ranks > 1 and "rank" in affinity and not np.isnan(ok["lane"]).any():
        return [f"{name} rank {lane % ranks:.0f}" for lane in ok["lane"].tolist()]
    return [name] * len(ok)
