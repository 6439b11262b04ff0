"""loadgen stress"""

from loadgen.base.console import Console
from loadgen.cli.options import Parser, build, given
from loadgen.jobs.stress import DEFAULT_ISL, Stress
from loadgen.plan.options import Plan


def main(argv: list[str]) -> int:
    parser = Parser(
        "stress",
        "Raise the load in steps until throughput stops growing, an SLO breaks or errors appear; then back off.",
        "loadgen stress --url http://localhost:8000 --isl 16k --osl 256 --slo 'ttft.p90<5s' --canary",
    )
    parser.add_fields(Stress)
    parser.add_fields(
        Plan,
        serve=None,
        serve_host=None,
        conc="the first step's concurrency (default: 1)",
        rate="raise an arrival rate instead, starting from this many sessions a second",
        duration="how long each step measures (default: 15)",
        warmup="one-token turns that each lane plays first (default: 0)",
        traces="use agent traces: a file, folder, archive or hf:OWNER/NAME",
        isl=f"the prompt length (default: {DEFAULT_ISL}, unless there are --traces)",
    )
    arguments = parser.parse_with_config(argv)
    stress = build(arguments, Stress)
    plan = stress.plan(given(arguments, Plan))
    result = stress.run(plan, Console(), fork=True)
    return 0 if result is None or result["conclusive"] else 1
