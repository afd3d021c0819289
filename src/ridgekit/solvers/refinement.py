"""Iterative refinement, which recovers the precision that an ill-conditioned solve loses.

When the residual is large, the error of any least-squares solver grows with the square of the condition
number. A correction by the gradient X'(y − Xβ) removes it, if the gradient is computed in extended precision.
Ordinary BLAS achieves that when each operand is split into a high part, whose products and sums are exact,
and a low part (Ozaki, Ogita, Oishi and Rump 2012).
"""

import numpy as np

from ridgekit.backend.arrays import Floats, subtract_origin
from ridgekit.backend.threads import add_itemwise
from ridgekit.datasets import Block
from ridgekit.solvers.spectrum import Spectrum


def _extract_high_part(values: Floats, bound: Floats | float) -> Floats:
    """Round `values` to a multiple of 2⁻²⁵ times the power of two above `bound`."""
    splitter = np.ldexp(1.5, np.frexp(bound)[1] + 27)
    rounded = values + splitter
    rounded -= splitter
    return rounded


def _add_with_error(a: Floats, b: Floats | float) -> tuple[Floats, Floats]:
    """Return a + b and its rounding error, by Knuth's TwoSum."""
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


def _compute_gradient(
    block: Block, origin: Floats, norm_bounds: Floats, constant: float, slopes: Floats, residual_bound: float
) -> tuple[float, Floats]:
    """Return Σwr and (X − origin)'Wr in extended precision, for r = y − constant − (X − origin)·slopes.

    `norm_bounds` bounds the column norms, and `residual_bound` the norm of wr. By the Cauchy–Schwarz
    inequality, no partial sum of products of high parts then needs more than 53 bits.
    """
    scales = np.ldexp(1.0, np.frexp(norm_bounds)[1])
    slopes_high = _extract_high_part(slopes * scales, float(np.abs(slopes) @ scales)) / scales
    split_slopes = np.column_stack([slopes_high, slopes - slopes_high])

    def process_chunk(chunk: Block) -> list[Floats]:
        x = subtract_origin(chunk.x, origin)
        x_high = _extract_high_part(x, norm_bounds)
        x_low = x - x_high
        fitted_high, fitted_low = (x_high @ split_slopes).T
        r, fitted_error = _add_with_error(np.asarray(chunk.y[:, 0], dtype=np.float64), -fitted_high)
        r, constant_error = _add_with_error(r, -constant)
        r, r_low = _add_with_error(r, fitted_error + constant_error - fitted_low - x_low @ slopes)
        if chunk.weights is not None:
            r, r_low = r * chunk.weights, r_low * chunk.weights
        r_high = _extract_high_part(r, residual_bound)
        split_residual = np.stack([r_high, (r - r_high) + r_low])
        return [split_residual.sum(axis=1), split_residual @ x_high, r @ x_low]

    residual_sums, high_products, low_products = block.map_reduce(process_chunk, add_itemwise, 2 * block.p)
    return float(residual_sums.sum()), high_products[0] + (high_products[1] + low_products)


def refine_solution(block: Block, spectrum: Spectrum, k: float, slopes: Floats) -> tuple[float, Floats]:
    """Return the intercept and slopes of a single target after up to three refinement steps from `slopes`."""
    coordinates = spectrum.coordinates
    x_mean, norms, total_weight = coordinates.x_mean, coordinates.column_norms, coordinates.total_weight
    mean_weight, standard_deviations = total_weight / block.n, norms / np.sqrt(total_weight)
    # The shift must be exact, which holds if it is within a factor of two of every value (Sterbenz's lemma).
    origin = np.where(np.abs(x_mean.origin) > 4 * norms / np.sqrt(mean_weight), x_mean.origin, 0.0)
    offset = (x_mean.origin - origin) + x_mean.offset
    norm_bounds = np.hypot(standard_deviations, offset) * np.sqrt(block.n)
    residual_bound = float(np.sqrt(spectrum.compute_rss(np.array([k]))[0] * mean_weight))
    constant = float(coordinates.y_mean.value[0] - offset @ slopes)
    for _ in range(3):
        residual_sum, gradient = _compute_gradient(
            block, origin, norm_bounds, constant, slopes, residual_bound
        )
        gradient -= offset * residual_sum
        gradient -= k * coordinates.compute_penalty_gradient(slopes[:, None])[:, 0]
        step = spectrum.solve_normal_equations(gradient, k)
        constant_step = float(residual_sum / total_weight - offset @ step) if coordinates.intercept else 0.0
        intercept = (constant - origin @ slopes) + (constant_step - origin @ step)
        constant, slopes = constant + constant_step, slopes + step
        if np.abs(step * standard_deviations).max() <= 1e-8 * np.abs(slopes * standard_deviations).max():
            break
    return float(intercept), slopes
