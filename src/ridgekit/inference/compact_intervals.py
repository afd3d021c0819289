"""Prediction intervals from the held-out error, which need no cross-products."""

import numpy as np

from ridgekit.backend.arrays import Floats, Matrix, is_sparse, scale_along_axis, sum_squares, to_float64
from ridgekit.inference.target import TargetInference
from ridgekit.solvers.sample import Sample


def compute_held_out_half_width(
    sample: Sample, mse: float, edf: float, added_variance: Floats, level: float
) -> Floats:
    """Return the half-widths for the held-out mean squared error `mse`, as if every leverage were typical."""
    from scipy.special import stdtrit

    mean_variance = edf / max(sample.n - edf, 1e-300) / sample.default_weight
    variance = mse * (added_variance + mean_variance) / (1 / sample.default_weight + mean_variance)
    return -stdtrit((sample.group_count or sample.n) - 1, (1 - level) / 2) * np.sqrt(variance)


def compute_version_2_half_width(
    inference: TargetInference,
    mse: float,
    x: Matrix,
    prediction: Floats,
    added_variance: Floats,
    level: float,
) -> Floats:
    """Return the default half-widths of a compact file of version 2: from `mse`, or `ErrorScale`'s if larger.

    A row's leverage is assumed to grow with its squared distance from the mean, as it does in wide data.
    """
    from scipy.special import stdtrit

    sample, s = inference.sample, inference.spectrum
    c, weight, edf = (
        s.coordinates,
        sample.default_weight,
        float(s.compute_effective_df(inference.solution.k)[0]),
    )
    inverse_scale, error_scale = c.inverse_scale, inference.error_scale
    center, x = c.x_mean.value * inverse_scale, scale_along_axis(to_float64(x), inverse_scale, axis=1)
    if is_sparse(x):
        squared_distance = sum_squares(x.T) - 2 * (x @ center) + center @ center
    else:
        squared_distance = sum_squares((x - center).T)
    mean_variance = (
        edf / max(s.n - edf, 1e-300) / weight if error_scale is None else error_scale.knots[1].mean()
    )
    variance = (
        mean_variance
        * (1 + squared_distance * c.total_weight)
        / (1 + sum_squares((c.column_norms * inverse_scale)[:, None])[0])
    )
    df = sample.group_count - 1 if sample.group_count else max(s.m, 1)
    t_half_width = -stdtrit(df, (1 - level) / 2) * np.sqrt(
        mse * (added_variance + variance) / (1 / weight + mean_variance)
    )
    return (
        t_half_width
        if error_scale is None
        else np.maximum(
            t_half_width, error_scale.compute_half_width(prediction, variance, added_variance, level)
        )
    )
