"""What a run folder has lost since it was written, as in a copy that was cut short."""

from collections.abc import Iterator

import numpy as np

from loadgen.results.folder import folder as names
from loadgen.results.folder.lines import Contents
from loadgen.results.folder.read import RunFolder
from loadgen.results.folder.table import json_object

LOSING_STOPS = ("shard_died", "task_missing", "disk_full")
"""A run that stopped for one of these never wrote all its files, and is invalid already."""
COUNTS = ("ok", "failed", "overflowed", "cancelled", "dropped", "warmup")


def missing_parts(folder: RunFolder) -> list[str]:
    """Each loss in words. A folder that has `requests.jsonl` in place of all of `shards/` has lost nothing."""
    found = [*_against_reports(folder)]
    if folder.event("measure") is None and folder.table.has("phase", "profile").any():
        found.append(f"{names.EVENTS} lacks the start of the measurement")
    end = folder.event("end")
    if end is None or any(event.get("code") in LOSING_STOPS for event in folder.events):
        return found
    if "contents" in end:
        found += _against_contents(folder, end["contents"])
    found += _of_shards(folder, counted="contents" in end)
    if folder.damaged_lines:
        found.append("a line of one of its files is cut short")
    return found


def _against_reports(folder: RunFolder) -> Iterator[str]:
    """An earlier report shows what the folder held then."""
    table = folder.table
    if (merged := folder.merged_count()) > len(table):
        yield f"{names.REQUESTS} has {merged} records, and the files that it was merged from have {len(table)}"
    for name in (names.EARLIER_SUMMARY, names.SUMMARY):
        if (folder.path / name).is_file() and (summary := json_object((folder.path / name).read_bytes())):
            break
    else:
        return
    counted = sum(summary.get("requests", {}).get(key, 0) for key in COUNTS)
    if counted > (left := int((~table.has("phase", "probe")).sum())):
        yield f"{left} of the {counted} records of its earlier summary are left"
    reasons = summary.get("invalid_reasons", ())
    if "client_starved" in reasons and not any(folder.path.glob(f"shards/*/{names.AUDIT}")):
        yield f"the shards' {names.AUDIT}, by which the client was starved, is missing"
    if "acceptance_mismatch" in reasons and not (folder.path / names.METRICS).is_file():
        yield f"{names.METRICS}, by which the acceptance was wrong, is missing"


def _against_contents(folder: RunFolder, contents: Contents) -> Iterator[str]:
    for shard, written in contents["records"].items():
        if (found := int((folder.table["shard"] == int(shard)).sum())) != written:
            yield f"shard {shard} wrote {written} records, and {found} are here"
    if len(folder.events) <= contents["events"]:
        yield f"{names.EVENTS} has lost events"
    metrics = folder.path / names.METRICS
    size = metrics.stat().st_size if metrics.is_file() else 0
    needed = size or folder.info.golden or (folder.path / "shards").is_dir()
    if needed and size < contents["metrics_bytes"]:
        yield f"{names.METRICS} has {size} of its {contents['metrics_bytes']} bytes"


def _of_shards(folder: RunFolder, counted: bool) -> Iterator[str]:
    """The `warmup` event lists the shards. A rehearsal has no host, and no audit."""
    warmup, table = folder.event("warmup"), folder.table
    if warmup is None or folder.info.host is None:
        return
    audits = folder.audits()
    every_shard_sent = folder.shape.lanes and folder.event("stop") is None
    for shard in range(len(warmup.get("shards", ()))):
        ends = table["end"][table["shard"] == shard]
        if not counted and every_shard_sent and not len(ends):
            yield f"the records of shard {shard} are missing"
        if not any(folder.path.glob("shards/*/*")):
            continue
        # A shard's last audit is written after its last record has ended.
        if not audits.get(shard) or table.seconds(audits[shard][-1]["ns"]) < np.max(ends, initial=-np.inf):
            yield f"shards/{shard}/{names.AUDIT} is missing or cut short"
