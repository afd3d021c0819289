"""The library changes no process-wide warning filter, and does not deadlock after a fork."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold

import ridgekit as rk


def test_source_does_not_modify_warning_filters():
    paths = Path(rk.__file__).parent.rglob("*.py")
    pattern = re.compile("catch_warnings|simplefilter|filterwarnings|resetwarnings")
    assert [path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))] == []


def test_score_warns_once_of_an_unseen_level(seeded_rng):
    table = pd.DataFrame({"g": list("abc") * 10, "y": seeded_rng.normal(size=30)})
    model = rk.fit(table, "y")
    with pytest.warns(UserWarning, match="has not seen") as records:
        str(model.score(table.replace("c", "d")).summary())
    assert len(records) == 1


@pytest.mark.parametrize("splitter", [KFold(3), GroupKFold(3)])
def test_splitter_with_groups_does_not_warn(seeded_rng, splitter):
    X = seeded_rng.normal(size=(30, 3))
    with warnings.catch_warnings(action="error"):
        rk.fit(X[:, 1:], X[:, 0], groups=np.arange(30) // 5, cv=splitter)


FORK_SCRIPT = """
import os, signal, sys
import numpy as np, polars as pl, pyarrow as pa, ridgekit as rk

x, y = np.random.default_rng(0).normal(size=(2, 30))
numbers, text = {"x": x, "y": y}, {"g": list("abc") * 10, "y": y}
calls = {
    "arrow": lambda: rk.fit(pa.table(text), "y"),
    "file": lambda: rk.fit(sys.argv[1], "y"),
    "polars": lambda: rk.fit(pl.DataFrame(text), "y"),
    "lazy": lambda: rk.fit(pl.LazyFrame(numbers), "y"),
    "groups": lambda: rk.fit(x, y, groups=pa.array(text["g"])),
    "chunks": lambda: rk.fit(pa.concat_tables([pa.table(numbers)] * 2), "y"),
    "numbers": lambda: rk.fit(pl.DataFrame(numbers), "y"),
    "wide": lambda: rk.fit(pl.DataFrame(np.eye(5, 8)), y[:5]),
}
calls["arrow"]()
calls["wide"]()
for name, call in calls.items():
    if not os.fork():
        signal.alarm(15)
        try:
            call()
            print(name, "fits", flush=True)
        except rk.RidgeError as error:
            print(name, "raises" if 'get_context("spawn")' in str(error) else error, flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is the default only on Linux")
def test_forked_child_fits_or_raises_instead_of_deadlocking(write_csv):
    command = [sys.executable, "-c", FORK_SCRIPT, write_csv("x,y\n1,2\n")]
    assert subprocess.check_output(command, text=True, timeout=180).splitlines() == [
        *(f"{name} raises" for name in ("arrow", "file", "polars", "lazy", "groups", "chunks")),
        *(f"{name} fits" for name in ("numbers", "wide")),
    ]
