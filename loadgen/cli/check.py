"""loadgen check"""

import sys
from collections import Counter

from loadgen.base.errors import InputError
from loadgen.base.files import plain
from loadgen.cli.options import Parser, given, print_json
from loadgen.golden.curves import load_curves
from loadgen.inferencex.recipes.check import NOT_CHECKED, FileFinding, check_file
from loadgen.inferencex.recipes.rules import ASK, BREACH, NOTE, PASS, UNDECIDED
from loadgen.plan.options import Plan, make_plan


def main(argv: list[str]) -> int:
    parser = Parser(
        "check",
        "Check recipes and shell launchers against InferenceX's review checklist. Nothing in them is run.\n"
        "A breach exits with 1. An ask needs a reviewer's judgement; undecided means that the file does not say.",
        "loadgen check recipes/agentic.yaml launch.sh --model-prefix minimaxm3 --thinking on",
        operands="FILE[:VARIANT]...",
    )
    parser.add_argument("files", nargs="+", metavar="FILE[:VARIANT]", help="a recipe or a shell launcher")
    parser.add_argument("--strict", action="store_true", help="exit with 1 on an ask too")
    parser.add_argument("--passed", action="store_true", help="also list the rules that passed")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_fields(
        Plan,
        only=("model_prefix", "thinking", "golden_dir"),
        thinking="the job's THINKING_MODE (default: the recipe's)",
    )
    arguments = parser.parse_args(argv)
    plan = make_plan(**given(arguments, Plan))
    curves = load_curves(plan.golden_dir)
    findings: list[FileFinding] = []
    unreadable = []
    for file in arguments.files:
        try:
            findings += check_file(file, curves, plan.model_prefix, plan.thinking, arguments.passed)
        except InputError as error:
            unreadable.append(plain(error))
            print(f"loadgen: {unreadable[-1]}", file=sys.stderr)
    counts = Counter(finding.level for finding in findings)
    failed = bool(counts[BREACH] or (arguments.strict and counts[ASK]))
    if arguments.json:
        print_json(
            {
                "ok": not (failed or unreadable),
                "findings": [finding._asdict() for finding in findings],
                "unreadable": unreadable,
                "not_checked": NOT_CHECKED,
            }
        )
    elif len(unreadable) < len(arguments.files):
        for finding in findings:
            print(_line(finding))
        totals = ", ".join(f"{counts[level]} {level}" for level in (BREACH, ASK, UNDECIDED, NOTE))
        if arguments.passed:
            totals += f", {counts[PASS]} {PASS}"
        print(f"{totals}; not checked: {NOT_CHECKED}")
    return 2 if unreadable else int(failed)


def _line(finding: FileFinding) -> str:
    if finding.level == PASS:
        return plain(f"{finding.file}: {PASS}: {finding.rule}: {finding.message}")
    line = f"{finding.file}:{finding.line}: {finding.level}: {finding.rule}: {finding.message}"
    if len(finding.variants) == 1:
        line += f" [{finding.variants[0]}]"
    elif finding.variants:
        line += f" [{finding.variants[0]} and {len(finding.variants) - 1} more]"
    return plain(line)
