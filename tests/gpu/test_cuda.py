"""C++ and driver-API programs, whose records are known in advance."""

import collections
import itertools

from harness import LIBRARY, PROGRAMS, WAYS, GpuTest, cases, execute, record

KIB = 1024


def pick(lines, *fields):
    return [tuple(line[field] for field in fields) for line in lines]


class Records(GpuTest):
    def at_full(self, case):
        (process,) = record(cases(), case).of("process")
        if process["cupti_version"] < 130000 <= process["driver_cuda_version"] * 10:
            self.skipTest("CUPTI 12 refuses CUDA events on a CUDA 13 driver")
        return self.whole(cases(), case, CUWAKE_LEVEL="full")

    def test_the_example_by_each_way_in(self):
        for way in WAYS:
            with self.subTest(way):
                recorded = self.whole(PROGRAMS / "saxpy", way=way)
                self.assertEqual(recorded.counts(), {"kernel": 100, "memcpy": 2, "memset": 1})
                self.assertIn("result correct", recorded.stdout)

    def test_metadata_agrees_with_nvidia_smi(self):
        recorded = self.whole(PROGRAMS / "saxpy")
        (process,) = recorded.of("process")
        listed = execute("nvidia-smi", "--query-gpu=uuid,driver_version", "--format=csv,noheader").stdout
        self.assertIn(f"{recorded.of('device')[0]['uuid']}, {process['driver_version']}", listed.splitlines())
        for sample in recorded.of("clock"):
            self.assertAlmostEqual(sample["time_ns"], sample["wall_ns"], delta=1e9)
        window = recorded.of("window")[-1]
        for kernel in recorded.of("kernel"):
            self.assertTrue(window["start_ns"] < kernel["start_ns"] < kernel["end_ns"] < window["end_ns"])

    def test_launches_with_the_static_runtime(self):
        recorded = self.whole(cases(), "launches")
        reverse, spin = recorded.of("kernel")
        self.assertEqual(
            pick([reverse], "name", "grid", "block", "static_shared_bytes", "dynamic_shared_bytes"),
            [("_ZN4demo7reverseILi64EEEvPf", [2, 3, 4], [64, 1, 1], 256, 512)],
        )
        self.assertGreater(reverse["registers_per_thread"], 0)
        self.assertGreater(spin["end_ns"] - spin["start_ns"], 4_900_000)
        failed = [call for call in recorded.of("call") if call["return_code"]]
        pid = recorded.of("process")[0]["pid"]
        self.assertEqual(pick(failed, "name", "return_code", "thread"), [("cudaMalloc_v3020", 2, pid)])

    def test_copies(self):
        recorded = self.whole(cases(), "copies")
        self.assertEqual(
            pick(recorded.of("memcpy"), "bytes", "direction", "source", "destination"),
            [
                (100 * KIB, "host_to_device", "pageable", "device"),
                (200 * KIB, "device_to_device", "device", "device"),
                (300 * KIB, "device_to_host", "device", "pinned"),
            ],
        )
        self.assertEqual(pick(recorded.of("memset"), "bytes", "value"), [(400 * KIB, 7)])

    def test_peer_copy(self):
        copies = self.whole(cases(), "peer").of("memcpy")
        self.assertEqual({copy["bytes"] for copy in copies}, {64 * KIB})
        if copies[0]["direction"] != "peer_to_peer":
            self.skipTest(f"the driver made it {[copy['direction'] for copy in copies]}")
        self.assertNotEqual(copies[0]["source_context"], copies[0]["destination_context"])

    def test_graph(self):
        recorded = self.whole(cases(), "graph")
        nodes = recorded.of("kernel", "memset")
        replays = recorded.of("call", name="cudaGraphLaunch_v10000")
        self.assertEqual(recorded.counts(), {"kernel": 8, "memset": 4})
        by_call = collections.Counter(node["correlation"] for node in nodes)
        self.assertEqual(by_call, {replay["correlation"]: 3 for replay in replays})
        self.assertEqual(len({node["graph"] for node in nodes} - {None}), 1)
        self.assertEqual(len({node["graph_node"] for node in nodes} - {None}), 3)

    def test_whole_graphs(self):
        recorded = self.whole(cases(), "graph", CUWAKE_GRAPHS="whole")
        replays, calls = recorded.of("graph"), recorded.of("call", name="cudaGraphLaunch_v10000")
        self.assertEqual((recorded.counts(), len(replays)), ({}, 4))
        self.assertEqual(pick(replays, "correlation"), pick(calls, "correlation"))
        for replay in replays:
            self.assertGreater(replay["end_ns"] - replay["start_ns"], 30_000)
        self.assertEqual(recorded.json("order", "graph#1", "graph#4")["basis"], "dependency")

    def test_events_waits_and_allocations_at_full(self):
        recorded = self.at_full("events")
        producer, consumer = recorded.of("kernel")
        (event,) = recorded.of("event")
        self.assertEqual(event["stream"], producer["stream"])
        self.assertEqual(
            pick(recorded.of("sync"), "wait", "stream", "event"),
            [("stream_for_event", consumer["stream"], event["event"]), ("host_for_stream", consumer["stream"], None)],
        )
        self.assertEqual(pick(recorded.of("allocation", bytes=3 * KIB), "action"), [("allocate",), ("release",)])

    def test_each_level_adds_its_kinds(self):
        self.at_full("events")
        optional = {"call", "event", "sync", "allocation"}
        standard = {"call", "allocation"}
        for level, expected in [("gpu", set()), ("standard", standard), ("full", optional), ("all", optional)]:
            with self.subTest(level):
                recorded = record(cases(), "events", CUWAKE_LEVEL=level)
                self.assertEqual({line["kind"] for line in recorded.lines} & (optional | {"trouble"}), expected)
                self.assertEqual(recorded.counts(), {"kernel": 2})
                has_allow_list = recorded.of("process")[0]["cupti_version"] >= 23
                every_call = level == "all" or (level != "gpu" and not has_allow_list)
                self.assertEqual(bool(recorded.of("call", name="cudaEventCreate_v3020")), every_call)

    def test_nvtx_before_and_after_cuda_starts_by_each_way_in(self):
        for case, way in itertools.product(["nvtx", "nvtx-after-cuda"], WAYS):
            # CUPTI reports an absent payload as 0, and ignores wide strings.
            by_cupti = case == "nvtx-after-cuda"
            with self.subTest(case=case, way=way):
                recorded = self.whole(cases(), case, way=way)
                marked = recorded.of("range", "mark")
                self.assertEqual(
                    pick(marked, "kind", "name", "domain", "payload", "category", "color"),
                    [
                        ("range", "launch", None, None, None, None),
                        ("range", "iteration", "solver", -42, 3, None),
                        ("mark", "residual", None, 0.25, None, None),
                        ("mark", "registered", "solver", 7, None, None),
                        ("mark", "green", None, 0 if by_cupti else None, None, 0xFF00FF00),
                        *([] if by_cupti else [("mark", "wide", None, None, None, None)]),
                        ("range", "across threads", None, None, None, None),
                    ],
                )
                around, (launch,) = marked[0], recorded.of("call", correlation=recorded.of("kernel")[0]["correlation"])
                self.assertTrue(around["start_ns"] < launch["start_ns"] < launch["end_ns"] < around["end_ns"])
                self.assertEqual(around["thread"], launch["thread"])
                self.assertNotEqual(marked[-1]["thread"], marked[-1]["end_thread"])
                self.assertEqual(pick(recorded.of("name"), "thread", "name"), [(around["thread"], "main thread")])

    def test_threads(self):
        recorded = self.whole(cases(), "threads")
        self.assertEqual(list(collections.Counter(pick(recorded.of("kernel"), "stream")).values()), [5000] * 8)


class Isolation(GpuTest):
    def test_nvtx_without_cuda_gets_no_thread_file_or_message(self):
        recorded = record(cases(), "nvtx-only", way="preload")
        self.assertEqual((list(recorded.folder.iterdir()), recorded.stderr), ([], ""))
        self.assertEqual(recorded.stdout.split(), ["Threads:", "1"])

    def test_a_preload_that_comes_too_late_says_so(self):
        early = cases().with_name("libstarts_early.so")
        execute("nvcc", "-shared", "-Xcompiler=-fPIC", PROGRAMS / "starts_early.c", "-lcuda", "-o", early)
        # Constructors run from the last library to the first.
        stderr = execute(cases(), "launches", LD_PRELOAD=f"{LIBRARY} {early}", CUWAKE_OUTPUT=early.parent).stderr
        self.assertIn("CUDA started before the preload could act", stderr)
        self.assertEqual(self.whole("env", f"LD_PRELOAD={early}", cases(), "launches").counts(), {"kernel": 2})

    def test_a_forked_child_exits_normally(self):
        self.assertEqual(self.whole(cases(), "forks").counts(), {"kernel": 2})

    def test_a_child_can_start_cuda_after_its_parent_used_nvtx(self):
        self.assertEqual(self.whole(cases(), "fork-first").counts(), {"kernel": 1})

    def test_device_resets(self):
        kernels = record(cases(), "resets", CUWAKE_LEVEL="full").of("kernel")
        self.assertEqual(pick(kernels, "name"), [("_Z4spini",)] * 2)

    def test_names_outlive_their_modules(self):
        recorded = self.whole(cases(), "modules")
        numbers = [int(kernel["name"].removeprefix("kernel_")) for kernel in recorded.of("kernel")]
        self.assertEqual(numbers, list(range(500)))

    def test_exit_with_a_kernel_running(self):
        self.assertEqual(pick(record(cases(), "unfinished").of("kernel"), "name", "end_ns"), [("_Z4spini", None)])

    def test_device_fault(self):
        recorded = record(cases(), "fault")
        self.assertEqual(pick(recorded.of("kernel"), "name"), [("_Z14fail_assertionv",)])
        self.assertEqual(recorded.of("call")[-1]["return_code"], 710)
