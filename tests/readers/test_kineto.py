"""HolisticTraceAnalysis reads the Kineto traces."""

import logging
import os
import unittest
import warnings

from harness import LOGS, OPERATIONS, dump, export, report, totals
from hta.trace_analysis import TraceAnalysis

os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
logging.disable(logging.WARNING)

# It holds times as floating-point microseconds.
SLACK_NS = 10


def analysis_of(logs, *flags):
    warnings.simplefilter("ignore")
    return TraceAnalysis(trace_dir=str(export(logs, "kineto", "traces.gz/", *flags)), include_last_profiler_step=True)


class Holistic(unittest.TestCase):
    def assert_busy_as_reported(self, analysis, busy_ns):
        rows = analysis.get_temporal_breakdown(visualize=False).sort_values("rank")
        found = (rows["kernel_time(us)"] - rows["idle_time(us)"]) * 1000
        self.assertEqual(len(found), len(busy_ns))
        for found_ns, expected_ns in zip(found, busy_ns):
            self.assertAlmostEqual(found_ns, expected_ns, delta=SLACK_NS)

    def test_busy_time_and_totals_agree_with_the_log(self):
        # No operation of `fault` has times. In the last two, it leaves out those that are in no step.
        for logs in LOGS.keys() - {"fault", "edge_cases", "frozen"}:
            with self.subTest(logs):
                # It also leaves out what comes before and after detected steps.
                steps = [row["step"] for row in report(logs)["steps"]]
                flags = ("--step", f"0-{max(steps)}") if steps else ()
                analysis, reported = analysis_of(logs, *flags), report(logs, *flags)
                busy_ns = [row["chosen_ns" if steps else "busy_ns"] for row in reported["devices"]]
                self.assert_busy_as_reported(analysis, busy_ns)
                on_gpu = [frame[frame["stream"] >= 0] for frame in analysis.t.traces.values()]
                count, time_ns = totals(line for kind in OPERATIONS for line in dump(logs)[kind])
                if steps:
                    rows = [row for kind in ("kernels", "copies", "memsets") for row in reported[kind]]
                    count, time_ns = (sum(row[field] for row in rows) for field in ("count", "total_ns"))
                self.assertEqual(sum(map(len, on_gpu)), count)
                self.assertEqual(sum(round(us * 1000) for frame in on_gpu for us in frame["dur"]), time_ns)

    def test_its_analyses_run_on_steps_of_two_ranks(self):
        flags = ("--step-range", "step", "--step", "20-29")
        analysis, reported = analysis_of("ddp", *flags), report("ddp", *flags)
        self.assertEqual([analysis.t.get_iterations(rank) for rank in (0, 1)], [list(range(20, 30))] * 2)
        self.assert_busy_as_reported(analysis, [row["chosen_ns"] for row in reported["devices"]])

        _, kernels = analysis.get_gpu_kernel_breakdown(visualize=False)
        collectives = [row for row in reported["kernels"] if row["class"] == "communication"]
        found_us = kernels[kernels["kernel_type"] == "COMMUNICATION"]["sum (us)"].sum()
        self.assertAlmostEqual(found_us, sum(row["total_ns"] for row in collectives) / 1000, delta=1)

        idle, _ = analysis.get_idle_time_breakdown(ranks=[0, 1], visualize=False)
        waits = idle[idle["idle_category"] == "host_wait"].groupby("rank")["idle_time"].sum()
        self.assertGreater(waits[1], 9 * 15_000, "rank 1 sleeps 15 ms in each step")

        self.assertEqual(len(analysis.get_comm_comp_overlap(visualize=False)), 2)

    def test_launches_and_copies_are_found(self):
        analysis, reported = (it("torch-train", "--step", "0-209") for it in (analysis_of, report))
        launches = analysis.get_cuda_kernel_launch_stats(visualize=False)[0]
        known = ("cudaLaunchKernel", "cudaLaunchKernelExC", "cudaMemcpyAsync", "cudaMemsetAsync")
        calls = [row for row in reported["calls"] if row["readable_name"] in known]
        self.assertEqual(len(launches), sum(row["count"] for row in calls))
        self.assertAlmostEqual(
            launches["cpu_duration"].sum() * 1000, sum(it["total_ns"] for it in calls), delta=SLACK_NS
        )
        self.assertEqual(len(analysis.get_gpu_kernel_breakdown(visualize=False)), 2)
        self.assertGreater(analysis.get_idle_time_breakdown(visualize=False)[0]["idle_time"].sum(), 0)

        bandwidths = analysis_of("copies").get_memory_bw_summary()
        self.assertEqual(
            {name for _, name in bandwidths.index}, {"Memcpy HtoD", "Memcpy DtoD", "Memcpy DtoH", "Memset"}
        )

    def test_odd_names_nested_calls_and_marked_steps_load(self):
        analysis, reported = analysis_of("edge_cases", "--window", "0"), report("edge_cases", "--window", "0")
        self.assert_busy_as_reported(analysis, [row["busy_ns"] for row in reported["devices"]])
        self.assertEqual(analysis.t.get_iterations(1), [0, 1])
        frame = analysis.t.get_trace(1)
        names = [analysis.t.symbol_table.get_sym_table()[name] for name in frame[frame["stream"] > 0]["name"]]
        logged = [line["name"] for line in dump("edge_cases")["kernel"] if (line["log"], line["window"]) == (1, 0)]
        self.assertEqual(sorted(name for name in names if not name.startswith("Memcpy")), sorted(logged))
