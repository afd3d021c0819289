"""The keys of version 3 of the model file. Changing one requires a new version and a migration."""

import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgekit as rk


def make_keys(prefix, names):
    return {prefix + name for name in names.split()}


PART, STATISTICS = "parts/0/", "parts/0/statistics/0/"
ARCHIVE_KEYS = make_keys("", "format version requires arrays same_arrays")
MODEL_KEYS = make_keys("", "responses vector encoder columns drops_missing data_notes parts") | make_keys(
    PART,
    """intercept scale counts rows groups order repeated_rows trusts_residuals how criterion choice_notes
    had_rows approximate_intervals held_out fit_notes statistics targets.npy intercepts.npy slopes.npy
    k.npy weight.npy x_mean.npy y_mean.npy
    lengths.npy remainder.npy""",
)
SPECTRUM_KEYS = make_keys(PART, "least_squares_rss.npy") | make_keys(
    STATISTICS, "test method overall_test.npy"
)
FACTOR_KEYS = SPECTRUM_KEYS | make_keys(PART, "root.npy z.npy")
PENALTY_KEYS = make_keys(PART, "safe_detail withheld_factors initial_penalty")
CURVE_KEYS = make_keys(PART, "curve_k.npy curve.npy")
HELD_OUT_KEYS = make_keys(PART, "held_out_error.npy left_out_error.npy")
ERROR_SCALE_KEYS = make_keys(STATISTICS + "error_scale/", "knots.npy slopes.npy scores.npy")

GAUSSIAN_KEYS = (
    FACTOR_KEYS
    | HELD_OUT_KEYS
    | ERROR_SCALE_KEYS
    | make_keys(PART, "guard_p.npy")
    | make_keys(STATISTICS, "robust_coefficients.npy leverage_figures.npy robust_sandwich/meat.npy")
)
GROUPED_KEYS = (
    FACTOR_KEYS
    | HELD_OUT_KEYS
    | make_keys(STATISTICS, "group_variance.npy coefficient_spread.npy coefficient_df.npy mean_df.npy")
    | make_keys(STATISTICS, "cluster_sandwich/meat.npy")
)
COMPACT_KEYS = (
    SPECTRUM_KEYS
    | HELD_OUT_KEYS
    | make_keys(PART, "guard_p.npy")
    | make_keys(PART, "unpenalized_rank singular_values.npy rotated_response.npy components.npy")
    | make_keys(STATISTICS, "coefficient_variances.npy coefficient_estimates.npy")
)
BINOMIAL_KEYS = (
    make_keys(
        "",
        """family response_classes separated design order default_method family_notes scores overall_test
        working
        weighted_design unpenalized weakly_penalized theta.npy origin.npy scales.npy
        inverse_scale.npy deviances.npy dispersions.npy edf.npy vif.npy default_table.npy score_values.npy
        overall_test_values.npy""",
    )
    | make_keys(PART, "rss.npy")
    | make_keys("unpenalized/0/", "bias.npy dispersion.npy of_rows.npy of_rows_df.npy")
    | {
        f"{name}/0/{key}"
        for name in ("working", "weighted_design", "unpenalized")
        for key in MODEL_KEYS | make_keys(PART, "root.npy z.npy least_squares_rss.npy effective_rows.npy")
    }
)


def iter_header_keys(header, prefix=""):
    for key, value in header.items():
        yield prefix + key
        if isinstance(value, list) and value and isinstance(value[0], dict):
            for index, item in enumerate(value):
                yield from iter_header_keys(item, f"{prefix}{key}/{index}/")


def fit_model(family="gaussian", **options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    y = X[:, 0] + rng.normal(size=80)
    return rk.fit(X, y if family == "gaussian" else 1.0 * (y > 0), family=family, **options)


@pytest.mark.parametrize(
    ("options", "cross_products", "expected"),
    [
        pytest.param({}, None, GAUSSIAN_KEYS, id="gaussian"),
        pytest.param({"groups": np.arange(80) // 4}, None, GROUPED_KEYS, id="grouped"),
        pytest.param({}, False, COMPACT_KEYS, id="compact"),
        pytest.param({"family": "binomial"}, None, BINOMIAL_KEYS, id="binomial"),
    ],
)
def test_keys_are_unchanged(options, cross_products, expected):
    with np.load(io.BytesIO(fit_model(**options)._serialize(cross_products))) as file:
        header = json.loads(file["model.json"])
    assert header["version"] == 3
    actual = {*iter_header_keys(header), *(f"{name}.npy" for name in header["arrays"])}
    assert actual == ARCHIVE_KEYS | MODEL_KEYS | CURVE_KEYS | PENALTY_KEYS | expected


@pytest.mark.parametrize(
    ("family", "metrics"),
    [("binomial", "log_loss auc brier calibration_slope accuracy rmse r2"), ("poisson", "deviance rmse r2")],
)
def test_order_of_score_values_is_unchanged(family, metrics):
    model = fit_model(family, k=1.0)
    with np.load(io.BytesIO(model._serialize())) as file:
        assert_array_equal(file["score_values"], [getattr(model.held_out, name) for name in metrics.split()])
