"""The statistics section of one target: what its summary and default intervals need from the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.errors import RidgeError, call_if_available
from ridgekit.inference.coefficients import compute_coefficient_variances, compute_target_intervals
from ridgekit.inference.conformal import ErrorScale
from ridgekit.inference.methods import METHODS
from ridgekit.inference.omnibus import OverallTest
from ridgekit.inference.sandwich import Sandwich
from ridgekit.inference.target import TargetInference
from ridgekit.inference.training_statistics import TrainingStatistics
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.selection.interface import Selection
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.cross_products import compute_factor_basis
from ridgekit.storage.disclosure import Detail

T = TypeVar("T")

MAX_TARGETS_WITH_STATISTICS = 32
"""Each target's statistics take separate passes over the rows. With more targets, they must be affordable."""

_MAX_OPERATIONS, _OPERATIONS_PER_PASS = 2**33, 2**24
"""The budget of one pass for each target, a few seconds, and the equivalent of a pass's fixed overhead."""

NO_STATISTICS = Contents({"test": None, "method": None}, {})


def is_affordable(sample: Sample, target_count: int) -> bool:
    """Return whether the statistics of each of `target_count` targets are to be saved."""
    n, p = sample.products.n, sample.layout.column_count
    operations = target_count * (n * p * min(n, p) + _OPERATIONS_PER_PASS)
    return target_count <= MAX_TARGETS_WITH_STATISTICS or operations <= _MAX_OPERATIONS


@dataclass
class Omissions:
    """A record of why statistics could not be computed for saving. It becomes a note of the saved model."""

    first_reason: str | None = None

    def compute_or_omit(self, compute: Callable[[], T]) -> T | None:
        """Return `compute()`, or None if it raises a RidgeError, as for modified training rows.

        A NotAvailableError is not recorded: the fit never had that statistic.
        """
        try:
            return call_if_available(compute)
        except RidgeError as error:
            self.first_reason = self.first_reason or str(error)
            return None

    def add_note(self, selection: Selection) -> Selection:
        """Return `selection`, with a note of `first_reason` if a statistic was omitted."""
        note = f"Some statistics could not be saved. {self.first_reason}"
        return selection._replace(notes=(*selection.notes, note)) if self.first_reason else selection


def pack_overall_test(inference: TargetInference, omissions: Omissions) -> Contents:
    """Return the only statistic of one target that describes no single column."""
    if (test := omissions.compute_or_omit(lambda: inference.overall_test)) is None:
        return NO_STATISTICS
    return NO_STATISTICS | Contents.from_values({"test": test.name}, {"overall_test": list_test_values(test)})


def list_test_values(test: OverallTest) -> list[float]:
    """Return the statistic, the p-value and, if there is one, the classical p-value."""
    return [value for value in (test.statistic, test.p_value, test.classical_p_value) if value is not None]


def unpack_overall_test(contents: Contents, name_key: str, values_key: str) -> OverallTest | None:
    """Return the test whose name is a header field, and whose `list_test_values` are an array."""
    if (name := contents.get_field(name_key, str, type(None))) is None:
        return None
    values = contents.get_array(values_key, None, finite=False).tolist()
    require_consistent(len(values) in (2, 3), values_key)
    return OverallTest(name, *values)


def compute_shared_coefficients(inference: TargetInference) -> Floats | None:
    """Return `robust_coefficients` for all the targets, in one pass, if their default interval needs it."""
    parent = inference.statistics.parent
    if inference.sample.group_count or inference.robust_coefficients is None or parent is None:
        return None
    return (
        parent.unpenalized.robust_coefficients
        if inference.total_target_count > 1
        else inference.robust_coefficients
    )


def pack_statistics(
    inference: TargetInference,
    products: CrossProducts | None,
    detail: Detail,
    has_error_scale: bool,
    omissions: Omissions,
) -> Contents:
    """Return the statistics of one target, except its overall test.

    `products` are the saved cross-products. If None, the coefficients' variances and default intervals are
    saved instead of the sandwiches.
    """
    sample, spectrum, compute = inference.sample, inference.spectrum, omissions.compute_or_omit
    by_groups, by_rows = sample.group_count > 0, sample.is_serial or not sample.group_count
    header: dict[str, Any] = {}
    arrays: dict[str, Any] = {}

    def pack_sandwich(key: str, sandwich: Sandwich | None) -> None:
        if sandwich and products:
            basis = compute_factor_basis(products, spectrum)
            arrays[f"{key}/meat"] = basis @ sandwich.meat @ basis.T
            arrays[f"{key}/exact"] = (
                basis @ sandwich.exact_projector @ basis.T if sandwich.exact_projector.any() else None
            )

    if by_rows and has_error_scale and (scale := compute(lambda: inference.error_scale)):
        arrays |= {
            "error_scale/knots": scale.knots,
            "error_scale/slopes": scale.slopes,
            "error_scale/scores": scale.scores,
        }
    if by_groups:
        arrays["group_variance"] = compute(lambda: inference.group_variance)
        arrays["coefficient_spread"] = compute(lambda: inference.jackknife_variances)
    if products and spectrum.residual_df and by_groups:
        arrays["coefficient_df"] = compute(lambda: inference.coefficient_df)
        arrays["mean_df"] = compute(lambda: inference.mean_df)
        pack_sandwich("cluster_sandwich", compute(lambda: inference.dependence_sandwich))
    if products and spectrum.residual_df and by_rows:
        arrays["robust_coefficients"] = compute(lambda: inference.robust_coefficients)
        arrays["leverage_figures"] = compute(lambda: inference.leverage_statistics)
        # Each target's sandwich is another set of cross-products, and enough sets determine the rows.
        if detail == Detail.UNRESTRICTED or products.n > (inference.total_target_count + 1) * spectrum.rank:
            pack_sandwich("robust_sandwich", compute(lambda: inference.robust_sandwich))
    if not products and (variances := compute(lambda: compute_coefficient_variances(inference))) is not None:
        table = compute(lambda: compute_target_intervals(inference, 0.95, None))
        header["method"] = table and table.method.name
        estimates = (
            np.empty((len(variances), 0)) if table is None or table.estimates is None else table.estimates[0]
        )
        arrays |= {"coefficient_variances": variances, "coefficient_estimates": estimates}
    return Contents.from_values(header, arrays)


def unpack_statistics(contents: Contents, problem: Problem, record: TrainingStatistics) -> None:
    """Store the statistics of one target of `problem` in `record`."""
    coefficient_count = len(problem.layout.reported_indices) + 1
    dimension = problem.sample.products.gram_factor.row_count + 1
    get_array, unpenalized = partial(contents.get_optional_array, finite=False), record.unpenalized

    def unpack_sandwich(key: str) -> partial[Sandwich] | None:
        if (meat := get_array(f"{key}/meat", dimension, dimension)) is None:
            return None
        exact = get_array(f"{key}/exact", dimension, dimension)
        return partial(_rotate_sandwich, problem, meat, np.zeros_like(meat) if exact is None else exact)

    record.group_variance = get_array("group_variance", 2)
    record.jackknife_variances = get_array("coefficient_spread", coefficient_count)
    record.coefficient_variances = get_array("coefficient_variances", coefficient_count, 2)
    unpenalized.coefficient_df = get_array("coefficient_df", coefficient_count)
    unpenalized.mean_df = get_array("mean_df", 1)
    unpenalized.robust_coefficients = get_array("robust_coefficients", coefficient_count, 2)
    unpenalized.leverage_statistics = get_array("leverage_figures", 2)
    unpenalized.dependence_sandwich = unpack_sandwich("cluster_sandwich")
    unpenalized.robust_sandwich = unpack_sandwich("robust_sandwich")
    unpenalized.robust_overall_test = unpack_overall_test(contents, "test", "overall_test")
    if (scores := contents.get_optional_array("error_scale/scores", None, minimum=0)) is not None:
        knots = contents.get_array("error_scale/knots", 2, None)
        require_consistent(len(scores) and knots.size, "error_scale")
        record.error_scale = ErrorScale(knots, contents.get_array("error_scale/slopes", 2), scores)
    if record.coefficient_variances is not None:
        method = record.default_method = contents.get_field("method", str, type(None))
        record.default_estimates = contents.get_array(
            "coefficient_estimates", coefficient_count, None, finite=False
        )[None]
        require_consistent(
            method is None or (method in METHODS and record.default_estimates.shape[2] in (3, 5, 7)), "method"
        )


def _rotate_sandwich(problem: Problem, meat: Floats, exact: Floats) -> Sandwich:
    """Return the sandwich in the basis of the spectrum. The call is deferred, since it decomposes X'X."""
    basis = compute_factor_basis(problem.products, problem.spectrum)
    return Sandwich(basis.T @ meat @ basis, basis.T @ exact @ basis)
