"""Stacks name the line of code, with default settings."""

import collections
import json
import sys

from harness import (
    CUWAKE,
    PLANTED,
    PROGRAMS,
    GpuTest,
    Running,
    compiled,
    cuptis,
    eventually,
    execute,
    marked,
    needs,
    place,
    record,
)


class StacksTest(GpuTest):
    def operations_at(self, recorded, path, comment):
        return sum(it["operations"] for it in recorded.json("report")["lines"] if place(it) == marked(path, comment))


class Lines(StacksTest):
    @needs("torch")
    def test_pending_shows_the_line_of_a_stall(self):
        def check(recorded):
            thread = recorded.json("pending")["logs"][0]["threads"][0]
            self.assertEqual((place(thread["location"]), thread["state"]), (marked(PLANTED, "# stall"), "blocked"))

        with Running(sys.executable, PLANTED, "stall") as running:
            eventually(lambda: check(running.so_far()), timeout_s=120)
            check(self.keep(running.killed()))

    @needs("torch")
    def test_a_replay_belongs_to_the_line_that_was_captured(self):
        self.assertEqual(
            self.operations_at(self.keep(record(sys.executable, PLANTED, "graph")), PLANTED, "# graph"), 10
        )

    @needs("torch")
    def test_stacks_come_back_after_torch_profiler(self):
        recorded = self.keep(record(sys.executable, PLANTED, "after-profiler"))
        self.assertEqual(self.operations_at(recorded, PLANTED, "# after-profiler"), 10)

    @needs("jax")
    def test_jax(self):
        program = PROGRAMS / "with_jax.py"
        self.assertGreaterEqual(self.operations_at(self.keep(record(sys.executable, program)), program, "# launch"), 40)

    @needs("cupy")
    def test_cupy(self):
        program = PROGRAMS / "with_cupy.py"
        self.assertEqual(self.operations_at(self.keep(record(sys.executable, program)), program, "# launch"), 20)


class Native(StacksTest):
    def test_a_program_with_debug_information_has_lines_and_any_other_has_functions(self):
        source = PROGRAMS / "faults.cu"
        for flags in [("-g",), ("-g", "-O2"), ()]:
            with self.subTest(flags):
                recorded = self.keep(self.whole(compiled(source, *flags), "exit"), "native" + "".join(flags))
                (row,) = (it for it in recorded.json("report")["lines"] if it["operations"])
                expected = marked(source, "// launch") if flags else (None, None)
                self.assertEqual((place(row), row["function"], row["operations"]), (expected, "launch", 40))
                self.assertEqual([it for it in recorded.of("call") if "stack" not in it], [])

    def test_graph_nodes_keep_their_ranges(self):
        settings = [*cuptis(), {"CUWAKE_CAPTURE": "nvtx:replays"}]
        for number, variables in enumerate(settings):
            with self.subTest(variables):
                recorded = self.keep(
                    record(compiled(PROGRAMS / "faults.cu"), "captured", **variables), f"captured{number}"
                )
                ranges = {it["name"]: it["operations"] for it in recorded.json("report")["ranges"]}
                self.assertEqual(ranges, {"encoder": 21, "decoder": 35, "replays": 56})


@needs("torchvision")
@needs("transformers")
class Operators(StacksTest):
    def test_operators_agree_with_torch_profiler_and_backward_kernels_find_their_line(self):
        program = PROGRAMS / "real_models.py"
        recorded = self.keep(self.whole(sys.executable, program))
        theirs = json.loads(execute(sys.executable, program, "profile").stdout)
        events = json.loads(execute(CUWAKE, "export", recorded.folder, "-f", "kineto", "-o", "-").stdout)["traceEvents"]
        kernels = sorted((it["args"] for it in events if it.get("cat") == "kernel"), key=lambda it: it["correlation"])
        pairs = list(zip((kernel.get("cuwake operator") for kernel in kernels), theirs, strict=True))
        differing = collections.Counter(pair for pair in pairs if pair[0] != pair[1])
        print(f"\n  {differing.total()} of {len(pairs)} kernels differ: {differing}", file=sys.stderr)
        self.assertLessEqual(differing.total(), len(pairs) / 100)

        for operator, comment in [("convolution_backward", "# resnet"), ("native_layer_norm_backward", "# gpt")]:
            (row,) = (it for it in recorded.json("report", "--operator", operator)["lines"] if it["operations"])
            self.assertEqual((place(row), row["inferred_ns"]), (marked(program, comment), row["device_ns"]))
