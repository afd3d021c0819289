import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from theory.designs import DESIGN_KINDS, Design

import ridgekit as rk
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.selection.rules import RULES
from ridgekit.theory import replicates, simulate
from ridgekit.theory.replicates import ReplicateSampler


@pytest.mark.parametrize("kind", DESIGN_KINDS)
def test_a_fixed_k_matches_the_formulas(kind):
    design = Design.from_kind(kind)
    result = simulate(
        design.X, beta=design.beta, sigma2=2.0, k=0.2, rules=(), replicates=4000, **design.options
    )
    for table in (result.coefficients, result.predictions, result.by_coefficient):
        for name in {"bias", "squared_bias", "variance", "mse"} & set(table):
            assert (abs(table[name] - table[f"formula_{name}"]) < 4.5 * table[f"{name}_se"]).all()
        assert (table.mse_se < 0.03 * table.mse).all()


def test_monte_carlo_errors_match_standard_deviation_across_seeds(cement):
    fit = rk.fit(cement, "y", k=0.01)
    results = [simulate(fit, rules=(), replicates=200, seed=seed) for seed in range(60)]
    totals = pd.DataFrame([result.coefficients.loc["fixed k"] for result in results])
    by_coefficient = pd.DataFrame([result.by_coefficient.loc["fixed k", "x1"] for result in results])
    for table, bias in ((totals, "squared_bias"), (by_coefficient, "bias")):
        for name in (bias, "variance", "mse"):
            assert table[f"{name}_se"].mean() == pytest.approx(table[name].std(), rel=0.25)


@pytest.mark.parametrize(
    ("kind", "extra_options"),
    [("plain", {}), ("all", {}), ("origin", {}), ("wide", {}), ("plain", {"groups": np.arange(20) // 2})],
)
def test_simulation_matches_individual_fits(kind, extra_options):
    design, rules = Design.from_kind(kind), ["auto", "loo", "cv", "reml", "trace"]
    options = design.options | extra_options
    result = simulate(design.X, beta=design.beta, sigma2=1.0, rules=rules, replicates=6, **options)
    responses = (
        next(ReplicateSampler(result.theory.true_model, 6, 0).iter_batches())
        .sample.require_training_data("")
        .y
    )
    for rule in rules:
        fits = [rk.fit(design.X, y, k=rule, **options) for y in responses.T]
        errors = np.array([fit.coef - design.beta for fit in fits])
        prediction_errors = np.array([fit.predict(design.X) - design.centered @ design.beta for fit in fits])
        assert_allclose(result.k[rule], [fit.k for fit in fits], rtol=1e-4)
        assert_allclose(result.by_coefficient.loc[rule].mse, np.mean(errors**2, axis=0), rtol=1e-4)
        assert_allclose(
            result.coefficients.variance[rule], errors.var(axis=0, ddof=1) @ design.scales**2, rtol=1e-4
        )
        assert_allclose(
            result.predictions.mse[rule], np.mean(prediction_errors**2 @ design.w) / design.w.sum(), rtol=1e-4
        )


def test_auto_rule_fallback_matches_individual_fits(longley):
    X = longley.drop(columns="Employed").to_numpy()
    column_norms = X.std(axis=0) * 4
    last_eigenvector = np.linalg.eigh(np.corrcoef(X.T))[1][:, 0]
    result = simulate(X, beta=250 * last_eigenvector / column_norms, sigma2=1, rules="auto", replicates=20)
    responses = (
        next(ReplicateSampler(result.theory.true_model, 20, 0).iter_batches())
        .sample.require_training_data("")
        .y
    )
    fits = [rk.fit(X, y, serial=False) for y in responses.T]
    assert 0 < sum("guard" in fit._model.selection.how for fit in fits) < 20
    assert_allclose(result.k["auto"], [fit.k for fit in fits], rtol=1e-4)


def test_simulated_rows_have_independent_noise_with_variance_sigma2():
    design = Design.from_kind("all")
    true_model = rk.theory.for_design(design.X, beta=design.beta, sigma2=2.0, **design.options).true_model
    y = np.hstack(
        [
            batch.sample.require_training_data("").y
            for batch in ReplicateSampler(true_model, 4000, 0).iter_batches()
        ]
    )
    noise = (y - (design.centered @ design.beta)[:, None]) * np.sqrt(design.w / 2)[:, None]
    assert_allclose(noise @ noise.T / 4000, np.eye(20), atol=0.08)


def test_data_dependent_k_can_increase_variance():
    x = np.linspace(-1, 1, 20)[:, None]
    result = simulate(
        x / np.linalg.norm(x), beta=[2.5], sigma2=1, rules="hkb", replicates=100_000
    ).coefficients
    assert result.variance["hkb"] == pytest.approx(1.13, abs=0.015)
    assert result.formula_variance["hkb"] < 1


def test_results_depend_only_on_the_seed(longley, monkeypatch):
    def run_simulation(rules, seed=1):
        return simulate(longley, "Employed", rules=rules, replicates=50, seed=seed).coefficients.loc["loo"]

    expected = run_simulation("loo")
    monkeypatch.setattr(replicates, "_MAX_BATCH_SIZE", 7)
    assert_allclose(run_simulation(list(RULES)), expected, rtol=1e-6)
    assert run_simulation("loo", seed=2).mse != expected.mse


def test_peak_memory_is_bounded_for_many_rows():
    X = np.random.default_rng(0).normal(size=(50_000, 3))
    tracemalloc.start()
    result = simulate(X, beta=[1, 0, 0], sigma2=1, rules="gcv", replicates=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e7
    assert result.predictions.mse["gcv"] == pytest.approx(4 / 50_000, rel=0.1)


def test_sparse_and_dense_agree():
    X = sparse.random_array((40, 5), density=0.5, rng=0)
    actual, dense = (
        simulate(x, beta=np.ones(5), sigma2=1, rules="loo", replicates=500) for x in (X, X.toarray())
    )
    assert (abs(actual.predictions.mse - dense.predictions.mse) < 5 * dense.predictions.mse_se).all()


def test_counts_are_repeated_rows(cement):
    counts, options = np.arange(13) % 3 + 1, {"k": 0.1, "rules": "reml", "replicates": 2000}
    actual = simulate(cement, "y", weights=counts, counts=True, **options).predictions
    repeated = simulate(cement.loc[cement.index.repeat(counts)], "y", **options).predictions
    assert_allclose(actual.formula_mse[:2], repeated.formula_mse[:2])
    assert (abs(actual.mse - repeated.mse) < 5 * actual.mse_se).all()
    with pytest.raises(NotAvailableError, match="counts"):
        simulate(cement, "y", weights=counts, counts=True, rules="loo")


def test_summary_and_to_dict(cement):
    result = simulate(rk.fit(cement, "y", k=np.inf), replicates=50)
    assert list(result.k) == ["least squares", "fixed k", "auto", "gcv", "hkb", "lw"]
    assert max(map(len, repr(result).splitlines())) <= 100
    assert result.summary().to_frame().loc["predictions"].equals(result.predictions)
    decoded = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert decoded["coefficients"]["fixed k"]["median_k"] == "inf"
    assert decoded["by_coefficient"]["gcv"]["x1"]["mse"] == result.by_coefficient.mse["gcv", "x1"]


def test_default_rules_are_those_that_apply():
    design = Design.from_kind("wide")
    assert list(simulate(design.X, design.y, replicates=5).k) == ["least squares", "auto", "gcv"]
    with pytest.raises(NotAvailableError, match="'hkb' needs"):
        simulate(design.X, design.y, rules="hkb")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 1}, "replicates"),
        ({"seed": -1}, "seed"),
        ({"k": "gcv"}, "rules="),
        ({"rules": ["gvc"]}, "no rule"),
        ({"cv": 3}, "list one of them"),
        ({"scale": False}, "Omit scale"),
    ],
)
def test_invalid_arguments_raise(cement, options, message):
    with pytest.raises(InputError, match=message):
        simulate(rk.fit(cement, "y"), **options)
