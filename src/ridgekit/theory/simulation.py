"""Monte Carlo estimates of the risk of ridge on a given design, when a rule selects k from the data."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.backend.progress import create_progress_bar
from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import format_list
from ridgekit.backend.threads import add_itemwise
from ridgekit.backend.type_aliases import (
    Coding,
    Columns,
    Folds,
    Missing,
    PerColumn,
    PerRow,
    Predictors,
    ReadOptions,
    Response,
    RuleName,
    TableLike,
)
from ridgekit.design.preparation import prepare_regression
from ridgekit.design.schema import Regression
from ridgekit.errors import InputError, Message, NotAvailableError, Option
from ridgekit.options import FitOptions, check_keywords
from ridgekit.resampling.splits import make_splits
from ridgekit.selection.driver import apply_rule, find_rule
from ridgekit.selection.interface import ROWS, ROWS_TO_HOLD_OUT, VIF_LIMIT, Rule, Tuning
from ridgekit.solvers.problem import Problem
from ridgekit.theory.checks import validate_scalar
from ridgekit.theory.estimator import Loss, Theory
from ridgekit.theory.path_statistics import is_identified
from ridgekit.theory.protocols import FitLike
from ridgekit.theory.replicates import Replicates, ReplicateSampler
from ridgekit.theory.simulation_result import LEAST_SQUARES, Simulation
from ridgekit.theory.true_model import TrueModel, to_reported_slopes

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_RULES = ("auto", "gcv", "hkb", "lw")
DEFAULT_REPLICATE_COUNT = 2000
FIXED_K = "fixed k"


@check_keywords()
def simulate(
    X: Predictors | FitLike,
    y: Response | None = None,
    *,
    data: TableLike | None = None,
    k: float | None = None,
    rules: RuleName | Iterable[RuleName] | None = None,
    beta: PerColumn | None = None,
    sigma2: float | None = None,
    replicates: int = DEFAULT_REPLICATE_COUNT,
    seed: int = 0,
    cv: Folds | None = None,
    vif_limit: float = VIF_LIMIT,
    weights: PerRow | None = None,
    counts: bool = False,
    groups: PerRow | None = None,
    intercept: bool = True,
    scale: bool = True,
    unpenalized: Columns | None = None,
    penalty_factors: PerColumn | None = None,
    towards: PerColumn | None = None,
    missing: Missing | None = None,
    coding: Coding | None = None,
    categorical: Columns | None = None,
    exclude: Columns | None = None,
    read: ReadOptions | None = None,
) -> Simulation:
    """Compare least squares, a fixed k and rules for k, on responses simulated as Xβ + normal noise.

    Each rule selects k again for every response, so its error includes the variability of the selection.

    Parameters
    ----------
    X : an array, a table, a file path, a formula for the table `data`, or a fit.
    y : the response, or its column name. It is optional if both `beta` and `sigma2` are given.
    data : the table of a formula.
    k : the fixed k to compare. The default is the fit's k if `X` is a fit, and otherwise none.
    rules : the rules to compare. By default, those of "auto", "gcv", "hkb" and "lw" that apply.
    beta, sigma2 : the true slopes and noise variance. By default, their least-squares estimates.
    replicates, seed : the number of responses to simulate, and the random seed.
    cv, vif_limit : the folds of the rules "cv" and "cv-1se", and the limit of the rule "vif".
    weights, counts : each row's weight or a column name, and whether the weights are frequency counts.
    groups : a label for each row, or a column name.
    intercept : whether the model has an intercept. Without one, no column is centered.
    missing, coding, categorical, exclude, read : how a table is encoded as a design, as in `ridgekit.fit`.
    scale, unpenalized, penalty_factors, towards : the form of the penalty, as in `ridgekit.fit`.

    Returns
    -------
    A `Simulation`, which prints as tables of each method's bias, variance and mean squared error.

    Examples
    --------
    >>> import ridgekit as rk
    >>> s = rk.simulate(rk.example("cement"), "y", k=0.01, rules="hkb", replicates=200)
    >>> list(s.coefficients.index)
    ['least squares', 'fixed k', 'hkb']
    """
    options: dict[str, Any] = dict(  # noqa: C408
        y=y, data=data,
        weights=weights, counts=counts, groups=groups, intercept=intercept, scale=scale,
        unpenalized=unpenalized, penalty_factors=penalty_factors, towards=towards, missing=missing,
        coding=coding, categorical=categorical, exclude=exclude, read=read,
    )  # fmt: skip
    if isinstance(X, FitLike):
        parameters = inspect.signature(simulate).parameters
        if redundant := [name for name, value in options.items() if value is not parameters[name].default]:
            raise InputError(
                f"X is a fit, which already defines the data and the penalty. Omit {format_list(redundant)}."
            )
        model = X._require_least_squares("simulate")
        regression, k = Regression(model.schema, model.problem), X.k if k is None else k
    else:
        fit_options = FitOptions(**{name: options[name] for name in options.keys() - {"y", "data"}})
        regression = prepare_regression(
            X, y, data, fit_options, needs_response=beta is None or sigma2 is None
        )
    return run_simulation(
        regression, k, rules=rules, beta=beta, sigma2=sigma2, replicates=replicates, seed=seed,
        cv=cv, vif_limit=vif_limit,
    )  # fmt: skip


def run_simulation(
    data: Regression,
    k: float | None,
    *,
    rules: RuleName | Iterable[RuleName] | None = None,
    beta: PerColumn | None = None,
    sigma2: float | None = None,
    replicates: int = DEFAULT_REPLICATE_COUNT,
    seed: int = 0,
    cv: Folds | None = None,
    vif_limit: float = VIF_LIMIT,
) -> Simulation:
    """Run `simulate` on the prepared regression `data`."""
    import pandas as pd

    for name, value, minimum in (("replicates", replicates, 2), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < minimum:
            raise InputError(Option(name), f" must be an integer of at least {minimum}; got {value!r}.")
    if isinstance(k, str):
        raise InputError(f"k must be a number; got {k!r}. To simulate a rule, pass rules=[{k!r}].")
    theory = Theory(data, 0.0 if k is None else k, beta, sigma2)
    sampler = ReplicateSampler(theory.true_model, int(replicates), int(seed))
    tuning = Tuning(vif_limit=validate_scalar(vif_limit, "vif_limit"))
    rules_by_name = _resolve_rules(rules, next(sampler.iter_batches()), tuning)
    require_memory(
        96.0 * replicates * (len(rules_by_name) + 2),
        f"Simulating {replicates:,} replicates",
        Message("Use fewer ", Option("replicates"), "."),
    )
    if cv is not None and not any(name.startswith("cv") for name in rules_by_name):
        raise InputError(
            Option("cv"),
            ' gives the folds of the rules "cv" and "cv-1se", so list one of them in ',
            Option("rules"),
            ".",
        )
    cv_tuning = replace(tuning, cv=None if cv is None else make_splits(data.problem, cv))

    ks = {LEAST_SQUARES: np.zeros(replicates)} | (
        {} if k is None else {FIXED_K: np.full(replicates, theory.k)}
    )
    ks |= {name: np.empty(replicates) for name in rules_by_name}
    with create_progress_bar("Simulating", replicates) as advance:
        for batch in sampler.iter_batches():
            for name, rule in rules_by_name.items():
                ks[name][batch.indices] = apply_rule(
                    rule, batch, cv_tuning if name.startswith("cv") else tuning
                ).k
            advance(batch.indices[-1] + 1)

    results = zip(*(_evaluate_method(theory, sampler, method_ks) for method_ks in ks.values()), strict=True)
    coefficients, predictions, by_coefficient = (dict(zip(ks, result, strict=True)) for result in results)
    return Simulation(
        theory,
        int(seed),
        pd.DataFrame(ks).rename_axis(index="replicate"),
        _build_loss_table(coefficients, ks),
        _build_loss_table(predictions, ks),
        pd.concat(by_coefficient, names=["method", "coefficient"]),
        tuple(_iter_notes(data, sampler, beta is None, "auto" in rules_by_name)),
    )


def _resolve_rules(names: str | Iterable[str] | None, problem: Problem, tuning: Tuning) -> dict[str, Rule]:
    """Return the rules in `names` by name or, if it is None, the default rules that apply to `problem`."""
    if names is None:
        return {
            rule.name: rule
            for rule in map(find_rule, DEFAULT_RULES)
            if not rule.describe_unmet_requirement(problem, tuning)
        }
    is_single = isinstance(names, str) or not isinstance(names, Iterable)
    rules = [find_rule(str(name)) for name in ([names] if is_single else names)]
    for rule in rules:
        if any(
            requirement in rule.requirements and not requirement.is_met(problem, tuning)
            for requirement in (ROWS, ROWS_TO_HOLD_OUT)
        ):
            raise NotAvailableError(
                f"Simulating the rule {rule.name!r} requires one row per observation in memory, which "
                'streams, saved models and counts do not provide. Use "gcv" or "reml", which need no rows.'
            )
    return {rule.name: rule for rule in rules}


def _compute_errors(true_model: TrueModel, batch: Replicates, ks: Floats) -> list[Floats]:
    """Return three arrays of estimates minus true values, each with one column per replicate of `batch`.

    The first two are in orthonormal coordinates, in which the squared norm is the loss of the coefficients
    and of the predictions. The third has one row per reported coefficient.
    """
    spectrum, k = batch.spectrum, ks[batch.indices]
    rotated = spectrum.compute_rotated_coefficients(k) - true_model.alpha
    fitted = np.vstack([batch.noise[: spectrum.q], spectrum.d[:, None] * rotated])
    return [
        np.vstack([rotated, np.full(len(k), np.sqrt(true_model.null_space_bias2))]),
        fitted / np.sqrt(spectrum.coordinates.total_weight),
        to_reported_slopes(batch.layout, spectrum.compute_slopes(k)) - true_model.beta[:, None],
    ]


def _evaluate_method(theory: Theory, sampler: ReplicateSampler, ks: Floats) -> tuple[Any, Any, pd.DataFrame]:
    """Return the coefficient loss, the prediction loss and the per-coefficient table of the method's `ks`.

    The replicates are drawn twice, so that their errors can be centered without being stored.
    """
    import pandas as pd

    count = sampler.replicate_count
    means: list[Any] = [0.0, 0.0, 0.0]
    for batch in sampler.iter_batches():
        errors = _compute_errors(theory.true_model, batch, ks)
        means = add_itemwise(means, [error.sum(axis=1, keepdims=True) / count for error in errors])
    loss_terms, moments = np.empty((2, 2, count)), np.zeros((3, len(theory.names)))
    for batch in sampler.iter_batches():
        *rotated_errors, deviations = map(np.subtract, _compute_errors(theory.true_model, batch, ks), means)
        for terms, centered, mean in zip(loss_terms, rotated_errors, means, strict=False):
            terms[:, batch.indices] = sum_squares(centered), 2 * (mean * centered).sum(axis=0)
        squares = deviations * deviations
        moments += (
            np.array([squares.sum(axis=1), (squares * deviations).sum(axis=1), sum_squares(squares.T)])
            / count
        )

    # The formulas are evaluated as if the rule always chose its median k.
    median_k = float(np.quantile(ks, 0.5, method="lower"))
    coefficients, predictions = (
        _summarize_loss(terms[0], terms[1], float(np.sum(mean**2)), theory, median_k, loss)
        for terms, mean, loss in zip(loss_terms, means, get_args(Loss), strict=False)
    )
    bias, (m2, m3, m4), exact = means[2][:, 0], moments, theory.coefficients(median_k)
    variance_of_squares = np.maximum(m4 - m2**2, 0.0)
    columns = {
        "bias": bias,
        "bias_se": np.sqrt(m2 / (count - 1)),
        "variance": m2 * count / (count - 1),
        "variance_se": np.sqrt(variance_of_squares / (count - 1)),
        "mse": m2 + bias**2,
        "mse_se": np.sqrt(np.maximum(variance_of_squares + 4 * bias * (m3 + bias * m2), 0.0) / (count - 1)),
    }
    formulas = {f"formula_{name}": exact[name].to_numpy() for name in ("bias", "variance", "mse")}
    return coefficients, predictions, pd.DataFrame(columns | formulas, exact.index)


def _summarize_loss(
    squared_deviations: Floats, cross_terms: Floats, squared_mean: float, theory: Theory, k: float, loss: Loss
) -> tuple[dict[str, float], Floats]:
    """Return a row of statistics and the loss of each replicate, ‖e‖² = ‖e − ē‖² + 2ē'(e − ē) + ‖ē‖².

    The first three parameters are those three terms. `squared_deviations` estimates the variance, and
    `cross_terms` determines the Monte Carlo error of the squared bias.
    """
    count, losses = len(squared_deviations), squared_deviations + cross_terms + squared_mean
    variance = squared_deviations.sum() / (count - 1)
    estimates = {
        "squared_bias": (losses.mean() - variance, cross_terms, theory.squared_bias),
        "variance": (variance, squared_deviations, theory.total_variance),
        "mse": (losses.mean(), losses, theory.mse),
    }
    row = {"median_k": k}
    for name, (value, terms, _) in estimates.items():
        row |= {name: value, f"{name}_se": terms.std(ddof=1) / np.sqrt(count)}
    return row | {
        f"formula_{name}": formula(k, of=loss) for name, (_, _, formula) in estimates.items()
    }, losses


def _build_loss_table(
    results: dict[str, tuple[dict[str, float], Floats]], ks: dict[str, Floats]
) -> pd.DataFrame:
    """Return one row per method from its `_summarize_loss` result, with its comparison to least squares."""
    import pandas as pd

    table = pd.DataFrame([row for row, _ in results.values()], pd.Index(list(results), name="method"))
    table["mse_ratio"] = table["mse"] / table.loc[LEAST_SQUARES, "mse"]
    # At k = 0 a method equals least squares, so a difference due to rounding is not counted.
    ols_losses = results[LEAST_SQUARES][1]
    table["wins"] = [np.mean((losses < ols_losses) & (ks[name] > 0)) for name, (_, losses) in results.items()]
    return table


def _iter_notes(
    data: Regression, sampler: ReplicateSampler, is_beta_estimated: bool, has_auto_rule: bool
) -> Iterator[str]:
    yield from data.schema.notes
    if is_beta_estimated:
        yield Message(
            "The least-squares coefficients stand in for β. They tend to be too long, which overstates "
            "ridge's bias. State ",
            Option("beta"),
            " to try another truth.",
        )
    if not is_identified(sampler.true_model.spectrum, data.problem.layout):
        yield "The data does not determine every coefficient, so least squares is its shortest solution."
    if data.problem.sample.groups is not None:
        yield "The simulated noise is independent, also within groups."
    if has_auto_rule and sampler.block is None:
        yield 'The rows are not simulated one by one, so GCV stood in for leave-one-out in "auto".'
