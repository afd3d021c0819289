import datetime as dt
import json
import pickle
import subprocess
import sys
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from table_designs import TableDesign

import ridgekit as rk
from ridgekit.design import training
from ridgekit.design.encoder import Encoder
from ridgekit.design.preparation import open_source
from ridgekit.design.training import merge_scans
from ridgekit.errors import InputError, ModelFileError
from ridgekit.io.sources import is_table
from ridgekit.options import FitOptions

COLUMNS = {
    "kind": ["b", "a", None, "b", "a"],
    "size": [1, None, 3, 4, 5],
    "on": [True, False, True, None, False],
    "day": [dt.date(1970, 1, day) for day in (2, 3, 4, 5, 6)],
    "y": [0.5, 1.5, 2.5, 3.5, 4.5],
}


def make_arrow_table(columns):
    return pytest.importorskip("pyarrow").table(columns)


CONTAINERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas on arrow": lambda columns: make_arrow_table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": make_arrow_table,
}


def get_single_batch(design):
    (batch,) = design.iter_batches()
    return batch


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_design(container):
    data = container(COLUMNS)
    assert is_table(data)
    design = TableDesign(data, response="y")
    batch = get_single_batch(design)
    assert design.encoder.layout.columns == ("kind[a]", "kind[b]", "size", "on", "day")
    assert_array_equal(batch.x, [[0, 1, 1, 1, 1], [1, 0, 5, 0, 5]])
    assert_array_equal(batch.y, [[0.5], [4.5]])
    assert (list(batch.rows), batch.size, design.size) == ([0, 4], 5, 5)
    assert "3 of 5 rows were dropped for missing values in kind (1), size (1) and on (1)." in design.notes
    (encoded,) = TableDesign(COLUMNS, response="y").encoder.encode_rows(data)
    assert_array_equal(encoded.x, batch.x)


def test_arrays_and_series_are_not_tables():
    assert not any(map(is_table, [np.eye(2), [[1]], pd.Series([1]), pl.Series([1]), None]))


def test_numeric_frames_are_not_copied(monkeypatch):
    monkeypatch.setattr(training, "_MAX_COPIED_CELLS", 0)
    values = np.random.default_rng(0).normal(size=(20, 4))
    frame = pd.DataFrame(values, columns=list("abcd"), copy=False)
    assert np.shares_memory(get_single_batch(TableDesign(frame, response="d")).x, values)
    assert all(
        np.shares_memory(c, values) for c in get_single_batch(TableDesign(frame, response="b")).x.columns
    )
    assert_array_equal(
        get_single_batch(TableDesign(frame[list("dacb")], formula="~ a + b + c")).x, values[:, :3]
    )


def test_separate_arrays_drop_the_same_rows_as_the_table():
    frame = pd.DataFrame({"x": [1, 2, np.nan, 4, 5]}, index=list("pqrst"))
    y = pd.Series([np.nan, 2, 3, 4, 5], index=frame.index, name="price")
    design = TableDesign(frame, y=y, weights=[1, 2, 3, 4, 5], groups=["u", "u", "v", None, "w"])
    batch = get_single_batch(design)
    assert (design.encoder.responses, list(design.labels[next(design.iter_batches()).rows])) == (
        ("price",),
        ["q", "t"],
    )
    assert (batch.y.tolist(), batch.weights.tolist(), batch.groups.tolist()) == (
        [[2], [5]],
        [2, 5],
        ["u", "w"],
    )
    assert get_single_batch(TableDesign(frame, y=np.c_[y, y])).y.tolist() == [[2, 2], [4, 4], [5, 5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 2]}, "3 rows, but y has 2"),
        ({"y": [1, 2, 3], "groups": [1] * 4}, "3 rows, but groups has 4"),
        ({"y": pd.Series([1, 2, 3], index=[2, 1, 0])}, "indexes of the table and y differ"),
        ({"y": ["a", "b", "c"]}, "must hold numbers"),
        ({"y": [1, 2, 3], "response": "x"}, "twice"),
        ({"y": [1, np.inf, 3]}, "infinite in row 1"),
        ({"weights": [1, 1, -1]}, "negative.*row 2"),
        ({"response": "pirce"}, "Did you mean 'price'"),
        ({"missing": "error"}, "'x' has a missing value in row 1.*missing=\"drop\""),
        ({"missing": "fill"}, "'drop' or 'error'"),
        ({"y": [None, 1, None]}, "No row is complete"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(InputError, match=message):
        TableDesign(pd.DataFrame({"x": [1, np.nan, 3], "price": [1, 2, 4]}), **arguments)


@pytest.mark.parametrize("formula", ["y ~ x + log(z)", "y ~ x + g"])
def test_one_missing_value_does_not_build_the_design_twice(formula, monkeypatch):
    calls, matrix = [], Encoder.build_matrix
    monkeypatch.setattr(Encoder, "build_matrix", lambda *arguments: calls.append(1) or matrix(*arguments))
    x, z, y = np.random.default_rng(0).uniform(1, 2, (3, 20_000))
    x[7] = np.nan
    assert rk.fit(formula, data={"x": x, "z": z, "y": y, "g": pd.Categorical(z > 1.5)}).n == 19_999
    assert len(calls) == 1


def test_numeric_strings_are_never_dummy_coded():
    assert_array_equal(get_single_batch(TableDesign(pd.DataFrame({"x": ["1", "n/a", "3"]}))).x, [[1], [3]])
    with pytest.raises(InputError, match=r"'x' holds numbers, but row 1 .* has 'approx. 3'"):
        TableDesign(pd.DataFrame({"x": [1.5, "approx. 3", 2.5]}))
    with pytest.raises(InputError, match="mostly numbers, but also 'unknown'"):
        TableDesign({"x": ["unknown"] * 300 + [f"{i}.5" for i in range(50)]})
    assert TableDesign({"x": ["10", "9", "10"]}).encoder.layout.columns == ("x[9]", "x[10]")


def test_identifier_and_empty_columns_are_excluded_unless_named():
    frame = pd.DataFrame(
        {"Unnamed: 0": range(4), "id": ["p", "q", None, "s"], "none": np.nan, "x": [3, 1, 2, 2]}
    )
    design = TableDesign(frame)
    assert (design.encoder.layout.names, get_single_batch(design).rows) == (("x",), range(4))
    assert design.notes == (
        "Columns 'Unnamed: 0' and 'id' were left out: each only names the rows.",
        "Column 'none' was left out: it has no values.",
    )
    assert TableDesign(frame, formula="~ id").encoder.layout.column_count == 3


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_categorical_preserves_order_and_drops_unused_levels(library):
    values, order = ["low", "high", "mid"], ["none", "low", "mid", "high"]
    column = pd.Categorical(values, order) if library == "pandas" else pl.Series(values, dtype=pl.Enum(order))
    design = TableDesign({"dose": column, "y": [1, 2, None]}, response="y")
    assert design.encoder.layout.columns == ("dose[low]", "dose[high]")


def test_levels_that_differ_only_in_case_produce_a_note():
    assert "both 'yes' and 'Yes'" in TableDesign({"a": ["yes", "Yes", "no", "no "]}).notes[0]


def test_timezone_aware_timestamps_are_converted_to_utc():
    times = pd.to_datetime(["1970-01-02 06:00+06:00", "1970-01-02 18:00+06:00"])
    assert_array_equal(get_single_batch(TableDesign(pd.DataFrame({"t": times}))).x, [[1], [1.5]])


def test_many_levels_give_a_sparse_design():
    codes = np.arange(6000) % 3000
    x = get_single_batch(TableDesign({"firm": codes, "x": np.ones(6000)}, categorical="firm")).x
    assert sparse.issparse(x)
    assert (x.shape, x.nnz) == ((6000, 3001), 12000)
    assert_array_equal(x @ np.r_[np.arange(3000), 0], codes)


def test_prediction_matches_columns_by_name():
    encoder = TableDesign(COLUMNS, formula="y ~ size + kind + day").encoder
    new_rows = {
        "extra": [[1], [2], [3]],
        "KIND": ["b", None, "a"],
        "day": ["1970-01-11"] * 3,
        "size": [7, 8, 9],
    }
    (batch,) = encoder.encode_rows(pd.DataFrame(new_rows))
    assert_array_equal(batch.x, [[7, 0, 1, 10], [9, 1, 0, 10]])
    assert (list(batch.row_indices), batch.row_count) == ([0, 2], 3)
    (empty,) = encoder.encode_rows({"kind": [None], "size": [1], "day": [None]})
    assert (empty.x.shape, empty.row_count) == ((0, 4), 1)
    (unseen,) = encoder.encode_rows({"kind": "c", "size": 1, "day": "1970-01-11"})
    assert "'kind' is 'c' in row 0" in unseen.warning
    for invalid_row, message in [
        ({"kind": "a", "sise": 1, "day": "1970-01-11"}, "Did you mean 'sise'"),
        ({"kind": "a", "size": 1, "day": 45000}, "'day' must hold dates"),
        ({"kind": "a", "size": "big", "day": "1970-01-11"}, "'size' holds numbers, but row 0"),
    ]:
        with pytest.raises(InputError, match=message):
            list(encoder.encode_rows(invalid_row))


@pytest.fixture(scope="module")
def wages():
    rng = np.random.default_rng(1)
    numbers = {name: rng.uniform(1, 2, 90) for name in ("age", "w", "y")}
    frame = pd.DataFrame({"job": np.repeat(list("cab"), 30), "firm": np.arange(90) // 9, **numbers})
    frame.loc[5, "age"] = np.nan
    return frame


FORMULA = "log(y) ~ job*poly(age, 3) + scale(age) + I(age^2 + 1)"


def test_encoder_round_trips_through_json(wages):
    design = TableDesign(wages, formula=FORMULA)
    loaded = Encoder.from_dict(json.loads(json.dumps(design.encoder.to_dict(), allow_nan=False)))
    assert loaded.layout.names == design.encoder.layout.names
    assert_array_equal(next(loaded.encode_rows(wages)).x, get_single_batch(design).x)


def test_serialized_encoder_has_the_keys_of_the_file_format(wages):
    serialized = TableDesign(wages, formula="y ~ poly(age, 2)").encoder.to_dict()
    assert " ".join(serialized) == (
        "terms variables kinds responses intercept coding conventions offsets offset_apart imputes fills "
        "imputed classes penalised_factors by_position response_variables"
    )
    assert (
        " ".join(serialized["variables"]["poly(age, 2)"])
        == "expression form degree levels centres norms knots"
    )


def test_corrupt_encoder_is_rejected(wages):
    text = json.dumps(TableDesign(wages, formula=FORMULA).encoder.to_dict())
    changes = {'"^"': '"eval"', '"degree": 3': '"degree": 4', '"b"': '"a"', '"terms"': '"t"', "true": "[]"}
    for old, new in changes.items():
        with pytest.raises(ModelFileError):
            Encoder.from_dict(json.loads(text.replace(old, new)))


@pytest.mark.parametrize(
    "change", [{"fills": {}}, {"fills": {"age": 1, "other": 2}}, {"imputed": ["job"]}, {"conventions": 3}]
)
def test_imputing_encoder_requires_a_mean_for_each_numeric_column(wages, change):
    serialized = TableDesign(
        wages, formula="y ~ job + s(age) + I(age - 1e308)", missing="impute"
    ).encoder.to_dict()
    assert Encoder.from_dict(serialized).to_dict() == serialized
    with pytest.raises(ModelFileError):
        Encoder.from_dict(serialized | change)


def test_merged_partition_statistics_give_the_design_of_the_full_table(wages):
    def round_trip_pickle(value):
        return pickle.loads(pickle.dumps(value))

    roles = {"formula": FORMULA, "weights": "w", "groups": "firm"}
    partitions = [wages[:20], wages[20:20], wages[20:22], wages[22:]]
    design = round_trip_pickle(
        open_source(partitions[0], FORMULA, None, FitOptions(weights="w", groups="firm"))[1]
    )
    scans = [
        design.scan_chunk(*design.iter_chunks(design.spec.open_partition(partition), {}))
        for partition in partitions
    ]
    counts, learned = reduce(merge_scans, [round_trip_pickle(scan[1]) for scan in scans])
    design = round_trip_pickle(design.fit_encoder(learned))
    blocks = [design.build_block(scan[0]) for scan in scans]
    expected = get_single_batch(TableDesign(wages, **roles))
    for field in ("x", "y", "weights", "labels"):
        actual = np.concatenate([np.asarray(getattr(block, field)) for block in blocks])
        assert_allclose(actual, np.asarray(getattr(expected, field)), atol=1e-13)
    assert counts.dropped_by_column == {"age": 1}


@pytest.mark.parametrize(
    ("code", "unexpected_modules"),
    [
        ("", "pandas polars formulaic scipy"),
        (
            "import pandas; t.prepare_regression(pandas.DataFrame({'x': [1.0, 2]}), [1, 3], None, "
            "t.FitOptions())",
            "polars formulaic",
        ),
        (
            "t.read_rows(*t.open_source(sys.argv[1], None, 'y', t.FitOptions()), True)",
            "pandas formulaic scipy",
        ),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(code, unexpected_modules, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n3,4\n")
    script = f"import sys, ridgekit.design.preparation as t\n{code}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.csv"], text=True)
    assert not set(loaded.split()) & set(unexpected_modules.split())
