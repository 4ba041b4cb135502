"""`cuwake.report()` in a real Jupyter kernel, on the simulated GPU."""

import json
import os
import tempfile
from pathlib import Path

import nbclient
import nbformat
from browser import BrowserTest
from harness import ON_GPU, ROOT, TIMEOUT_S, WORK, report
from playwright.sync_api import expect

START = """
import json, time, cuwake
from driver import arguments, cuda, event, stream

def train(steps):
    for _ in range(steps):
        time.sleep(0.02)
        cuda.cuLaunchKernel(*arguments(1, 1000))
        cuda.cuEventRecord(event, stream)
        cuda.cuEventSynchronize(event)
"""


def outputs_of(*cells, **variables):
    """The last output of each cell."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(it) for it in (START, *cells)])
    client = nbclient.NotebookClient(notebook, timeout=TIMEOUT_S, allow_errors=True)
    client.execute(cwd=tempfile.mkdtemp(dir=WORK), env=os.environ | ON_GPU | variables)
    return [cell.outputs[-1] for cell in notebook.cells[1:]]


class Notebook(BrowserTest):
    def test_what_the_kernel_has_recorded_shows_inline_and_comes_as_data(self):
        nothing, shown, counts = outputs_of(
            "cuwake.report()",
            "with cuwake.window() as first: train(12)\ncuwake.report()",
            "second = cuwake.window().open()\ntrain(5)\n"
            "print([cuwake.report(it).tables['kernels'][0]['count'] for it in (None, first, first.wait(), second)])",
        )
        self.assertIn("this process has recorded nothing", nothing["evalue"])
        self.assertEqual(counts["text"], "[17, 12, 12, 5]\n")
        self.assertIn("12 operations; findings: host_code", shown["data"]["text/plain"])

        notebook = Path(tempfile.mkdtemp(dir=WORK), "notebook.html")
        notebook.write_text(shown["data"]["text/html"])
        page = self.visit(notebook.as_uri())
        frame = page.frame_locator("iframe")
        frame.locator("#opening .detail a").first.click()
        expect(frame.locator("#flame .chosen")).to_contain_text("train (")
        frame.locator("#slices").press("+")
        frame.get_by_role("link", name="Tables", exact=True).click()
        expect(frame.locator("tr.chosen")).to_be_visible()
        self.assertEqual(page.url, notebook.as_uri())

    def test_a_preloaded_kernel_that_waits_for_its_user_has_not_stalled(self):
        (kinds,) = outputs_of(
            "train(12)\n"
            "while [it['kind'] for it in cuwake.report('logs').findings[:1]] != ['stalled']: time.sleep(0.5)\n"
            "print(cuwake.report().findings[0]['kind'], flush=True)",
            LD_PRELOAD=str(WORK / "lib/python/cuwake/libcuwake.so"),
            CUWAKE_OUTPUT="logs",
        )
        self.assertEqual(kinds["text"], "host_code\n")

    def test_a_path_with_filters_gives_the_fields_of_the_command(self):
        path = str(ROOT / "tests/diagnoses/leak")
        data, mistake = outputs_of(
            f"print(json.dumps(cuwake.report({path!r}, step=range(10, 20), name='gemm').data))",
            f"cuwake.report({path!r}, steps=3)",
        )
        self.assertEqual(json.loads(data["text"]), report("telemetry", "--step", "10-19", "--name", "gemm"))
        self.assertIn("'steps' is not a filter", mistake["evalue"])
