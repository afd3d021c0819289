"""Prediction metrics for probabilities and means.

Each metric is a function of the responses, the predictions and the rows' weights. A binary response is 0, 1
or a proportion. A multiclass response is a class code, and its prediction is a row of probabilities.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import EPS, Floats
from ridgekit.backend.type_aliases import PerTarget

Metric = Callable[[Floats, Floats, Floats], float]

_MAX_NEWTON_STEPS = 50

_RANK_METRICS = ("auc", "calibration_slope")
"""The metrics that compare one row's prediction with another's."""


@dataclass(frozen=True, repr=False)
class Scores:
    """The prediction metrics of a generalized linear model. One that its family does not define is None.

    Attributes
    ----------
    how : a description of which rows were predicted.
    log_loss : the mean of −log(the predicted probability of the observed class).
    auc : the probability that an event is ranked above a non-event.
    brier : the mean squared error of the probabilities.
    calibration_slope : under 1 if the probabilities are too extreme, and over 1 if they are too moderate.
    accuracy : the proportion of rows whose most probable class is the observed one.
    deviance : the mean Poisson deviance.
    rmse, r2 : those of the predicted mean, as for least squares.
    """

    how: str
    log_loss: float | None = None
    auc: float | None = None
    brier: float | None = None
    calibration_slope: float | None = None
    accuracy: float | None = None
    deviance: float | None = None
    rmse: PerTarget = None
    r2: PerTarget = None

    @property
    def figures(self) -> dict[str, float]:
        """The metrics that are not None, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, float)}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value:.4g}" for name, value in self.figures.items())
        return f"Scores({fields}, how={self.how!r})"


def make_indicators(codes: Floats, class_count: int) -> Floats:
    """Return an indicator column for each of `class_count` classes."""
    return (codes[:, None] == np.arange(class_count)).astype(np.float64)


def _expand_classes(y: Floats, prediction: Floats) -> tuple[Floats, Floats]:
    """Return the outcomes and their probabilities, with a column for each class."""
    if prediction.ndim == 2:
        return make_indicators(y, prediction.shape[1]), prediction
    return np.column_stack([1 - y, y]), np.column_stack([1 - prediction, prediction])


def compute_log_loss(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the mean of −log(probability of the observed class), with probabilities clipped at 2⁻⁵²."""
    outcomes, probabilities = _expand_classes(y, prediction)
    return float(
        np.average(-(outcomes * np.log(np.maximum(probabilities, EPS))).sum(axis=1), weights=weights)
    )


def compute_brier_score(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the mean squared error of a trial's probability, summed over the classes if it has several."""
    if prediction.ndim == 1:
        return float(np.average((y - prediction) ** 2 + y * (1 - y), weights=weights))
    return float(
        np.average(((make_indicators(y, prediction.shape[1]) - prediction) ** 2).sum(axis=1), weights=weights)
    )


def compute_accuracy(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the proportion of rows whose most probable class is the observed one."""
    outcomes, probabilities = _expand_classes(y, prediction)
    return float(np.average(outcomes[np.arange(len(y)), probabilities.argmax(axis=1)], weights=weights))


def compute_auc(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the probability that an event is ranked above a non-event, with ties counting half.

    For a multiclass response it is the mean of the one-versus-rest values of the observed classes.
    """
    if prediction.ndim == 2:
        class_aucs = [
            compute_auc(1.0 * (y == j), prediction[:, j], weights) for j in np.unique(y).astype(np.intp)
        ]
        return float(np.mean(class_aucs))
    ranks = np.unique(prediction, return_inverse=True)[1]
    events, non_events = np.bincount(ranks, weights * y), np.bincount(ranks, weights * (1 - y))
    pair_weight = events.sum() * non_events.sum()
    return float(events @ (np.cumsum(non_events) - non_events / 2) / pair_weight) if pair_weight else np.nan


def compute_calibration_slope(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the multiplier that calibrates the predicted log odds (Cox 1958): under 1 if too extreme.

    It is the slope in a logistic regression of the outcomes on them, and NaN where that has no estimate.
    """
    from scipy.special import log_softmax

    outcomes, probabilities = _expand_classes(y, prediction)
    log_probabilities, class_count = np.log(np.maximum(probabilities, EPS)), outcomes.shape[1]
    if (
        not (weights @ outcomes).all()
        or np.ptp(log_probabilities - log_probabilities[:, :1], axis=0).max() < 1e-9
    ):
        return np.nan

    def evaluate_loss(theta: Floats) -> tuple[float, Floats]:
        log_fitted = log_softmax(theta[0] * log_probabilities + np.r_[0.0, theta[1:]], axis=1)
        return -weights @ (outcomes * log_fitted).sum(axis=1), np.exp(log_fitted)

    # The slope, and an intercept for each class but the first.
    theta = np.zeros(class_count)
    loss, p = evaluate_loss(theta)
    for _ in range(_MAX_NEWTON_STEPS):
        centered, weighted = (
            log_probabilities - (p * log_probabilities).sum(axis=1, keepdims=True),
            weights[:, None] * p,
        )
        hessian, score = np.diag(weighted.sum(axis=0)) - weighted.T @ p, weights @ (outcomes - p)
        hessian[0] = hessian[:, 0] = (weighted * centered).sum(axis=0)
        hessian[0, 0], score[0] = (weighted * centered**2).sum(), weights @ (outcomes * centered).sum(axis=1)
        step, _, rank, _ = np.linalg.lstsq(hessian, score)
        if rank < class_count:
            break
        if np.abs(step).max() < 1e-8 * max(1.0, np.abs(theta).max()):
            return float(theta[0] + step[0])
        while (trial := evaluate_loss(theta + step))[0] > loss * (1 + 1e-12):
            step /= 2
        theta, (loss, p) = theta + step, trial
    return np.nan


def compute_poisson_deviance(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the mean Poisson deviance, 2·(y·log(y/μ) − y + μ)."""
    from scipy.special import kl_div

    return float(2 * np.average(kl_div(y, prediction), weights=weights))


@np.errstate(over="ignore")
def compute_rmse(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return the RMSE of the predicted mean or, for a multiclass response, the Brier score's square root."""
    if prediction.ndim == 2:
        return float(np.sqrt(compute_brier_score(y, prediction, weights)))
    return float(np.sqrt(np.average((y - prediction) ** 2, weights=weights)))


def compute_r2(y: Floats, prediction: Floats, weights: Floats) -> float:
    """Return 1 − MSE/(MSE of the overall mean) (Efron 1978)."""
    outcomes = y if prediction.ndim == 1 else make_indicators(y, prediction.shape[1])
    mean = np.broadcast_to(np.average(outcomes, axis=0, weights=weights), prediction.shape)
    baseline_rmse = compute_rmse(y, mean, weights)
    return (
        float(1 - np.square(compute_rmse(y, prediction, weights) / baseline_rmse))
        if baseline_rmse
        else np.nan
    )


def evaluate_metrics(
    metrics: Mapping[str, Metric],
    y: Floats,
    prediction: Floats,
    weights: Floats,
    ranking: Sequence[Floats] = (),
) -> dict[str, float]:
    """Return each of `metrics` by name.

    If `prediction` pools several fits, `ranking` holds the predictions of those fits at a common mean and
    spread, for the metrics that compare rows, and then the predictions of the fit to all rows.
    """
    values = {
        name: metric(y, ranking[0] if ranking and name in _RANK_METRICS else prediction, weights)
        for name, metric in metrics.items()
    }
    if ranking and "auc" in values:
        # Rows with equal predictors are tied in every single fit, and only pooling orders them, against their
        # outcomes. Complex numbers sort lexicographically, so this subtracts the effect of that order.
        ties = np.log(np.maximum(ranking[1], 1e-300)).round(10)
        values["auc"] -= compute_auc(y, ties + 1j * ranking[0], weights) - compute_auc(y, ties, weights)
    return values


MEAN_METRICS: dict[str, Metric] = {"rmse": compute_rmse, "r2": compute_r2}
CLASS_METRICS: dict[str, Metric] = {
    "log_loss": compute_log_loss,
    "auc": compute_auc,
    "brier": compute_brier_score,
    "calibration_slope": compute_calibration_slope,
    "accuracy": compute_accuracy,
} | MEAN_METRICS
