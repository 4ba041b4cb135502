"""DuckDB, Polars, pandas and Spark read the tables, and answer the queries of docs/tables.md."""

import concurrent.futures
import datetime
import os
import re
import sys
import unittest
import warnings

import duckdb
import polars
from harness import CUWAKE, LOGS, ROOT, WORK, dump, execute, export, report, totals
from pyspark.sql import SparkSession

import cuwake

MANUAL = (ROOT / "docs/tables.md").read_text()
QUERIES = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
STEPS = ("--step-range", "step")
KINDS = ["kernel", "memcpy", "memset", "call", "range", "mark", "timer", "event", "sync", "allocation", "overhead"]


def tables_of(logs, *flags):
    return export(logs, "parquet", "tables", *flags)


def query(folder, sql):
    with duckdb.connect() as database:
        return database.sql(sql.replace("'tables/", f"'{folder}/")).fetchall()


def rows_of(folder, table):
    return polars.read_parquet(folder / table).to_dicts()


class Tables(unittest.TestCase):
    def test_duckdb_finds_every_record_and_nanosecond(self):
        for logs in LOGS:
            for kind in KINDS:
                with self.subTest(logs=logs, kind=kind):
                    lines, table = dump(logs)[kind], f"'tables/{kind}s/*.parquet'"
                    self.assertEqual(query(tables_of(logs), f"select count(*) from {table}"), [(len(lines),)])
                    if lines and kind != "mark" and "end_ns" in lines[0]:
                        found = query(tables_of(logs), f"select count(duration_ns), sum(duration_ns) from {table}")
                        self.assertEqual((found[0][0], found[0][1] or 0), totals(lines))

    def test_polars_finds_the_fields_of_each_record(self):
        def fields(record, names):
            return repr([record[name] for name in names])

        for logs in ("edge_cases", "frozen", "dependencies", "nvtx", "copies"):
            for kind in KINDS:
                with self.subTest(logs=logs, kind=kind):
                    rows, lines = rows_of(tables_of(logs), f"{kind}s"), dump(logs)[kind]
                    for row in rows:
                        row["name"] = row.get("mangled_name", row.get("name"))
                    differing = {"stack", "name"} if kind == "call" else {"stack"}
                    shared = rows and sorted(rows[0].keys() & lines[0].keys() - differing)
                    self.assertEqual(*(sorted(fields(it, shared) for it in all) for all in (rows, lines)))

    def test_telemetry_has_each_figure_of_each_sample(self):
        rows, lines = rows_of(tables_of("telemetry"), "telemetry"), dump("telemetry")["telemetry"]
        names = sorted(lines[0].keys() - {"kind", "log"})
        self.assertCountEqual(*([[it[name] for name in names] for it in all] for all in (rows, lines)))

    def test_the_manual_lists_every_table_and_column(self):
        sections = dict(re.findall(r"^\| (\S.*?) \| (.*) \|$", MANUAL, re.MULTILINE))
        for table in tables_of("frozen").iterdir():
            listed = " ".join(text for names, text in sections.items() if f"`{table.name}`" in names)
            columns = polars.read_parquet(table).columns
            self.assertEqual(columns[:6], ["host", "process", "pid", "rank", "window", "step"])
            self.assertEqual([name for name in columns[6:] if f"`{name}`" not in listed], [], table.name)

    def test_steps_and_ranges_hold_what_the_report_says(self):
        folder, reported = tables_of("torch-train", *STEPS), report("torch-train", *STEPS)
        operations = "read_parquet(['tables/kernels/*.parquet', 'tables/mem*/*.parquet'], union_by_name = true)"
        self.assertEqual(
            query(folder, f"select step, count(*) from {operations} where step is not null group by 1 order by 1"),
            [(step["step"], step["operations"]) for step in reported["steps"]],
        )
        self.assertCountEqual(
            query(folder, "select name, sum(operations), sum(device_ns) from 'tables/ranges/*.parquet' group by 1"),
            [(row["name"], row["operations"], row["device"]["total_ns"]) for row in reported["ranges"]],
        )
        inside = query(folder, f"select count(*) from {operations} where range_name = 'backward'")
        self.assertEqual(inside, [(51_032,)])

    def test_nodes_export_into_one_folder_at_once_and_again(self):
        folder = WORK / "shared"
        logs = [*LOGS["ddp"].iterdir(), *LOGS["edge_cases"].iterdir(), LOGS["level-gpu"]] * 2
        with concurrent.futures.ThreadPoolExecutor(len(logs)) as nodes:
            list(nodes.map(lambda log: execute(CUWAKE, "export", log, "-f", "parquet", "-o", folder), logs))
        count = sum(len(dump(name)["kernel"]) for name in ("ddp", "edge_cases", "level-gpu"))
        found = query(folder, "select count(distinct process), count(*) from 'tables/kernels/*.parquet'")
        self.assertEqual(found, [(5, count)])


class Queries(unittest.TestCase):
    def answer(self, number, logs, *flags):
        return query(tables_of(logs, *flags), QUERIES[number])

    def test_the_manual_has_six(self):
        self.assertEqual(len(QUERIES), 6)

    def test_top_kernels(self):
        top = report("torch-train")["kernels"][0]
        self.assertEqual(self.answer(0, "torch-train")[0][:3], (top["readable_name"], top["count"], top["total_ns"]))

    def test_busy_time(self):
        for logs in ("ddp", "edge_cases"):
            found = [(rank, busy_ns) for rank, _, _, busy_ns in self.answer(1, logs)]
            self.assertEqual(found, [(row["log"], row["busy_ns"]) for row in report(logs)["devices"]])

    def test_slowest_steps(self):
        slowest = max(report("ddp", *STEPS)["steps"], key=lambda step: step["host_ns"])
        self.assertEqual(self.answer(2, "ddp", *STEPS)[0][:3], (slowest["log"], slowest["step"], slowest["host_ns"]))

    def test_the_rank_that_the_others_wait_for(self):
        self.assertEqual([row[0] for row in self.answer(3, "ddp", *STEPS)], [1, 0])

    def test_lines(self):
        row = next(row for row in report("stacks")["lines"] if row["operations"])
        expected = tuple(row[name] for name in ("file", "line", "function", "operations", "device_ns"))
        self.assertEqual(self.answer(5, "stacks"), [expected])

    def test_what_is_missing(self):
        self.assertEqual(self.answer(4, "ddp"), [])
        self.assertEqual([row[1:4] for row in self.answer(4, "edge_cases")], [(0, True, 12), (1, False, 12)])

    def test_spark_gives_the_top_kernels_as_duckdb_does(self):
        os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        warnings.simplefilter("ignore", ResourceWarning)
        builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
        with builder.config("spark.sql.warehouse.dir", WORK / "spark").getOrCreate() as spark:
            for logs in ("ddp", "edge_cases"):
                folder = tables_of(logs)
                found = spark.sql(QUERIES[0].replace("'tables/kernels/*.parquet'", f"parquet.`{folder}/kernels`"))
                self.assertEqual([row[:3] for row in found.collect()], [row[:3] for row in self.answer(0, logs)])
            for table in folder.iterdir():
                self.assertEqual(len(spark.read.parquet(str(table)).collect()), len(rows_of(folder, table.name)))


class Read(unittest.TestCase):
    def test_the_tables_reach_pandas_and_polars(self):
        with warnings.catch_warnings(action="error"):
            tables = cuwake.read(LOGS["torch-train"])
        self.assertEqual(tables.keys(), {table.name for table in tables_of("frozen").iterdir()})
        self.assertEqual(tables["kernels"].to_pandas()["duration_ns"].sum(), 335_670_157)
        self.assertEqual(polars.from_arrow(tables["memcpys"]).height, 4_482)

    def test_filters_are_those_of_the_report(self):
        second = datetime.timedelta(seconds=1)
        for filters, flags in [
            ({"rank": [1], "step_range": "step", "step": range(3, 6)}, "--rank 1 --step-range step --step 3-5"),
            ({"name": ["NCCL", "gemm"], "device": 0, "window": range(1)}, "--name nccl --name gemm"),
            ({"range": "step", "start": 2 * second, "end": "1 m"}, "--range step --from 2s"),
        ]:
            kernels = cuwake.read(LOGS["ddp"].iterdir(), **filters)["kernels"]
            self.assertEqual(len(kernels), sum(row["count"] for row in report("ddp", *flags.split())["kernels"]))
            self.assertTrue(0 < len(kernels) < 2 * 2_287)

    def test_what_a_log_lacks_is_a_warning(self):
        with self.assertWarnsRegex(UserWarning, "lost 12 records"):
            cuwake.read(str(LOGS["edge_cases"] / "rank0.cuwake"))

    def test_errors_name_their_cause(self):
        for logs, filters, cause in [
            ("-missing", {}, "-missing: No such file"),
            ([], {}, "logs is empty"),
            (LOGS["graph"], {"stream": 99}, "no operation ran in stream 99"),
            (LOGS["graph"], {"stream": []}, "stream is empty"),
            (LOGS["graph"], {"step": "x"}, "it must be a number"),
        ]:
            with self.assertRaisesRegex(cuwake.Error, cause):
                cuwake.read(logs, **filters)
