"""When, where and how runs were made."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

import orjson

from loadgen.base.clock import NS_PER_S
from loadgen.base.model import Json
from loadgen.plan.declare import flag
from loadgen.plan.options import stored_options
from loadgen.results.report.tables import Grid, server_lines
from loadgen.results.run import Run


def origin_grid(runs: Sequence[Run]) -> Grid:
    """The command is the first run's."""
    began = datetime.fromtimestamp(min(run.folder.info.created_ns for run in runs) / NS_PER_S, UTC)
    servers = dict.fromkeys(map(_server, runs))
    rows = [
        ["Date", f"{began:%Y-%m-%d %H:%M} UTC"],
        ["Server", ", ".join(servers)],
        *(["Engine", line] for line in engine_lines(runs)),
        ["Command" if len(runs) == 1 else "First run", _made_by(runs[0])],
    ]
    return Grid(["", ""], rows)


def _server(run: Run) -> str:
    if fitted_to := run.folder.setup.predicted_from:
        return f"the server model, fitted to {', '.join(fitted_to)}"
    return str(run.plan["url"] or ("not known" if run.folder.setup.imported else "the built-in simulator"))


def _made_by(run: Run) -> str:
    if imported := run.folder.setup.imported:
        return f"the AgentX harness (version {imported.version}), whose files are in {imported.folder}"
    return command_line(run.plan)


def engine_lines(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(line for run in runs for line in server_lines(run.summary["servers"])))


def command_line(plan: Json) -> str:
    """The options of a stored plan that are not at their defaults."""
    words = ["loadgen", "replay"]
    for name, value in (stored_options(plan) | {"conc": plan["conc"]}).items():
        if name != "out":
            words += _words(name, value)
    return shlex.join(words)


def _words(name: str, value: object) -> list[str]:
    match name, value:
        case _, True:
            return [flag(name)]
        case "header", dict(headers):
            return [word for header, hidden in headers.items() for word in (flag(name), f"{header}: {hidden}")]
        case _, dict():
            text = orjson.dumps(value).decode()
        case _, list(items):
            text = ",".join(map(str, items))
        case _:
            text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return [flag(name), text]
