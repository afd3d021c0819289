"""The training statistics of the default summary, computed in one pass over the rows instead of three."""

from ridgekit.errors import call_if_available
from ridgekit.inference import omnibus, sandwich
from ridgekit.models.fitted import FittedModel
from ridgekit.models.least_squares import LeastSquaresModel, compute_left_out_error
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.leave_one_out import make_press_pass
from ridgekit.solvers.projection import run_passes


def cache_summary_statistics(model: FittedModel) -> None:
    """Cache the summary statistics of a single target. Each equals the value computed on its own."""
    call_if_available(lambda: _run_summary_pass(model))


def _run_summary_pass(model: FittedModel) -> None:
    problem, sample, solution = model.problem, model.sample, model.solution
    if not isinstance(model, LeastSquaresModel) or len(solution.k) > 1:
        return
    record = model.statistics.get_target(0).unpenalized
    if sample.groups is not None or record.sign_flip_p_value is not None or problem.has_few_residuals:
        return
    spectrum, coefficients = problem.spectrum, Combinations.from_layout(problem.layout)
    if not spectrum.rank or not spectrum.total_sum_squares[0] or len(coefficients.split_rows(spectrum)) > 1:
        return
    press, record.sign_flip_p_value, record.robust_coefficients = run_passes(
        problem,
        "The summary",
        make_press_pass(problem, solution.k),
        omnibus.make_sign_flip_pass(problem),
        sandwich.make_variance_pass(
            problem, coefficients.to_contrasts(spectrum).compute_sensitivity(spectrum, 0.0)
        ),
    )
    model.statistics.left_out_error = compute_left_out_error(solution, press)
