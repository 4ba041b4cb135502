"""Kills, hangs, faults and strain."""

import concurrent.futures
import itertools
import json
import random
import shutil
import signal
import sys
import time

from harness import (
    CUWAKE,
    DIST,
    LIBRARY,
    OPERATIONS,
    PROGRAMS,
    GpuTest,
    Running,
    cases,
    compiled,
    eventually,
    execute,
    needs,
    record,
)

SECOND = 10**9
TORCH = (sys.executable, PROGRAMS / "torch_survival.py")


def survival(case):
    return compiled(PROGRAMS / "survival.cu"), case


def tell(text):
    print(f"\n  {text}", file=sys.stderr)


def numbers(recorded):
    return [int(line) for line in recorded.stdout.split()]


class Deaths(GpuTest):
    def check_promise(self, recorded, died_ns, name):
        """Returns how much of the run's end the log lacks, in seconds."""
        progress = [tuple(map(int, line.split())) for line in recorded.stdout.split("\n")[:-1]]
        promised = max(count for count, time_ns in progress if time_ns < died_ns - SECOND)
        kernels = [kernel for kernel in recorded.of("kernel") if kernel["end_ns"]]
        ends = [place for place, kernel in enumerate(kernels) if name in kernel["name"]]
        self.assertGreaterEqual(len(ends), max(promised, 4))
        # After the first, each step has as many kernels as the others.
        self.assertEqual(len({after - before for before, after in itertools.pairwise(ends[:promised])}), 1)
        (log,) = recorded.json("info")["logs"]
        self.assertEqual((log["ended_cleanly"], log["losses"], log["damaged_bytes"]), (False, [], 0))
        missing = [time_ns for count, time_ns in progress if count > len(ends)]
        return (died_ns - min(missing, default=died_ns)) / SECOND

    def test_every_kind_of_death_on_a_gpu_that_is_never_idle(self):
        def die(death):
            with Running(*survival("never-idle"), DEATH=death) as running:
                recorded = running.ended()
                return self.check_promise(recorded, int(recorded.stdout.split()[-1]), "spin")

        survival("never-idle")
        deaths = ["abort", "segfault", *map(int, [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            tell(f"the logs lack at most the last {max(pool.map(die, deaths)):.2f} s")

    @needs("torch")
    def test_twenty_kills_of_a_training_loop(self):
        def kill(_):
            with Running(*TORCH, "train") as running:
                running.wait_for("5 ")
                # This waits for nothing: it picks a moment that is unrelated to the steps and to the flushes.
                time.sleep(random.uniform(1.5, 5))
                running.process.kill()
                died_ns = time.time_ns()
                return self.check_promise(running.ended(), died_ns, "cos_kernel")

        with concurrent.futures.ThreadPoolExecutor(5) as pool:
            lags = sorted(pool.map(kill, range(20)))
        tell(f"the logs lack the last {lags[0]:.2f} to {lags[-1]:.2f} s, {lags[10]:.2f} s in the median")


class Hangs(GpuTest):
    def test_pending_names_the_stuck_kernel_before_and_after_a_kill(self):
        def check(recorded):
            stuck, *others = recorded.json("pending")["logs"][0]["streams"]
            oldest = stuck["oldest_unfinished"]
            self.assertEqual((oldest["readable_name"], oldest["ranges"]), ("spin", ["step", "exchange"]))
            self.assertEqual(stuck["progress"], "running")
            self.assertTrue(SECOND < oldest["age_at_least_ns"] <= oldest["age_ns"] < 5 * SECOND, oldest)
            self.assertEqual((stuck["last_finished"]["name"], stuck["waiting_count"]), ("first", 100))
            self.assertEqual({waiting["name"] for waiting in stuck["waiting"]}, {"behind"})
            self.assertEqual([stream["oldest_unfinished"] for stream in others], [None] * 2)
            self.assertEqual(others[0]["last_finished"]["name"], "bystander")

        with Running(*survival("hang")) as running:
            running.wait_for("launched")
            eventually(lambda: check(running.so_far()), timeout_s=5)
            check(running.killed())

    def test_a_hang_inside_the_driver(self):
        def check():
            stuck, *others = running.so_far().json("pending")["logs"][0]["streams"]
            self.assertEqual(stuck["progress"], "running")
            self.assertEqual(stuck["oldest_unfinished"]["ranges"], ["step", "exchange"])
            waiting = {stream["oldest_unfinished"]["name"] for stream in others if stream["progress"]}
            self.assertLessEqual(waiting, {"loaded_late"})

        for case in ("hang-in-free", "hang-in-module-load"):
            with self.subTest(case), Running(*survival(case)) as running:
                running.wait_for("launched")
                eventually(check, timeout_s=10)
                running.killed()
                check()

    def test_what_is_held_up_behind_a_long_kernel_is_in_the_log_meanwhile(self):
        def check():
            (live,) = running.so_far().json("pending")["logs"]
            progress = [stream["progress"] for stream in live["streams"] if stream["progress"]]
            self.assertEqual((progress, live["estimated_operations"]), (["running", "not_started"], 200))

        with Running(*survival("held-up")) as running:
            running.wait_for("launched")
            eventually(check, timeout_s=5)
            recorded = running.ended()
        (since,) = [held["start_ns"] for held in recorded.of("range")]
        operations = [it for it in recorded.of(*OPERATIONS) if it["start_ns"] > since]
        early = [it for it in operations if it.get("times_estimated")]
        self.assertEqual((len(early), len(operations)), (200, 202))
        launches = {call["correlation"]: call["start_ns"] for call in recorded.of("call")}
        waits = [call["end_ns"] for call in recorded.of("call") if "StreamSynchronize" in call["name"]]
        too_early = max(launches[it["correlation"]] - it["start_ns"] for it in early)
        too_late = max(it["end_ns"] - waits[place // 10] for place, it in enumerate(early))
        tell(f"the estimates miss their calls by at most {max(too_early, too_late, 0)} ns")
        self.assertLess(max(too_early, too_late), 100_000)
        spins = [it["end_ns"] - it["start_ns"] for it in early if it.get("name") == "_Z4spini"]
        self.assertTrue(len(spins) == 40 and min(spins) > 990_000, spins)

    def test_a_healthy_kernel_of_twenty_seconds_gets_its_duration_once(self):
        recorded = self.whole(*survival("hang"))
        self.assertEqual(recorded.counts(), {"kernel": 108})
        (long,) = [it for it in recorded.of("kernel") if it["end_ns"] - it["start_ns"] > SECOND]
        self.assertAlmostEqual(long["end_ns"] - long["start_ns"], 20 * SECOND, delta=SECOND // 10)


class Faults(GpuTest):
    def test_a_fault_and_then_an_abort(self):
        with Running(*survival("fault-and-abort")) as running:
            (fault,) = running.ended().json("report")["faults"]
        self.assertEqual((fault["readable_name"], fault["error"]), ("cudaDeviceSynchronize", "cudaErrorAssert"))
        self.assertEqual([suspect["name"] for suspect in fault["suspects"]], ["failing"])

    @needs("torch")
    def test_a_device_assert_in_pytorch(self):
        with Running(*TORCH, "device_assert") as running:
            recorded = running.ended()
        self.assertIn("device-side assert", recorded.stderr)
        (fault,) = recorded.json("report")["faults"]
        self.assertIn(fault["error"], ["cudaErrorAssert", "CUDA_ERROR_ASSERT"])
        lookups = [suspect for suspect in fault["suspects"] if suspect["ranges"] == ["lookup"]]
        self.assertIn("kernel", [suspect["kind"] for suspect in lookups])
        tell(execute(CUWAKE, "pending", recorded.folder).stdout)


class Strain(GpuTest):
    def counts(self, recorded):
        (log,) = recorded.json("info")["logs"]
        self.assertEqual((log["ended_cleanly"], log["losses"], log["untimed_operations"]), (True, [], 0))
        return log["counts"]

    def test_thirty_million_graph_kernels(self):
        recorded = record(*survival("graphs"))
        (log,) = recorded.json("info")["logs"]
        self.assertEqual((log["ended_cleanly"], log["losses"], log["counts"]["kernel"]), (True, [], 30_000_000))
        # From 13.4, CUPTI delivers about one such kernel in ten million with an end and no start.
        self.assertLessEqual(log["untimed_operations"], 30 if log["process"]["cupti_version"] >= 130400 else 0)
        memory = numbers(recorded)
        tell(f"MiB after each tenth: {memory}")
        self.assertLess(max(memory[5:]) - max(memory[:2]), 32)

    def test_launches_grow_the_process_only_where_doctor_says_that_cupti_leaks(self):
        warned = "leaks 32 bytes" in execute(CUWAKE, "doctor").stdout
        for case, leak in {"launches": 0, "launches-beside-a-graph": 0, "launches-after-a-graph": 32 * warned}.items():
            with self.subTest(case):
                recorded = record(*survival(case))
                self.assertEqual(self.counts(recorded)["kernel"], 1_250_000)
                first, *_, last = numbers(recorded)
                tell(f"{case}: {last - first} MiB more after a million launches")
                self.assertAlmostEqual((last - first) * 2**20 / 10**6, leak, delta=10)

    def test_whole_graphs_in_windows(self):
        recorded = record(*survival("graphs"), CUWAKE_GRAPHS="whole", CUWAKE_DURATION="1s", CUWAKE_EVERY="3s")
        windows = recorded.json("info")["logs"][0]["windows"]
        self.assertEqual({window["counts"].get("kernel", 0) for window in windows}, {0})
        calls = recorded.of("call", name="cudaGraphLaunch_v10000")
        self.assertAlmostEqual(len(recorded.of("graph")), len(calls), delta=2 * len(windows))
        self.assertGreater(len(windows), 3)

    def test_whole_graphs_in_a_kill(self):
        with Running(*survival("graphs"), CUWAKE_GRAPHS="whole") as running:
            # The program prints a line after each tenth of its replays.
            running.wait_for("", count=3)
            running.process.kill()
            killed_ns = time.time_ns()
            last_ns = max(replay["end_ns"] or 0 for replay in running.ended().of("graph"))
        tell(f"the log lacks the last {(killed_ns - last_ns) / SECOND:.2f} s")
        self.assertLess(killed_ns - last_ns, SECOND)

    def test_withheld_buffers_stay_under_the_cap(self):
        # NVML and the symbol tables are loaded meanwhile, and are not under the cap.
        recorded = record(*survival("trickle"), CUWAKE_MAX_MEMORY="64MiB", CUWAKE_NO_TELEMETRY=1, CUWAKE_NO_STACKS=1)
        before, after = numbers(recorded)
        self.assertEqual(self.counts(recorded)["kernel"], 106)
        self.assertLess(after - before, 18)

    def test_a_kernel_that_outlasts_the_cap_costs_only_what_is_unfinished_then(self):
        recorded = record(*survival("persistent"))
        (log,) = recorded.json("info")["logs"]
        before, after = numbers(recorded)
        tell(f"MiB before and after: {before}, {after}; {log['untimed_operations']} untimed")
        self.assertEqual((log["counts"]["kernel"], log["losses"], len(log["troubles"])), (2_000_006, [], 1))
        self.assertLess(log["untimed_operations"], 2000)

    def test_five_hundred_short_lived_threads(self):
        recorded = record(*survival("short-lived-threads"))
        self.assertEqual(self.counts(recorded)["kernel"], 500)
        tell(f"MiB before and after: {numbers(recorded)}")

    def test_a_million_distinct_names(self):
        def check():
            self.assertEqual(running.so_far().json("info")["logs"][0]["counts"]["mark"], 1_000_000)

        for case in ("names", "names-before-cuda"):
            with Running(*survival(case), way="run") as running:
                running.wait_for("", count=2)
                eventually(check, timeout_s=60)
                recorded = running.succeeded()
            self.assertEqual(self.counts(recorded)["mark"], 1_000_000)
            tell(f"{case}: MiB before and after: {numbers(recorded)}")

    def test_exit_while_other_threads_launch(self):
        for _ in range(10):
            with Running(*survival("exit-while-launching"), way="run") as running:
                status, recorded = running.wait(), running.so_far()
            if status:
                tell(f"the program crashed:\n{recorded.stdout}")
                self.assertEqual(status, -signal.SIGSEGV)
                self.assertIn("libcuda.so", recorded.stdout)
                self.assertNotRegex(recorded.stdout, "libcuwake|libcupti")
            (log,) = recorded.json("info")["logs"]
            # CUPTI 12 can hand over a record that a thread is still writing.
            allowed = ["not_understood"] if log["process"]["cupti_version"] < 130000 else []
            self.assertEqual([loss for loss in log["losses"] if loss["cause"] not in allowed], [])
            self.assertTrue(log["ended_cleanly"])


class Company(GpuTest):
    @needs("torch")
    def test_data_loader_workers(self):
        recorded = self.whole(*TORCH, "load_data")
        self.assertEqual(len(recorded.of("process")), 1)
        self.assertEqual(sum("cos_kernel" in kernel["name"] for kernel in recorded.of("kernel")), 120)

    @needs("torch")
    def test_torch_profiler_gets_its_kernels_and_the_log_the_rest(self):
        recorded = record(*TORCH, "profile_often", TESTED_COMMAND=CUWAKE)
        seen = json.loads(recorded.stdout)
        self.assertEqual(seen["sines"], [50, 0, 50, 50])
        self.assertLess(seen["growth_mib"], 64)
        self.assertNotIn("unknown buffer", recorded.stderr)
        report = recorded.json("report")
        counts = [
            sum(row["count"] - row["untimed"] for row in report["kernels"] if name in row["name"])
            for name in ("cos_kernel", "sin_kernel", "AbsFunctor")
        ]
        self.assertEqual(counts, [500, 0, 300_000])
        (log,) = report["logs"]
        self.assertEqual([(it["cause"], bool(it["end_ns"])) for it in log["losses"]], [("other_profiler", True)] * 4)
        self.assertEqual(log["counts"]["range"], 300_500)
        self.assertLess(report["operations_without_call"], 5)

    @needs("torch")
    def test_torch_profiler_that_started_first(self):
        recorded = record(*TORCH, "profile_first", way="linked", PYTHONPATH=DIST / "lib/python")
        self.assertEqual(recorded.stdout, "50 [(0, None), (10, 0)]\n" * 2)
        for kernel in recorded.of("kernel"):
            (call,) = recorded.of("call", correlation=kernel["correlation"])
            self.assertTrue(call["start_ns"] < kernel["start_ns"] < kernel["end_ns"] < call["start_ns"] + SECOND)

    def test_under_nsys_it_stands_down(self):
        nsys = shutil.which("nsys")
        if not nsys:
            self.skipTest("nsys is not on PATH")
        for ours in ([CUWAKE, "run", "--"], ["sh", "-c", f'LD_PRELOAD="{LIBRARY} $LD_PRELOAD" "$@"', "-"]):
            under_nsys = [nsys, "profile", "-t", "cuda", "-s", "none", "-f", "true", "-o", cases(), *ours]
            recorded = record(*under_nsys, cases(), "launches", way="linked")
            self.assertEqual((recorded.stdout + recorded.stderr).count("runs without cuwake"), 1)
            self.assertEqual(list(recorded.folder.iterdir()), [])
