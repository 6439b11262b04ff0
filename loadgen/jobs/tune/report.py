"""The result of `tune` as text for a terminal, as Markdown, or as a page; and what a search would do."""

from loadgen.base.files import plain
from loadgen.base.model import Json
from loadgen.base.units import UNKNOWN, clock
from loadgen.jobs.ab.decide import figure_name
from loadgen.jobs.ab.report import NOT_FOR_PUBLISHING, change_text, figure_grid, rounds_section, value_text
from loadgen.jobs.rounds.history import LEAST_ROUNDS, RoundOptions
from loadgen.jobs.tune.knobs import Candidate
from loadgen.jobs.tune.race import FINAL, FINAL_SHARE
from loadgen.jobs.tune.result import CandidateRow, KnobEffect, TuneResult
from loadgen.results.comparison.paired import LEAST_PAIRS
from loadgen.results.report.markdown import bullets, escaped, markdown_table
from loadgen.results.report.page import PageSection, ReportPage, tone
from loadgen.results.report.plot import BLUE, axis, figure, label
from loadgen.results.report.tables import Grid
from loadgen.results.report.terminal import grid_text

MOST_ROWS = 30  # of candidates in a terminal; the page and the JSON have them all
ASSUMED_START_S, ASSUMED_ROUND_S = 120.0, 60.0
FATES = {"not_tried": "not tried", "no_start": "did not start", "wrong": "wrong answers", "slo": "broke the SLO"}
OUT = ("no_start", "died", "wrong", "errors", "unusable")
SIDES = ("baseline", "leader")


def round_line(result: TuneResult, budget_s: float) -> str:
    last = result["rounds"][-1]
    row = next(each for each in result["candidates"] if each["name"] == last["side"])
    state = f"{figure_name(result['goal'])} {value_text(result['goal'], row['value'])}"
    if row["fate"] in (*OUT, "slo"):
        state = _fate(row)
    elif last["stage"].startswith(FINAL):
        state = f"{figure_name(result['goal'])} {change_text(result['gain'])}" if result["gain"] else "played"
    elif row["value"] is None:
        state = "played"
    stage = last["stage"].split()[0]
    return f"{clock(result['spent_s'])} of {clock(budget_s)}, {stage}: {_named(row, result)}: {state}"


def tune_text(result: TuneResult) -> str:
    grid = _candidate_grid(result, MOST_ROWS)
    parts = [
        "\n".join(plain(line, 8000) for line in _answer(result)),
        grid_text(figure_grid(result["figures"], SIDES), left=(0, 5)),
        grid_text(grid, left=(0, len(grid.head) - 1)),
        "\n".join(map(plain, [*_notes(result), f"Results are in {result['folder']}"])),
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def tune_markdown(result: TuneResult) -> str:
    grid, (headline, *command) = _candidate_grid(result, MOST_ROWS), _answer(result)
    tables = [
        markdown_table(figure_grid(result["figures"], SIDES), (0, 5)),
        markdown_table(grid, (0, len(grid.head) - 1)),
    ]
    return "\n\n".join(filter(None, [f"**{escaped(headline)}**", bullets(command), *tables, bullets(_notes(result))]))


def tune_page(result: TuneResult) -> ReportPage:
    best = next((row for row in result["candidates"] if row["fate"] == "best"), None)
    title = "no candidate works" if best is None else f"best is {_named(best, result)}"
    charts = [_effect_chart(result, knob) for knob in dict.fromkeys(each["knob"] for each in result["effects"])]
    return ReportPage(
        title="SIMULATED: " * result["simulated"] + ("keep the baseline" if result["keep_baseline"] else title),
        tone=tone(result["best"] is not None, result["warnings"]),
        stamp="simulated" if result["simulated"] else "",
        lines=[result["reason"], *_answer(result)[1:], *_notes(result), NOT_FOR_PUBLISHING],
        sections=[
            PageSection("The leader against the baseline, in fresh rounds", figure_grid(result["figures"], SIDES)),
            PageSection("Each knob's effect, as the race estimates it", charts=charts),
            PageSection("Candidates", _candidate_grid(result, len(result["candidates"]))),
            rounds_section(result["rounds"]),
        ],
        downloads={"tune.json": result},
    )


def dry_run_text(candidates: list[Candidate], options: RoundOptions) -> str:
    rows = [[each.name, str(each.plan.conc), each.plan.saved()["serve"]] for each in candidates]
    round_s = options.round or min(ASSUMED_ROUND_S, options.budget / LEAST_ROUNDS)
    visit_s = ASSUMED_START_S + max(ASSUMED_START_S, round_s) + round_s
    final_s = 4 * ASSUMED_START_S + 2 * (LEAST_PAIRS + 1) * round_s
    # About half as many starts again go to the candidates that stay close to the leader.
    whole_s = 1.5 * len(candidates) * visit_s + final_s
    fitting = int((1 - FINAL_SHARE) * options.budget / visit_s)
    lines = [
        f"{len(candidates)} candidates; c1 is the baseline",
        f"If a start takes {clock(ASSUMED_START_S)} and a round {clock(round_s)}, it takes about {clock(whole_s)}.",
    ]
    if whole_s > options.budget:
        lines.append(
            f"The budget of {clock(options.budget)} then starts about {min(len(candidates), fitting)} of them."
        )
    return grid_text(Grid(["Candidate", "conc", "command"], rows), left=(0, 2)) + "\n\n" + "\n".join(lines)


def _answer(result: TuneResult) -> list[str]:
    stamp = "SIMULATED: " if result["simulated"] else ""
    best = next((row for row in result["candidates"] if row["fate"] == "best"), None)
    if best is None:
        return [stamp + result["reason"]]
    headline = result["reason"] if result["keep_baseline"] else f"best is {_named(best, result)}: {result['reason']}"
    at = f", at --conc {best['conc']}" if result["keep_baseline"] and len(result["concs"]) > 1 else ""
    return [stamp + headline + at, best["command"]]


def _notes(result: TuneResult) -> list[str]:
    spent = f"{len(result['rounds'])} rounds in {clock(result['spent_s'])}"
    return [spent, *(f"warning: {text}" for text in result["warnings"])]


def _named(row: CandidateRow, result: TuneResult) -> str:
    values = [f"{name}={text or 'none'}" for name, text in row["knobs"].items()]
    if len(result["concs"]) > 1:
        values.append(f"conc={row['conc']}")
    return f"{row['name']} ({', '.join(values)})"


def _fate(row: CandidateRow) -> str:
    fate = FATES.get(row["fate"], row["fate"])
    return f"{fate}: {row['reason']}" if row["reason"] else fate


def _candidate_grid(result: TuneResult, most: int) -> Grid:
    shown = sorted(result["candidates"], key=lambda row: (row["fate"] != "best", row["fate"] == "not_tried"))
    rows = [
        [
            _named(row, result),
            str(row["rounds"]),
            value_text(result["goal"], row["value"]),
            UNKNOWN if row["against_baseline"] is None else f"{row['against_baseline']:+.1%}",
            _fate(row),
        ]
        for row in shown[:most]
    ]
    if len(shown) > most:
        rows.append([f"and {len(shown) - most} more, in tune.json", "", "", "", ""])
    return Grid(["Candidate", "rounds", figure_name(result["goal"]), "in the race", "fate"], rows)


def _effect_chart(result: TuneResult, knob: str) -> Json:
    first = KnobEffect(knob=knob, value=result["knobs"][knob][0], change=0, interval=[0, 0])
    effects = [first, *(each for each in result["effects"] if each["knob"] == knob)]
    bars = {
        "type": "data",
        "array": [each["interval"][1] - each["change"] for each in effects],
        "arrayminus": [each["change"] - each["interval"][0] for each in effects],
    }
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": [each["change"] for each in effects],
        "y": [label(plain(each["value"] or "none", 40)) for each in effects],
        "error_x": bars,
        "marker": {"color": BLUE, "size": 9},
    }
    x = axis(f"change in {figure_name(result['goal'])}", tickformat="+.0%")
    return figure(label(knob), x, {"type": "category", "automargin": True, "autorange": "reversed"}, [points])
