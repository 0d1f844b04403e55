"""Draw report.png, the top of a report on simulated data. Needs Chromium on the PATH, and playwright."""

import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import metareg as mr

random = np.random.default_rng(0)
data = mr.simulate(tasks=40, rows_per_task=8, p=30, k=2, noise=1, intercept_sd=1, seed=1).data
data = data.rename(columns={"task": "clinic", "y": "recovery", "x1": "exercise", "x2": "sleep"})
data["smoker"] = random.choice(["no", "yes"], len(data))
data["recovery"] -= 1.2 * (data.smoker == "yes") + 0.4 * data.sleep

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 760, "height": 900})
    page.set_content(mr.fit_meta("recovery ~ . + (1 | clinic)", data).to_html())
    box = page.locator("figure").first.bounding_box()
    shot = page.screenshot(clip={"x": 0, "y": 0, "width": 760, "height": box["y"] + box["height"] + 16}, full_page=True)
Image.open(io.BytesIO(shot)).convert("RGB").quantize(128).save(Path(__file__).with_suffix(".png"), optimize=True)
