"""Playing A against B until the verdict is known or the budget is spent."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import write_whole
from loadgen.base.model import Json
from loadgen.jobs.ab.decide import Decision, decide
from loadgen.jobs.ab.report import ab_page, progress_line
from loadgen.jobs.ab.schema import AbResult, Look
from loadgen.jobs.options import with_recipe
from loadgen.jobs.rounds.history import History, RoundOptions
from loadgen.jobs.rounds.live import RoundJob, play_rounds
from loadgen.jobs.rounds.pairs import Match
from loadgen.plan.command import PORT
from loadgen.plan.options import Plan, make_plan
from loadgen.results.comparison.explain import changed_settings
from loadgen.results.comparison.paired import changes
from loadgen.results.folder.folder import HTML
from loadgen.results.report.page import render_page

AB = "ab.json"


def ab(a: Any, b: Any, rounds: RoundOptions, options: Json, console: Console, fork: bool = False) -> AbResult | None:
    """Each side is a URL, or a command with `{port}`. None in a Slurm task other than the first."""
    options = with_recipe(options, console)
    plans = {"a": _plan_of("A", a, options), "b": _plan_of("B", b, options)}
    names = {side: plan.saved()["serve"] or plan.url for side, plan in plans.items()}

    def match_in(history: History) -> Match:
        return Match(history, plans, "pairs", plans["a"].seed)

    async def job(history: History) -> None:
        console.say(f"A is {names['a']}, and B is {names['b']}")
        await play(match_in(history), lambda decision: console.say(progress_line(decision, rounds.budget)))

    def results(history: History) -> Json:
        return {**decide(match_in(history)), **_details(match_in(history))}

    result = cast(
        AbResult | None, play_rounds(RoundJob(AB, names, job, results), plans["a"], rounds, options, console, fork)
    )
    if result is not None:
        write_whole(Path(result["folder"], HTML), render_page(ab_page(result)))
    return result


async def play(match: Match, tell: Callable[[Decision], None] = lambda _: None) -> None:
    """`tell` hears of each new pair."""
    told = len(match.pairs())

    def is_decided() -> bool:
        nonlocal told
        decision = decide(match, final=False)
        if decision["pairs"] > told:
            told = decision["pairs"]
            tell(decision)
        return decision["verdict"] != "inconclusive"

    await match.play(is_decided)


def _plan_of(name: str, side: Any, options: Json) -> Plan:
    """An error never repeats the side, which may hold a key."""
    is_command = not isinstance(side, str) or PORT in side
    if not is_command and re.search(r"[^,]\s", side.strip()):
        raise InputError(f"{name}: a command needs {PORT} where the server takes its port, and a URL has no spaces")
    try:
        return make_plan(**options | {"url": None if is_command else side, "serve": side if is_command else None})
    except InputError as error:
        raise InputError(re.sub("^--(url|serve):", f"{name}:", str(error))) from None


def _details(match: Match) -> Json:
    history, pairs = match.history, match.pairs()
    summaries = [[each.outcome.summary for each in side if each.outcome.summary] for side in match.rounds()]
    counts = sorted({round(len(pairs) ** (step / 20)) for step in range(21)} - {0}) if pairs else []
    looks = [Look(pairs=count, figures=changes(pairs[:count], history.options.margin)) for count in counts]
    unusable = [(each, each.unusable) for each in history.rounds if each.unusable and not each.lost]
    return {
        "settings": changed_settings(summaries[0][0], summaries[1][0]) if all(summaries) else [],
        "looks": looks,
        "warnings": [f"{each.row['folder']} is left out with its pair: {fault.reason}" for each, fault in unusable],
    }
