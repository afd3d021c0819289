"""Paths compared with R's packages, after the conversions in docs/from-other-tools.md."""

import numpy as np
from reference.loader import load_cases, load_table

import ridgekit as rk
from ridgekit.theory import Path, Theory, convert_k


def compute_path(case, tool, penalties, **options):
    """Return the path of the model in `case`, at the values of k that match `penalties` of `tool`."""
    fit = rk.fit(case["formula"], data=load_table(case["dataset"]), k=1, coding="treatment", **options)
    return fit.path(convert_k(penalties, source=tool, fit=fit))


def assert_close_per_k(actual, expected, rtol):
    """Assert that, at each k, max |actual − expected| is below `rtol` times max |expected|."""
    expected = np.array(expected, dtype=float).reshape(len(expected), -1)
    max_differences = np.abs(np.asarray(actual).reshape(expected.shape) - expected).max(axis=1)
    np.testing.assert_array_less(max_differences, rtol * np.abs(expected).max(axis=1) + 1e-300)


def stack_coefficients(path):
    return np.column_stack([path.intercept, path.coef])


def test_path_matches_mass():
    for case in load_cases("mass"):
        values = case["values"]
        path = compute_path(case, "MASS", values["lambda"])
        assert_close_per_k(stack_coefficients(path) if case["intercept"] else path.coef, values["coef"], 1e-9)
        actual, n = path.statistics(), path.data.problem.spectrum.n
        assert_close_per_k(actual.rss / (n - actual.df + case["intercept"]) ** 2, values["GCV"], 1e-9)
        assert_close_per_k(actual.gcv, n * actual.rss / (n - actual.df) ** 2, 1e-9)


def test_path_matches_glmnet():
    for case in load_cases("glmnet"):
        values = case["values"]
        path = compute_path(case, "glmnet", values["lambda"], scale=case["standardize"])
        assert_close_per_k(stack_coefficients(path), values["coef"], 1e-8)
        if case["standardize"]:
            assert_close_per_k(path.statistics().r2, values["dev_ratio"], 1e-8)


def test_path_matches_ridge():
    for case in load_cases("ridge"):
        values = case["values"]
        if case["mode"] in ("scale", "none"):
            is_scaled = case["mode"] == "scale"
            path = compute_path(case, "ridge-scale" if is_scaled else "ridge", 1, scale=is_scaled)
            assert_close_per_k(stack_coefficients(path), [values["coef"]], 1e-9)
        if case["mode"] == "fixed":
            path = compute_path(case, "ridge", values["lambda"])
            assert_close_per_k(stack_coefficients(path), [values["coef"]], 1e-9)
            nu = path.statistics().residual_df.to_numpy()[:, None]
            assert_close_per_k(np.abs(path.t) * np.sqrt((nu + 1) / nu), values["abs_t"], 1e-9)
            assert_close_per_k(path.edf - 1, values["df_model"], 1e-9)


def test_path_matches_genridge():
    for case in load_cases("genridge"):
        values = case["values"]
        path = compute_path(case, "genridge", values["lambda"])
        actual = path.statistics()
        n, p = path.data.problem.spectrum.n, len(path.names)
        theory, ols_standardized = Theory(path.data, 0), Path(path.data, 0).standardized
        assert_close_per_k(path.standardized / np.sqrt(n), values["coef_scaled"], 1e-8)
        assert_close_per_k([theory.cov(k, standardized=True) / n for k in path.k], values["cov_scaled"], 1e-8)
        assert_close_per_k(actual.df - 1, values["df"], 1e-8)
        assert_close_per_k(actual.rss / (n - p), values["mse"], 1e-8)
        assert_close_per_k(actual.log_det - p * np.log(n), values["det_log"], 1e-8)
        assert_close_per_k(actual.variance / n, values["trace"], 1e-8)
        assert_close_per_k(actual.max_eigenvalue / n, values["max_eig"], 1e-8)
        assert_close_per_k(actual.length / np.sqrt(n * p), values["norm_beta_raw"], 1e-8)
        assert_close_per_k(np.sqrt(actual.squared_bias / (n * p)), values["norm_diff"], 1e-8)
        assert_close_per_k(
            np.linalg.norm(path.standardized - ols_standardized, axis=1) ** 2 + 1,
            actual.squared_bias + 1,
            1e-8,
        )


def test_path_matches_lmridge_for_each_scaling():
    for case in load_cases("lmridge"):
        values = case["values"]
        if "K" in case:
            is_scaled = case["scaling"] == "scaled"
            path = compute_path(
                case, "lmridge-scaled" if is_scaled else "lmridge", case["K"], scale=is_scaled
            )
            assert_close_per_k(stack_coefficients(path), values["coef"], 1e-8)


def test_statistics_match_lmridge():
    for case in load_cases("lmridge", scaling="sc"):
        if case["dataset"] == "wide":  # only its VIFs and PRESS are stored
            continue
        path = compute_path(case, "lmridge", case["k"])
        actual, expected = path.statistics(), case["values"]
        n, p, nu = path.data.problem.spectrum.n, len(path.names), actual.residual_df.to_numpy()
        s2, lmridge_sigma2 = Theory(path.data, 0).sigma2, actual.rss / (nu + 1)
        tss = actual.rss / (1 - actual.r2)
        converted = {
            "coef": stack_coefficients(path),
            "t": path.t * np.sqrt((nu + 1) / nu)[:, None],
            "vif": path.vif,
            "dfridge": actual.df - 1,
            "redf": nu + 1,
            "rsigma2": actual.sigma2 * nu / (nu + 1),
            "var": actual.variance * lmridge_sigma2 / s2,
            "R2": actual.r2 - 2 * path.k * actual.length**2 / tss,
            "CN": actual.condition_number,
            "PRESS": actual.press,
            "AIC": actual.aic - n * np.log(2 * np.pi) - n - 4,
            "BIC": actual.bic - n * np.log(2 * np.pi / n) - n - 2 * np.log(n),
            "bias2": actual.squared_bias,
            "Fv": actual.f * (nu + 1) / nu,
            "EF": actual.efficiency.fillna(0) * (n - p - 1) / (n - p),
        }
        for name, value in converted.items():
            assert_close_per_k(value, expected[name], 1e-8)
