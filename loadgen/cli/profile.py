"""loadgen profile"""

import os
import textwrap
from typing import TYPE_CHECKING

from loadgen.base.console import Console
from loadgen.cli.profile_config import flags_from_file
from loadgen.inferencex import flags
from loadgen.jobs.sweep import Sweep
from loadgen.plan.options import make_plan

if TYPE_CHECKING:
    from loadgen.results.run import Run

HELP = """usage: loadgen profile --url URL [--url URL ...] --concurrency N [the harness's options]

Take the place of `agentx profile` or `aiperf profile`, and write the harness's files beside loadgen's.
The scenario is agentx, unless --scenario is inferencex-agentx-mvp. The exit status is the harness's:
a run that was played to its end gives 0, and its files say whether it is valid.
--config takes a YAML or JSON file with these flags as keys. Any flag that is not listed here is refused.

read:
{read}

accepted, with no effect:
{harmless}

example:
  loadgen profile --url http://localhost:8000 --model zai-org/GLM-5.2 --concurrency 32 \\
    --public-dataset semianalysis_cc_traces_weka_062126 --output-artifact-dir results/aiperf_artifacts"""


def main(argv: list[str]) -> int:
    if {"-h", "--help", "--help-all"} & set(argv):
        read = " ".join([*flags.FLAGS, *flags.LISTS, *flags.SWITCHES, *flags.FIXED])
        wrap = textwrap.TextWrapper(100, "  ", "  ", break_on_hyphens=False).fill
        print(HELP.format(read=wrap(read), harmless=wrap(flags.HARMLESS)))
        return 0
    options, labels = flags.translate(argv, os.environ, flags_from_file(argv))
    plan = make_plan(**options)

    console, failures = Console(), []

    def export(run: "Run") -> None:
        from loadgen.inferencex.exit_status import STILL_PASSES, job_failure
        from loadgen.inferencex.export import write_aiperf

        write_aiperf(run, labels)
        if failure := job_failure(run):
            failures.append(failure)
            console.say(f"the job fails: {failure}")
        elif not run.valid:
            console.say(f"warning: {STILL_PASSES}")

    result = Sweep((plan.conc,), after=export, logs_phases=True).run(plan, console, fork=True)
    return 0 if len(result.runs) == result.asked and not failures else 1
