#!/usr/bin/env python3
"""Opens HTML reports in headless Chromium, and saves a screenshot beside each. Needs playwright and chromium.

check_report.py FOLDER...
"""

import shutil
import sys
from pathlib import Path

from common import expect, failures
from playwright.sync_api import Browser, sync_playwright


def check(browser: Browser, path: Path) -> None:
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


if __name__ == "__main__":
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for folder in sys.argv[1:] or sys.exit(__doc__):
            check(chromium, Path(folder, "report.html").absolute())
    sys.exit(bool(failures))
