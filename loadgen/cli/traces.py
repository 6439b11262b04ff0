"""loadgen traces"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Final

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import plain
from loadgen.cli.options import Parser, build, dispatch, given, print_json
from loadgen.plan import values as v
from loadgen.plan.declare import read_option
from loadgen.plan.options import MAX_LANES, Plan, make_plan
from loadgen.workload.corpus import READ_OPTIONS, Corpus, Progress
from loadgen.workload.describe import describe
from loadgen.workload.logged_counts import LogCheck, far_from_log
from loadgen.workload.mix import corpus_for
from loadgen.workload.synth import Knobs, generate
from loadgen.workload.writing import as_weka, write_traces

if TYPE_CHECKING:
    from loadgen.simulation.prediction.trace_stats import TraceStats

SOURCE_HELP = "a file, folder, archive or hf:OWNER/NAME"
OUT_HELP = "a new folder, or a file ending in .jsonl, .jsonl.gz or .jsonl.xz"
BODY_OPTIONS = ("model", "endpoint", "extra_body", "seed", "tokenizer", "corpus", "thinking", "tools")
TEMPLATE_OPTIONS = ("apply_chat_template", "chat_template", "chat_template_kwargs")
CACHE_SIZES = tuple(125_000 << step for step in range(10))


def main(argv: list[str]) -> int:
    actions = {"plan": _plan, "stats": _stats, "convert": _convert, "synth": _synth}
    return dispatch("traces", "Inspect, convert and generate traces.", actions, argv, "loadgen traces stats my-traces")


def _say(text: str) -> None:
    Console().say(text)


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    """On a terminal, its line is gone before anything else is printed."""
    console = Console()
    try:
        yield console.progress
    finally:
        if console.live:
            console.panel("")


def _open(source: str | list[str] | None, plan: Plan) -> Corpus:
    with _progress() as progress:
        corpus = corpus_for(plan, source, progress)
    _warn(corpus.notes)
    return corpus


def _warn(notes: list[str]) -> None:
    for note in notes:
        _say(f"warning: {note}")


def _plan(argv: list[str]) -> int:
    """print how each trace will be played, as a line of JSON"""
    about = "Print how each trace will be played: its streams and turns, as a line of JSON."
    parser = Parser("traces plan", about, "loadgen traces plan trace.json --body 3", operands="PATH...")
    parser.add_argument("sources", nargs="+", metavar="PATH", help=SOURCE_HELP)
    parser.add_argument("--body", metavar="N", help="print the body of request N instead, counting from 0 as listed")
    parser.add_fields(
        Plan, only=(*READ_OPTIONS, *BODY_OPTIONS, *TEMPLATE_OPTIONS), model="the model's name in the body"
    )
    arguments = parser.parse_args(argv)
    plan = make_plan(**given(arguments, Plan))
    corpora = (_open(source, plan) for source in arguments.sources)
    if arguments.body is None:
        for trace in (corpus.load(index) for corpus in corpora for index in range(len(corpus))):
            print_json(describe(trace), indent=False)
        return 0
    from loadgen.run.preflight.setup import offline_bodies

    wanted = left = read_option("--body", v.whole(0), arguments.body)
    bodies, count, mark = offline_bodies(plan, lambda text: _say(f"warning: {text}"))
    for trace in (corpus.load(index, count) for corpus in corpora for index in range(len(corpus))):
        for stream in trace.streams:
            if left < len(stream.turns):
                messages = list(stream.prompts())[left]
                print(b"".join(bodies.build(trace, messages, mark, stream.turns[left].max_tokens).parts).decode())
                return 0
            left -= len(stream.turns)
    raise InputError(f"--body: there are only {wanted - left} requests, numbered from 0")


def _stats(argv: list[str]) -> int:
    """show lengths, waits, fan-out, and the hit rate at each cache size"""
    from loadgen.simulation.prediction import cache_sizes
    from loadgen.simulation.prediction.trace_stats import trace_stats
    from loadgen.simulation.server.settings import Settings

    parser = Parser(
        "traces stats",
        "Show lengths, waits, fan-out, and the hit rate that one LRU prefix cache of each size would give.\n"
        "How sessions interleave decides that rate, so give the --conc that you plan to run.",
        "loadgen traces stats my-traces --conc 64 --cache-tokens 2m,4m,8m",
        operands="[PATH...]",
    )
    parser.add_argument(
        "sources", nargs="*", metavar="PATH", help=f"{SOURCE_HELP}; several are a mix (default: the bundled sessions)"
    )
    parser.add_argument("--cache-tokens", metavar="LIST", help="the cache sizes (default: 125k to 64m, doubling)")
    parser.add_argument("--itl", default="20ms", metavar="TIME", help="the server's time a token (default: 20ms)")
    parser.add_argument("--prefill-rate", default="50k", metavar="PER_S", help="its prefill speed (default: 50k)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    schedule = ("conc", "duration", "requests", "warmup", "start", "speedup", "seed")
    helps = {"conc": "lanes (default: 32)", "duration": "(default: 3600)", "speedup": "divide recorded times by this"}
    parser.add_fields(Plan, only=(*READ_OPTIONS, *schedule), **helps)
    arguments = parser.parse_args(argv)
    plan = make_plan(**{"duration": 3600, "speedup": 1, "requests": cache_sizes.MAX_REQUESTS} | given(arguments, Plan))
    sizes = sorted(read_option("--cache-tokens", v.listed(v.whole(1)), arguments.cache_tokens or CACHE_SIZES))
    token_s = read_option("--itl", v.some_seconds, arguments.itl)
    prefill_rate = read_option("--prefill-rate", v.whole(1), arguments.prefill_rate)
    settings = Settings(step_time=token_s, sequence_time=0, prefill_rate=prefill_rate, max_batch=MAX_LANES)
    corpus = _open(arguments.sources if arguments.sources[1:] else next(iter(arguments.sources), None), plan)
    with _progress() as progress:
        figures = trace_stats(corpus, plan, settings, sizes, progress)
    _warn(far_from_log(figures["log"]))
    if arguments.json:
        print_json(figures)
    else:
        print(_stats_text(figures))
    return 0


def _stats_text(figures: "TraceStats") -> str:
    from loadgen.base.units import number, percent
    from loadgen.results.report.tables import Grid
    from loadgen.results.report.terminal import grid_text

    columns = ("p50", "p90", "p99", "mean")
    names: Final = ("input_tokens", "output_tokens", "wait_s", "turns_per_session", "streams_per_session")
    rows = [
        [
            name.replace("wait_s", "wait (s)").replace("_", " "),
            *(number(figures[name][c]) for c in columns),
        ]
        for name in names
    ]
    load = f"at concurrency {figures['conc']}" if figures["conc"] else "in recorded order"
    cache = Grid(
        ["KV cache, tokens", f"predicted hit {load}"],
        [[number(c["tokens"]), percent(c["hit"])] for c in figures["cache"]],
    )
    size = f"{figures['traces']:,} traces, {figures['requests']:,} requests"
    head = f"{figures['name']}: {size}, ideal cache hit {percent(figures['ideal_hit'])}"
    reading = f"read as: {figures['reading']}"
    return "\n\n".join(
        [
            f"{plain(head)}\n{reading}",
            grid_text(Grid(["", "P50", "P90", "P99", "mean"], rows)),
            *([_log_text(figures["log"])] if figures["log"] else []),
            grid_text(cache, left=()),
        ]
    )


def _log_text(check: LogCheck) -> str:
    from loadgen.base.units import percent
    from loadgen.results.report.tables import Grid
    from loadgen.results.report.terminal import grid_text

    lengths = [("input tokens", check["input_tokens"]), ("output tokens", check["output_tokens"])]
    rows = [
        [name, *(f"{n:,}" for n in (s["requests"], s["logged"], s["played"]))] for name, s in lengths if s["requests"]
    ]
    if check["logged_hit"] is not None:
        hits = percent(check["logged_hit"]), percent(check["played_hit"])
        rows.append(["cache hit", f"{check['cached_tokens']['requests']:,}", *hits])
    lines = [grid_text(Grid(["", "requests", "in the log", "as read"], rows))]
    if before := check["hit_from_before"]:
        lines.append(f"{100 * before:.1f} points of the log's hit were cached before the log began.")
    if check["estimated_inputs"] or check["estimated_outputs"]:
        estimated = f"{check['estimated_inputs']:,} prompt(s) and {check['estimated_outputs']:,} reply(s)"
        lines.append(f"Not in this table, since their lengths are estimated: {estimated}.")
    return "\n".join(filter(None, lines))


def _convert(argv: list[str]) -> int:
    """write traces of any known format as WEKA files"""
    about = "Write traces of any known format as WEKA files. Text is left behind."
    parser = Parser(
        "traces convert", about, "loadgen traces convert sharegpt.json --out weka", operands="PATH --out PATH"
    )
    parser.add_argument("source", metavar="PATH", help=SOURCE_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help=OUT_HELP)
    parser.add_fields(Plan, only=READ_OPTIONS)
    arguments = parser.parse_args(argv)
    corpus = _open(arguments.source, make_plan(**given(arguments, Plan) | {"out": None}))
    with _progress() as progress:
        written = write_traces(as_weka(corpus), arguments.out, progress)
    _say(f"wrote {written} trace(s) to {arguments.out}")
    return 0


def _synth(argv: list[str]) -> int:
    """generate synthetic agent sessions"""
    about = "Generate synthetic agent sessions as WEKA files. The defaults give the bundled ones."
    parser = Parser(
        "traces synth", about, "loadgen traces synth --out small --count 8 --max-context 8000", operands="--out PATH"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help=OUT_HELP)
    parser.add_fields(Knobs)
    arguments = parser.parse_args(argv)
    written = write_traces(generate(build(arguments, Knobs)), arguments.out)
    _say(f"wrote {written} synthetic trace(s) to {arguments.out}")
    return 0
