"""What the values of a column imply: classes, bins, row counters, frequencies and exposures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from table_designs import TableDesign

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.sklearn import RidgeClassifier

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=40), "y": RNG.normal(size=40)})
LABELS = np.resize(["yes", "no", "no", "yes", "no"], 40)
DAYS = RNG.integers(30, 366, 40)
VISITS = TABLE.assign(days=DAYS, y=RNG.poisson(DAYS / 20))
FREQUENCIES = pd.DataFrame(
    [(a, b, y) for a in "pqr" for b in ("f", "m") for y in ("no", "yes")], columns=["a", "b", "y"]
).assign(n=[5, 20, 0, 11, 30, 4, 9, 9, 14, 2, 40, 7])


@pytest.fixture(params=["frame", "file"])
def convert(request, write_csv):
    return lambda table: table if request.param == "frame" else write_csv(table.to_csv(index=False))


@pytest.mark.parametrize(
    "misspell", [str.title, str.upper, "{}.".format, "{}\u200b".format, "\x01{} ".format]
)
def test_case_and_control_characters_do_not_make_classes(convert, misspell):
    expected = rk.fit(TABLE.assign(y=LABELS), "y", k=1)
    table = TABLE.assign(y=[misspell(label) if i % 3 else label for i, label in enumerate(LABELS.tolist())])
    data = convert(table)
    fits = rk.fit(data, "y", k=1), rk.fit("y ~ x", data=data, k=1), rk.fit(table.x.to_numpy(), table.y, k=1)
    for fit in fits:
        assert list(fit.classes) == ["no", "yes"]
        assert_allclose(fit.coef, expected.coef)
    assert fits[0].score(data).accuracy == expected.score(TABLE.assign(y=LABELS)).accuracy


def test_case_that_may_be_significant_requires_categorical():
    table = TABLE.assign(y=np.resize(["AA", "Aa", "aa"], 40))
    with pytest.raises(InputError, match=r"differ only in case.*categorical"):
        rk.fit(table, "y")
    assert len(rk.fit(table, "y", k=1, categorical="y").classes) == 3
    with pytest.raises(InputError, match="both 'Yes' and 'yes'"):
        RidgeClassifier().fit(table[["x"]], np.resize(["yes", "Yes", "no"], 40))


def test_control_characters_do_not_make_levels_or_break_numbers(convert):
    table = pd.DataFrame({"g": ["a b", "a\tb", "c\x1a", "\ufeffc"], "x": ["1.5", "2\u200b", "4\x1a", "3"]})
    design = TableDesign(convert(pd.concat([table, table[:1], table[:1]])))
    assert design.encoder.variables["g"].levels == ("a b", "c")
    assert "x" in design.encoder.numeric_inputs


def test_numbers_as_text_are_not_classes():
    with pytest.raises(InputError, match="numbers as text, and has 'oops' in row 39"):
        rk.fit(TABLE[["x"]], [*TABLE.y[:-1].astype(str), "oops"])
    with pytest.raises(InputError, match="mostly numbers, but also 'pending'"):
        rk.fit({"x": np.arange(220) % 7, "y": ["pending"] * 200 + [f"{i}.5" for i in range(20)]}, "y")
    assert len(rk.fit(TABLE[["x"]], ["-1", "1"] * 20, k=1).classes) == 2
    assert len(rk.fit(TABLE[["x"]], ["0.5", "1.5"] * 20, k=1, family="multinomial").classes) == 2


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [*range(39), 7]},
        {"idcode": 13 * np.arange(40)},
        {"X.1": np.arange(1, 41), "X": np.delete(np.arange(1, 44), [3, 9, 20])},
        {"Unnamed: 0.1": range(40), "Unnamed: 0": range(40)},
        {"name": [f"n{i % 27}" for i in range(40)]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_identifiers_are_excluded_unless_named(convert, columns):
    data, name = convert(pd.DataFrame(columns).join(TABLE)), next(iter(columns))
    fit = rk.fit("y ~ .", data=data, k=1)
    assert_allclose(fit.coef, rk.fit(TABLE, "y", k=1).coef)
    assert repr(name) in fit.notes[0]
    assert len(rk.fit(f"y ~ x + `{name}`", data=data, k=1).coef) > 1


def test_measurement_named_x_is_retained():
    assert rk.fit({"X": range(1, 41), "Y": TABLE.y}, "Y", k=1).names == ["X"]
    assert "X" in rk.fit(TABLE.assign(X=10 * np.arange(40)), "y", k=1).names


@pytest.mark.parametrize("levels", [["<=20", "20-50", ">50"], ["< 5", ">= 5"], ["0", "1-5", "6+"]])
def test_bins_are_a_factor(convert, levels):
    design = TableDesign(convert(TABLE.assign(size=np.resize(levels, 40))))
    assert set(design.encoder.variables["size"].levels) == set(levels)


@pytest.mark.parametrize(
    "cells", [["<0.01"] * 3, ["<0.01"] * 38, [f"<0.{i}" for i in range(10, 40)], ["1-2"], ["***"]]
)
def test_invalid_cell_of_a_numeric_column_names_na(convert, cells):
    data = convert(TABLE.assign(x=[*TABLE.x[len(cells) :].astype(str), *cells]))
    with pytest.raises(InputError, match="'x' holds numbers") as error:
        rk.fit(data, "y")
    assert error.value.options[0].value == f"NA,{cells[0]}"


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a"])
def test_frequency_table_requires_counts(convert, formula):
    data = convert(FREQUENCIES)
    with pytest.raises(InputError, match=r"counts=True.*counts=False"):
        rk.fit(formula, data=data, weights="n")
    expected = rk.fit(formula, data=FREQUENCIES.loc[FREQUENCIES.index.repeat(FREQUENCIES.n)], k=1e-9)
    actual = rk.fit(formula, data=data, weights="n", counts=True, k=1e-9)
    assert actual.n == expected.n
    assert_allclose(actual.coef, expected.coef, atol=1e-5)
    assert rk.fit(formula, data=data, weights="n", counts=False, k=1).n == 11


def test_frequencies_as_values_require_counts_except_in_estimators():
    x, y, weights = FREQUENCIES[["a", "b"]], FREQUENCIES.y, FREQUENCIES.n
    with pytest.raises(InputError, match="frequencies"):
        rk.fit(x, y == "yes", weights=weights)
    assert RidgeClassifier(1).fit(x, y, sample_weight=weights).fit_.n == 11


def test_frequency_table_in_several_files_requires_counts(tmp_path):
    for level, rows in FREQUENCIES.groupby("a"):
        rows.to_csv(tmp_path / f"{level}.csv", index=False)
    with pytest.raises(InputError, match="frequencies"):
        rk.fit(tmp_path, "y", weights="n")


def test_other_weights_are_not_ambiguous():
    cells = FREQUENCIES[::2]
    rk.fit("y ~ a + b", data=FREQUENCIES.assign(n=FREQUENCIES.n / 3), weights="n", k=1)
    rk.fit("y ~ a + b", data=pd.concat([FREQUENCIES] * 2), weights="n", k=1)
    rk.fit("y ~ a + b", data=cells.assign(y=[0, 1, 1, 0, 1, 0]), weights="n", family="binomial", k=1)
    rk.fit("y ~ a", data=cells.assign(y=[0.2, 0.5] * 3), weights="n", family="binomial", k=1)


@pytest.mark.parametrize(
    ("formula", "offset"),
    [
        ("y ~ x", "days"),
        ("y ~ x + offset(days)", None),
        ("y ~ x + offset(days / 365)", None),
        ("y ~ x", DAYS),
    ],
)
def test_unlogged_exposure_is_rejected(formula, offset):
    table = VISITS.assign(y=10 * VISITS.y + DAYS)
    with pytest.raises(InputError, match=r"log\((days|offset).*check_offset=False"):
        rk.fit(formula, data=table, family="poisson", offset=offset)


def test_offset_on_the_link_scale_is_accepted():
    expected = rk.fit("y ~ x + offset(log(days))", data=VISITS, family="poisson", k=1)
    for shift in (-30, 0, 20):
        actual = rk.fit(VISITS[["x"]], VISITS.y, offset=np.log(DAYS) + shift, family="poisson", k=1)
        assert_allclose(actual.coef, expected.coef, rtol=1e-5)
    assert rk.fit("y ~ x", data=VISITS, offset="days", k=1).n == 40


def test_check_offset_accepts_any_offset():
    x, options = VISITS.x.to_numpy(), {"offset": DAYS // 60, "family": "binomial", "k": 1}
    with pytest.raises(InputError, match="log odds"):
        rk.fit(x, LABELS, **options)
    fit = rk.fit(x, LABELS, check_offset=False, **options)
    with pytest.raises(InputError, match="name a column, but the new rows are not a table"):
        fit.predict(x, offset="days")
