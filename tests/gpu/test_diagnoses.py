"""The first finding names the cause, on programs without annotations. The GPU must be otherwise idle."""

import csv
import sys
import tempfile
from pathlib import Path

from harness import (
    CUWAKE,
    PLANTED,
    PROGRAMS,
    SCRATCH,
    GpuTest,
    Process,
    Recorded,
    Running,
    all_marked,
    compiled,
    eventually,
    execute,
    marked,
    needs,
    place,
    record,
)

MS, MIB = 10**6, 1 << 20
KEEPS_THE_GPU_BUSY = """
import time, torch
values, end = torch.ones(8192, 8192, device="cuda"), time.monotonic() + 120
while time.monotonic() < end:
    (values @ values).sum().item()
    print("busy", flush=True)
"""


@needs("torch")
class Planted(GpuTest):
    def record(self, name, kept_as=None):
        with Running(sys.executable, PLANTED, name, way="run") as running:
            self.assertEqual(running.wait(), int(name == "out-of-memory"))
            return self.keep(running.so_far(), kept_as or name)

    def evidence(self, name, kind, recorded=None):
        """Checks the kind and the line of the first finding, and returns its evidence."""
        findings = (recorded or self.record(name)).json("report")["findings"]
        self.assertEqual(findings[0]["kind"], kind, findings)
        self.assertEqual(place(findings[0]["location"]), marked(PLANTED, f"# {name}"), findings)
        return findings[0]["evidence"]

    def test_a_healthy_job_passes_diff_against_itself_and_slower_ones_fail(self):
        healthy = self.record("healthy")
        others = {name: self.record(name) for name in ("twice-the-work", "slower-host")}
        others["healthy"] = self.record("healthy", "healthy-again")
        report = healthy.json("report")
        self.assertEqual([it["source"] for it in report["steps"]], ["detected"] * 100)
        self.assertEqual((report["healthy"], report["findings"][0]["kind"]), (True, "gpu_bound"))
        self.assertGreater(report["telemetry"][0]["sm_clock_mhz"], 0)
        for name, other in others.items():
            gate = (CUWAKE, "diff", healthy.folder, other.folder, "--fail-over", "3%")
            execute(*gate, statuses=(0,) if name == "healthy" else (3,))

    def test_a_slow_loader(self):
        self.evidence("loader", "input_pipeline")

    def test_readbacks_in_the_loop(self):
        self.assertEqual(self.evidence("readback", "readback")["per_step"], 128)

    def test_a_trace_of_torch_profiler_has_the_same_first_finding_as_a_log(self):
        for name in ("loader", "readback"):
            traced = Recorded(Path(tempfile.mkdtemp(dir=SCRATCH.name)), "", "")
            execute(sys.executable, PROGRAMS / "traced.py", traced.folder / "trace.json.gz", PLANTED, name)
            reports = [it.json("report") for it in (self.keep(traced, f"{name}-trace"), self.record(name))]
            firsts = [(it["findings"][0]["kind"], it["findings"][0]["location"]["function"]) for it in reports]
            self.assertEqual(*firsts)
            self.assertEqual(*[it["operations"] for it in reports])

    def test_recompiling(self):
        evidence = self.evidence("recompile", "compilation")
        self.assertEqual((evidence["compilations"], evidence["after_start_up"]), (4, 3))

    def test_a_leak(self):
        evidence = self.evidence("leak", "memory_growth")
        self.assertAlmostEqual(evidence["bytes"] / evidence["steps"] / MIB, 32, delta=1)

    def test_a_failed_allocation(self):
        self.assertEqual(self.evidence("out-of-memory", "out_of_memory")["bytes"], 1 << 40)

    def test_a_late_rank(self):
        evidence = self.evidence("late-rank", "straggler")
        self.assertEqual((evidence["rank"], evidence["cause"]), (0, "host"))
        self.assertAlmostEqual(evidence["at_line_per_step_ns"] / MS, 40, delta=4)

    def test_a_stall_while_it_lasts(self):
        with Running(sys.executable, PLANTED, "stall") as running:
            try:
                eventually(lambda: self.evidence("stall", "stalled", running.so_far()), timeout_s=150)
            finally:
                self.keep(running.killed(), "stall")

    def test_a_gpu_that_other_processes_use(self):
        command = (sys.executable, "-c", KEEPS_THE_GPU_BUSY)
        with Process(*command) as one, Process(*command) as another:
            one.wait_for("busy")
            another.wait_for("busy")
            findings = self.record("leak", "shared").json("report")["findings"]
        self.assertEqual((findings[0]["kind"], findings[0]["evidence"]["other_processes"]), ("shared_gpu", 2), findings)


class Programs(GpuTest):
    """It gets a test for each row of expected.csv."""

    def check(self, program, first_finding, steps):
        path = PROGRAMS / "diagnoses" / program
        command = (compiled(path, "-g", "-O2"),) if path.suffix == ".cu" else (sys.executable, path)
        report = self.keep(record(*command), path.stem).json("report")
        first = report["findings"][0]
        self.assertEqual(first["kind"], first_finding, report["findings"])
        self.assertAlmostEqual(len(report["steps"]), int(steps), delta=int(steps) / 20)
        if causes := all_marked(path, "cause"):
            self.assertIn(place(first["location"]), causes)


def add_test(row):
    def test(self):
        self.check(**row)

    lines = (PROGRAMS / "diagnoses" / row["program"]).read_text().splitlines()
    for module in (line.split()[1].split(".")[0] for line in lines if line.startswith("import ")):
        test = needs(module)(test)
    setattr(Programs, f"test_{row['program'].split('.')[0]}", test)


for row in csv.DictReader((PROGRAMS / "diagnoses/expected.csv").read_text().splitlines()):
    add_test(row)
