"""Each rule's k, compared with reference values and with its criterion computed from the hat matrix."""

import numpy as np
import pytest
from definitions import make_correlated_data, save_and_load
from numpy.testing import assert_allclose
from reference.loader import RESPONSES, load_cases, load_table
from scipy.optimize import minimize_scalar
from sklearn.model_selection import TimeSeriesSplit

import ridgekit as rk
from ridgekit.selection import driver

CEMENT_K_BY_RULE = {
    "hkb": 0.01307631444708321, "hkb-mass": 0.006538157223541605, "dsk": 0.0032690786117708023,
    "lw": 0.008970285513094214, "kibam": 7.989139845892194, "kibgm": 0.08699567034537409,
    "kibmed": 0.019331805161204876, "km2": 13.996701888260462, "km3": 5.6491407601252766,
    "km4": 3.3904018827697566, "km5": 0.2949502845317734, "km6": 7.358924705350592,
    "kmn8": 14.139775150679792, "kmn9": 0.4964804534722396, "kmn10": 6.360561148059529,
    "kmn11": 0.15721883285487773, "kmn12": 7.631330068195763, "kad4": 0.011697715120939377,
    "lw-mass": 0.004485142756547108, "kd": 0.012804032768935046, "hk": 0.005104445537577659,
    "cule": 0.014731622318699109, "gcv": 0.026939442146881147, "loo": 0.010136665405641006,
    "reml": 0.011940413119154157,
}  # fmt: skip
SEARCH_RULES = {"k_gcv": "gcv", "k_loocv": "loo", "k_reml": "reml"}


@pytest.mark.parametrize("rule", CEMENT_K_BY_RULE)
def test_rules_match_reference_k_on_cement(cement, rule):
    tolerance = 1e-4 if rule in SEARCH_RULES.values() else 1e-9
    assert rk.fit(cement, "y", k=rule).k == pytest.approx(CEMENT_K_BY_RULE[rule], rel=tolerance)


def test_default_rule_on_longley(longley):
    m = rk.fit(longley, "Employed")
    np.testing.assert_allclose(
        [m.k, m.edf, m._model.selection.guard_p[0]], [0.00178666, 5.64484, 0.21017], rtol=1e-4
    )


def fit_reference_dataset(dataset):
    return rk.fit(f"{RESPONSES[dataset]} ~ .", data=load_table(dataset), coding="treatment")


def test_rules_match_reference_k():
    for case in load_cases("k_rules"):
        m = fit_reference_dataset(case["dataset"])
        for name, expected in case["values"].items():
            tolerance = 1e-4 if name in SEARCH_RULES else 1e-9
            assert m.at(SEARCH_RULES.get(name, name)).k == pytest.approx(expected, rel=tolerance), name


def test_cule_rule_matches_r_ridge():
    for case in load_cases("ridge", mode="automatic"):
        actual = fit_reference_dataset(case["dataset"]).at("cule").k
        assert actual == pytest.approx(case["values"]["lambda"], rel=1e-9)


def compute_criterion(rule, X, y, k, weights, unpenalized_count):
    n, sqrt_weights = len(y), np.sqrt(weights)
    Z = (X - weights @ X / weights.sum()) * sqrt_weights[:, None]
    Z, y = Z / np.linalg.norm(Z, axis=0), y * sqrt_weights
    unpenalized, Z = np.column_stack([sqrt_weights, Z[:, :unpenalized_count]]), Z[:, unpenalized_count:]
    K = np.linalg.qr(unpenalized, mode="complete")[0][:, unpenalized_count + 1 :]
    m, kernel = K.shape[1], K.T @ Z @ Z.T @ K
    inverse = np.linalg.inv(np.eye(m) + kernel / k)
    residual_maker = K @ inverse @ K.T
    rss, df, H = np.sum((residual_maker @ y) ** 2), n - np.trace(residual_maker), np.eye(m) - inverse
    reml = m * np.log(y @ residual_maker @ y) - np.linalg.slogdet(inverse)[1]
    if rule == "cp":
        full = np.column_stack([unpenalized, Z])
        return rss / (np.linalg.lstsq(full, y)[1][0] / (n - full.shape[1])) + 2 * df
    return {
        "gcv": rss / (n - df) ** 2,
        "loo": np.sum((residual_maker @ y / residual_maker.diagonal()) ** 2),
        "aic": n * np.log(rss) + 2 * df,
        "bic": n * np.log(rss) + np.log(n) * df,
        "aicc": np.log(rss) + 2 * (df + 1) / (n - df - 2) if df < n - 2 else np.inf,
        "reml": reml,
        "auto": reml - np.log(np.sum(H * H) - np.trace(H) ** 2 / m),
    }[rule]


@pytest.mark.parametrize("rule", ["auto", "reml", "gcv", "loo", "aic", "aicc", "bic", "cp"])
@pytest.mark.parametrize("shape", [(40, 12), (25, 60)])
@pytest.mark.parametrize("unpenalized_count", [0, 2])
def test_search_finds_criterion_minimum(rule, shape, unpenalized_count):
    X, y = make_correlated_data(*shape, seed=3, rho=0.8, noise=1.5)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) if unpenalized_count else np.ones(len(y))
    options = {"k": rule, "weights": weights, "unpenalized": range(unpenalized_count)}
    if shape[0] < shape[1] and rule in ("aic", "bic", "cp"):
        with pytest.raises(
            ValueError, match=r"more rows than coefficients.*Rules that apply here: auto, loo"
        ):
            rk.fit(X, y, **options)
        return

    def evaluate_criterion(log_k):
        return compute_criterion(rule, X, y, np.exp(log_k), weights, unpenalized_count)

    start = min(np.arange(-9, 9, 0.25), key=evaluate_criterion)
    best_log_k = minimize_scalar(
        evaluate_criterion, bounds=(start - 0.25, start + 0.25), options={"xatol": 1e-8}
    ).x
    expected = 0.0 if start == -9 else np.inf if start == 8.75 else np.exp(best_log_k)
    assert rk.fit(X, y, **options).k == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rule", rk.RULES)
def test_every_rule_handles_zero_weights_and_counts(rule):
    X, y = make_correlated_data(30, 4, rho=0.95)
    counts = np.arange(30) % 3
    has_weight = counts > 0
    subset_fit = rk.fit(X[has_weight], y[has_weight], k=rule, weights=counts[has_weight])
    assert rk.fit(X, y, k=rule, weights=5.0 * counts).k == pytest.approx(subset_fit.k, rel=1e-7)
    if not rule.startswith("cv"):
        repeated = rk.fit(np.repeat(X, counts, axis=0), np.repeat(y, counts), k=rule)
        assert rk.fit(X, y, k=rule, weights=counts, counts=True).k == pytest.approx(repeated.k, rel=1e-7)


@pytest.mark.parametrize("rule", rk.RULES)
@pytest.mark.parametrize("shape", [(200, 70), (70, 150)])
def test_multi_target_k_matches_single_target_k(monkeypatch, rule, shape):
    monkeypatch.setattr(driver, "_TARGET_BATCH_SIZE", 5)
    X, y = make_correlated_data(*shape)
    Y = y[:, None] + np.random.default_rng(1).normal(size=(len(y), 9)) * np.geomspace(0.3, 10, 9)
    if rk.fit(X, y, k=1).compare_rules([rule]).note.iloc[0]:
        with pytest.raises(ValueError, match="needs a least-squares estimate"):
            rk.fit(X, Y, k=rule)
        return
    m = rk.fit(X, Y, k=rule)
    for j in (0, 8):
        single_fit = rk.fit(X, Y[:, j], k=rule)
        np.testing.assert_allclose(
            np.r_[m.k[j], m.coef[j]], np.r_[single_fit.k, single_fit.coef], rtol=1e-5, atol=1e-9
        )


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml"])
def test_shared_k_minimizes_summed_criterion(rule):
    X, y = make_correlated_data(40, 8)
    Y = y[:, None] + np.random.default_rng(1).normal(size=(40, 3)) * [1, 2, 4]
    optimum = minimize_scalar(
        lambda log_k: sum(compute_criterion(rule, X, y, np.exp(log_k), np.ones(40), 0) for y in Y.T),
        (-4, 0),
        tol=1e-8,
    )
    np.testing.assert_allclose(rk.fit(X, Y, k=rule, shared_k=True).k, [np.exp(optimum.x)] * 3, rtol=1e-5)


def test_vif_and_trace_rules_attain_their_limits(longley):
    R = np.corrcoef(longley.iloc[:, :6].T)
    r = np.corrcoef(longley.T)[:6, 6]
    inverse = np.linalg.inv(R + rk.fit(longley, "Employed", k="vif", vif_limit=5).k * np.eye(6))
    assert (inverse @ R @ inverse).diagonal().max() == pytest.approx(5)
    inverse = np.linalg.inv(R + rk.fit(longley, "Employed", k="trace").k * np.eye(6))
    assert np.linalg.norm(inverse @ inverse @ r) == pytest.approx(5 * np.linalg.norm(inverse @ r))


def test_f_test_preserves_strong_signal_on_smallest_eigenvalue(longley):
    X = longley.iloc[:, :6].to_numpy()
    last_singular_vector = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0))[0][:, 5]
    m = rk.fit(X, 18 * last_singular_vector[:, None] + np.random.default_rng(0).normal(size=(16, 200)))
    is_significant = m._model.selection.guard_p < 0.01
    assert m.edf.min() > 6
    np.testing.assert_allclose(m.k[is_significant], m.at("loo").k[is_significant])
    assert "guard fired" in str(
        rk.fit(X, m.fitted[:, is_significant][:, 0] + m.residuals[:, is_significant][:, 0]).summary()
    )


def test_boundary_optima_are_reported():
    X, y = make_correlated_data(50, 4)
    for rule in ("auto", "loo", "gcv", "reml", "cv"):
        assert rk.fit(X, X @ [1.0, 2, 3, 4], k=rule).k == 0
    unrelated = rk.fit(X, rk.fit(X, y, k=0).residuals + 1e-3 * y, k="gcv")
    assert (unrelated.k, unrelated.edf, unrelated.coef.any()) == (np.inf, 1, False)
    assert "infinite k" in unrelated.notes[0]
    boundary_fit = rk.fit(X, y, k="loo", ks=[50, 5, 500])
    assert boundary_fit.k == 5
    assert "smallest of ks" in boundary_fit.notes[0]


def test_weak_signals_get_an_interior_optimum():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 150))
    y = X @ rng.normal(0, 0.04, 150) + rng.normal(size=200)
    for rule in ("auto", "loo", "gcv"):
        assert 1 < rk.fit(X, y, k=rule).k < 20  # σ²/(n·0.04²) is about 3


def test_gcv_on_wide_data_counts_the_intercept():
    ks = [rk.fit(*make_correlated_data(40, 60, seed, noise=3), k="gcv").k for seed in range(30)]
    assert np.count_nonzero(ks) >= 24


@pytest.mark.parametrize("seed", range(4))
def test_duplicate_rows_do_not_collapse_noise_estimate(seed):
    X, y = make_correlated_data(38, 100, seed, noise=2)
    rows = np.r_[:38, 0, 1]
    m, distinct = rk.fit(X[rows], y[rows]), rk.fit(X, y)
    assert m.k == pytest.approx(distinct.k, rel=0.3)
    assert m.sigma2 == pytest.approx(distinct.sigma2, rel=0.3)


def test_compare_rules_reports_k_edf_and_loo_rmse(cement):
    m = rk.fit(cement, "y")
    table = m.compare_rules()
    assert list(table.index) == list(rk.RULES)
    assert table.loo_rmse.idxmin() == "loo"
    hkb_fit = m.at("hkb")
    np.testing.assert_allclose(
        table.loc["hkb"].iloc[:3].astype(float),
        [hkb_fit.k, hkb_fit.edf, np.sqrt(np.mean(hkb_fit.loo_residuals**2))],
    )


def test_decay_weights_do_not_overfit_pure_noise(seeded_rng):
    X, y, weights = (
        seeded_rng.normal(size=(1500, 80)),
        seeded_rng.normal(size=1500),
        0.5 ** (np.arange(1500) / 100),
    )
    m = rk.fit(X, y, weights=weights)
    assert m.k > 10 * m.at("reml").k
    assert np.sum(m.coef**2) < 0.05
    assert "the guard fired" in str(m.summary())
    assert "did not fire" not in str(m.summary())
    assert save_and_load(m).notes == m.notes


@pytest.mark.parametrize("k", ["auto", "reml", "aicc", "bic", "cp", "gcv", "loo"])
def test_constant_targets_do_not_affect_shared_k(seeded_rng, k):
    X, y = make_correlated_data(80, 20)
    Y = y[:, None] + 3 * seeded_rng.normal(size=(80, 6))
    with_constants = np.c_[Y, np.zeros((80, 30)), np.full((80, 5), 0.1)]
    assert_allclose(rk.fit(X, with_constants, k=k, shared_k=True).k, rk.fit(X, Y, k=k, shared_k=True).k[0])


@pytest.mark.parametrize("batch_size", [1, 100])
def test_target_summary_reports_f_test_fallback(seeded_rng, monkeypatch, batch_size):
    X, y = make_correlated_data(200, 30, rho=0.9)
    X[:, 1] = X[:, 0] + 1e-3 * seeded_rng.normal(size=200)
    Y = np.c_[y, y + 700 * (X[:, 1] - X[:, 0])]
    monkeypatch.setattr(driver, "_TARGET_BATCH_SIZE", batch_size)
    for m in (rk.fit(X, Y), save_and_load(rk.fit(X, Y))):
        assert ["because the guard fired" in str(m.target(j).summary()) for j in (0, 1)] == [False, True]
        assert "For 1 of the targets" in " ".join(m.notes)


def test_changing_rule_preserves_cv_and_vif_limit():
    X, y = make_correlated_data(80, 10, rho=0.9, noise=3)
    m = rk.fit(X, y, cv=TimeSeriesSplit(4), vif_limit=2)
    assert m.at(0.1).at("cv-1se").k == m.k_1se
    assert m.compare_rules(["vif"]).k.item() == m.at("vif").k == rk.fit(X, y, k="vif", vif_limit=2).k
