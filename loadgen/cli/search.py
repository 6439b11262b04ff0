"""loadgen search"""

from loadgen.cli.options import Parser, build, given
from loadgen.cli.steps import run_steps
from loadgen.jobs.search import Search
from loadgen.model import Json
from loadgen.plan import Plan, make_plan


def main(argv: list[str]) -> int:
    parser = Parser(
        "search",
        "Find the highest concurrency that holds --slo: double until it breaks, then halve the gap.",
        "loadgen search --url http://localhost:8000 --slo 'ttft.p90<5s,itl.p90<25ms' --duration 10m --until-ci 5%",
    )
    parser.add_fields(Search)
    parser.add_fields(Plan, conc="where to start (default: 16)", rate=None, arrival=None, burst=None)
    arguments = parser.parse_args(argv)
    if arguments.slo is None:
        parser.error("--slo is required")
    return run_steps(make_plan(**{"conc": 16} | given(arguments, Plan)), build(arguments, Search), "search", _findings)


def _findings(result: Json) -> list[str]:
    best, failing = result["best_conc"], result["first_failing_conc"]
    lines = [f"the highest concurrency that holds the SLO: {best}" if best else "no concurrency held the SLO"]
    lines += (
        [f"at {failing}: {result['reason']}"]
        if failing
        else ["it never broke, so the limit may be higher"] * bool(best)
    )
    return lines + [f"the search was cut short: {result['cut_short_by']}"] * bool(result["cut_short_by"])
