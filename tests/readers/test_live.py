"""`cuwake metrics` with Prometheus, and `cuwake top` in a terminal."""

import contextlib
import json
import os
import pty
import select
import socket
import subprocess
import sys
import tempfile
import termios
import time
import unittest
import urllib.request
from pathlib import Path

import pyte
from harness import CUWAKE, LOGS, ON_GPU, ROOT, TIMEOUT_S, WORK, cuwake, execute


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def rank(folder, number, program):
    variables = os.environ | ON_GPU | {"RANK": str(number), "WORLD_SIZE": "2", "CUWAKE_OUTPUT": "logs"}
    variables["LD_PRELOAD"] = str(WORK / "lib/python/cuwake/libcuwake.so")
    return running("python3", "-B", ROOT / "tests/stacks/programs.py", *program, cwd=folder, env=variables)


def eventually(get):
    deadline = time.monotonic() + TIMEOUT_S / 10
    while not (value := get()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


class Prometheus(unittest.TestCase):
    def test_promtool_accepts_the_metrics_and_the_rules_fire_when_they_should(self):
        for logs in ("ddp", "telemetry"):
            execute("promtool", "check", "metrics", stdin=cuwake("metrics", LOGS[logs]).encode())
        execute("promtool", "test", "rules", "alerts_test.yml")

    def test_it_scrapes_a_job_and_the_stall_alert_fires_for_the_rank_that_hangs(self):
        folder = Path(tempfile.mkdtemp(dir=WORK))
        with socket.create_server(("127.0.0.1", 0)) as taken:
            address = f"127.0.0.1:{taken.getsockname()[1]}"

        def ask(query):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with contextlib.suppress(OSError), direct.open(f"http://{address}/api/v1/query?query={query}") as answer:
                return json.load(answer)["data"]["result"]
            return []

        with contextlib.ExitStack() as stack:
            serving = running(CUWAKE, "metrics", folder / "logs", "--listen", "0", stdout=subprocess.PIPE, text=True)
            target = stack.enter_context(serving).stdout.readline().split("/")[2]
            settings = {
                "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
                "rule_files": [str(ROOT / "examples/alerts.yml")],
                "scrape_configs": [{"job_name": "train", "static_configs": [{"targets": [target]}]}],
            }
            (folder / "prometheus.yml").write_text(json.dumps(settings))
            flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
            stack.enter_context(running("prometheus", *flags, "--log.level=warn", cwd=folder))
            stack.enter_context(rank(folder, 0, ["loader", "100000"]))
            stack.enter_context(rank(folder, 1, ["storm"]))

            eventually(lambda: len(ask("cuwake_gpu_busy_ratio")) == 2)
            self.assertEqual(ask("ALERTS"), [])
            (folder / "stop").touch()
            (alert,) = [it["metric"] for it in eventually(lambda: ask("ALERTS"))]
            self.assertEqual((alert["alertname"], alert["alertstate"], alert["rank"]), ("CuwakeStalled", "firing", "1"))
            execute("promtool", "check", "metrics", stdin=cuwake("metrics", folder / "logs").encode())


class Top(unittest.TestCase):
    def test_it_follows_two_ranks_and_gives_the_terminal_back(self):
        folder, (ours, theirs) = Path(tempfile.mkdtemp(dir=WORK)), pty.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        before, screen = termios.tcgetattr(theirs), pyte.Screen(120, 40)
        terminal = pyte.ByteStream(screen)

        def shows(*texts):
            while select.select([ours], [], [], 0)[0]:
                terminal.feed(os.read(ours, 1 << 16))
            return all(any(text in line for line in screen.display) for text in texts)

        on_terminal = {"stdin": theirs, "stdout": theirs, "start_new_session": True}
        with (
            running(CUWAKE, "top", folder / "logs", **on_terminal) as top,
            rank(folder, 0, ["loader", "100000"]),
            rank(folder, 1, ["storm"]),
        ):
            eventually(lambda: shows("2 running", "in decode", "Waiting for"))
            print("\n".join(screen.display).rstrip(), file=sys.stderr)
            os.write(ours, b"\x1b[B")
            eventually(lambda: shows("of rank 1", "in storm"))
            os.write(ours, b"q")
            eventually(lambda: shows() and top.poll() is not None)
        self.assertEqual((top.returncode, termios.tcgetattr(theirs)), (0, before))

    def test_it_ends_when_its_terminal_goes_away(self):
        ours, theirs = pty.openpty()
        with running(CUWAKE, "top", LOGS["ddp"], stdin=theirs, stdout=theirs, start_new_session=True) as top:
            os.read(ours, 1)
            os.close(ours)
            self.assertEqual(top.wait(TIMEOUT_S / 10), 1)
