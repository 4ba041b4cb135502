"""Opens pages in Chromium, and fails a test whose page makes a request or reports an error."""

import os
import shutil
import unittest

from harness import PERFETTO
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
SCREENSHOTS = PERFETTO.parents[2]


def launch(playwright):
    return playwright.chromium.launch(executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")), args=QUIET)


class BrowserTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = launch(cls.enterClassContext(sync_playwright()))

    def visit(self, address, theme="light"):
        """The window is that of a small laptop."""
        page, faults = self.browser.new_page(viewport={"width": 1280, "height": 720}, color_scheme=theme), []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        self.addCleanup(lambda: self.assertEqual(faults, []))
        self.addCleanup(page.close)
        page.goto(address)
        return page
