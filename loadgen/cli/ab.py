"""loadgen ab"""

import argparse

from loadgen.base.console import Console
from loadgen.base.model import Json
from loadgen.cli.options import Parser, given, print_json
from loadgen.jobs.ab.job import ab
from loadgen.jobs.ab.report import ab_markdown, ab_text
from loadgen.jobs.config import is_run
from loadgen.jobs.rounds.history import RoundOptions, round_options
from loadgen.plan.options import Plan

STATUS = {"better": 0, "same": 0, "worse": 1, "tradeoff": 1, "inconclusive": 3}


def add_round_flags(parser: Parser, **helps: str | None) -> None:
    parser.add_fields(RoundOptions)
    parser.add_fields(
        Plan,
        url=None,
        shuffle=None,
        duration="another name for --round",
        warmup="one-token turns that each lane plays before each round, after its priming (default: 0)",
        **helps,
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")


def read_round_flags(arguments: argparse.Namespace) -> tuple[RoundOptions, Json]:
    options = given(arguments, Plan)
    if arguments.config and is_run(arguments.config):  # That run's length is not meant for a round.
        options.pop("duration", None)
    return round_options(given(arguments, RoundOptions), options)


def main(argv: list[str]) -> int:
    parser = Parser(
        "ab",
        "Say whether B is better than A, from short paired rounds. Each side is a URL, or a command with {port}.\n"
        "The exit status is 0 for better or the same, 1 for worse or a trade-off, and 3 if it could not tell.",
        "loadgen ab http://old:8000 http://new:8000 --traces T --conc 32 --margin 5% --budget 30m",
        "loadgen ab 'vllm serve M --port {port}' 'vllm serve M --port {port} --kv-offloading-size 64' --traces T",
        operands="A B",
    )
    parser.add_argument("a", metavar="A", help="the baseline")
    parser.add_argument("b", metavar="B", help="the candidate")
    add_round_flags(parser, serve=None)
    arguments, console = parser.parse_with_config(argv), Console()
    if (result := ab(arguments.a, arguments.b, *read_round_flags(arguments), console, fork=True)) is None:
        return 0
    if arguments.json:
        print_json(result)
    else:
        console.result(ab_markdown(result) if arguments.markdown else ab_text(result))
    return STATUS[result["verdict"]]
