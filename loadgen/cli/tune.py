"""loadgen tune"""

from loadgen.base.console import Console
from loadgen.cli.ab import add_round_flags, read_round_flags
from loadgen.cli.options import Parser, given, print_json
from loadgen.jobs.tune.job import TuneOptions, plan_tuning, tune
from loadgen.jobs.tune.report import dry_run_text, tune_markdown, tune_text


def main(argv: list[str]) -> int:
    parser = Parser(
        "tune",
        "Race a server's flags on this workload, and confirm the winner against the baseline in fresh rounds.",
        "loadgen tune --serve 'vllm serve M --port {port} --max-num-batched-tokens {chunk}' \\\n"
        "    --knob chunk=8192,2048,24576 --minimize e2el.p90 --slo 'ttft.p90<3s' --traces T --conc 14 --budget 1h",
    )
    parser.add_fields(TuneOptions)
    add_round_flags(
        parser,
        serve="the server's command, with {port} and a {NAME} for each knob; no shell reads it",
        conc="the lanes; with --maximize throughput and --slo, a list to choose from (default: 32)",
        canary="it is on for each candidate, unless --skip-canary is given",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the candidates and the likely time, and stop")
    arguments, console = parser.parse_with_config(argv), Console()
    tuning, (rounds, options) = TuneOptions.read(given(arguments, TuneOptions)), read_round_flags(arguments)
    if arguments.dry_run:
        console.result(dry_run_text(plan_tuning(tuning, options, console)[1], rounds))
        return 0
    if (result := tune(tuning, rounds, options, console, fork=True)) is None:
        return 0
    if arguments.json:
        print_json(result)
    else:
        console.result(tune_markdown(result) if arguments.markdown else tune_text(result))
    return int(result["best"] is None or result["cut_short"])
