"""The standard errors of cross-validation, which exceed those of a jackknife over the test rows.

A row affects the score through its own error, and through the predictions of the other folds. The jackknife
omits the covariance of those two effects. Let s be the proportion of its variance that is due to the noise in
the predictions. The omitted term is then also s, so the variance at most doubles.
"""

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.models.validation.folds import CrossValidation
from ridgekit.models.validation.scored_rows import Trial, compute_jackknife_error

_MAX_INFLATION = np.sqrt(2)
"""The factor at s = 1, which is about Nadeau and Bengio's (2003). It applies to the difference between two
models' scores, since that can be all noise at any row count."""

_SKEWNESS_COEFFICIENT = 1.08
"""(z⁴ + 2z² − 3)/18 at z = 1.96, from the Edgeworth expansion of a two-sided t interval (Hall 1988)."""


@np.errstate(invalid="ignore")
def compute_inflated_error(replicates: Floats, inflation: Floats | float = _MAX_INFLATION) -> Floats:
    """Return the jackknife standard error times `inflation`, and times 1 + 1.08·skewness²/batches.

    With skewed losses, a sample that lacks the large ones has both a low score and a low standard error.
    """
    deviations = replicates - replicates.mean(axis=0)
    skewness_term = np.nan_to_num(((deviations / np.hypot.reduce(deviations)) ** 3).sum(axis=0) ** 2)
    return compute_jackknife_error(replicates) * inflation * (1 + _SKEWNESS_COEFFICIENT * skewness_term)


@np.errstate(divide="ignore", invalid="ignore")
def compute_score_errors(trial: Trial, predicted: Floats, replicates: Floats) -> Floats:
    """Return the standard error of each score and target. On a test set it is the jackknife's.

    In cross-validation the inflation is the held-out MSE over the training MSE, within [1, √2]. That is about
    1 + s. The first-order factor is √(1 + s), but s is large only where there are few independent units, and
    that factor then covered 90–93% in simulations.
    """
    if not isinstance(trial, CrossValidation):
        return compute_jackknife_error(replicates)
    fitted, residuals = (values[trial.tested_indices] for values in trial.learner.model.fitted_and_residuals)
    errors = trial.scored_rows.weights @ np.square([residuals + fitted - predicted, residuals])
    held_out_error, training_error = errors.reshape(2, len(trial.targets), -1).sum(axis=2)  # over any classes
    return compute_inflated_error(
        replicates, np.fmax(np.minimum(held_out_error / training_error, _MAX_INFLATION), 1)
    )
