"""`cuwake view` in Chromium, with a local copy of the Perfetto UI. The screenshots go to target/readers."""

import contextlib
import functools
import http.server
import re
import subprocess
import threading
import unittest

from browser import SCREENSHOTS, launch
from harness import CUWAKE, LOGS, PERFETTO, TIMEOUT_S
from playwright.sync_api import expect, sync_playwright


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def viewing(logs, *flags):
    """The page, and the UI inside it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=PERFETTO)) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        # Without a page in its address, this copy of the UI looks for a trace of its own.
        ui = f"http://127.0.0.1:{files.server_port}/#!/viewer"
        command = [CUWAKE, "view", logs, "--no-browser", "--port", "0", "--ui", ui, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as view, sync_playwright() as playwright:
            # Killing it ends the wait for its address. Its stderr is not captured, and so shows in the test's output.
            watchdog = threading.Timer(TIMEOUT_S, view.kill)
            watchdog.start()
            try:
                address = next(line.strip() for line in view.stdout if line.startswith("  http"))
                browser = launch(playwright)
                page = browser.new_page(viewport={"width": 1500, "height": 800}, service_workers="block")
                # The UI also asks for a trace processor on this machine, which is none of ours.
                ours = (ui.split("#")[0], address)
                page.route(lambda url: url.startswith("http") and not url.startswith(ours), lambda it: it.abort())
                page.goto(address)
                yield page, page.frame_locator("iframe")
            finally:
                watchdog.cancel()
                view.terminate()
                files.shutdown()


class View(unittest.TestCase):
    def test_the_ui_shows_the_tracks_of_each_rank(self):
        with viewing(LOGS["ddp"], "--step-range", "step", "--step", "20-22") as (page, ui):
            for rank in (0, 1):
                ui.get_by_text(re.compile(f"^rank {rank} on ")).first.click(force=True, timeout=60_000)
            for track in ("steps", "GPU 0 stream 7", "GPU 0 stream 7 ranges"):
                expect(ui.get_by_text(track, exact=True).first).to_be_attached()
            expect(page.get_by_text("save the trace")).to_be_hidden()
            # This is the picture in docs/export.md.
            tracks = {"x": 230, "y": 114, "width": 1270, "height": 630}
            page.screenshot(path=SCREENSHOTS / "two-ranks.png", clip=tracks)
