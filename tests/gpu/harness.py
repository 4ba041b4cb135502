"""Records programs with the built files that this folder lies among."""

import collections
import dataclasses
import functools
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs"
PLANTED = PROGRAMS / "planted.py"
DIST = HERE.parents[2]
CUWAKE = DIST / "bin/cuwake"
LIBRARY = DIST / "lib/libcuwake.so"
EXAMPLES = DIST / "share/cuwake/examples"
OPERATIONS = ("kernel", "memcpy", "memset")
LINKING = (f"-I{DIST}/include", f"-L{DIST}/lib", f"-Xlinker=-rpath={DIST}/lib", "-lcuwake")
WAYS = ("run", "preload", "injection")
# This only keeps a broken test from hanging.
TIMEOUT_S = 300

SCRATCH = tempfile.TemporaryDirectory(prefix="cuwake-gpu-tests-")
# A script's background jobs ignore SIGINT. The programs would inherit that, and one of them has to die of it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def needs(module):
    return unittest.skipUnless(importlib.util.find_spec(module), f"{module} is not installed")


def cupti_of_the_wheel():
    """Returns the CUPTI that is installed in the Python environment, or None."""
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    return next((file for folder in folders for file in Path(folder).glob("*/lib/libcupti.so.1?")), None)


def cuptis():
    """Returns the variables that select each CUPTI to test: the default, and that of the Python environment."""
    own = cupti_of_the_wheel()
    return [{}, {"CUWAKE_CUPTI": own}] if own else [{}]


def environment_with(variables):
    return os.environ | {name: str(value) for name, value in variables.items()}


def eventually(check, timeout_s=TIMEOUT_S):
    """Calls `check` until it raises no error, and returns its result. A log that lacks a field yet is such an error."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return check()
        except (AssertionError, LookupError, TypeError, ValueError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


class Process:
    """A running command. Leaving its `with` block kills it, and shows its output if the block failed."""

    def __init__(self, *command, folder=None, **variables):
        self.command, self.outputs = command, Path(tempfile.mkdtemp(dir=SCRATCH.name))
        # Unlike a pipe, a file never blocks the command, and can be read without blocking the test.
        with open(self.outputs / "stdout", "ab") as stdout, open(self.outputs / "stderr", "ab") as stderr:
            self.process = subprocess.Popen(
                command,
                env=environment_with(variables),
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
            )

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        status = self.process.poll()
        self.process.kill()
        self.wait()
        if error:
            state = "was still running" if status is None else f"ended with {status}"
            print(f"\n{self.command} {state}:\n{self.stdout[-4000:]}{self.stderr[-4000:]}", file=sys.stderr)
        shutil.rmtree(self.outputs)

    @property
    def stdout(self):
        return (self.outputs / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.outputs / "stderr").read_text(errors="replace")

    def wait_for(self, start, count=1):
        """Waits until this many lines of stdout begin with `start`, and returns the last of those."""

        def find():
            has_ended = self.process.poll() is not None
            lines = [line for line in self.stdout.split("\n")[:-1] if line.startswith(start)]
            if has_ended and len(lines) < count:
                raise RuntimeError(f"the command ended before it printed {start!r}")
            return lines[count - 1]

        return eventually(find)

    def wait(self):
        """Closes stdin, waits for the end, and returns the exit status."""
        self.process.stdin.close()
        return self.process.wait(TIMEOUT_S)


def execute(*command, statuses=(0,), **options):
    with Process(*command, **options) as process:
        status = process.wait()
        assert status in statuses, f"{command} ended with {status}"
        return subprocess.CompletedProcess(command, status, process.stdout, process.stderr)


@functools.cache
def compiled(source, *flags):
    """Like any program that nvcc builds, it has the runtime linked in."""
    if not shutil.which("nvcc"):
        raise unittest.SkipTest("nvcc is not on PATH")
    program = Path(tempfile.mkdtemp(dir=SCRATCH.name)) / source.stem
    execute("nvcc", "-arch=native", "-cudart=static", source, *flags, "-lcuda", "-o", program)
    return program


def cases():
    return compiled(PROGRAMS / "cases.cu")


def windows():
    return compiled(PROGRAMS / "windows.cu", *LINKING)


@dataclasses.dataclass
class Recorded:
    folder: Path
    stdout: str
    stderr: str

    def json(self, command, *more):
        return json.loads(execute(CUWAKE, command, "--json", self.folder, *more).stdout)

    @functools.cached_property
    def lines(self):
        return [json.loads(line) for line in execute(CUWAKE, "dump", self.folder).stdout.splitlines()]

    def of(self, *kinds, **fields):
        """The records of these kinds that have these fields, earliest first."""
        found = [line for line in self.lines if line["kind"] in kinds and fields.items() <= line.items()]
        return sorted(found, key=lambda line: line.get("start_ns") or 0)

    def counts(self):
        return dict(collections.Counter(line["kind"] for line in self.of(*OPERATIONS)))

    def without_call(self):
        called = {(call["log"], call["correlation"]) for call in self.of("call")}
        return [line for line in self.of(*OPERATIONS) if (line["log"], line["correlation"]) not in called]


class Running(Process):
    """A command that is being recorded, and may end in any way. With the way "linked", it records itself."""

    def __init__(self, *command, way="injection", **variables):
        self.logs = Path(tempfile.mkdtemp(dir=SCRATCH.name))
        if way == "run":
            command = (CUWAKE, "run", "--", *command)
        elif way == "preload":
            variables["LD_PRELOAD"] = LIBRARY
        elif way == "injection":
            variables |= {"CUDA_INJECTION64_PATH": LIBRARY, "NVTX_INJECTION64_PATH": LIBRARY}
        super().__init__(*command, CUWAKE_OUTPUT=self.logs, **variables)

    def so_far(self):
        return Recorded(self.logs, self.stdout, self.stderr)

    def ended(self):
        self.wait()
        return self.so_far()

    def killed(self):
        self.process.kill()
        return self.ended()

    def succeeded(self):
        status = self.wait()
        assert status == 0, f"{self.command} ended with {status}"
        return self.so_far()


def record(*command, way="run", **variables):
    with Running(*command, way=way, **variables) as running:
        return running.succeeded()


def all_marked(path, comment):
    """The file and the number of each line that ends with this comment."""
    lines = enumerate(path.read_text().splitlines(), 1)
    return [(str(path), number) for number, line in lines if line.endswith(f" {comment}")]


def marked(path, comment):
    (only,) = all_marked(path, comment)
    return only


def place(location):
    return location["file"], location["line"]


class GpuTest(unittest.TestCase):
    def keep(self, recorded, name=None):
        if folder := os.environ.get("GPU_TEST_KEEP"):
            shutil.copytree(recorded.folder, Path(folder, name or self._testMethodName), dirs_exist_ok=True)
        return recorded

    def whole(self, *command, **options):
        """Records a command, and checks that nothing is missing from its logs."""
        recorded = record(*command, **options)
        self.assertTrue(any(recorded.folder.iterdir()), recorded.stderr)
        for log in recorded.json("info")["logs"]:
            self.assertEqual((log["ended_cleanly"], log["losses"], log["troubles"]), (True, [], []))
            self.assertEqual(log["untimed_operations"], 0)
        self.assertEqual(recorded.without_call(), [])
        return recorded
