"""loadgen predict"""

from pathlib import Path

from loadgen.base.console import Console
from loadgen.cli.options import Parser, given, print_json
from loadgen.jobs.predict import PLAN_OPTIONS, PredictOptions, predict
from loadgen.jobs.sweep import read_points
from loadgen.plan.options import Plan
from loadgen.simulation.prediction.evidence import WHAT_IFS
from loadgen.simulation.prediction.text import prediction_text
from loadgen.simulation.server.settings import Settings


def main(argv: list[str]) -> int:
    parser = Parser(
        "predict",
        "Fit the server model to measured runs, and play their workload against it at other loads,\n"
        "or find the fewest workers for a load. "
        "Every option that is not given is the first run's.",
        "loadgen predict runs/baseline --conc 4,8,32,64",
        "loadgen predict runs/baseline --slo 'ttft.p90<2s' --host-tokens 8m",
        "loadgen predict runs/baseline --agents 500 --slo 'ttft.p90<2s,itl.p90<25ms' --gpu-price 3",
        operands="RUN...",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run, or a folder of runs of one server")
    parser.add_argument("--conc", metavar="N,N", help="the concurrencies to predict")
    parser.add_argument("--agents", metavar="N", help="find the fewest workers that hold --slo for this many agents")
    other = "also size another server: split, or settings as in host-tokens=8m,router=round_robin; may be repeated"
    parser.add_argument("--alternative", action="append", default=[], metavar="SETTINGS", help=other)
    like = "take this run's plan, order of sessions and server's sizes, and show its figures beside the prediction"
    parser.add_argument("--like", type=Path, metavar="OTHER", help=like)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.states_defaults = False
    parser.add_fields(Settings, only=WHAT_IFS)
    parser.add_fields(
        Plan,
        only=PLAN_OPTIONS,
        conc=None,
        traces="where the run's corpus is now, or another corpus",
        slo="objectives such as 'ttft.p90<5s,itl.p90<25ms'; alone, it finds how many agents fit",
        rate="start sessions at this rate; with --slo and no --workers, find the fewest workers for its steady state",
        gpus="the GPUs of the predicted server; when sizing, those of the measured one",
        out="the folder for the predicted runs (default: runs/predicted-<date>-<time>)",
    )
    arguments, console = parser.parse_args(argv), Console()
    changes = given(arguments, Settings) | given(arguments, Plan)
    points = read_points(changes.pop("conc", None))
    sizing = arguments.agents, tuple(arguments.alternative)
    prediction = predict(PredictOptions(tuple(arguments.runs), points, arguments.like, changes, *sizing), console)
    if arguments.json:
        print_json(prediction)
    else:
        console.result(prediction_text(prediction))
    return 1 if prediction["sizing"] and not prediction["workers"] else 0
