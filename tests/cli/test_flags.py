"""The flag table, the folds of --cv, and the escaping of names in CSV."""

import inspect
from typing import get_args

import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit

import ridgekit as rk
from ridgekit.backend.type_aliases import FamilyName
from ridgekit.cli.arguments import parse_arguments
from ridgekit.cli.flags import FITTING
from ridgekit.families import FAMILIES


def test_every_option_of_fit_has_a_flag():
    options = inspect.signature(rk.fit).parameters.keys() - {"X", "data", "read"}
    assert options <= vars(parse_arguments(["fit", "file", "--y", "y"])).keys()


def test_family_choices_match_registry():
    assert FITTING["family"]["choices"] == tuple(FAMILIES) == get_args(FamilyName)


@pytest.mark.parametrize("model", ["--y y", "--formula 'y ~ .'"])
def test_cv_accepts_fold_label_column(run, shops, model):
    fold_indices = np.random.default_rng(0).integers(0, 4, len(shops))
    shops.assign(fold=np.array(list("pqrs"))[fold_indices]).to_csv("folds.csv", index=False)
    expected = rk.fit(shops.dropna(), "y", k="cv", cv=PredefinedSplit(np.delete(fold_indices, 5)))
    actual = run(f"fit folds.csv {model} --k cv --cv fold --json --save m").json
    assert list(actual["coef"]) == expected.names
    assert actual["k"] == pytest.approx(expected.k, rel=1e-6)


def test_forward_folds_match_time_series_split(run, shops):
    table = shops.fillna(0.0)
    expected = rk.fit(table, "y", k="cv", cv=TimeSeriesSplit(3)).k
    table.to_csv("series.csv", index=False)
    actual = run("fit series.csv --y y --k cv --cv 3 --forward --json --save m").json
    assert actual["k"] == pytest.approx(expected, rel=1e-6)
    days = np.repeat(["31/12/2023", "01/01/2024", "15/01/2024", "02/02/2024"], 12)
    table.assign(day=days).sample(frac=1, random_state=0).to_csv("dated.csv", index=False)
    actual = run("fit dated.csv --y y --k cv --cv day --forward --json").json
    assert actual["k"] == pytest.approx(expected, rel=1e-6)
    assert run("fit series.csv --y y --k cv --forward --groups site").status == 0


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--cv regoin", "Did you mean 'region'?"),
        ("--cv b", "missing value in row 7"),
        ("--cv region --forward", "numbers or dates"),
        ("--cv 47 --forward", "from 2 to 46 folds"),
    ],
)
def test_invalid_folds_are_rejected(run, shops, flags, expected_message):
    assert expected_message in run(f"fit shops.csv --y y {flags}").message


def test_formulas_after_semicolons_are_escaped(run, shops):
    shops.rename(columns={"a": "a;=2+2", "c": 'c;"@x'}).to_csv("odd.csv", index=False)
    output = run("fit odd.csv --y y --csv").out
    assert "a;'=2+2" in output
    assert not any(cell.lstrip('" ').startswith(("=", "@")) for cell in output.split(";"))


def test_imputation_retains_row_with_missing_value(run, shops):
    actual = run("fit shops.csv --y y --k 0.1 --missing impute --json").json
    expected = rk.fit(shops.fillna(shops.b.mean()), "y", k=0.1)
    assert actual["n"] == len(shops)
    assert list(actual["coef"].values()) == pytest.approx(expected.coef)


def test_dates_flag_parses_year_first(run, shops):
    days = [f"{21 + i // 12}-{1 + i % 12:02}-{1 + i % 7:02}" for i in range(len(shops))]
    shops.assign(day=days).to_csv("short.csv", index=False)
    expected = rk.fit(
        shops.dropna().assign(day=np.delete(np.array([f"20{d}" for d in days], "M8[D]"), 5)), "y", k=0.1
    )
    actual = run("fit short.csv --y y --k 0.1 --dates ymd --json").json
    assert list(actual["coef"].values()) == pytest.approx(expected.coef)
