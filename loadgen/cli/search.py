"""loadgen search"""

from loadgen.base.console import Console
from loadgen.cli.options import Parser, build, given
from loadgen.jobs.search import Search
from loadgen.plan.options import Plan


def main(argv: list[str]) -> int:
    parser = Parser(
        "search",
        "Find the highest concurrency that holds --slo: double until it breaks, then halve the gap.",
        "loadgen search --url http://localhost:8000 --slo 'ttft.p90<5s,itl.p90<25ms' --duration 10m --until-ci 5%",
    )
    parser.add_fields(Search)
    parser.add_fields(Plan, conc="where to start (default: 16)", rate=None, arrival=None, burst=None)
    arguments = parser.parse_with_config(argv)
    search = build(arguments, Search)
    result = search.run(search.plan(given(arguments, Plan)), Console(), fork=True)
    return 0 if result is None or result["conclusive"] else 1
