"""loadgen profile"""

import os
import textwrap
from typing import TYPE_CHECKING

from loadgen.console import Console
from loadgen.inferencex import flags
from loadgen.jobs.sweep import Sweep
from loadgen.plan import make_plan

if TYPE_CHECKING:
    from loadgen.figures.run import Run

HELP = """usage: loadgen profile --scenario NAME --url URL --concurrency N [the harness's options]

Take the place of `aiperf profile` for the AgentX scenarios, and write the harness's files beside loadgen's.
Any flag that is not listed here is refused.

read:
{read}

accepted, with no effect:
{harmless}

example:
  loadgen profile --scenario agentx --url http://localhost:8000 --model zai-org/GLM-5.2 --concurrency 32 \\
    --public-dataset semianalysis_cc_traces_weka_062126 --output-artifact-dir results/aiperf_artifacts"""


def main(argv: list[str]) -> int:
    if {"-h", "--help"} & set(argv):
        read = " ".join([*flags.FLAGS, *flags.LISTS, *flags.SWITCHES, *flags.FIXED])
        wrap = textwrap.TextWrapper(100, "  ", "  ", break_on_hyphens=False).fill
        print(HELP.format(read=wrap(read), harmless=wrap(flags.HARMLESS)))
        return 0
    options, labels = flags.translate(argv, os.environ)
    plan = make_plan(**options)

    def export(run: "Run") -> None:
        from loadgen.inferencex.export import write_aiperf

        write_aiperf(run, labels)

    result = Sweep((plan.conc,), after=export).run(plan, Console(), fork=True)
    return 0 if result.passed else 1
