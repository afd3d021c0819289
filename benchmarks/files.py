"""Time a fit and summary from a large file, against reading it with polars and calling RidgeCV."""

import json
import tempfile
import time
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from benchmarks.timing import assert_close, make_regression, report_speedup, run_python

RIDGEKIT_SCRIPT = """
import ridgekit as rk
m = rk.fit("y ~ .", data=path)
str(m.summary())
coef = m.coef
"""
PEER_SCRIPT = """
import polars as pl
from sklearn.linear_model import RidgeCV
table = (pl.read_csv if path.endswith("csv") else pl.read_parquet)(path)
y, X = table["y"].to_numpy(), table.drop("y").to_numpy()
del table
coef = RidgeCV().fit(X, y).coef_
"""
# VmHWM is the peak resident set size. ru_maxrss would inherit the parent process's peak.
REPORTING_SCRIPT = """
import json, re
kilobytes = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([coef.tolist(), int(kilobytes) / 1e3]))
"""


def run_script(script, path):
    start = time.perf_counter()
    coef, megabytes = json.loads(run_python("-c", f"path = {str(path)!r}\n{script}{REPORTING_SCRIPT}"))
    return time.perf_counter() - start, coef, megabytes


def compare_on_file(path):
    (ridgekit_seconds, coef, megabytes), (peer_seconds, expected, peer_megabytes) = (
        run_script(RIDGEKIT_SCRIPT, path),
        run_script(PEER_SCRIPT, path),
    )
    assert_close(coef, expected, 1e-3)
    job = f"{path.stat().st_size / 1e9:.1f} GB {path.suffix[1:]} (the peer takes {peer_megabytes:,.0f} MB)"
    report_speedup(job, ridgekit_seconds, peer_seconds, 2, megabytes, 1000)


def benchmark_files():
    X, y = make_regression(250_000, 49)
    table = pl.from_numpy(X).with_columns(y=y)
    with tempfile.TemporaryDirectory() as directory:
        csv_path, parquet_path = Path(directory, "table.csv"), Path(directory, "table.parquet")
        pl.concat([table] * 9, rechunk=False).write_csv(csv_path, float_precision=6)
        compare_on_file(csv_path)
        with pq.ParquetWriter(parquet_path, table.to_arrow().schema, use_dictionary=False) as writer:
            for _ in range(16):
                writer.write_table(table.to_arrow())
        compare_on_file(parquet_path)
