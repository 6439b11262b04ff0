"""What `stress` and `search` share: one run at one load, and how it went."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from loadgen.figures.latency import METRICS
from loadgen.figures.units import duration
from loadgen.jobs.sweep import INTERRUPTED
from loadgen.model import Json
from loadgen.run.coordinator import Coordinator

if TYPE_CHECKING:
    from loadgen.figures.run import Run

CLIENT_SHARE = 0.05  # of P90 E2EL
NOT_THE_SERVER = ("client_starved", "client_sockets", *(c for c in INTERRUPTED if c not in ("unhealthy", "preflight")))


@dataclass(frozen=True)
class Step:
    load: float
    run: "Run"

    @property
    def throughput(self) -> float:
        return self.run.summary["throughput"]["output_tokens_per_s"] or 0.0

    @property
    def e2el_s(self) -> float | None:
        value: float | None = self.run.summary["e2el_s"]["p90"]
        return value

    @property
    def inconclusive(self) -> str | None:
        """Why this step says nothing about the server."""
        reasons = dict(self.run.summary["invalid_explanations"])
        if "client_starved" in reasons and not self._client_matters():
            del reasons["client_starved"]
        return next((text for code, text in reasons.items() if code in NOT_THE_SERVER), None)

    def _client_matters(self) -> bool:
        """A few milliseconds spoil a P90 for publishing, but seldom decide whether the server held."""
        client, slo = self.run.summary["client"], self.run.summary["slo"] or {}
        delays = (*client["p90_moved_s"].values(), client["loop_lag_s"]["p90"], client["send_lateness_s"]["p50"])
        delay_s = max(delay or 0 for delay in delays)
        near = any(0 < (each["value_s"] or 0) - each["limit_s"] < delay_s for each in slo.get("objectives", []))
        return near or delay_s > CLIENT_SHARE * (self.e2el_s or 0)

    def fault(self, any_error: bool) -> tuple[str, str] | None:
        """What went wrong on the server's side: a code, and words."""
        summary = self.run.summary
        reasons = {code: text for code, text in summary["invalid_explanations"].items() if code not in NOT_THE_SERVER}
        if "corrupt_output" in reasons:
            return "corrupt_output", reasons["corrupt_output"]
        if summary["errors"] and (reasons or (any_error and summary["requests"]["failed"])):
            first = min(summary["errors"], key=lambda error: error["first_s"])
            return "errors", f"{first['count']} × {first['kind']}: {first['message']}"  # noqa: RUF001
        if reasons:
            return next(iter(reasons.items()))
        broken = [each for each in (summary["slo"] or {}).get("objectives", []) if not each["passed"]]
        if broken:
            return "slo", ", ".join(
                f"{o['name']} is {duration(o['value_s'])}, over {duration(o['limit_s'])}" for o in broken
            )
        return None

    def row(self) -> Json:
        summary = self.run.summary
        latencies = {f"{name}_p90_s": summary[f"{name}_s"]["p90"] for name in METRICS}
        about = {"load": self.load, "folder": self.run.path.name, "output_tokens_per_s": self.throughput}
        return about | latencies | {"failed": summary["requests"]["failed"], "valid": summary["valid"]}


async def take_step(bench: Coordinator, load: float, name: str | None = None, wait_s: float | None = None) -> Step:
    """The load is the rate if the plan has one, else the concurrency."""
    change = {"rate": load} if bench.plan.rate else {"conc": round(load)}
    folder = bench.out / (name or f"{next(iter(change))}_{load:g}")
    step = Step(load, await bench.run(folder, wait_s, **change))
    requests = step.run.summary["requests"]
    bench.console.say(
        f"{folder.name}: {step.throughput:,.0f} tok/s out, P90 TTFT {duration(step.run.summary['ttft_s']['p90'])}, "
        f"P90 E2EL {duration(step.e2el_s)}, {requests['ok']} ok, {requests['failed']} failed"
    )
    return step
