"""R² of a model with an offset, which is relative to the model with only the intercept and that offset."""

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.families.links import Link

_MAX_ITERATIONS, _TOLERANCE = 200, 1e-10
"""The identity and log links converge in one iteration, and the logit converges linearly."""


@np.errstate(all="ignore")
def compute_offset_r2(link: Link, y: Floats, predictions: Floats, weights: Floats, offset: Floats) -> Floats:
    """Return 1 − MSE/(MSE of the null model), for each column of `y` and `predictions`.

    The null model is link⁻¹(a + offset), where a makes its mean that of `y`. For least squares, the result is
    the R² of y − offset.
    """
    proportions, eta = weights / weights.sum(), np.add.outer(offset - offset.max(), np.zeros(y.shape[1]))
    for _ in range(_MAX_ITERATIONS):
        eta += (step := link.apply(proportions @ y) - link.apply(proportions @ link.invert(eta)))
        if not (np.abs(step) > _TOLERANCE * np.abs(eta).max()).any():
            break
    error, null_error = (proportions @ np.square(y - means) for means in (predictions, link.invert(eta)))
    return 1 - error / np.where(null_error > 0, null_error, np.nan)
