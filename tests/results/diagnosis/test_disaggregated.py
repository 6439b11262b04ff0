"""Whole runs of prefill and decode workers behind a router: a simulated one, and each that is stored in `runs/`."""

from pathlib import Path

import pytest

from loadgen import load_run
from tests.support import cli, simulator

AFTER_PREFILL = ("decode_frontend", "transfer", "decode_queue", "first_step")
STORED = sorted(path.parent for path in Path(__file__).with_name("runs").glob("*/run.json"))
CODES = {
    "outside": {"network"},
    "queue": {"queueing", "kv_full"},
    "decode_frontend": {"frontend"},
    "unplaced": {"unknown"},
}


@pytest.mark.parametrize("folder", [None, *STORED], ids=lambda folder: folder.name if folder else "simulated")
def test_the_parts_add_up_to_the_clients_ttft_and_the_largest_is_named_first(tmp_path, folder):
    if folder is None:
        with simulator("--workers", 2, "--prefill-workers", 1, "--transfer-rate", 5000) as url:
            cli("replay", "--url", url, "--out", tmp_path, "--isl", 2000, "--osl", 8, "--conc", 1, "--requests", 5)
    summary = load_run(folder or tmp_path).summary
    parts = {part: seconds for part, seconds in summary["ttft_split_s"].items() if seconds is not None}
    ttft_s, limit = summary["ttft_s"]["mean"], summary["limited_by"]
    assert parts.keys() >= {"outside", "frontend", "queue", "prefill", *AFTER_PREFILL}
    assert sum(parts.values()) == pytest.approx(ttft_s) and parts.get("unplaced", 0) < 0.01 * ttft_s

    # The parts are scaled to the client's figure, so the engines' own clocks are held against it too.
    (decode,) = [worker for worker in summary["engines"]["workers"] if worker["role"] == "decode"]
    assert sum(parts[part] for part in AFTER_PREFILL) == pytest.approx(decode["ttft_s"], rel=0.03)
    largest = max(parts, key=parts.get)
    first = next(cause for cause in (limit, *limit["others"]) if cause["code"] != "client")
    assert first["code"] in CODES.get(largest, {largest}) and first["remedy"]
