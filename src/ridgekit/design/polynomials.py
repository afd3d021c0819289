"""Orthogonal polynomials of a column, learned from a summary that merges exactly.

The monic polynomials obey p[j+1](x) = (x − a[j]) p[j](x) − b[j] p[j−1](x). Those up to degree d depend on
the data only through its moments up to 2d, which a Gauss rule of d + 1 nodes reproduces. So the rule replaces
the rows, and two rules are merged by taking the rule of their pooled nodes (Golub and Welsch, 1969).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgekit.io.columns import Array


@dataclass(frozen=True, eq=False)
class GaussRule:
    nodes: Array
    weights: Array

    def compute_recurrence(self, degree: int) -> tuple[list[float], list[float]]:
        """Return Stieltjes's a[j] and √b[j] up to `degree`, limited by the node count. b[0] is n."""
        origin = self.nodes[0]
        x = self.nodes - origin
        centers: list[float] = []
        norms: list[float] = []
        previous, current = np.zeros_like(x), np.sqrt(self.weights)
        while len(centers) <= degree:
            norm = float(np.linalg.norm(current))
            if centers and norm <= 1e-10 * np.abs(x).max():
                break
            current = current / norm
            center = float(current @ (x * current))
            centers.append(center + float(origin))
            norms.append(norm)
            previous, current = current, (x - center) * current - norm * previous
        return centers, norms

    def reduce_to_degree(self, degree: int) -> GaussRule:
        """Return a rule of at most `degree` + 1 nodes with the same moments up to 2·`degree`."""
        if len(self.nodes) <= degree + 1:
            return self
        centers, norms = self.compute_recurrence(degree)
        nodes, vectors = np.linalg.eigh(np.diag(np.subtract(centers, centers[0])) + np.diag(norms[1:], -1))
        return GaussRule(nodes + centers[0], (norms[0] * vectors[0]) ** 2)

    def merge_with(self, other: GaussRule) -> GaussRule:
        return GaussRule(np.r_[self.nodes, other.nodes], np.r_[self.weights, other.weights])


def evaluate_orthonormal_polynomials(
    x: Array, centers: Sequence[float], norms: Sequence[float]
) -> list[Array]:
    """Return the polynomials of degree 1 and up at `x`, orthonormal on the training rows as in R's poly."""
    values = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for j in range(len(norms) - 1):
        values.append(((x - centers[j]) * values[-1] - norms[j] * values[-2]) / norms[j + 1])
    return values[2:]
