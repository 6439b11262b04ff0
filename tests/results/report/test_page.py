import csv
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.results.report.folders import record, sessions, write_run

HOSTILE = "</script><img src=x onerror=alert(1)>\x1b[2J"


def hostile_run(path):
    failures = [
        record(1, stream=HOSTILE) | {"error": {"kind": "http_error", "message": text}}
        for text in ("=cmd()", HOSTILE, HOSTILE)
    ]
    return write_run(path, [*sessions(1), *failures], setup={"model": HOSTILE})


def test_other_peoples_text_stays_text(tmp_path, command):
    run = hostile_run(tmp_path / "run")
    assert "\x1b" not in command("report", run, "--csv").stdout
    page = (run / "report.html").read_text()
    assert "<img src=x" not in page and "&lt;/script&gt;&lt;img" in page
    with (run / "requests.csv").open(newline="") as file:
        assert next(row["message"] for row in csv.DictReader(file) if row["error"]) == "'=cmd()"


@pytest.mark.parametrize("simulated", [True, False])
def test_the_page_holds_the_summary_and_a_figure_for_each_chart(tmp_path, command, simulated):
    run = write_run(tmp_path, sessions(1), setup={"model": HOSTILE, "simulated": simulated})
    command("report", run)
    page = (run / "report.html").read_text()
    data = json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])
    assert data["files"] == {"summary.json": json.loads((run / "summary.json").read_text())}
    assert len(data["figures"]) == page.count('<div class="chart') == 9
    assert data["stamp"] == ("simulated" if simulated else "")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_every_chart_is_drawn_in_a_browser_without_an_error(tmp_path, command):
    command("report", run := hostile_run(tmp_path / "run"))
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags = [
        *quiet.split(),
        "--disable-component-update",
        "--enable-logging=stderr",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    browser = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (run / "report.html").as_uri(),
    ]
    done = subprocess.run(browser, capture_output=True, text=True, timeout=120)
    assert "CONSOLE" not in done.stderr
    slots = re.findall(r'<div class="chart[^"]*"', done.stdout)
    assert len(slots) == 10 and all("js-plotly-plot" in slot for slot in slots)
