"""The overhead budget, and following a job while it runs."""

import sys

from harness import CUWAKE, PROGRAMS, GpuTest, Running, eventually, execute, needs
from test_ranks import job
from test_windows import check_ids_and_times


@needs("torch")
class AlwaysOn(GpuTest):
    def test_samples_of_a_run_are_whole_although_calls_are_switched_off_between_them(self):
        def has_two_samples():
            windows = running.so_far().json("info")["logs"][0]["windows"]
            assert sum(bool(it.get("sampling") and it["end_ns"]) for it in windows) >= 2

        with Running(sys.executable, PROGRAMS / "serving.py", "small", CUWAKE_MAX_OVERHEAD="3%") as running:
            eventually(has_two_samples, timeout_s=90)
            recorded = self.keep(running.succeeded())
        check_ids_and_times(self, recorded)
        report = recorded.json("report")
        self.assertLess(report["sampled"]["recorded_ns"], 0.8 * report["sampled"]["run_ns"])
        self.assertEqual(report["coverage"]["losses"], 0)

    def test_top_and_metrics_follow_two_ranks_until_one_stops(self):
        def processes_in(state):
            processes = recorded.json("top")["processes"]
            assert [it["state"] for it in processes] == [state] * 2 and all(it["step_ns"] for it in processes)
            # The first steps wait for the other rank to start.
            assert state != "running" or all(it["steps"] >= 100 for it in processes)
            return processes

        with job("endless") as (ranks, recorded):
            first, second = eventually(lambda: processes_in("running"), timeout_s=90)
            print(execute(CUWAKE, "top", recorded.folder).stdout, file=sys.stderr)
            self.assertAlmostEqual(first["step_ns"] / second["step_ns"], 1, delta=0.1)
            self.assertGreater(first["communication"], second["communication"] + 0.1)
            ranks[1].process.stdin.close()
            eventually(lambda: processes_in("stalled"), timeout_s=60)
            self.assertEqual(execute(CUWAKE, "metrics", recorded.folder).stdout.count('state="stalled"} 1'), 2)
