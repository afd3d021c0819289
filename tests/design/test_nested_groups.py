import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from definitions import save_and_load
from numpy.testing import assert_allclose
from table_designs import TableDesign

import ridgekit as rk


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    school, room, x = rng.integers(1, 12, 300), rng.integers(1, 4, 300), rng.normal(size=300)
    y = x + 2 * rng.normal(size=12)[school] + rng.normal(size=(12, 4))[school, room] + rng.normal(size=300)
    return pd.DataFrame({"y": y, "x": x, "school": school, "room": room})


@pytest.mark.parametrize("container", ["numbers", "text", "file", "dask"])
def test_nested_effects_match_a_column_of_combinations(table, container, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    data = {
        "numbers": table,
        "text": table.assign(room=table.room.map(" abc".__getitem__)),
        "file": tmp_path / "table.csv",
        "dask": dd.from_pandas(table, npartitions=3),
    }[container]
    actual = rk.fit("y ~ . + re(school/room)", data=data, k=1)
    expected = rk.fit("y ~ x + re(school) + re(cell)", data=table.eval("cell = 10 * school + room"), k=1)
    assert_allclose(actual.coef, expected.coef, atol=1e-10)


def test_new_room_gets_the_effect_of_its_school(table):
    m = rk.fit("y ~ x + re(school/room)", data=table)
    school_mean = m.intercept + m.coefficients["re(school)[2]"]
    for fit in (m, save_and_load(m)):
        with pytest.warns(UserWarning, match="'2.0:9'"):
            predicted = fit.predict({"x": [0, 0], "school": ["2.0", "2.0"], "room": [1, 9]})
        assert_allclose(predicted, school_mean + np.array([m.coefficients["re(school:room)[2:1]"], 0]))
    assert list(m.term("school:room").index[2:4]) == ["1:3", "2:1"]


def test_design_has_a_column_for_each_observed_combination():
    codes = np.arange(3000)
    design = TableDesign({"a": codes // 3, "b": codes // 2, "c": codes}, formula="~ re(a/b/c)")
    assert [len(term.columns) for term in design.encoder.layout.terms] == [1000, 2000, 3000]
    assert next(design.iter_batches()).x.nnz == 9000


def test_labels_with_colons_form_distinct_combinations():
    design = TableDesign({"a": ["p:q", "p"], "b": ["r", "q:r"]}, formula="~ re(a:b)")
    assert design.encoder.layout.column_count == 2


def test_slash_is_division_in_other_functions():
    design = TableDesign({"a": [2, 4, 3], "b": [1, 2, 1]}, formula="~ C(a/b) + re(I(a/b))")
    assert [variable.levels for variable in design.encoder.variables.values()] == [("2", "3")] * 2
