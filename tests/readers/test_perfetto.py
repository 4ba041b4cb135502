"""Perfetto's trace processor reads the traces."""

import unittest
from pathlib import Path

from harness import LOGS, OPERATIONS, PERFETTO, dump, execute, export, is_timed, report, totals
from perfetto.common.query_result_iterator import QueryResultIterator
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from perfetto.trace_processor.platform import PlatformDelegate
from perfetto.trace_processor.protos import ProtoFactory

PROTOS = ProtoFactory(PlatformDelegate())
TROUBLE = "select name, value from stats where severity in ('error', 'data_loss') and value > 0"
TOTALS = "select category, count(*), sum(dur) from slice group by 1"
FLOWS = "from flow join slice a on a.id = slice_out join slice b on b.id = slice_in"


def ask(trace, *queries):
    """For each query, its rows as tuples."""
    method, requests = PROTOS.TraceProcessorRpc, PROTOS.TraceProcessorRpcStream()
    requests.msg.add(request=method.TPM_APPEND_TRACE_DATA, append_trace_data=trace.read_bytes())
    requests.msg.add(request=method.TPM_FINALIZE_TRACE_DATA)
    for query in queries:
        requests.msg.add(request=method.TPM_QUERY_STREAMING, query_args={"sql_query": query})
    engine = ["node", Path(__file__).with_name("trace_processor.cjs"), *PERFETTO.glob("v*")]
    replies = execute(*engine, stdin=requests.SerializeToString())

    answers, columns, batches = [], [], []
    for reply in PROTOS.TraceProcessorRpcStream.FromString(replies).msg:
        errors = [reply.fatal_error, reply.append_result.error, reply.query_result.error]
        assert not any(errors), errors
        columns += reply.query_result.column_names
        batches += reply.query_result.batch
        if batches and batches[-1].is_last_batch:
            answers.append([tuple(getattr(row, it) for it in columns) for row in QueryResultIterator(columns, batches)])
            columns, batches = [], []
    assert len(answers) == len(queries)
    return answers


def trace_of(logs, *flags):
    return export(logs, "perfetto", "trace.pftrace", *flags)


def by_category(rows):
    return {category: (count, time) for category, count, time in rows}


class Perfetto(unittest.TestCase):
    def test_every_log_loads_without_trouble_and_matches_to_the_nanosecond(self):
        for logs in LOGS:
            with self.subTest(logs):
                lines = dump(logs)
                trouble, rows, operations, flows, unended = ask(
                    trace_of(logs),
                    TROUBLE,
                    TOTALS,
                    f"select extract_arg(arg_set_id, 'debug.id') id, ts, dur from slice where category in {OPERATIONS}",
                    f"""select count(*) {FLOWS} where 'call' in (a.category, b.category) and a.category != b.category
                        and extract_arg(a.arg_set_id, 'debug.correlation') = extract_arg(b.arg_set_id, 'debug.correlation')""",
                    "select * from slice where dur < 0",
                )
                self.assertEqual((trouble, unended), ([], []))
                found = by_category(rows)
                for kind in (*OPERATIONS, "call", "overhead"):
                    self.assertEqual(found.get(kind, (0, 0)), totals(lines[kind]), kind)
                for kind in ("range", "mark", "loss"):
                    self.assertEqual(found.get(kind, (0, 0))[0], len(lines[kind]), kind)
                logged = [line for kind in OPERATIONS for line in lines[kind]]
                timed = [(it["id"], it["start_ns"], it["end_ns"] - it["start_ns"]) for it in filter(is_timed, logged)]
                self.assertEqual(sorted(operations), sorted(timed))
                marked = sum(found.get(state, (0, 0))[0] for state in ("untimed", "unfinished"))
                self.assertEqual(marked, len(logged) - len(timed))
                without_call = sum(report(logs)["coverage"]["operations_without_call"].values())
                self.assertEqual(flows, [(len(logged) - without_call,)])

    def test_the_training_run_has_its_known_totals_and_its_ranges_on_the_device(self):
        rows, backward = ask(
            trace_of("torch-train", "--step-range", "step"),
            TOTALS,
            """select count(*), sum(dur) from (select max(ts + dur) - min(ts) dur from slice
                where category = 'device_range' and name = 'backward' group by extract_arg(arg_set_id, 'debug.step'))""",
        )
        found = by_category(rows)
        self.assertEqual(found["kernel"], (66_156, 335_670_157))
        ranges = {row["name"]: row for row in report("torch-train")["ranges"]}
        self.assertEqual(found["range"], (840, sum(row["host"]["total_ns"] for row in ranges.values())))
        self.assertEqual(found["step"], (210, ranges["step"]["host"]["total_ns"]))
        self.assertEqual(backward, [(210, ranges["backward"]["device_span"]["total_ns"])])

    def test_three_steps_open_as_three_steps(self):
        flags = ("--step-range", "step", "--step", "100-102")
        trouble, rows, length = ask(trace_of("torch-train", *flags), TROUBLE, TOTALS, "select trace_dur()")
        kernels, steps = (report("torch-train", *flags)[table] for table in ("kernels", "steps"))
        self.assertEqual(trouble, [])
        self.assertEqual(
            by_category(rows)["kernel"], tuple(sum(it[f] for it in kernels) for f in ("count", "total_ns"))
        )
        self.assertLess(length[0][0], 1.1 * sum(step["host_ns"] for step in steps))

    def test_a_period_inside_a_long_kernel_has_it_cut_to_that_period(self):
        longest = max(dump("window")["kernel"], key=lambda it: it["end_ns"] - it["start_ns"])
        from_ns = longest["start_ns"] + 10**7
        period = [f"{from_ns + later_ns - report('window')['origin_ns']}ns" for later_ns in (0, 10**7)]
        trace = trace_of("window", "--from", period[0], "--to", period[1])
        self.assertEqual(ask(trace, "select ts, dur from slice where category = 'kernel'"), [[(from_ns, 10**7)]])

    def test_telemetry_has_counter_tracks(self):
        values = "select value from counter c join counter_track t on t.id = track_id where name like '%{}' order by ts"
        found = ask(trace_of("telemetry"), values.format("power (W)"), values.format("SM activity (%)"))
        for column, rows in zip(("power_w", "sm_percent"), found):
            logged = [(line[column],) for line in dump("telemetry")["telemetry"] if line[column] is not None]
            self.assertEqual(rows, logged)
            self.assertGreater(len(logged), 3)

    def test_names_stay_as_they_are(self):
        query = "select distinct hex(name) name from slice where category = '{}'"
        kernels, ranges = ask(trace_of("edge_cases"), query.format("kernel"), query.format("range"))
        for kind, found in (("kernel", kernels), ("range", ranges)):
            names = {line["name"].replace("\0", "\\0") for line in dump("edge_cases")[kind]} - {"untimed"}
            self.assertEqual({bytes.fromhex(name).decode() for (name,) in found}, names)

    def test_ranks_with_one_pid_are_two_processes_and_show_what_they_lack(self):
        owned = """select process.name process, count(*) from slice join thread_track on thread_track.id = track_id
            join thread using (utid) join process using (upid) where category = 'call' group by 1"""
        processes, marks, nested = ask(
            trace_of("edge_cases"),
            owned,
            "select category, name, dur from slice where category in ('loss', 'unfinished', 'untimed', 'window', 'warning')",
            f"select * from slice where category in {OPERATIONS} and depth > 0",
        )
        self.assertEqual(processes, [("rank 0 on ../nöde 0", 21), ("rank 1 on ../nöde 1 (pid 1)", 21)])
        self.assertEqual(nested, [])
        for mark in [
            ("loss", "records lost: 12", 10_000),
            ("unfinished", "unfinished: last", 0),
            ("untimed", "untimed: untimed", 0),
            ("window", 'window 0: =label "0"', 100_000),
            ("warning", "the log breaks off", 0),
        ]:
            self.assertIn(mark, marks)

    def test_a_gzipped_trace_loads(self):
        self.assertEqual(ask(export("graph", "perfetto", "trace.gz"), TOTALS), ask(trace_of("graph"), TOTALS))

    def test_every_field_is_in_perfettos_schema_and_each_name_is_written_once(self):
        written = trace_of("torch-train").read_bytes()
        trace = Trace.FromString(written)
        trace.DiscardUnknownFields()
        self.assertEqual(trace.ByteSize(), len(written))
        self.assertEqual(written.count(b"cudaMemsetAsync"), 1)

    def test_a_broken_trace_fails_these_checks(self):
        trace = Trace.FromString(trace_of("streams").read_bytes())
        # No packet relates this clock to the trace's.
        next(packet for packet in trace.packet if packet.HasField("track_event")).timestamp_clock_id = 200
        broken = trace_of("streams").with_name("broken.pftrace")
        broken.write_bytes(trace.SerializeToString())
        self.assertNotEqual(ask(broken, TROUBLE), [[]])
