import csv
import os
import re
import shutil
import subprocess

import pytest

from tests.report.folders import record, sessions, write_run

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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_every_chart_is_drawn_in_a_browser_without_an_error(tmp_path, command):
    command("report", run := hostile_run(tmp_path / "run"))
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags = [
        *quiet.split(),
        "--disable-component-update",
        "--enable-logging=stderr",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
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
    assert len(slots) == 8 and all("js-plotly-plot" in slot for slot in slots)
