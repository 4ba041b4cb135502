"""The page of `report --html`, used in Chromium as a person would. The screenshots go to target/readers."""

import functools
import json
import re
import shlex
import sys
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from browser import SCREENSHOTS, BrowserTest
from harness import LOGS, ON_GPU, ROOT, WORK, cuwake, execute
from playwright.sync_api import expect

REAL = ROOT / "tests/diagnoses"
MS = 10**6
ROW_PX = 20
MARKUP = "</script><img src=x onerror=console.error(1)><!--&amp;\"'#&select=x"


@functools.cache
def recorded(case):
    logs, program = tempfile.mkdtemp(dir=WORK), (sys.executable, "-B", ROOT / "tests/stacks/page_cases.py", case)
    preload = "" if case == "windows" else str(WORK / "lib/python/cuwake/libcuwake.so")
    execute(*program, LD_PRELOAD=preload, CUWAKE_OUTPUT=logs, **ON_GPU)
    return logs


@functools.cache
def written(logs, *flags):
    """The address of the page, and the JSON of the same report."""
    page = Path(tempfile.mkdtemp(dir=WORK), "page.html")
    return page.as_uri(), json.loads(cuwake("report", logs, "--json", "--launches", "--html", page, *flags))


def duration(ns):
    scale, unit = next(it for it in [(1e9, "s"), (1e6, "ms"), (1e3, "us"), (0, "ns")] if ns >= it[0])
    return f"{ns / scale:.2f} {unit}" if scale else f"{round(ns)} ns"


class PageTest(BrowserTest):
    def open(self, logs, *flags, theme="light", **state):
        address, self.report = written(logs, *flags)
        self.page = self.visit(f"{address}#{urlencode(state)}", theme)
        self.details, self.tip = self.page.locator("#details"), self.page.locator("#tip")
        return self.page

    def since_origin(self, record):
        return [record[end] - self.report["origin_ns"] for end in ("start_ns", "end_ns")]

    def settle(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def state(self):
        """The address can lag behind a gesture, but a link always has the present state."""
        link = self.page.locator("nav a[aria-current]")
        link.dispatch_event("pointerdown")
        return dict(parse_qsl(urlsplit(link.get_attribute("href")).fragment, keep_blank_values=True))

    def period(self):
        return [int(self.state()[end]) for end in ("from", "to")]

    def rows(self):
        return self.page.locator("#slices").get_attribute("aria-label").split(": ", 1)[1].split("; ")

    def point(self, row, share):
        """In a row that has only single rows above it, in the timeline of one process."""
        self.settle()
        box, number = self.page.locator("#slices").bounding_box(), [row in it for it in self.rows()].index(True)
        return box["x"] + 165 + share * (box["width"] - 165), box["y"] + (number + 0.5) * ROW_PX

    def facts(self):
        return dict(zip(*(self.details.locator(tag).all_text_contents()[::-1] for tag in ("dt", "dd"))))

    def table(self, title):
        return self.page.locator("#tables section", has=self.page.locator("h2 span", has_text=re.compile(f"^{title}$")))

    def column(self, title, number):
        return self.table(title).locator(f"tbody tr:visible td:nth-child({number})").all_text_contents()


class Numbers(PageTest):
    def test_the_overview_has_the_findings_and_where_a_step_goes(self):
        page = self.open(REAL / "readback")
        for finding, point in zip(self.report["findings"], page.locator("#opening .point").all(), strict=True):
            expect(point).to_contain_text(f"{finding['title']}: up to {duration(finding['at_stake_ns'])}")
        steady = self.report["devices"][0]["after_start_up"]
        steps = sum(not step["in_start_up"] for step in self.report["steps"])
        expect(page.locator("#breakdown")).to_contain_text(f"GPU 0: {duration(steady['period_ns'] / steps)}")
        launching = page.locator("#breakdown tr", has_text="launching work")
        expect(launching).to_contain_text(duration(steady["idle_causes_ns"]["launching"] / steps))

    def test_the_flame_graphs_add_up_to_the_report(self):
        for name in ("loader", "late-rank", "readback"):
            page = self.open(REAL / name, tab="timeline")
            page.get_by_text("Whole run").click()
            gpu_ns = sum(row["total_ns"] for kind in ("kernels", "copies", "memsets") for row in self.report[kind])
            expect(page.locator("#flame button").first).to_contain_text(f"All GPU time: {duration(gpu_ns)},")
            page.get_by_text("Idle time", exact=True).click()
            idle_ns = sum(device["idle_ns"] for device in self.report["devices"])
            expect(page.locator("#flame button").first).to_contain_text(f"All idle time: {duration(idle_ns)},")

    def test_the_flame_graph_is_of_the_period_that_is_shown(self):
        _, report = written(REAL / "healthy")
        start_ns, end_ns = (report["launches"][at]["start_ns"] for at in (1000, 1100))
        span = {"from": start_ns - report["origin_ns"], "to": end_ns - report["origin_ns"]}
        page = self.open(REAL / "healthy", tab="timeline", **span)
        total_ns = sum(it["device_ns"] for it in report["launches"] if start_ns <= it["start_ns"] < end_ns)
        expect(page.locator("#flame button").first).to_contain_text(f"All GPU time: {duration(total_ns)},")

    def test_an_operation_has_its_exact_times_its_launch_and_what_it_waited_for(self):
        _, report = written(REAL / "healthy")
        lines = map(json.loads, cuwake("dump", REAL / "healthy").splitlines())
        kernel = next(it for it in lines if it["kind"] == "kernel" and it["id"] > 2000)
        launch = next(it for it in report["launches"] if it["id"] == kernel["id"])
        self.open(REAL / "healthy", select=f"id:{kernel['id']}")
        expect(self.details.locator("h2")).to_have_text(launch["readable_name"])
        facts = self.facts()
        self.assertEqual(
            (facts["Timestamp"], facts["Grid"]), (f"{kernel['start_ns']} ns", " x ".join(map(str, kernel["grid"])))
        )
        self.assertIn(f"({launch['device_ns']:,} ns)", facts["Duration"])
        self.assertIn(f"({launch['queue_ns']:,} ns)", facts["In the queue"])
        self.assertEqual(facts["Call"], f"{launch['call']} on thread {launch['thread']}")
        expect(self.details).to_contain_text("The operation before it in its stream")
        expect(self.details).to_contain_text(f"train (planted.py:{launch['location']['line']})")

        self.details.get_by_text(launch["call"], exact=True).first.click()
        self.assertIn(f"({launch['call_ns']:,} ns)", self.facts()["Duration"])
        self.details.get_by_text("Copy").click()
        self.page.get_by_role("link", name="Tables", exact=True).click()
        self.page.locator("#filter").press("Control+V")
        expect(self.page.locator("#filter")).to_have_value(re.compile(f"{launch['call_ns']:,} ns"))

    def test_after_a_pause_an_operation_waited_for_the_host(self):
        _, report = written(REAL / "loader")
        gap = next(it for it in report["gaps"] if not it["in_start_up"])
        self.open(REAL / "loader", select=f"id:{gap['ended_by']['id']}")
        expect(self.details).to_contain_text(f"had been empty for {duration(gap['end_ns'] - gap['start_ns'])}")


class Links(PageTest):
    def test_a_finding_leads_to_its_evidence_and_back_returns(self):
        page = self.open(REAL / "loader")
        page.locator("#opening a").first.click()
        expect(page.locator("#flame .chosen")).to_contain_text("decode (planted.py:30)")
        expect(page.locator("#flame button").first).to_contain_text("All idle time")
        self.details.get_by_text("In the tables").click()
        expect(page.locator("tr.chosen")).to_be_in_viewport()
        expect(page.locator("tr.chosen")).to_contain_text(duration(self.report["lines"][0]["idle_ns"]))
        page.go_back()
        expect(page.locator("#flame .chosen")).to_be_visible()
        page.go_back()
        expect(page.locator("#opening")).to_be_visible()
        expect(self.details).to_be_hidden()

    def test_every_link_selects_something_that_the_page_has(self):
        page = self.open(REAL / "late-rank", "--top", "4")
        found = page.evaluate("""[...document.querySelectorAll("a[data-select]")].map((link) => {
            link.click();
            return [link.dataset.select, document.querySelector("#details").innerText];
        })""")
        kinds = {"code", "operator", "operation", "call", "range", "step", "time", "id", "process"}
        self.assertEqual({select.split(":")[0] for select, _ in found}, kinds)
        self.assertEqual([select for select, text in found if "Not in this page" in text], [])
        self.assertEqual(
            [it for it, text in found if it.startswith(("op", "call", "range")) and "First" not in text], []
        )

    def test_the_address_holds_the_whole_view(self):
        page = self.open(REAL / "late-rank", tab="tables")
        self.table("Kernels").get_by_role("button", name="count").click()
        page.locator("#filter").fill("GEMM")
        self.table("Kernels").locator("a:visible").first.click()
        page.locator("#process").select_option("1")
        page.get_by_label("Host threads").uncheck()
        page.get_by_label("Frames of libraries").check()
        self.settle()
        before = page.locator("#flame button").first.text_content()
        page.locator("#slices").press("+")
        # The flame graph follows a zoom after a moment.
        expect(page.locator("#flame button").first).not_to_have_text(before)
        page.locator("#flame button").nth(1).click()
        page.locator("#flame .chosen").first.click()
        page.wait_for_url(re.compile("focus="))

        def seen(page):
            expect(page.locator("#flame .chosen").first).to_be_visible()
            texts = [page.locator(part).text_content() for part in ("#period", "#details", "#flame")]
            return texts, page.locator("#tables tr:not([hidden])").all_text_contents()

        self.settle()
        self.assertEqual(seen(self.visit(page.url)), seen(page))

    def test_a_frame_that_is_pressed_during_a_zoom_gets_its_click(self):
        page = self.open(REAL / "healthy", tab="timeline")
        root = page.locator("#flame button").first
        before = root.text_content()
        page.locator("#flame button").nth(1).hover()
        page.mouse.down()
        page.locator("#slices").dispatch_event("keydown", {"key": "+"})
        # Timers run in the order of their deadlines, so this one follows that of the redraw.
        page.evaluate("new Promise((done) => setTimeout(done, 200))")
        self.settle()
        page.mouse.up()
        self.assertIn("select", self.state())
        expect(root).not_to_have_text(before)

    def test_an_address_that_makes_no_sense_shows_the_page(self):
        for select in ("slice:9:9e9", "step:7:1", "id:x", "time:0:5:1", "process:-1", "constructor:"):
            state = {"from": "NaN", "to": "1e999", "sort": "0:99,x", "process": "x", "focus": "\n\n", "select": select}
            self.open(REAL / "heat", tab="timeline", **state)
            expect(self.details).to_contain_text("Not in this page")
            self.settle()

    def test_tables_sort_by_their_numbers_and_filter_by_name(self):
        page = self.open(REAL / "healthy", tab="tables")
        medians = sorted(row["median_ns"] for row in self.report["kernels"])
        for expected in (medians[::-1], medians):
            self.table("Kernels").get_by_role("button", name="median").click()
            self.assertEqual(self.column("Kernels", 4), list(map(duration, expected)))
        page.locator("#filter").fill(" GEMM ")
        self.assertEqual(
            len(self.column("Kernels", 4)), sum("gemm" in it["readable_name"] for it in self.report["kernels"])
        )
        expect(self.table("Calls")).to_be_hidden()

    def test_the_keyboard_reaches_a_step_and_its_operations(self):
        page = self.open(REAL / "healthy")
        while not page.locator("#step-plot:focus").count():
            page.keyboard.press("Tab")
        for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter", "ArrowDown"):
            page.keyboard.press(key)
        first = self.facts()
        page.keyboard.press("n")
        self.assertEqual((first["Step"], int(self.facts()["Id"])), ("2", int(first["Id"]) + 1))
        page.keyboard.press("Escape")
        expect(self.details).to_be_hidden()

    def test_names_stay_text_in_the_page_and_in_the_address(self):
        page = self.open(recorded("markup"), tab="tables", libraries="1")
        self.table("Ranges").get_by_text(MARKUP).click()
        expect(self.details.locator("h2")).to_have_text(MARKUP)
        page.mouse.move(*self.point("ranges", 0.5))
        expect(self.tip).to_contain_text(MARKUP)
        expect(page.locator("#flame")).to_contain_text(MARKUP.split("/")[-1])
        expect(self.visit(page.url).locator("#details h2")).to_have_text(MARKUP)
        self.assertEqual([page.locator(tag).count() for tag in ("img", "script")], [0, 2])


class Faults(PageTest):
    def test_a_period_inside_a_long_kernel_and_range_shows_both(self):
        logs = recorded("long_kernel")
        _, whole = written(logs)
        start_ns = whole["launches"][0]["start_ns"] - whole["origin_ns"]
        flags = ("--from", f"{start_ns + 100 * MS}ns", "--to", f"{start_ns + 200 * MS}ns")
        page = self.open(logs, *flags, tab="timeline")
        expect(page.locator("#period")).to_contain_text("100.00 ms from")
        for row, name in [("stream", "work"), ("ranges", "outer"), ("calls", "cuEventSynchronize")]:
            page.mouse.move(*self.point(row, 0.5))
            expect(self.tip).to_contain_text(name)
        expect(page.locator("#flame button").first).to_contain_text("All GPU time: 100.00 ms")

        earlier = [(it["readable_name"], it["inside_ns"]) for it in self.report["begun_earlier"]]
        self.assertEqual(earlier, [("work", 100 * MS), ("outer", 100 * MS)])
        self.assertIn("work, with 100.00 ms of its 400.00 ms in this period", cuwake("report", logs, *flags))
        events = json.loads(cuwake("export", logs, "-f", "kineto", "-o", "-", *flags))["traceEvents"]
        drawn = {it["name"]: it["dur"] for it in events if it["ph"] == "X"}
        self.assertEqual([drawn[name] for name in ("work", "outer", "cuEventSynchronize")], [100_000] * 3)

    def test_the_time_between_capture_windows_is_marked(self):
        page = self.open(recorded("windows"), tab="timeline")
        x, y = self.point("stream", 0.5)
        page.mouse.move(x, y)
        expect(self.tip).to_contain_text("Not recorded")
        shades = """([x, y]) => {
            const canvas = document.querySelector("#slices"), box = canvas.getBoundingClientRect();
            const pixels = canvas.getContext("2d").getImageData(x - box.left, y - box.top, 21, 1).data;
            return new Uint32Array(pixels.buffer).filter((it, at, all) => at && it !== all[at - 1]).length;
        }"""
        self.assertGreaterEqual(page.evaluate(shades, [x, y]), 6, "it is hatched")

    def test_a_step_shows_its_own_operations_when_the_host_is_far_ahead(self):
        page = self.open(REAL / "healthy")
        page.locator("#step-plot").click(position={"x": 450, "y": 100})
        number = int(self.details.locator("h2").text_content().split()[1])
        step, (start_ns, _) = self.report["steps"][number], self.period()
        self.assertGreater(start_ns - self.since_origin(step)[1], 10 * step["wall_ns"])
        for share in (0.15, 0.5, 0.85):
            page.mouse.click(*self.point("stream", share))
            self.assertEqual(self.facts()["Step"], str(number))

    def test_the_tooltip_follows_a_zoom_and_a_pan(self):
        page = self.open(REAL / "healthy", tab="timeline")
        page.mouse.move(*self.point("steps", 0.1))
        page.locator("#slices").focus()
        for move in (lambda: page.keyboard.press("+"), lambda: page.mouse.wheel(300, 0)):
            before = self.tip.text_content()
            move()
            expect(self.tip).not_to_have_text(before)
            expect(self.tip).to_contain_text("step")

    def test_all_of_a_long_kernel_name_is_there(self):
        page = self.open(REAL / "resnet_augment", tab="tables")
        name = max((it["readable_name"] for it in self.report["kernels"]), key=len)
        self.assertGreater(len(name), 300)
        page.locator("#filter").fill(name)
        self.table("Kernels").locator("a:visible").first.click()
        expect(self.details.locator("h2")).to_have_text(name)

    def test_it_opens_on_the_steady_steps(self):
        page = self.open(LOGS["torch-train"], tab="timeline")
        steady = [step for step in self.report["steps"] if not step["in_start_up"]]
        page.locator("#slices").press("ArrowRight")
        page.get_by_text("Steady part").click()
        length_ns = steady[-1]["end_ns"] - steady[0]["start_ns"]
        expect(page.locator("#period")).to_contain_text(
            f"{duration(length_ns)} from {self.since_origin(steady[0])[0] / 1e9:.3f}"
        )
        page.get_by_text("Whole run").click()
        self.assertGreater(self.period()[1] - self.since_origin(steady[-1])[1], 100 * MS, "the exit takes a while")

    def test_the_gpu_comes_before_a_hundred_threads(self):
        self.open(recorded("threads"), tab="timeline")
        rows = self.rows()
        self.assertEqual([it.startswith("thread") for it in rows], [False] * (len(rows) - 101) + [True] * 101)

    def test_titles_name_the_run(self):
        titles = [self.open(REAL / name).title() for name in ("healthy", "healthy-again", "late-rank")]
        self.assertEqual(len(set(titles)), 3)
        self.assertEqual(
            [it.split(",")[0] for it in titles[1:]], ["planted.py healthy on node0", "planted.py on node0"]
        )


class Looks(PageTest):
    def test_ranks_are_side_by_side_and_the_late_one_is_named(self):
        page = self.open(REAL / "late-rank")
        expect(page.locator("#breakdown .bar")).to_have_count(2)
        expect(page.locator("#breakdown p", has_text="the others wait for this one")).to_contain_text("rank 0")
        page.get_by_role("link", name="Timeline").click()
        gpus = [row.split(",")[0] for row in self.rows() if "stream" in row]
        self.assertEqual(gpus, sorted(gpus))
        self.assertLessEqual({"rank 0, GPU 0 allocated", "rank 1, GPU 0 power"}, set(self.rows()))

    def test_a_reduced_page_gives_the_command_for_its_period_in_full(self):
        page = self.open(LOGS["torch-train"], "--from", "0s", tab="timeline")
        for _ in range(4):
            page.locator("#slices").press("+")
        period, (_, _, *arguments) = self.period(), shlex.split(page.locator("#notes code").text_content())
        self.open(*(it for it in arguments if it not in ("--launches", "--html", "detail.html")), tab="timeline")
        expect(self.page.locator("#period")).to_contain_text(duration(period[1] - period[0])[:3])
        expect(self.page.locator("#notes")).to_be_empty()

    def test_no_view_is_wider_than_the_window_in_either_theme(self):
        for name, theme in [(name, theme) for name in ("loader", "late-rank") for theme in ("light", "dark")]:
            page = self.open(REAL / name, theme=theme)
            for view, link in [
                ("overview", "nav a"),
                ("timeline", "#opening .detail a"),
                ("tables", "[data-tab=tables]"),
            ]:
                page.locator(link).first.click()
                self.settle()
                page.screenshot(path=SCREENSHOTS / f"page-{name}-{view}-{theme}.png")
                overflows = "(it) => it.scrollWidth > it.clientWidth || document.body.scrollHeight > innerHeight"
                self.assertFalse(page.locator(f"#{view}").evaluate(overflows), (name, view))
