"""The harness's export of the engines' metrics, as the scrapes that would have given it."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from yarl import URL

from loadgen.base.errors import InputError
from loadgen.base.files import MB, plain, read_text
from loadgen.base.model import Series
from loadgen.engines.metric_names import is_tracked
from loadgen.inferencex.export_metrics import NAME
from loadgen.results.folder.metrics import MetricsWriter
from loadgen.workload.parsing import sources

_NOT_A_LABEL = re.compile(
    r"Endpoint|Type|Metric|Unit|Description|Labels|buckets|avg|min|max|std|total|p\d+(_estimate)?|(count|sum)(_rate)?|rate(_\w+)?"
)
_USAGE = re.compile("usage|utilization")  # reports show and judge the peak of these gauges, and the mean of others


class _Amounts(msgspec.Struct):
    """Of one slice of time, or of the whole phase."""

    end_ns: int = 0
    avg: float | None = None
    total: float | None = None
    sum: float | None = None
    count: float | None = None
    max: float | None = None


class _Entry(msgspec.Struct):
    endpoint_url: str
    labels: dict[str, str] | None = None
    stats: _Amounts | None = None
    timeslices: list[_Amounts] | None = None


class _Family(msgspec.Struct):
    type: str
    series: msgspec.Raw  # an hour's export has gigabytes, so only what reports read is decoded


class _Export(msgspec.Struct):
    metrics: dict[str, _Family]


class Scrapes(NamedTuple):
    """The bytes of a `metrics.jsonl.gz`."""

    data: bytes
    over_time: bool  # if not, each series has only its total or its mean


def read_scrapes(folder: Path, origin_ns: int, end_ns: int) -> Scrapes:
    """From the JSON, else from the CSV. Raises InputError if the file is not the harness's."""
    for path, read in (folder / f"{NAME}.json", _from_json), (folder / f"{NAME}.csv", _from_csv):
        if path.is_file():
            try:
                return _scrapes(list(read(path)), origin_ns, end_ns)
            except InputError:
                raise
            except (msgspec.DecodeError, csv.Error, ValueError, KeyError, RecursionError) as error:
                raise InputError(f"{path}: not the harness's ({plain(error, 200)})") from None
    return Scrapes(b"", over_time=False)


def _parts(name: str, kind: str) -> dict[str, str]:
    """The tracked series of a family, each with the field that holds its amount. A counter has lost its `_total`."""
    parts = {name: "avg"}
    if kind == "counter":
        parts = {f"{name}_total" if is_tracked(f"{name}_total") else name: "total"}
    elif kind in ("histogram", "summary"):
        parts = {f"{name}_sum": "sum", f"{name}_count": "count"}
    elif not is_tracked(name) and is_tracked(f"{name}_total"):
        parts = {f"{name}_total": "avg"}
    return {series: field for series, field in parts.items() if is_tracked(series)}


def _from_json(path: Path) -> Iterator[tuple[str, str, _Entry]]:
    for span in sources.find(path):
        for name, family in msgspec.json.decode(span.read(), type=_Export).metrics.items():
            if _parts(name, family.type):
                yield from ((name, family.type, each) for each in msgspec.json.decode(family.series, type=list[_Entry]))


def _from_csv(path: Path) -> Iterator[tuple[str, str, _Entry]]:
    """It has one table for each type of metric, and a last one with a row for each label of a `…_info`."""
    head: list[str] = []
    infos: list[tuple[str, str, dict[str, str]]] = []
    for cells in csv.reader(line for line in read_text(path, 256 * MB).splitlines() if not line.startswith("#")):
        row = dict(zip(head, cells, strict=False))
        if cells[:1] == ["Endpoint"]:
            head = cells
        elif "Key" in row:
            if not infos or infos[-1][:2] != (row["Endpoint"], row["Metric"]) or row["Key"] in infos[-1][2]:
                infos.append((row["Endpoint"], row["Metric"], {}))
            infos[-1][2][row["Key"]] = row["Value"]
        elif row.get("Metric"):
            labels = {name: text for name, text in row.items() if text and not _NOT_A_LABEL.fullmatch(name)}
            amounts = (float(row[name]) if row.get(name) else None for name in ("avg", "total", "sum", "count", "max"))
            yield row["Metric"], row["Type"], _Entry(row["Endpoint"], labels, _Amounts(0, *amounts))
    yield from ((name, "gauge", _Entry(endpoint, labels)) for endpoint, name, labels in infos)


def _scrapes(entries: list[tuple[str, str, _Entry]], origin_ns: int, end_ns: int) -> Scrapes:
    pages: dict[str, list[tuple[Series, dict[int, float]]]] = {}
    for name, kind, entry in entries:
        whole = msgspec.structs.replace(entry.stats or _Amounts(avg=1), end_ns=end_ns)
        if _USAGE.search(name) and whole.max is not None:
            whole.avg = whole.max
        for series, field in _parts(name, kind).items():
            slices = [each for each in entry.timeslices or [whole] if getattr(each, field) is not None]
            if not (amounts := [float(getattr(each, field)) for each in slices]):
                continue
            amounts = [amounts[0], *amounts] if field == "avg" else list(itertools.accumulate(amounts, initial=0.0))
            by_time = dict(zip([origin_ns, *(each.end_ns for each in slices)], amounts, strict=True))
            described = Series(series, entry.labels or {}, "gauge" if field == "avg" else kind)
            pages.setdefault(_page_url(entry.endpoint_url), []).append((described, by_time))
    writer = MetricsWriter()
    for url, page in pages.items():
        writer.announce(url, None)
        for number, ns in enumerate(sorted({ns for _, by_time in page for ns in by_time})):
            changed = {index: by_time[ns] for index, (_, by_time) in enumerate(page) if ns in by_time}
            writer.sample(url, ns, [] if number else [series for series, _ in page], changed)
    return Scrapes(writer.take(), any(entry.timeslices for *_, entry in entries))


def _page_url(endpoint: str) -> str:
    """The CSV has only the host and the port. A password or a query may be a key."""
    url = URL(endpoint if "://" in endpoint else f"http://{endpoint}/metrics")
    return str(url.with_user(None).with_query(None))
