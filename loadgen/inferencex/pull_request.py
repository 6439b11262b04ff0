"""Runs as a block of Markdown for an InferenceX pull request."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from loadgen.base.errors import InputError
from loadgen.base.units import UNKNOWN, duration, number, percent
from loadgen.base.version import __version__
from loadgen.golden.curves import load_curves
from loadgen.inferencex.recipes.check import check_file
from loadgen.inferencex.recipes.rules import ASK, BREACH, UNDECIDED
from loadgen.results.comparison.frontier import ENOUGH_POINTS
from loadgen.results.comparison.sweep import Published, summarize
from loadgen.results.comparison.sweep_schema import SweepPoint, SweepSummary
from loadgen.results.figures.schema import AcceptanceFigures
from loadgen.results.report.markdown import bullets, escaped, markdown_table
from loadgen.results.report.origin import engine_lines
from loadgen.results.report.sweep_charts import standing
from loadgen.results.report.tables import Grid, stamped
from loadgen.results.run import Run


def pull_request_block(sweeps: dict[str, list[Run]], published: Published | None = None) -> str:
    sweep = summarize(sweeps, published)
    runs = {str(run.path): run for each in sweeps.values() for run in each}
    title = f"{', '.join(dict.fromkeys(point['model'] or 'no model' for point in sweep['points']))}"
    unit = "tok/s per GPU" if sweep["per_gpu"] else "total tok/s"
    head = ["Config", "conc", unit, "P90 TTFT", "P90 E2EL", "P90 interactivity", "cache hit", "AL", "frontier", "run"]
    grid = Grid(head, [_row(point, runs.get(point["folder"])) for point in sweep["points"]])
    lines = [
        _coverage(sweep),
        *_acceptances([point for point in sweep["points"] if not point["published"]], runs),
        *(f"Engine: {line}" for line in engine_lines(list(runs.values())) or ["not known"]),
        *_recipe_checks(list(runs.values())),
        *dict.fromkeys(
            f"Unofficial: {text}" for run in runs.values() for text in run.summary["unofficial_explanations"].values()
        ),
        *(f"Warning: {text}" for text in sweep["warnings"]),
    ]
    heading = f"**{escaped(stamped(sweep, title))}**, by loadgen {__version__}"
    return "\n\n".join([heading, markdown_table(grid, left=(0, 8, 9)), bullets(lines)])


def _row(point: SweepPoint, run: Run | None) -> list[str]:
    length = run.summary["acceptance"]["measured"] if run else None
    return [
        point["sweep"],
        str(point["conc"]),
        number(point["throughput"]),
        duration(point["ttft_p90_s"]),
        duration(point["e2el_p90_s"]),
        number(point["interactivity_p90"]),
        percent(point["cache_hit"]),
        f"{length:.2f}" if length else UNKNOWN,
        ("yes, gated" if point["gated"] else "yes") if point["on_e2el_frontier"] else "no",
        standing(point) if point["valid"] else f"invalid ({point['invalid_reasons']})",
    ]


def _coverage(sweep: SweepSummary) -> str:
    count = len(sweep["e2el_frontier"]["points"])
    invalid = sum(not point["valid"] for point in sweep["points"])
    verdict = "PASS" if count >= ENOUGH_POINTS and not invalid else "WARN"
    text = f"Pareto coverage: {verdict}, with {count} of the {ENOUGH_POINTS} frontier points needed"
    return f"{text}, and {invalid} invalid run(s)" if invalid else text


def _acceptances(points: list[SweepPoint], runs: dict[str, Run]) -> list[str]:
    """Where the points differ, each line names its own."""
    places = defaultdict(list)
    for point in points:
        places[_acceptance(runs[point["folder"]].summary["acceptance"])].append(f"{point['sweep']} at {point['conc']}")
    return list(places) if len(places) == 1 else [f"{text}, for {', '.join(named)}" for text, named in places.items()]


def _acceptance(found: AcceptanceFigures) -> str:
    if (golden := found["golden"]) is None:
        return "Golden AL: not checked, since no --golden or --recipe was given"
    curve = f"{golden['curve']}, thinking {golden['thinking']}, K={golden['k']}"
    if golden["provisional"]:
        curve += ", provisional"
    return f"Golden AL: {golden['length']} ({curve}), {found['status']} against the measured AL"


def _recipe_checks(runs: list[Run]) -> Iterator[str]:
    """Of each recipe as it is now, since that is what the pull request will hold."""
    options = ("recipe", "model_prefix", "thinking", "golden_dir")
    recipes = dict.fromkeys(tuple(run.plan[name] for name in options) for run in runs)
    for recipe, model_prefix, thinking, golden_dir in recipes:
        if recipe is None:
            yield "Recipe: not checked, since no --recipe was given"
            continue
        try:
            findings = check_file(recipe, load_curves(golden_dir), model_prefix, thinking)
        except InputError as error:
            yield f"Recipe: not checked ({error})"
            continue
        counts = Counter(finding.level for finding in findings)
        yield f"Recipe {recipe}: {', '.join(f'{counts[level]} {level}' for level in (BREACH, ASK, UNDECIDED))}"
        for finding in findings:
            if finding.level in (BREACH, ASK):
                yield f"{finding.level.capitalize()} at line {finding.line} ({finding.rule}): {finding.message}"
