"""PyTorch, JAX, CuPy and Triton, each skipped where it is not installed."""

import collections
import json
import os
import shlex
import sys

from harness import CUWAKE, PROGRAMS, WAYS, GpuTest, execute, needs

# Any script that does the same GPU work each time will do.
TRAINING = shlex.split(os.environ.get("GPU_TEST_TRAINING", "")) or [PROGRAMS / "training.py"]


class Frameworks(GpuTest):
    def shown(self, label, recorded):
        logs = recorded.json("info")["logs"]
        size = sum(log["bytes"] for log in logs) / sum(log["records"] for log in logs)
        print(f"\n  {label}: {[log['counts'] for log in logs]}, {size:.2f} bytes a record", file=sys.stderr)
        return recorded

    @needs("torch")
    def test_each_way_in_counts_what_torch_profiler_counts(self):
        profiled = execute(sys.executable, PROGRAMS / "under_profiler.py", *TRAINING)
        expected = json.loads(profiled.stdout.splitlines()[-1])
        print(f"\n  torch.profiler: {expected}", file=sys.stderr)
        self.assertGreater(expected["kernel"], 0)
        for way in WAYS:
            with self.subTest(way):
                recorded = self.shown(way, self.whole(sys.executable, *TRAINING, way=way))
                self.assertEqual(recorded.counts(), expected)

    @needs("torch")
    def test_the_kineto_export_names_things_as_torch_profiler_does(self):
        profiled = execute(sys.executable, PROGRAMS / "under_profiler.py", *TRAINING)
        expected = json.loads(profiled.stdout.splitlines()[-2])
        exported = execute(CUWAKE, "export", self.whole(sys.executable, *TRAINING).folder, "-f", "kineto", "-o", "-")
        operations = [it for it in json.loads(exported.stdout)["traceEvents"] if it.get("cat") in expected["arguments"]]

        # The two demanglers spell template arguments differently.
        def by_function(names):
            return collections.Counter(name.split("<")[0] for name in names)

        theirs = collections.Counter(expected["names"]).elements()
        self.assertEqual(by_function(it["name"] for it in operations), by_function(theirs))
        for event in operations:
            self.assertLessEqual(
                {it for it in event["args"] if not it.startswith("cuwake")}, set(expected["arguments"][event["cat"]])
            )

    @needs("torch")
    def test_two_ranks_under_torchrun(self):
        torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
        recorded = self.shown("torchrun", self.whole(sys.executable, *torchrun, PROGRAMS / "training.py"))
        ranks = [process for process in recorded.of("process") if process["rank"] is not None]
        self.assertEqual([(process["rank"], process["world_size"]) for process in ranks], [(0, 2), (1, 2)])
        for process in ranks:
            self.assertEqual(len(recorded.of("range", log=process["log"], name="step")), 50)
            kernels = recorded.of("kernel", log=process["log"])
            self.assertGreaterEqual(sum("AllReduce" in kernel["name"] for kernel in kernels), 50)

    @needs("jax")
    def test_jax(self):
        recorded = self.shown("JAX", self.whole(sys.executable, PROGRAMS / "with_jax.py"))
        self.assertIn(20, collections.Counter(kernel["name"] for kernel in recorded.of("kernel")).values())

    @needs("cupy")
    def test_cupy(self):
        recorded = self.shown("CuPy", self.whole(sys.executable, PROGRAMS / "with_cupy.py"))
        self.assertEqual(len(recorded.of("kernel", name="add_one")), 20)

    @needs("triton")
    def test_triton(self):
        recorded = self.shown("Triton", self.whole(sys.executable, PROGRAMS / "with_triton.py"))
        self.assertEqual(len(recorded.of("kernel", name="add_one")), 20)
