"""The pages in headless Chromium, with a screenshot saved beside each. It needs playwright, and chromium on PATH."""

import shutil

import pytest

from tests.live.common import LOADGEN, expect, run, simulator
from tests.results.report.folders import write_nights
from tests.support import SIM_COMMAND, shared

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


CLASHES = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => {
  const frame = chart.getBoundingClientRect();
  const isSlanted = (each) => /rotate\\((?!-?90|0)/.test(each.getAttribute("transform"));
  const labels = [...chart.querySelectorAll("text")]
    .filter((each) => each.textContent.trim() && each.checkVisibility({ visibilityProperty: true }))
    .map((each) => [each.textContent, each.getBoundingClientRect(), isSlanted(each)]);
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  return labels.flatMap(([text, box, slanted], at) => [
    ...(box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom
      ? [`cut off: ${text}`] : []),
    ...labels.slice(at + 1).filter((other) => !(slanted && other[2]) && overlap(box, other[1]))
      .map(([other]) => `${text} is under ${other}`),
  ]);
})"""


def check(browser, path):
    for width in 1440, 390:
        page, errors, requests = browser.new_page(viewport={"width": width, "height": 900}), [], []
        watch(page, errors, requests)
        page.goto(path.as_uri(), wait_until="networkidle")
        page.screenshot(path=path.with_name(f"{path.stem}-{width}.png"), full_page=True)
        slots, drawn = page.locator(".chart").count(), page.locator(".chart.js-plotly-plot").count()
        size, clashes = path.stat().st_size / 1e6, page.evaluate(CLASHES)
        claim = f"{path}: {size:.1f} MB, {drawn} of {slots} charts, {len(requests)} requests, errors {errors}"
        expect(size < 10 and drawn == slots and not (errors or requests), claim)
        fits = page.evaluate("document.documentElement.scrollWidth") <= width
        expect(fits and not clashes, f"{path} fits {width} pixels ({fits}), and no label clashes {clashes}")
    if slots:
        page.locator(".chart").first.hover()
        with page.expect_download() as saved:
            page.locator(".modebar-btn").first.click()
        expect(saved.value.path().read_bytes().startswith(b"\x89PNG"), f"it saves {saved.value.suggested_filename}")


def watch(page, errors, requests):
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: (errors.append("a script ran"), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or requests.append(request))


def test_a_run_a_sweep_a_comparison_and_a_prediction_are_drawn(browser, tmp_path):
    sweep, comparison = tmp_path / "sweep", tmp_path / "comparison.html"
    with simulator() as url:
        load = ("--conc", "4,8", "--duration", 5, "--warmup", 1, "--speedup", 100, "--gpus", 1)
        run(*LOADGEN, "replay", "--url", url, "--out", sweep, *load, "--slo", "e2el.p90<2s", capture_output=True)
    run(*LOADGEN, "compare", sweep / "conc_4", sweep / "conc_8", "--html", comparison, capture_output=True)
    run(*LOADGEN, "predict", sweep, "--conc", "6,16", "--out", tmp_path / "predicted", capture_output=True)
    for page in sweep / "conc_4/report.html", sweep / "report.html", comparison, tmp_path / "predicted/report.html":
        check(browser, page)


def test_ab_tune_and_a_history_are_drawn(browser, tmp_path):
    load = ("--isl", 200, "--osl", 8, "--conc", 4, "--round", 1)
    run(*LOADGEN, "ab", SIM_COMMAND, f"{SIM_COMMAND} --slowdown 2", *load, "--out", tmp_path / "ab")
    knob = ("--serve", f"{SIM_COMMAND} --slowdown {{slowdown}}", "--knob", "slowdown=2,1,3", "--skip-canary")
    run(*LOADGEN, "tune", *knob, *load, "--out", tmp_path / "tune")
    write_nights(tmp_path / "nightly", [1, 1, 1, 1, 1.4, 1.4, 1.4])
    run(*LOADGEN, "report", tmp_path / "nightly")
    for name in "ab", "tune", "nightly":
        check(browser, tmp_path / name / "report.html")


def test_the_harnesss_sweeps_are_drawn_on_one_page(browser, tmp_path):
    run(*LOADGEN, "report", shared("data/harness_runs"), "--out", tmp_path, check=True, capture_output=True)
    for page in tmp_path / "report.html", *tmp_path.glob("harness/*/tp4/conc_1/report.html"):
        check(browser, page)
