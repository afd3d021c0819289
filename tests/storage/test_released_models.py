"""Fixtures written by earlier releases. They are never regenerated, and their results must not change."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import NotAvailableError

FIXTURES = Path(__file__).parent / "fixtures"
NEW_ROW = {"rain": [11.0], "sun": [2.5], "wind": [3.5], "soil": ["loam"], "area": [2.0]}


def test_version_1_formula_with_factor_groups_and_weights():
    model = rk.load(FIXTURES / "version-1-formula.ridge")
    new_rows = {"rain": [11.0], "sun": [2.5], "soil": ["loam"]}
    assert (model.n, model.names) == (48, ["log(rain)", "sun", "soil[loam]", "soil[sand]"])
    assert_allclose([model.k, model.intercept, model.loo_r2], [0.0655698047, -25.6409104932, 0.4872520404])
    assert_allclose(model.coef, [11.4344061949, -0.1792698942, -0.2879507058, -0.018101386])
    expected_limits = [
        [-28.026442661, -41.5227987543, -14.5300865677],
        [12.5207640299, 6.3624927939, 18.6790352659],
        [-0.2599126047, -0.8451886567, 0.3253634472],
        [-0.3603538754, -1.9613700027, 1.240662252],
        [-0.0788903961, -1.6136803861, 1.4558995939],
    ]
    assert_allclose(model.conf_int(), expected_limits)
    assert_allclose(model.predict_interval(new_rows), [[1.0414726274, -2.1214839619, 4.2044292168]])
    assert_allclose(
        model.predict_interval(new_rows, weights=1), [[1.0414726274, -4.2423699066, 6.3253151615]]
    )
    assert_allclose(
        model.predict_interval(new_rows, of="mean"), [[1.0414726274, -0.1703239151, 2.1441295771]]
    )
    assert_allclose(model.at(0.5).predict(new_rows), [1.234823054])
    assert "sign flips of 12 groups, p = 0.0015" in str(model.summary())
    assert_allclose(model.summary().to_frame().loc["log(rain)", "sampling_sd"], 2.2548, atol=5e-5)


def test_version_1_wide_data():
    model, new_rows = rk.load(FIXTURES / "version-1-wide.ridge"), np.linspace(2, 4, 30)
    assert (model.n, model.rank, model.overall_test.p_value) == (12, 11, 0.011)
    assert_allclose([model.k, model.sigma2, model.loo_r2], [0.4402613469, 1.9086145594, 0.5197172996])
    assert_allclose(model.coef[:3], [0.286049403, 0.5270047747, -0.2493159747])
    assert_allclose(model.predict_interval(new_rows), [[2.7855116009, -1.090003243, 6.6610264448]])
    assert_allclose(model.at(0.5).predict(new_rows), [2.7843982406])


def collect_results(model):
    """Return the results that are available for `model`, by their keys in version-N.json."""
    new_rows = np.linspace(2, 4, len(model.names))[None] if model.names[0] == "x0" else NEW_ROW
    queries = {
        "k": lambda: model.k,
        "coef": lambda: model.coef,
        "intervals": lambda: model.conf_int(),
        "prediction": lambda: model.predict(new_rows, scale="link"),
        "mean": lambda: model.predict_interval(new_rows, of="mean"),
        "observation": lambda: model.predict_interval(new_rows, of="observation"),
        "another k": lambda: model.at(0.5).coef,
        "held out": lambda: model.held_out.deviance if isinstance(model, rk.GLMFit) else model.held_out.rmse,
    }
    results = {}
    for name, query in queries.items():
        with suppress(NotAvailableError):
            results[name] = np.asarray(query(), float).ravel()
    return results


@pytest.mark.parametrize("name", json.loads((FIXTURES / "version-2.json").read_text()))
@pytest.mark.filterwarnings("ignore:The intervals are conditional")
def test_version_2_results_are_unchanged(name):
    model = rk.load(FIXTURES / f"version-2-{name}.ridge")
    actual = collect_results(model)
    for key, expected in json.loads((FIXTURES / "version-2.json").read_text())[name].items():
        assert_allclose(actual[key], expected, rtol=1e-7, atol=1e-10, err_msg=key)
    assert model.responses[0] in str(model.summary())


@pytest.mark.parametrize(
    ("name", "results"),
    json.loads((FIXTURES / "version-3.json").read_text()).items(),
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_version_3_results_are_those_of_the_fit(name, results):
    model = rk.load(FIXTURES / f"version-3-{name}.ridge")
    actual = collect_results(model)
    for key, expected in json.loads((FIXTURES / "version-3.json").read_text())[name].items():
        assert_allclose(actual[key], expected, rtol=1e-7, atol=1e-10, err_msg=key)
    assert name.startswith("rare") or model.responses[0] in str(model.summary())


def test_version_2_time_series_with_baseline_error():
    model = rk.load(FIXTURES / "version-2-time.ridge")
    assert model.held_out.how == "5 forward folds"
    assert_allclose([model.held_out.r2, model.held_out.rmse], [0.2509861306, 1.0514178698])
    assert_allclose(
        model.conf_int()[["lower", "upper"]],
        [[-1.03236581, 0.20131017], [0.51488271, 1.21495966], [-0.37361029, 0.32301975]],
        atol=1e-8,
    )
