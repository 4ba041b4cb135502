"""Each export's stacks reach its real reader."""

import json
import re
import shutil
import unittest
from xml.etree import ElementTree

from harness import execute, export, report
from test_perfetto import ask, trace_of
from test_tables import query, tables_of

LAUNCH = next(row for row in report("stacks")["lines"] if row["operations"])
PLACE = f"{LAUNCH['file']}:{LAUNCH['line']} in train_step"


class Stacks(unittest.TestCase):
    @unittest.skipUnless(shutil.which("go"), "go is not on PATH")
    def test_pprof_finds_the_time_of_each_line(self):
        idle = report("stacks")["lines"][0]
        for weight, row, time_ns in [("gpu", LAUNCH, LAUNCH["device_ns"]), ("idle", idle, idle["idle_ns"])]:
            profile = export("stacks", "pprof", "profile.pb.gz", "--weight", weight)
            top = execute("go", "tool", "pprof", "-top", "-lines", "-unit=ns", "-ignore=start-up", profile).decode()
            place = re.escape(f"{row['function']} {row['file']}:{row['line']}")
            self.assertRegex(top, rf" {time_ns}ns +[0-9.]+% +{place}\n")
        execute("go", "tool", "pprof", "-raw", export("edge_cases", "pprof", "profile.pb.gz"))

    def test_a_flame_graph_is_well_formed_and_has_all_the_time(self):
        for logs in ("stacks", "edge_cases"):
            graph = ElementTree.parse(export(logs, "flamegraph", "graph.svg"))
            titles = [it.text for it in graph.iter("{http://www.w3.org/2000/svg}title")]
            total_ns = sum(row["total_ns"] for kind in ("kernels", "copies", "memsets") for row in report(logs)[kind])
            self.assertIn(f"all ({total_ns:,} ns, 100%)", titles)

    def test_perfetto_has_the_line_and_the_stack_of_each_kernel(self):
        columns = "extract_arg(arg_set_id, 'debug.location'), extract_arg(arg_set_id, 'debug.stack'), count(*)"
        ([(location, stack, count)],) = ask(
            trace_of("stacks"), f"select {columns} from slice where category = 'kernel' group by 1, 2"
        )
        self.assertEqual((location, stack.splitlines()[0], count), (PLACE, PLACE, 150))

    def test_a_kineto_event_refers_to_its_frames(self):
        trace = json.loads(export("stacks", "kineto", "trace.json").read_text())
        kernel = next(it for it in trace["traceEvents"] if it.get("cat") == "kernel")
        frame = trace["stackFrames"][str(kernel["sf"])]
        self.assertEqual((kernel["args"]["cuwake location"], frame["name"]), (PLACE, PLACE))
        self.assertRegex(trace["stackFrames"][frame["parent"]]["name"], " in <module>$")

    def test_duckdb_joins_kernels_to_their_stacks_and_frames(self):
        kernels = "'tables/kernels/*.parquet' join 'tables/{}/*.parquet' using (process, stack)"
        found = query(tables_of("stacks"), f"select line, sum(duration_ns) from {kernels.format('stacks')} group by 1")
        self.assertEqual(found, [(LAUNCH["line"], LAUNCH["device_ns"])])
        sql = f"select distinct depth, function from {kernels.format('frames')} where kind = 'python' order by 1"
        self.assertEqual([row[1] for row in query(tables_of("stacks"), sql)], ["<module>", "train_step"])
