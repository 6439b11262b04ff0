"""loadgen stress"""

from loadgen.cli.options import Parser, build, given
from loadgen.cli.steps import run_steps
from loadgen.jobs.stress import Stress
from loadgen.model import Json
from loadgen.plan import Plan, make_plan

DEFAULTS: Json = {"conc": 1, "duration": 15, "grace": 30, "warmup": 0}
DEFAULT_ISL = 1024


def main(argv: list[str]) -> int:
    parser = Parser(
        "stress",
        "Raise the load in steps until throughput stops growing, an SLO breaks or errors appear; then back off.",
        "loadgen stress --url http://localhost:8000 --isl 16k --osl 256 --slo 'ttft.p90<5s' --canary",
    )
    parser.add_fields(Stress)
    parser.add_fields(
        Plan,
        conc="the first step's concurrency (default: 1)",
        rate="raise an arrival rate instead, starting from this many sessions a second",
        duration="how long each step measures (default: 15)",
        warmup="one-token turns that each lane plays first (default: 0)",
        traces="use agent traces: a file, folder, archive or hf:OWNER/NAME",
        isl=f"the prompt length (default: {DEFAULT_ISL}, unless there are --traces)",
    )
    arguments = parser.parse_args(argv)
    stress, options = build(arguments, Stress), given(arguments, Plan)
    shape = {} if "traces" in options else {"isl": DEFAULT_ISL}
    cap = {"conc": stress.max_conc} if "rate" in options else {}
    plan = make_plan(**DEFAULTS | shape | cap | options)
    if plan.conc > stress.max_conc:
        parser.error("--conc is above --max-conc")
    return run_steps(plan, stress, "stress", _findings)


def _findings(result: Json) -> list[str]:
    unit = result["unit"]
    if result["breaking_point"] is None:
        held = f"; it held {result['highest_held']:g} {unit}" if result["highest_held"] else ""
        return [f"no breaking point was found: {result['ended_by']['reason']}{held}"]
    after = f"yes, {result['recovered_after_s'] or 0:.1f} s after backing off"
    return [
        f"knee: {result['knee']:g} {unit}" if result["knee"] else "knee: none; the first step already failed",
        f"breaking point: {result['breaking_point']:g} {unit}",
        f"failed first: {result['failed_first']['code']} ({result['failed_first']['reason']})",
        f"recovered: {({True: after, False: 'no, not within --recovery', None: 'not known'})[result['recovered']]}",
    ]
