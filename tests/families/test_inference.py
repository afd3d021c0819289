"""Choosing k, held-out scores and intervals of generalized linear models, against refits and simulation."""

import numpy as np
import pytest
from glm_reference import FAMILIES, simulate_glm_data
from numpy.testing import assert_allclose
from scipy import special
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression

import ridgekit as rk
from ridgekit.families import FAMILIES as REGISTRY
from ridgekit.families import metrics as family_metrics

each_family = pytest.mark.parametrize("family", FAMILIES)


def compute_refit_score(family, X, y, labels, **options):
    """Return the family's first metric and its value, with each label's rows predicted from the others."""
    predictions = np.empty((len(y), 3) if family == "multinomial" else len(y))
    for label in np.unique(labels):
        is_held_out = labels == label
        predictions[is_held_out] = rk.fit(X[~is_held_out], y[~is_held_out], family=family, **options).predict(
            X[is_held_out]
        )
    name, score = next(iter(REGISTRY[family].metrics.items()))
    return name, score(y, predictions, np.ones(len(y)))


@each_family
@pytest.mark.parametrize(("shape", "group_size"), [((50, 4), 1), ((30, 40), 1), ((90, 4), 3)])
def test_approximate_leave_out_matches_refits(family, shape, group_size):
    X, y = simulate_glm_data(family, *shape)
    labels = np.arange(len(y)) // group_size
    m = rk.fit(X, y, family=family, k=30.0, scale=False, groups=labels if group_size > 1 else None)
    name, expected = compute_refit_score(family, X, y, labels, k=30.0, scale=False)
    in_sample = REGISTRY[family].metrics[name](y, m.fitted, np.ones(len(y)))
    assert abs(getattr(m.held_out, name) - expected) < 0.04 * (expected - in_sample)


@each_family
def test_cross_validation_matches_stratified_refits(family):
    X, y = simulate_glm_data(family, n=60)
    folds = np.argsort(y, kind="stable").argsort() % 3
    cv = (
        [(np.flatnonzero(folds != j), np.flatnonzero(folds == j)) for j in range(3)]
        if family == "poisson"
        else 3
    )
    m = rk.fit(X, y, family=family, cv=cv, ks=[0.01, 0.1, 1])
    names, expected = zip(
        *(compute_refit_score(family, X, y, folds, k=k) for k in m.curve.index), strict=True
    )
    assert_allclose(m.curve.iloc[:, 0], np.multiply(expected, 1 if family == "poisson" else 2), rtol=1e-8)
    assert getattr(m.held_out, names[0]) == pytest.approx(min(expected))
    assert m.k == m.curve.index[np.argmin(expected)]


def test_rules_minimize_their_criteria():
    X, y = simulate_glm_data("binomial", n=100, p=8)
    m = rk.fit(X, y, family="binomial", k="loo")
    assert m.path(m.k * np.array([0.9, 1, 1.1])).statistics()["loo_deviance"].argmin() == 1
    for rule, df_penalty in ("aic", 2), ("bic", np.log(100)):
        path = m.path(m.at(rule).k * np.array([0.9, 1, 1.1]))
        assert (path.deviance + df_penalty * path.edf).argmin() == 1
    one_se_fit = m.at("cv-1se", cv=3)
    assert one_se_fit.k > one_se_fit.at("cv").k


def test_default_k_is_the_mode_of_its_working_problem():
    X, y = simulate_glm_data("binomial", n=200, p=8)
    m = rk.fit(X, y, family="binomial")
    w = m.fitted * (1 - m.fitted)
    z = m.predict(X, scale="link") + m.residuals / w
    design = np.sqrt(w)[:, None] * (X - np.average(X, axis=0, weights=w)) / (X.std(axis=0) * np.sqrt(200))
    u, d, _ = np.linalg.svd(design, full_matrices=False)
    ks = m.k * np.geomspace(0.5, 2, 141)[:, None]
    g = ks / (d**2 + ks)
    criterion = g @ (u.T @ (np.sqrt(w) * z)) ** 2 - np.log(g).sum(axis=1) - np.log(((1 - g) ** 2).sum(axis=1))
    assert ks[criterion.argmin(), 0] == pytest.approx(m.k, rel=0.11)


def test_separable_classes_are_not_overpenalized():
    X, labels = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(labels, (3, 8))))
    X, y = X[order], 1.0 * (labels[order] == 8)
    m = rk.fit(X[:200], y[:200], family="binomial")
    assert "guard" in str(m.summary())
    assert metrics.log_loss(y[200:], m.predict(X[200:])) < 0.05


def test_overdispersion_shrinks_more_and_widens_the_intervals():
    X, y = simulate_glm_data("poisson", n=300)
    baseline, overdispersed = (rk.fit(X, scale * y, family="poisson") for scale in (2, 20))
    assert overdispersed.dispersion == pytest.approx(10 * baseline.dispersion, rel=1e-3)
    assert_allclose(overdispersed.coef, baseline.coef, atol=1e-3)
    assert_allclose(overdispersed.conf_int()[1:], baseline.conf_int()[1:], rtol=1e-6)


@pytest.mark.parametrize("case", ["binomial", "overdispersed", "grouped"])
def test_default_intervals_have_nominal_coverage(case):
    rng, slopes, covered = np.random.default_rng(0), np.array([0.6, -0.4, 0.0]), []
    for _ in range(40):
        X, options = rng.standard_normal((150, 3)), {"family": case}
        if case == "binomial":
            y = rng.random(150) < special.expit(X @ slopes)
        else:
            group_indices = np.arange(150) // (5 if case == "grouped" else 1)
            X[:, 0] = X[group_indices, 0]
            y = rng.poisson(np.exp(1 + X @ slopes) * rng.gamma(2, 0.5, 150)[group_indices])
            options = {"family": "poisson", "groups": group_indices if case == "grouped" else None}
        limits = rk.fit(X, y, k=0, serial=False, **options).conf_int()[1:]
        covered += list((limits["lower"] <= slopes) & (slopes <= limits["upper"]))
    assert 0.92 <= np.mean(covered) <= 0.995


@each_family
def test_intervals_of_means_follow_from_the_information(family):
    X, y = simulate_glm_data(family)
    m, design = rk.fit(X, y, family=family, k=0), np.column_stack([np.ones(len(y)), X])
    mean, row = m.fitted, design[0]
    if family == "multinomial":
        information = sum(
            np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(mean, design, strict=True)
        )
        row, first_mean = np.kron((np.eye(3)[0] - mean[0]) / (1 - mean[0, 0]), row), mean[0, 0]
    else:
        information, first_mean = (
            design.T * (mean if family == "poisson" else mean * (1 - mean)) @ design,
            mean[0],
        )
    error = np.sqrt(m.dispersion * row @ np.linalg.pinv(information, 1e-12) @ row)
    quantile = special.stdtrit(len(y) - 6 if m.dispersion > 1 else np.inf, 0.975)
    link = np.log if family == "poisson" else special.logit
    actual = link(m.predict_interval(X[:1], method="ols").iloc[0].to_numpy())
    assert_allclose(actual, link(first_mean) + quantile * error * np.array([0, -1, 1]), rtol=1e-6)


def test_null_model_has_auc_of_one_half():
    X, y = simulate_glm_data("binomial", strength=0)
    assert rk.fit(X, y, family="binomial", k=np.inf).held_out.auc == 0.5


def test_serial_dependence_is_detected_in_counts_but_not_sorted_classes():
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    series = lfilter([0.3], [1, -0.95], rng.standard_normal((300, 3)), axis=0)
    y = rng.poisson(np.exp(2 + series[:, 0] / 2 + series[:, 2] / 2))
    m, independent_fit = (
        rk.fit(series[:, :2], y, family="poisson", serial=serial) for serial in ("auto", False)
    )
    interval_lengths = [np.diff(fit.conf_int()[["lower", "upper"]]) for fit in (m, independent_fit)]
    assert m.held_out.how == "5 forward folds"
    assert (interval_lengths[0] > 1.5 * interval_lengths[1]).all()
    X, y = simulate_glm_data("binomial")
    order = np.argsort(y)
    assert_allclose(
        rk.fit(X[order], y[order], family="binomial").conf_int(), rk.fit(X, y, family="binomial").conf_int()
    )


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    weights, p, class_probabilities = (
        rng.uniform(0.5, 2, 200),
        rng.uniform(0.1, 0.9, 200).round(2),
        rng.dirichlet([2, 2, 2], 200),
    )
    y, codes, keywords = (
        1.0 * (rng.random(200) < p),
        rng.integers(3, size=200),
        {"sample_weight": weights},
    )
    logistic = LogisticRegression(C=np.inf, tol=1e-12).fit(special.logit(p)[:, None], y, weights)
    pairs = [
        (family_metrics.compute_log_loss(y, p, weights), metrics.log_loss(y, p, **keywords)),
        (
            family_metrics.compute_log_loss(codes, class_probabilities, weights),
            metrics.log_loss(codes, class_probabilities, **keywords),
        ),
        (family_metrics.compute_auc(y, p, weights), metrics.roc_auc_score(y, p, **keywords)),
        (
            family_metrics.compute_auc(codes, class_probabilities, weights),
            metrics.roc_auc_score(codes, class_probabilities, multi_class="ovr", **keywords),
        ),
        (family_metrics.compute_brier_score(y, p, weights), metrics.brier_score_loss(y, p, **keywords)),
        (
            family_metrics.compute_brier_score(codes, class_probabilities, weights),
            metrics.brier_score_loss(codes, class_probabilities, **keywords),
        ),
        (family_metrics.compute_accuracy(y, p, weights), metrics.accuracy_score(y, p > 0.5, **keywords)),
        (
            family_metrics.compute_poisson_deviance(codes, p, weights),
            metrics.mean_poisson_deviance(codes, p, **keywords),
        ),
        (family_metrics.compute_r2(codes, p, weights), metrics.r2_score(codes, p, **keywords)),
        (family_metrics.compute_calibration_slope(y, p, weights), logistic.coef_[0, 0]),
    ]
    assert_allclose(*zip(*pairs, strict=True), rtol=1e-6)
