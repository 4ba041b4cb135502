"""Prints how long a page of `report --html` takes to open and to pan, in Chromium without a GPU. Usage: measure_page.py PAGE"""

import os
import shutil
import statistics
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
PAN = f"""async () => {{
    const times = [];
    for (let turn = 0; turn < 120; turn++) {{
        const start = performance.now();
        document.querySelector("#slices").dispatchEvent(new KeyboardEvent("keydown", {{ key: turn % 2 ? "ArrowLeft" : "ArrowRight" }}));
        await {FRAME};
        times.push(performance.now() - start);
    }}
    return times;
}}"""

with sync_playwright() as playwright:
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
    page, path = browser.new_page(viewport={"width": 1280, "height": 720}), Path(sys.argv[1]).absolute()
    page.goto(f"{path.as_uri()}#tab=timeline")
    print(
        f"{path.stat().st_size / 1e6:.1f} MB; drawn after {page.evaluate(f'{FRAME}.then(() => performance.now())'):.0f} ms"
    )
    for zooms, shown in [(1, "half of the run"), (5, "a 64th of it")]:
        for _ in range(zooms):
            page.locator("#slices").press("+")
        times = page.evaluate(PAN)
        print(
            f"a frame while panning over {shown}: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"
        )
