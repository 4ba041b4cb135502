"""What the checks share. `cargo xtask readers` records the logs and sets the variables."""

import collections
import faulthandler
import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

WORK = Path(os.environ["READERS_WORK"])
PERFETTO = Path(os.environ["READERS_PERFETTO"])
ROOT = Path(__file__).absolute().parents[2]
CUWAKE = WORK / "bin/cuwake"
LOGS = {folder.name: folder for folder in sorted((WORK / "logs").iterdir())}
LOGS["frozen"] = ROOT / "tests/frozen/format-1"
LOGS["telemetry"] = ROOT / "tests/diagnoses/leak"
# The variables with which a Python program finds the module and the simulated GPU.
ON_GPU = json.loads(os.environ["READERS_GPU"]) | {"PYTHONPATH": f"{WORK}/lib/python:{ROOT}/tests/stacks"}
OPERATIONS = ("kernel", "memcpy", "memset")
assert len(LOGS) >= 16, LOGS
# The timeouts only keep a broken test from hanging. Spark and Playwright start processes that we cannot wrap, so the
# whole run has one too, which prints where each thread is.
TIMEOUT_S = 300
faulthandler.dump_traceback_later(6 * TIMEOUT_S, exit=True)


def execute(*command, stdin=b"", **variables):
    """Returns the command's stdout. If it fails or times out, the error shows the end of its output."""
    try:
        return subprocess.run(
            command, env=os.environ | variables, input=stdin, capture_output=True, timeout=TIMEOUT_S, check=True
        ).stdout
    except subprocess.SubprocessError as error:
        output = b"\n".join((text or b"")[-2000:] for text in (error.stdout, error.stderr))
        raise AssertionError(f"{error}\n{output.decode(errors='replace')}") from None


def cuwake(*arguments):
    return execute(CUWAKE, *arguments).decode()


@functools.cache
def export(logs, format, name, *flags):
    output = f"{tempfile.mkdtemp(dir=WORK)}/{name}"
    cuwake("export", LOGS[logs], "--format", format, "-o", output, *flags)
    return Path(output)


@functools.cache
def report(logs, *flags):
    return json.loads(cuwake("report", "--json", LOGS[logs], *flags))


@functools.cache
def dump(logs):
    """The lines of `cuwake dump`, by kind."""
    lines = collections.defaultdict(list)
    for line in map(json.loads, cuwake("dump", LOGS[logs]).rstrip("\n").split("\n")):
        lines[line["kind"]].append(line)
    lines["range"] = [line for line in lines["range"] if line["start_ns"]]
    return lines


def is_timed(line):
    return bool(line["start_ns"] and line["end_ns"]) and line["start_ns"] <= line["end_ns"]


def totals(lines):
    """Returns the number of timed records, and the sum of their durations."""
    durations = [line["end_ns"] - line["start_ns"] for line in lines if is_timed(line)]
    return len(durations), sum(durations)
