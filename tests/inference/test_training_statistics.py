"""The record of training statistics: its fields, and results that do not depend on the order of access."""

import inspect
from dataclasses import fields

import numpy as np
import pytest
from definitions import simulate_ar1
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.inference.target import TargetInference
from ridgekit.inference.training_statistics import Statistic, TrainingStatistics, UnpenalizedStatistics
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.models.reweighted import ReweightedModel


@pytest.mark.parametrize("owner", [TargetInference, LeastSquaresModel, ReweightedModel])
def test_each_statistic_has_exactly_one_field(owner):
    field_names = [
        field.name for record in (TrainingStatistics, UnpenalizedStatistics) for field in fields(record)
    ]
    statistics = inspect.getmembers_static(owner, lambda member: isinstance(member, Statistic))
    assert statistics
    for name, statistic in statistics:
        assert statistic.name == name
        assert field_names.count(name) == 1, name


def compute_results(m, new_rows, is_reversed):
    """Return the public results of `m` by name, evaluated in the listed order or in its reverse."""
    functions = {
        "summary": lambda: str(m.summary()),
        "held_out": lambda: repr(m.held_out),
        "overall_test": lambda: [m.overall_test.statistic, m.overall_test.p_value],
        "coefficients": m.conf_int,
        "combination": lambda: m.conf_int(combinations={"x0": 1, "x1": -1}),
        "mean": lambda: m.predict_interval(new_rows, of="mean"),
        "influence": m.influence,
        "other k": lambda: m.at(2.0).conf_int(),
        "k = 0": lambda: m.at(0.0).predict_interval(new_rows, of="mean"),
    }
    if not isinstance(m, rk.GLMFit):
        functions |= {"observation": lambda: m.predict_interval(new_rows), "cr3": lambda: m.cov("cr3")}
    return {name: functions[name]() for name in (reversed(functions) if is_reversed else functions)}


@pytest.mark.parametrize("design", ["groups", "series", "binomial"])
def test_results_do_not_depend_on_access_order(seeded_rng, design):
    X = simulate_ar1(seeded_rng, 0.7 if design == "series" else 0.0, 120, 3)
    y = X[:, 0] + simulate_ar1(seeded_rng, 0.7 if design == "series" else 0.0, 120)
    y, options = {
        "groups": (y, {"groups": np.arange(120) % 15}),
        "series": (y, {"serial": True}),
        "binomial": (y > 0, {"family": "binomial"}),
    }[design]
    actual, expected = (compute_results(rk.fit(X, y, **options), X[:5], flag) for flag in (True, False))
    for name, values in expected.items():
        if isinstance(values, str):
            assert actual[name] == values, name
        else:
            assert_allclose(actual[name], values, rtol=1e-12, err_msg=name)


def test_saved_default_intervals_reject_max_lag(seeded_rng, tmp_path):
    X = seeded_rng.normal(size=(60, 3))
    m = rk.fit(X, X[:, 0] + seeded_rng.normal(size=60))
    m.save(tmp_path / "model.ridge", cross_products=False)
    loaded = rk.load(tmp_path / "model.ridge")
    assert_allclose(loaded.conf_int(), m.conf_int())
    with pytest.raises(InputError, match="max_lag applies only to"):
        loaded.conf_int(max_lag=2)
