import csv
import io
import json
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ridgekit.cli import main


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda token: pytest.fail(f"{token} is not JSON"))

    @property
    def table(self):
        assert self.status == 0, self.err
        # Python's float reads every digit back, which the default parser of pandas 2 does not.
        table = pd.read_csv(io.StringIO(self.out), dtype=str)
        for name in table:
            with suppress(ValueError):
                table[name] = [float(cell) for cell in table[name]]
        return table

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out)))

    @property
    def message(self):
        """The error message, which must be the only line of output."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("ridgekit: error: ")
        return line


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in a temporary directory that contains examples/."""
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        status = main(shlex.split(line))
        return CommandResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture
def shops(run):
    """Write shops.csv, with a categorical column, weights, groups and one missing value."""
    rng, n = np.random.default_rng(3), 48
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    table["region"] = rng.choice(["east", "north", "west"], n)
    table["w"], table["site"] = rng.integers(1, 4, n), np.arange(n) // 4
    table["y"] = table.a - 2 * table.b + (table.region == "west") + rng.normal(size=n)
    table.loc[5, "b"] = np.nan
    table.to_csv("shops.csv", index=False)
    return table
