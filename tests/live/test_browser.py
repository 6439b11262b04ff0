"""The pages in headless Chromium, with a screenshot saved beside each. It needs playwright, and chromium on PATH."""

import shutil

import pytest

from tests.live.common import LOADGEN, expect, run, simulator
from tests.support import shared

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def check(browser, path):
    page, errors, requests = browser.new_page(viewport={"width": 1440, "height": 900}), [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: (errors.append("a script ran"), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or requests.append(request))
    page.goto(path.as_uri(), wait_until="networkidle")
    page.screenshot(path=path.with_suffix(".png"), full_page=True)
    slots, drawn = page.locator(".chart").count(), page.locator(".chart.js-plotly-plot").count()
    size = path.stat().st_size / 1e6
    claim = f"{path}: {size:.1f} MB, {drawn} of {slots} charts, {len(requests)} requests, errors {errors}"
    expect(size < 10 and drawn == slots and not (errors or requests), claim)
    if slots:
        page.locator(".chart").first.hover()
        with page.expect_download() as saved:
            page.locator(".modebar-btn").first.click()
        expect(saved.value.path().read_bytes().startswith(b"\x89PNG"), f"it saves {saved.value.suggested_filename}")


def test_a_run_a_sweep_and_a_comparison_are_drawn(browser, tmp_path):
    sweep, comparison = tmp_path / "sweep", tmp_path / "comparison.html"
    with simulator() as url:
        load = ("--conc", "4,8", "--duration", 5, "--warmup", 1, "--speedup", 100, "--gpus", 1)
        run(*LOADGEN, "replay", "--url", url, "--out", sweep, *load, capture_output=True)
    run(*LOADGEN, "compare", sweep / "conc_4", sweep / "conc_8", "--html", comparison, capture_output=True)
    for page in sweep / "conc_4/report.html", sweep / "report.html", comparison:
        check(browser, page)


def test_the_harnesss_sweeps_are_drawn_on_one_page(browser, tmp_path):
    run(*LOADGEN, "report", shared("data/harness_runs"), "--out", tmp_path, check=True, capture_output=True)
    for page in tmp_path / "report.html", *tmp_path.glob("harness/*/tp4/conc_1/report.html"):
        check(browser, page)
