"""loadgen profile"""

import os
import textwrap
from typing import TYPE_CHECKING

from loadgen.plan import make_plan
from loadgen.run import harness
from loadgen.run.console import Console
from loadgen.run.sweep import Sweep

if TYPE_CHECKING:
    from loadgen.report.run import Run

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
        read = " ".join([*harness.FLAGS, *harness.LISTS, *harness.SWITCHES, *harness.FIXED])
        wrap = textwrap.TextWrapper(100, "  ", "  ", break_on_hyphens=False).fill
        print(HELP.format(read=wrap(read), harmless=wrap(harness.HARMLESS)))
        return 0
    options, labels = harness.translate(argv, os.environ)
    plan = make_plan(**options)

    def export(run: "Run") -> None:
        from loadgen.report.aiperf import write_aiperf

        write_aiperf(run, labels)

    runs = Sweep((plan.conc,), after=export).run(plan, Console(), fork=True)
    return int(runs is not None and not runs[0].valid)
