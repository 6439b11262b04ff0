"""`report.html`: one file that needs no network."""

import html
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from loadgen.model import Json
from loadgen.report import charts, tables
from loadgen.report.tables import Grid
from loadgen.rundir.folder import SUMMARY
from loadgen.version import __version__

if TYPE_CHECKING:
    from loadgen.figures.run import Run

ASSETS = Path(__file__).parent
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"


class Page:
    def __init__(self, title: str, good: bool, lines: Sequence[str]) -> None:
        items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
        self._title = html.escape(title)
        self._body = [f'<header class="{"good" if good else "bad"}"><h1>{self._title}</h1><ul>{items}</ul></header>']
        self._data: Json = {"figures": [], "files": {}, "simulated": title.startswith("SIMULATED")}

    def table(self, heading: str, grid: Grid, kind: str = "figures") -> None:
        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        if grid.rows:
            rows = row(grid.head, "th") * any(grid.head) + "".join(row(cells, "td") for cells in grid.rows)
            self._body.append(f"<h2>{heading}</h2>" * bool(heading) + f'<table class="{kind}">{rows}</table>')

    def charts(self, heading: str, figures: list[Json]) -> None:
        if figures:
            self._data["figures"] += figures
            slots = "".join(f'<div class="chart{" wide" * figure.get("wide", False)}"></div>' for figure in figures)
            self._body.append(f"<h2>{heading}</h2><section>{slots}</section>")

    def download(self, name: str, content: Json) -> None:
        self._data["files"][name] = content

    def render(self) -> Iterator[bytes]:
        yield (
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{self._title}</title>'
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}"><link rel="icon" href="data:,">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<style>{(ASSETS / 'page.css').read_text()}</style>{''.join(self._body)}"
            f'<footer>loadgen {__version__} </footer><script id="data" type="application/json">'
        ).encode()
        yield orjson.dumps(self._data).replace(b"<", rb"\u003c")  # so that no text can close the script
        for script in (_plotly(), ASSETS / "page.js"):
            yield from (b"</script><script>", script.read_bytes())
        yield b"</script></html>\n"


def _plotly() -> Path:
    """The package is wanted only for the script that it ships, and is slow to import."""
    package = importlib.util.find_spec("plotly")
    assert package is not None and package.origin is not None
    return Path(package.origin).with_name("package_data") / "plotly.min.js"


def run_page(run: "Run") -> Iterator[bytes]:
    summary, table = run.summary, run.folder.table
    measured = table.where(table.has("phase", "profile"))
    ok, values = run.successes()
    page = Page(tables.headline(summary), summary["valid"], tables.verdict_lines(summary))
    page.table("", tables.latency_grid(summary), "figures latency")
    page.table("", Grid(["", ""], [list(fact) for fact in tables.facts(summary)]), "facts")
    page.charts("Latency", charts.distributions(values) + charts.ttft_against_uncached(ok, values["ttft"]))
    page.charts("Over time", charts.over_time(measured, ok, values) + charts.swim_lanes(measured))
    page.table("Workers", tables.worker_grid(summary))
    page.charts("Engines", charts.workers(run.workers, summary["acceptance"]["golden"]))
    page.table("Errors", tables.error_grid(summary), "facts")
    page.download(SUMMARY, summary)
    return page.render()
