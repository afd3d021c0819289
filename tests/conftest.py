from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared():
    """The external directory with NIST's certified datasets. A test that uses it skips if it is absent."""
    reference_directory = ROOT.parent / "shared" / "reference"
    if not reference_directory.is_dir():
        pytest.skip("../shared is absent: NIST's datasets and the benchmark data are not in the repository")
    return reference_directory


@pytest.fixture
def longley():
    return pd.read_csv(ROOT / "examples" / "longley.csv")


@pytest.fixture
def cement():
    return pd.read_csv(ROOT / "examples" / "cement.csv")


@pytest.fixture
def seeded_rng():
    return np.random.default_rng(0)


@pytest.fixture
def write_csv(tmp_path):
    def write_table(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write_table
