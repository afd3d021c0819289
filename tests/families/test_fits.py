"""Generalized linear models against their definition and other libraries, and on ill-conditioned data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from glm_reference import (
    FAMILIES,
    build_correlation_penalty,
    compute_penalized_gradient,
    make_reference_data,
    simulate_glm_data,
    solve_score_equations,
    stack_parameters,
)
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.preprocessing import scale as z_scores

import ridgekit as rk
from ridgekit.errors import ConvergenceError, InputError, NotAvailableError

R_RESULTS = json.loads(Path(__file__).with_name("outcomes_in_r.json").read_text())
each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
@pytest.mark.parametrize("scale", [True, False])
def test_coefficients_match_glmnet(family, scale):
    X, responses, trials = make_reference_data()
    k = rk.convert_k(0.05, source="glmnet", family=family, scale=scale, n=trials.sum())
    m = rk.fit(X, responses[family], family=family, k=k, scale=scale, weights=trials)
    assert_allclose(stack_parameters(m), R_RESULTS[f"glmnet {family} {str(scale).upper()}"], rtol=1e-8)
    assert rk.convert_k(m, to="glmnet") == pytest.approx(0.05)


@each_family
@pytest.mark.parametrize(("scale", "shape"), [(True, (120, 5)), (False, (120, 5)), (True, (30, 50))])
def test_coefficients_match_scikit_learn(family, scale, shape):
    X, y = simulate_glm_data(family, *shape)
    m = rk.fit(X, y, family=family, k=0.03 if scale else 3.0, scale=scale)
    penalty, settings = rk.convert_k(m, to="sklearn"), {"solver": "newton-cholesky", "tol": 1e-13}
    reference_model = (
        PoissonRegressor(alpha=penalty, **settings)
        if family == "poisson"
        else LogisticRegression(C=penalty, **settings)
    )
    reference_X = z_scores(X) if scale else X
    reference_model.fit(reference_X, y)
    assert_allclose(m.coef * (X.std(axis=0) if scale else 1), reference_model.coef_.squeeze(), atol=1e-9)
    expected = (
        reference_model.predict(reference_X)
        if family == "poisson"
        else reference_model.predict_proba(reference_X)
    )
    assert_allclose(m.predict(X), expected[:, 1] if family == "binomial" else expected, atol=1e-9)
    assert_allclose(m.fitted, m.predict(X), atol=1e-12)


@pytest.mark.parametrize("response", ["binomial", "poisson", "shares"])
def test_unpenalized_fit_matches_r_glm(response):
    X, responses, trials = make_reference_data()
    options = {
        "binomial": {"family": "binomial"},
        "poisson": {"family": "poisson", "offset": np.log(trials)},
        "shares": {"family": "binomial", "weights": trials},
    }[response]
    m, r = rk.fit(X, responses[response], k=0, serial=False, **options), R_RESULTS[f"glm {response}"]
    assert_allclose(m.coefficients, r["coef"], rtol=1e-9)
    assert_allclose([m.deviance, m.null_deviance, m.dispersion], [*r["deviance"], r["dispersion"]], rtol=1e-7)
    penalized_fit = m.at(0.5)  # the intervals do not depend on k
    assert_allclose(penalized_fit.summary(method="ols").to_frame()["ml_se"], r["se"], rtol=1e-6)
    assert_allclose(penalized_fit.summary(method="hc3").to_frame()["ml_se"], r["hc3"], rtol=1e-6)
    assert_allclose(penalized_fit.conf_int()["estimate"], r["coef"], rtol=1e-8)
    assert_allclose(np.sqrt(np.diag(m.cov())), r["se"][1:], rtol=1e-6)
    assert_allclose(
        m.influence()[["leverage", "cooks_distance"]][:3].T, [r["leverage"], r["cook"]], rtol=1e-6
    )
    if response == "binomial":
        assert m.overall_test.statistic == pytest.approx(r["rao"], rel=1e-6)


@each_family
def test_penalty_options_solve_the_score_equations(family):
    X, y = simulate_glm_data(family, p=6)
    weights, correlation_penalty = (
        np.random.default_rng(1).uniform(0.5, 2, len(y)),
        build_correlation_penalty(X),
    )
    differences, factors = np.diff(np.eye(6), 2, axis=0), np.array([0, 1, 2, 3, 0.5, 1])
    matrix = differences.T @ differences
    cases = [
        ({"weights": weights}, build_correlation_penalty(X, weights)),
        ({"penalty_factors": factors}, correlation_penalty * factors),
        ({"smooth": 2, "scale": False}, matrix),
        ({"penalty_matrix": matrix + np.eye(6)}, matrix + np.eye(6)),
    ]
    for options, S in cases:
        m = rk.fit(X, y, family=family, k=0.2, **options)
        expected = solve_score_equations(family, X, y, 0.2 * S, options.get("weights", 1.0))
        assert_allclose(stack_parameters(m), expected, atol=1e-8)
    no_intercept_fit = rk.fit(X, y, family=family, k=2.0, scale=False, intercept=False)
    assert_allclose(
        compute_penalized_gradient(family, X, y, stack_parameters(no_intercept_fit), 2 * np.eye(6))[1:],
        0,
        atol=1e-8,
    )


@each_family
def test_bands_are_tuned(family):
    X, y = simulate_glm_data(family, n=300, p=3, strength=2)
    X = np.hstack([X, np.random.default_rng(5).standard_normal((300, 20))])
    m = rk.fit(X, y, family=family, bands=["signal"] * 3 + ["noise"] * 20)
    factors = m.penalty_factors.to_numpy()
    assert factors[-1] > 20 * factors[0]
    assert_allclose(
        compute_penalized_gradient(
            family, X, y, stack_parameters(m), m.k * factors * build_correlation_penalty(X)
        ),
        0,
        atol=1e-6,
    )
    assert_allclose(m.at(m.k).coef, m.coef, atol=1e-9)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_bounded_fit_satisfies_kkt_conditions(family):
    X, y = simulate_glm_data(family, strength=2)
    X *= np.sign(rk.fit(X, y, family=family).coef) * [1, 1, 1, 1, -1]
    m = rk.fit(X, y, family=family, lower=0.0, cv=3)
    gradient = compute_penalized_gradient(
        family, X, y, stack_parameters(m), m.k * build_correlation_penalty(X)
    )[1:, 0]
    assert 0 < np.count_nonzero(m.coef) < 5
    assert (m.coef >= 0).all()
    assert (gradient[m.coef == 0] > 0).all()
    assert_allclose(gradient[m.coef > 0], 0, atol=1e-7)
    with pytest.raises(NotAvailableError, match="Bounded"):
        m.conf_int()


def test_shrinks_towards_given_values():
    X, y = simulate_glm_data("poisson")
    towards = np.linspace(-0.2, 0.2, 5)
    m = rk.fit(X, y, family="poisson", k=0.7, towards=towards)
    expected = solve_score_equations("poisson", X, y, 0.7 * build_correlation_penalty(X), offset=X @ towards)
    assert_allclose(m.coef - towards, expected[1:, 0], atol=1e-9)


def test_splines_and_random_effects_recover_true_predictor():
    rng = np.random.default_rng(0)
    age, clinic, effects = rng.uniform(0, 6, 1500), rng.integers(30, size=1500), 0.7 * rng.standard_normal(30)
    eta = np.sin(age) + effects[clinic]
    table = pd.DataFrame({"age": age, "clinic": clinic.astype(str), "y": rng.poisson(np.exp(eta))})
    m = rk.fit("y ~ s(age) + re(clinic)", data=table, family="poisson")
    assert np.std(m.predict(table, scale="link") - eta) < 0.16
    limits = np.log(m.predict_interval(table))
    assert np.mean((limits["lower"] < eta) & (eta < limits["upper"])) > 0.88
    curve = m.term("age")
    assert np.std(curve["estimate"] - np.sin(curve.index.to_numpy())) < 0.06
    assert m.variance_components().loc["re(clinic)", "variance"] == pytest.approx(effects.var(), rel=0.3)


@each_family
def test_fit_is_independent_of_container(family, tmp_path):
    import dask.array as da

    X, y = simulate_glm_data(family, n=90, p=3)
    table = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    table.to_csv(tmp_path / "rows.csv", index=False)
    m, with_missing = rk.fit(X, y, family=family), pd.concat([table[:1].assign(a=np.nan), table])
    container_fits = [
        rk.fit(sparse.csr_array(X), y, family=family),
        rk.fit("y ~ .", data=with_missing, family=family),
        rk.fit("y ~ .", data=tmp_path / "rows.csv", family=family),
    ]
    for actual in container_fits:
        assert_allclose(actual.coef, m.coef, rtol=1e-6)
        assert_allclose(actual.conf_int(), m.conf_int(), rtol=1e-6)
        assert actual.held_out.rmse == pytest.approx(m.held_out.rmse, rel=1e-6)
    lazy = rk.fit(da.from_array(X, (45, 3)), da.from_array(y, 45), family=family, k=m.k)
    assert_allclose(lazy.predict(da.from_array(X, (45, 3))).compute(), m.predict(X), rtol=1e-8)
    assert lazy.held_out.rmse == pytest.approx(m.held_out.rmse, rel=1e-6)


@each_family
def test_frequency_weights_match_repeated_rows(family):
    X, y = simulate_glm_data(family, n=60, p=3)
    counts = np.random.default_rng(0).integers(1, 5, 60)
    m = rk.fit(X, y, family=family, weights=counts, counts=True)
    repeated = rk.fit(X.repeat(counts, axis=0), y.repeat(counts), family=family, serial=False)
    assert m.k == pytest.approx(repeated.k, rel=1e-5)
    assert_allclose(m.conf_int(), repeated.conf_int(), rtol=1e-6)
    assert m.held_out.figures == pytest.approx(repeated.held_out.figures, rel=1e-5)


def test_proportions_match_expanded_binary_outcomes():
    X, responses, trials = make_reference_data()
    proportions, stacked_X = responses["shares"], np.vstack([X, X])
    frequencies = np.rint(np.r_[proportions * trials, (1 - proportions) * trials])
    expanded = rk.fit(
        stacked_X, np.repeat([1, 0], len(X)), family="binomial", k=0.1, weights=frequencies, counts=True
    )
    assert_allclose(
        rk.fit(X, proportions, family="binomial", k=0.1, weights=trials).coef, expanded.coef, rtol=1e-9
    )


@each_family
def test_fit_is_invariant_to_scale_of_sampling_weights(family):
    X, y = simulate_glm_data(family)
    weights = np.random.default_rng(0).integers(1, 9, len(y))
    small_scale_fit, large_scale_fit = (
        rk.fit(X, y, family=family, weights=weights * scale) for scale in (1e-3, 1e3)
    )
    assert small_scale_fit.k == pytest.approx(large_scale_fit.k, rel=1e-5)
    assert_allclose(small_scale_fit.conf_int(), large_scale_fit.conf_int(), rtol=1e-6)


def test_separation_is_reported_and_intervals_fall_back_to_posterior():
    X, _ = simulate_glm_data("binomial", n=50, p=3)
    y = 1.0 * (X[:, 0] > np.median(X[:, 0]))
    m = rk.fit(X, y, family="binomial")
    assert_allclose(
        compute_penalized_gradient("binomial", X, y, stack_parameters(m), m.k * build_correlation_penalty(X)),
        0,
        atol=1e-9,
    )
    assert any("separate the classes" in note for note in m.notes)
    assert_allclose(m.conf_int(), m.conf_int(method="posterior"))
    assert m.conf_int().loc["x0", "lower"] > 0
    assert_allclose(m.at(1).conf_int(), m.conf_int())
    weakly_penalized = m.at(1e-9)
    assert_allclose(
        compute_penalized_gradient(
            "binomial", X, y, stack_parameters(weakly_penalized), 1e-9 * build_correlation_penalty(X)
        ),
        0,
        atol=1e-12,
    )
    with pytest.raises(NotAvailableError, match="does not exist"):
        m.conf_int(method="ols")
    with pytest.raises(ConvergenceError, match="separate the classes"):
        m.at(0)
    with pytest.raises(ConvergenceError, match="unpenalized predictors separate"):
        rk.fit(X, y, family="binomial", unpenalized=[0])


@each_family
def test_rare_level_without_events_raises_separation_error(family):
    X, y = simulate_glm_data(family, n=400, p=2)
    X = np.column_stack([X, (y == 0) & (np.arange(400) < 12)])
    with pytest.raises(ConvergenceError, match="no finite estimate"):
        rk.fit(X, y, family=family, k=0)


def test_offsets_that_contradict_separated_classes_leave_k_finite():
    X, y = simulate_glm_data("binomial", n=40, p=40)
    offset = 30 * np.sin(np.arange(40))
    m = rk.fit(X, y, family="binomial", offset=offset)
    S = m.k * m.penalty_factors.to_numpy() * build_correlation_penalty(X)
    assert_allclose(
        compute_penalized_gradient("binomial", X, y, stack_parameters(m), S, offset=offset), 0, atol=1e-8
    )


def test_converges_with_extreme_responses_and_offsets():
    rng = np.random.default_rng(0)
    X, large_offset = rng.standard_normal((400, 4)), rng.uniform(-40, 40, 400)
    eta = X @ [1.0, -0.5, 0.2, 0.0]
    cases = [
        ("binomial", 1.0 * (np.arange(400) == eta.argmax()), None),
        ("binomial", 1.0 * (rng.random(400) < special.expit(eta + large_offset)), large_offset),
        ("binomial", 1.0 * (rng.random(400) < 0.5), 20 * large_offset),
        ("poisson", 1.0 * rng.poisson(np.exp(25 + 2 * eta)), None),
        ("poisson", 1.0 * rng.poisson(np.exp(6 * eta)), None),
        ("poisson", 1.0 * rng.poisson(np.exp(eta + large_offset / 2)), 700 + large_offset / 2),
        ("poisson", 1.0 * rng.poisson(2, 400), large_offset),
    ]
    for family, y, offset in cases:
        m = rk.fit(X, y, family=family, offset=offset, check_offset=False)
        S = min(m.k, 1e300 / 400) * m.penalty_factors.to_numpy() * build_correlation_penalty(X)
        gradient = compute_penalized_gradient(
            family, X, y, stack_parameters(m), S, offset=0.0 if offset is None else offset
        )
        assert np.abs(gradient[: 1 if m.k == np.inf else None]).max() <= 1e-10 * y.sum()


@each_family
def test_large_column_mean_preserves_precision(family):
    X, y = simulate_glm_data(family)
    X = np.round(X * 1024) / 1024
    unshifted, shifted = (
        rk.fit(X + np.array([shift, 0, 0, 0, 0]), y, family=family, k=0.05) for shift in (0, 2.0**32)
    )
    assert_allclose(shifted.coef, unshifted.coef, atol=1e-9)


def test_class_labels_are_preserved():
    X, y = simulate_glm_data("multinomial")
    table = pd.DataFrame(X, columns=list("abcde")).assign(kind=np.array(["ash", "elm", "oak"])[y.astype(int)])
    m, coded = rk.fit("kind ~ .", data=table), rk.fit(X, 10 * y + 5, family="multinomial")
    assert (m.family, m.classes, coded.classes) == ("multinomial", ["ash", "elm", "oak"], [5, 15, 25])
    assert_allclose(m.coefficients[["ash", "elm", "oak"]], coded.coefficients)
    binary = rk.fit("kind ~ .", data=table[y > 0])
    assert (binary.family, binary.classes) == ("binomial", ["elm", "oak"])
    assert_allclose(binary.coef, rk.fit(X[y > 0], y[y > 0], family="binomial").coef)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1] * 8, {"family": "binomial"}, "only one class, 1"),
        (["a"] * 8, {}, "one class"),
        ([0] * 8, {"family": "poisson"}, "0 in every row"),
        ([1, 2, 0, -3, 1, 1, 2, 0], {"family": "poisson"}, "negative.* -3 in row 3"),
        ([0, 1, 2, 0, 1, 0, 1, 0], {"family": "binomial"}, "is 2 in row 2"),
        (list("abcabcab"), {"family": "binomial"}, "has the classes 'a', 'b' and 'c'"),
        (list("abababab"), {"family": "poisson"}, "has the classes"),
        (np.linspace(0, 1, 8), {"family": "multinomial"}, "fractions"),
        ([0, 1] * 4, {"family": "binomal"}, "binomial"),
        ([[0, 1]] * 8, {"family": "binomial"}, "one response"),
        (list("abcabcab"), {"offset": np.ones(8)}, "offset"),
        (list("abcababa"), {"cv": [0, 1] * 4}, "fold . have no row of the class 'c'"),
    ],
)
def test_invalid_responses_raise_input_error(y, options, message):
    with pytest.raises(InputError, match=message):
        rk.fit(np.random.default_rng(0).standard_normal((8, 2)), y, **options)
