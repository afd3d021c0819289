"""Structured penalties give the same fit through the command line, the estimator and the report."""

import numpy as np
import pandas as pd
import pytest
from definitions import make_clinic_table, make_difference_penalty

import ridgekit as rk
from ridgekit.sklearn import RidgeRegressor


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--bands first=x1,x2", {"bands": {"first": ["x1", "x2"]}}),
        ("--smooth 1", {"smooth": 1}),
        ("--penalty-matrix S.csv", {"penalty_matrix": make_difference_penalty(4, 2)}),
        ("--lower 0 --upper x1=1.5", {"lower": 0, "upper": {"x1": 1.5}}),
    ],
)
def test_every_interface_gives_the_same_fit(run, flags, options):
    np.savetxt("S.csv", make_difference_penalty(4, 2), delimiter=",")
    table = pd.read_csv("examples/cement.csv")
    X, model = table.drop(columns="y"), rk.fit(table, "y", **options)
    assert not np.allclose(model.coef, rk.fit(table, "y").coef, rtol=1e-3)
    assert run(f"fit examples/cement.csv -y y {flags} --save model").status == 0
    np.testing.assert_allclose(rk.load("model").coef, model.coef, rtol=1e-6)
    np.testing.assert_allclose(RidgeRegressor(**options).fit(X, table["y"]).coef_, model.coef, rtol=1e-6)


def test_report_shows_terms_and_bounds():
    page = rk.fit("y ~ x + s(age) + re(clinic)", data=make_clinic_table(), upper={"x": 0.2}).report()
    for expected_text in (
        "Bands",
        "s(age)",
        "calibrated on average over the picture",
        "At a bound",
        "conditional",
    ):
        assert expected_text in page
    assert "exactly dependent" not in page
