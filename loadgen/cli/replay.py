"""loadgen replay"""

from typing import Any

from loadgen.base.console import Console
from loadgen.cli.options import Parser, given
from loadgen.jobs.options import with_recipe
from loadgen.jobs.sweep import Sweep, read_points
from loadgen.plan.options import Plan, make_plan

CONC_HELP = (
    "lanes, each playing one session after another, or a list such as 8,16,32 for a sweep; with --rate or an "
    "arrival log, the cap on sessions in flight (default: 32 lanes, or a cap of 1024)"
)


def add_sweep_flags(parser: Parser) -> Any:
    group = parser.add_rare_group("sweeps")
    group.add_argument("--between", metavar="COMMAND", help="run this between points, instead of waiting for a drain")
    group.add_argument(
        "--resume", action="store_true", help="skip the points that --out has finished, and redo those that failed"
    )
    return group


def main(argv: list[str]) -> int:
    parser = Parser(
        "replay",
        "Replay agent sessions against a server and report P90 latencies. Without --url, against the simulator.",
        "loadgen replay --conc 32",
        "loadgen replay --url http://localhost:8000 --traces hf:semianalysisai/cc-traces-weka-062126 --conc 8,16,32",
    )
    parser.add_fields(Plan, conc=CONC_HELP)
    add_sweep_flags(parser).add_argument(
        "--restart", action="store_true", help="with --serve, start a fresh server for each point"
    )
    arguments, console = parser.parse_with_config(argv), Console()
    options = with_recipe(given(arguments, Plan), console)
    points = read_points(options.get("conc"))
    plan = make_plan(**options | {"conc": max(points, default=None)})
    if arguments.resume and plan.out is None:
        parser.error("--resume needs --out")
    result = Sweep(points, arguments.between, arguments.resume, restart=arguments.restart).run(plan, console, fork=True)
    return 0 if result.passed else 1
