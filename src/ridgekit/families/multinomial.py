"""The multinomial family: a log link, normalized over the classes. `y` holds the classes' codes."""

from __future__ import annotations

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.families.base import Family, WorkingTerms
from ridgekit.families.links import LOG
from ridgekit.families.metrics import CLASS_METRICS


def _compute_exponentials(eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Return exp(η − max η), its sum and max η. Classes are rows, since NumPy is slow along short rows."""
    terms = eta.T.copy()
    terms -= (maximum := terms.max(axis=0))
    return terms, np.exp(terms, out=terms).sum(axis=0), maximum


class Multinomial(Family):
    name = "multinomial"
    title = "Multinomial"
    link = LOG
    metrics = CLASS_METRICS
    ratio_name = "odds ratio"
    response_range = "classes"
    is_discrete = is_probability = per_class = True

    def compute_mean(self, eta: Floats) -> Floats:
        from scipy.special import softmax

        return softmax(eta, axis=-1)

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        _, total, maximum = _compute_exponentials(eta)
        return 2 * (np.log(total) + (maximum - eta[np.arange(len(y)), y.astype(np.intp)]))

    def compute_residuals(self, y: Floats, eta: Floats) -> Floats:
        """Return the class indicators minus the probabilities, without cancellation near 1."""
        (terms, total, _), is_observed = _compute_exponentials(eta), np.arange(eta.shape[1])[:, None] == y
        terms *= ~is_observed / -total
        return (terms - is_observed * terms.sum(axis=0)).T

    def compute_working_terms(self, y: Floats, eta: Floats) -> WorkingTerms:
        """Contrast each class with the later ones, conditional on no earlier one (Tanabe and Sagae 1992)."""
        p, codes = np.maximum(self.compute_mean(eta), 1e-300), np.arange(eta.shape[1])
        tail_sums, components = np.cumsum(p[:, ::-1], axis=1)[:, ::-1], codes[:-1]
        hazard, survival = p[:, :-1] / tail_sums[:, :-1], tail_sums[:, 1:] / tail_sums[:, :-1]
        is_later = codes > components[:, None]
        directions = (codes == components[:, None]) - is_later * p[:, None, :] / tail_sums[:, 1:, None]
        scores = (y[:, None] == components) * survival - (y[:, None] > components) * hazard
        return WorkingTerms(p[:, :-1] * survival, scores, directions)
