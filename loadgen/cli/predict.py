"""loadgen predict"""

from pathlib import Path

from loadgen.base.console import Console
from loadgen.cli.options import Parser, given, print_json
from loadgen.jobs.predict import PLAN_OPTIONS, WHAT_IFS, PredictOptions, predict
from loadgen.jobs.sweep import read_points
from loadgen.plan.options import Plan
from loadgen.simulation.prediction.text import prediction_text
from loadgen.simulation.server.settings import Settings


def main(argv: list[str]) -> int:
    parser = Parser(
        "predict",
        "Fit the server model to measured runs, and play their workload against it at other loads.\n"
        "Every option that is not given is the first run's.",
        "loadgen predict runs/baseline --conc 4,8,32,64",
        "loadgen predict runs/baseline --slo 'ttft.p90<2s' --host-tokens 8m",
        operands="RUN...",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run, or a folder of runs of one server")
    parser.add_argument("--conc", metavar="N,N", help="the concurrencies to predict")
    like = "take this run's plan, order of sessions and KV capacity, and show its figures beside the prediction"
    parser.add_argument("--like", type=Path, metavar="OTHER", help=like)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.states_defaults = False
    parser.add_fields(Settings, only=WHAT_IFS)
    parser.add_fields(
        Plan,
        only=PLAN_OPTIONS,
        conc=None,
        traces="where the run's corpus is now, or another corpus",
        slo="objectives such as 'ttft.p90<5s,itl.p90<25ms'; finds how many agents fit",
        out="the folder for the predicted runs (default: runs/predicted-<date>-<time>)",
    )
    arguments, console = parser.parse_args(argv), Console()
    changes = given(arguments, Settings) | given(arguments, Plan)
    points = read_points(changes.pop("conc", None))
    prediction = predict(PredictOptions(tuple(arguments.runs), points, arguments.like, changes), console)
    if arguments.json:
        print_json(prediction)
    else:
        console.result(prediction_text(prediction))
    return 0
