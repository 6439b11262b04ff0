"""loadgen compare"""

from pathlib import Path

from loadgen.base.console import Console
from loadgen.cli.options import Parser, print_json
from loadgen.jobs.compare import CompareOptions, compare_folders, read_gate
from loadgen.results.report.comparison import comparison_markdown, comparison_text


def main(argv: list[str]) -> int:
    parser = Parser(
        "compare",
        "Compare two runs, folders of repeats, or sweeps, of loadgen or of the AgentX harness.\nSay why they differ.",
        "loadgen compare runs/main runs/branch --markdown --fail-over 5",
        operands="A B",
    )
    parser.add_argument("a", type=Path, metavar="A", help="the baseline")
    parser.add_argument("b", type=Path, metavar="B", help="the candidate")
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--html",
        type=Path,
        nargs="?",
        const=Path("comparison.html"),
        metavar="FILE",
        help="also write a page that overlays both sides (default: comparison.html)",
    )
    gate = (
        "exit with 1 if a P90, throughput or a share of errors is worse by more than this, or if a run is invalid; "
        "with 3 if one is over it, but perhaps by chance"
    )
    parser.add_argument("--fail-over", metavar="PERCENT", help=gate)
    arguments = parser.parse_args(argv)
    result = compare_folders(CompareOptions(arguments.a, arguments.b, read_gate(arguments.fail_over), arguments.html))
    if arguments.html:
        Console().say(f"See {arguments.html}")
    if arguments.json:
        print_json(result)
    elif arguments.markdown:
        print(comparison_markdown(result, arguments.a, arguments.b))
    else:
        print(comparison_text(result, arguments.a, arguments.b))
    if result["gate_failures"]:
        return 1
    return 3 if result["gate_doubts"] else 0
