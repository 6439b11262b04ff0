"""`report.html`: one file that needs no network, from `templates/page.html`."""

import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import orjson

from loadgen.base.model import Json
from loadgen.base.version import __version__
from loadgen.results.report.tables import Grid

Tone = Literal["good", "warned", "bad"]


class PageSection(NamedTuple):
    """A table or a group of charts. An empty one is left out, with its heading."""

    heading: str
    grid: Grid | None = None
    style: str = "figures"  # the table's classes in page.css
    charts: Sequence[Json] = ()
    links: Sequence[Path | None] = ()  # where the first cell of each row leads, from the page's folder


class ReportPage(NamedTuple):
    """What a page shows, as plain text and Plotly figures."""

    title: str
    tone: Tone
    stamp: str  # for the title of each chart
    lines: Sequence[str]  # under the title
    sections: Sequence[PageSection]
    downloads: dict[str, object]  # by file name


def tone(good: bool, warnings: Sequence[str]) -> Tone:
    if not good:
        return "bad"
    return "warned" if warnings else "good"


def render_page(page: ReportPage) -> Iterator[bytes]:
    import jinja2  # slow to import, and not needed before the first request

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("loadgen.results.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # As in the JSON files, keys keep their order and NaN becomes null.
    environment.policies["json.dumps_function"] = lambda data, **_: orjson.dumps(
        data, option=orjson.OPT_SERIALIZE_NUMPY
    ).decode()
    data = {
        "figures": [chart for section in page.sections for chart in section.charts],
        "files": page.downloads,
        "stamp": page.stamp,
    }
    template = environment.get_template("page.html")
    return map(str.encode, template.generate(page=page, data=data, plotly=_plotly_script(), version=__version__))


def _plotly_script() -> str:
    """The package is wanted only for the script that it ships, and is slow to import."""
    package = importlib.util.find_spec("plotly")
    assert package is not None and package.origin is not None
    return (Path(package.origin).with_name("package_data") / "plotly.min.js").read_bytes().decode()
