"""loadgen compare"""

import re
from pathlib import Path

from loadgen import values
from loadgen.cli.options import Parser, print_json
from loadgen.figures.compare import compare, regressions
from loadgen.files import plain
from loadgen.jobs.compare import read_side
from loadgen.model import Json
from loadgen.plan import read_option
from loadgen.report.tables import Grid, grid
from loadgen.report.terminal import grid_text


def main(argv: list[str]) -> int:
    parser = Parser(
        "compare",
        "Compare two runs, folders of repeats, or sweeps, of loadgen or of the AgentX harness.",
        "loadgen compare runs/main runs/branch --markdown --fail-over 5",
        operands="A B",
    )
    parser.add_argument("a", type=Path, metavar="A", help="the baseline")
    parser.add_argument("b", type=Path, metavar="B", help="the candidate")
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")
    parser.add_argument("--json", action="store_true", help="print JSON")
    gate = "exit with 1 if a P90 or throughput is worse by more than this, or if a run is invalid"
    parser.add_argument("--fail-over", metavar="PERCENT", help=gate)
    arguments = parser.parse_args(argv)
    over = (
        arguments.fail_over
        and read_option("--fail-over", values.number(0), arguments.fail_over.removesuffix("%")) / 100
    )
    result = compare(read_side(arguments.a), read_side(arguments.b))
    failures = []
    if arguments.fail_over is not None:
        failures = regressions(result, over) + ["a run is invalid or empty"] * (
            result["invalid"] or result["verdict"] == "unknown"
        )
    if arguments.json:
        print_json(result | {"gate_failures": failures})
    else:
        print(_text(result, f"B ({arguments.b}) against A ({arguments.a})", failures, arguments.markdown))
    return int(bool(failures))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#@~!$])", r"\\\1", plain(text))


def _markdown(table: Grid) -> str:
    rows = [table.head, ["---", *["---:"] * (len(table.head) - 2), "---"], *table.rows]
    return "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows)


def _text(result: Json, sides: str, failures: list[str], markdown: bool) -> str:
    line = _escaped if markdown else plain
    verdict = f"{'SIMULATED: ' * result['simulated']}{sides}: {result['verdict']}"
    parts = [f"**{line(verdict)}**" if markdown else line(verdict)]
    parts += [_markdown(grid(point)) if markdown else grid_text(grid(point), left=(0, 5)) for point in result["points"]]
    notes = [
        *dict.fromkeys(point["method"] for point in result["points"]),
        *(f"warning: {w}" for w in result["warnings"]),
    ]
    notes += [f"over --fail-over: {failure}" for failure in failures]
    return "\n\n".join([*parts, "\n".join("- " * markdown + line(note) for note in notes)])
