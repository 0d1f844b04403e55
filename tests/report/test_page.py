"""Reports in a real browser, and at the largest sizes."""

import os
import shutil

import pytest

import metareg as mr


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.mark.parametrize("model", [mr.fit_meta, mr.fit_group, mr.fit_spats])
def test_a_report_stands_alone_and_fits_a_phone_and_a_page(browser, model, tmp_path):
    names = {"x1": "<img src=x>", "x2": "a_very_long_name_" * 6}
    data = mr.simulate(tasks=8, rows_per_task=20, p=12, k=4).data.rename(columns=names)
    model("y ~ .", data, "task").to_html(tmp_path / "report.html")
    page, requests, messages = browser.new_page(viewport={"width": 375, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto((tmp_path / "report.html").as_uri())
    assert len([url for url in requests if not url.startswith("data:")]) == 1 and not messages
    assert page.locator("img, script").count() == 0 and "<img src=x>" in page.inner_text("main")
    assert page.locator(".finding").bounding_box()["y"] < 200 and "with seed 0" in page.inner_text(".methods")
    widths = [figure.bounding_box()["width"] for figure in page.locator("figure svg").all()]
    assert len(widths) >= 5 and min(widths) > 300
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size({"width": 670, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 670
    pair = page.locator(".pair:has(table):has(svg)").first
    assert pair.evaluate("pair => getComputedStyle(pair).breakInside") == "avoid"


@pytest.mark.parametrize("shape", [{"p": 20_000, "tasks": 60}, {"p": 20, "tasks": 10_000}], ids=str)
def test_large_fits_have_short_summaries_and_small_reports(shape):
    fit = mr.fit_meta("y ~ .", mr.simulate(**shape).data, "task")
    lines = str(fit).splitlines()
    assert len(lines) < 70 and max(map(len, lines)) <= 80
    assert len(fit.to_html().encode()) < 2_000_000
