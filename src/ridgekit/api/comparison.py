"""Several models of one response, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ridgekit.api.fit import Fit
from ridgekit.api.validation import Validation
from ridgekit.backend.arrays import to_indices
from ridgekit.backend.text import format_list
from ridgekit.backend.type_aliases import Folds
from ridgekit.datasets import collect_row_values, get_row_weights
from ridgekit.datasets.checksum import verify_once
from ridgekit.datasets.layout import INTERCEPT
from ridgekit.errors import InputError, call_if_available
from ridgekit.formatting import DisplayTable, Document, Section, format_number
from ridgekit.models.validation.folds import CrossValidation
from ridgekit.models.validation.inflation import compute_inflated_error
from ridgekit.models.validation.learners import Learner
from ridgekit.reporting.coefficient_table import MAX_TABLE_ROWS, list_slope_labels
from ridgekit.reporting.validation_summary import (
    SCORE_LABELS,
    format_to_precision,
    format_with_error,
    iter_validation_notes,
)
from ridgekit.resampling.levels import find_sorted_levels
from ridgekit.results.trials import build_fold_plan

if TYPE_CHECKING:
    import pandas as pd

_DIGITS = 3
_DISPLAYED_SCORES = ("rmse", "r2", "log_loss", "auc", "deviance")
"""The scores that a printed table gives, if the models have them."""


@verify_once()
def compare(models: Mapping[str, Fit], cv: Folds | None = None, level: float = 0.95) -> Comparison:
    """Compare models of one response: their coefficients, and their scores on the same folds.

    Each model is validated as by `Fit.validate`. Since they predict the same rows, the difference between
    two scores is estimated far more precisely than either score.

    Parameters
    ----------
    models : the fits by name. They must have the same rows and weights. Differences are from the first.
    cv : the folds, as in `Fit.validate`. The groups or serial dependence of any model apply to all.
    level : the coverage probability of the intervals for the differences.

    Returns
    -------
    A Comparison. It prints as a table, and has `to_latex`, `to_markdown`, `coefficients`, `scores` and
    `differences`.

    Examples
    --------
    >>> import ridgekit as rk
    >>> cement = rk.example("cement")
    >>> c = rk.compare({"two": rk.fit("y ~ x1 + x2", data=cement), "all": rk.fit("y ~ .", data=cement)})
    >>> c.coefficients.columns.tolist(), c.differences.columns.tolist()
    (['two', 'all'], ['difference', 'standard error', 'lower', 'upper'])
    """
    if (
        not isinstance(models, Mapping)
        or len(models) < 2
        or not all(isinstance(m, Fit) for m in models.values())
    ):
        raise InputError(
            'compare takes two or more fits by name, as in compare({"plain": m1, "smooth": m2}).'
        )
    fits = {str(name): fit for name, fit in models.items()}
    learners = {name: Learner.from_model(fit._model) for name, fit in fits.items()}
    _require_same_data(learners)
    dependence_source = _choose_dependence_source(learners)
    splits = dependence_source.build_splits(cv)
    plans = {
        name: build_fold_plan(
            learner, [CrossValidation(learner, np.arange(1), splits, dependence_source)], level
        )
        for name, learner in learners.items()
    }
    return Comparison(fits, {name: Validation(plan) for name, plan in plans.items()})


def _require_same_data(learners: Mapping[str, Learner]) -> None:
    (first_name, expected), *others = (
        (name, _read_compared_values(name, learner)) for name, learner in learners.items()
    )
    for name, actual in others:
        for role, remedy in (
            ("rows", "Fit both to the same rows, dropping any with a missing value in either."),
            ("responses", "Scores of different responses, such as y and log(y), cannot be compared."),
            ("weights", "Their scores would weigh the rows differently."),
        ):
            a, b = expected[role], actual[role]
            if a.shape != b.shape or np.abs(a - b).max() > 1e-12 * np.abs(a).max():
                sizes = f": {len(a):,} and {len(b):,}" * (len(a) != len(b))
                raise InputError(
                    f"The models {first_name!r} and {name!r} have different {role}{sizes}. {remedy}"
                )


def _read_compared_values(name: str, learner: Learner) -> dict[str, np.ndarray]:
    if len(learner.schema.responses) > 1:
        learner.model.require_one_target(f"Comparing {name!r}")
    rows = learner.problem.sample.require_training_data(f"Comparing {name!r}")
    return {
        "rows": collect_row_values(rows, lambda block: to_indices(block.positions)),
        "responses": collect_row_values(rows, learner.response_reader),
        "weights": collect_row_values(rows, get_row_weights),
    }


def _choose_dependence_source(learners: Mapping[str, Learner]) -> Learner:
    """Return the learner whose groups or dependence determine the folds of all the models."""
    grouped = {
        name: learner for name, learner in learners.items() if learner.problem.sample.groups is not None
    }
    if len({learner.problem.sample.groups.tobytes() for learner in grouped.values()}) > 1:  # type: ignore[union-attr]
        names = format_list(list(map(repr, grouped)))
        raise InputError(
            f"The models {names} have different groups, so they cannot share folds. Use the same groups."
        )
    dependent = (learner for learner in learners.values() if learner.dependence.groups is not None)
    with_sorted_levels = (
        learner for learner in learners.values() if find_sorted_levels(learner.problem.sample) is not None
    )
    return next(chain(grouped.values(), dependent, with_sorted_levels, learners.values()))


def _has_common_offset(a: Validation, b: Validation) -> bool:
    """Return whether both have no offset, or equal offsets under the same link."""
    first, second = (validation._trials[0].scored_rows.offset for validation in (a, b))
    if first is None or second is None:
        return first is second
    return a._learner.family.link is b._learner.family.link and np.allclose(first, second, 1e-12, 0)


class Comparison(Document):
    """Models side by side, as returned by `ridgekit.compare`. It prints, and exports, as one table.

    Attributes
    ----------
    validations : each model's Validation, on the folds that they share.
    """

    validations: dict[str, Validation]
    _fits: dict[str, Fit]

    def __init__(self, fits: dict[str, Fit], validations: dict[str, Validation]) -> None:
        self.validations, self._fits = validations, fits
        first = next(iter(validations.values()))
        # R² is relative to the model with only the offset, so it is comparable only if that is the same.
        shares_offset = all(_has_common_offset(first, validation) for validation in validations.values())
        self._shared_scores = [
            name
            for name in first._scores
            if all(name in validation._scores for validation in validations.values())
            and (shares_offset or name != "r2")
        ]
        super().__init__([Section("", [self._build_table(), self._build_footnote()])], self._build_frame)

    @property
    def coefficients(self) -> pd.DataFrame:
        """A column of estimates for each model, NaN where it lacks the term."""
        import pandas as pd

        def flatten_classes(table: pd.Series | pd.DataFrame) -> pd.Series:
            if table.ndim == 1:
                return table
            return pd.concat([column.add_prefix(f"{label}: ") for label, column in table.items()])

        return pd.concat(
            {name: flatten_classes(fit.coefficients) for name, fit in self._fits.items()}, axis=1
        )

    @property
    def scores(self) -> pd.DataFrame:
        """A column of held-out scores for each model. Models of different families have those they share.

        Models with different offsets have no r2.
        """
        import pandas as pd

        return pd.DataFrame(
            {name: validation.scores[self._shared_scores] for name, validation in self.validations.items()}
        )

    @property
    def standard_errors(self) -> pd.DataFrame:
        """The standard errors of `scores`."""
        import pandas as pd

        return pd.DataFrame(
            {
                name: validation.standard_errors[self._shared_scores]
                for name, validation in self.validations.items()
            }
        )

    @property
    def differences(self) -> pd.DataFrame:
        """Each later model's scores minus the first's, with the paired standard error and interval.

        The standard error is at least √2 times the jackknife's, since the folds share training rows.
        """
        import pandas as pd
        from scipy.special import stdtrit

        def get_replicates(validation: Validation) -> np.ndarray:
            return validation._replicates[0][
                :, [list(validation._scores).index(name) for name in self._shared_scores], 0
            ]

        (first_name, first), *others = self.validations.items()
        scores, tables = self.scores, {}
        for name, validation in others:
            difference, paired = (
                scores[name] - scores[first_name],
                get_replicates(validation) - get_replicates(first),
            )
            error = compute_inflated_error(paired)
            half_width = stdtrit(len(paired) - 1, (1 + validation.level) / 2) * error
            tables[name] = pd.DataFrame(
                {
                    "difference": difference,
                    "standard error": error,
                    "lower": difference - half_width,
                    "upper": difference + half_width,
                }
            )
        return pd.concat(tables, names=["model", "score"])

    def summary(self) -> Document:
        """Return the table, as `Fit.summary` does for one fit.

        Returns
        -------
        The comparison itself, which is a document.
        """
        return self

    def _build_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.concat([self.coefficients, self.scores])

    def _select_displayed_rows(self) -> pd.DataFrame:
        """Return all the coefficients or, of many, the unpenalized and the largest once standardized."""
        table = self.coefficients
        if len(table) <= MAX_TABLE_ROWS:
            return table
        sizes = {INTERCEPT: np.inf}
        for fit in self._fits.values():
            problem = Learner.from_model(fit._model).problem
            factors, indices = (
                problem.penalty.compute_effective_factors(problem.layout.column_count),
                problem.layout.reported_indices,
            )
            magnitudes = np.abs(fit.coef) * problem.sample.products.column_norms[indices]
            for label, size in zip(
                list_slope_labels(fit),
                np.where(factors[indices] == 0, np.inf, magnitudes).ravel(),
                strict=True,
            ):
                sizes[label] = max(size, sizes.get(label, 0.0))
        order = np.argsort([-sizes.get(name, np.inf) for name in table.index], kind="stable")
        return table.iloc[np.sort(order[:MAX_TABLE_ROWS])]

    def _build_table(self) -> DisplayTable:
        fits = self._fits.values()
        scores, errors, differences = self.scores, self.standard_errors, self.differences
        rows = [
            (str(name), list(map(_format_estimate, row)))
            for name, row in self._select_displayed_rows().iterrows()
        ]
        rows.append(("k", [format_number(fit.k, _DIGITS) for fit in fits]))
        if edf_cells := call_if_available(lambda: [f"{fit.edf:,.1f}" for fit in fits]):
            rows.append(("Effective df", edf_cells))
        score_names = [name for name in self._shared_scores if name in _DISPLAYED_SCORES][:2]
        for score in score_names:
            rows.append(
                (SCORE_LABELS[score], list(map(format_with_error, scores.loc[score], errors.loc[score])))
            )
        for score in score_names:
            cells = [""]
            for difference, error, lower, upper in differences.xs(score, level="score").to_numpy():
                limits = f" [{format_to_precision(lower, error)}, {format_to_precision(upper, error)}]"
                cells.append(format_to_precision(difference, error) + limits * bool(np.isfinite(error)))
            rows.append((f"{SCORE_LABELS[score]}, difference", cells))
        columns = {
            name: [cells[j].replace("-", "−") for _, cells in rows] for j, name in enumerate(self._fits)
        }
        return DisplayTable([label for label, _ in rows], columns, left_aligned=())

    def _build_footnote(self) -> str:
        first, coefficient_count = next(iter(self.validations.values())), len(self.coefficients)
        truncation_remark = (
            f" The table has {MAX_TABLE_ROWS} of the {coefficient_count:,}: the unpenalised and the largest."
            * (coefficient_count > MAX_TABLE_ROWS)
        )
        notes = dict.fromkeys(
            note for validation in self.validations.values() for note in iter_validation_notes(validation)
        )
        return " ".join(
            [
                f"Ridge estimates for {first.responses[0]}, in original units.{truncation_remark} The "
                "scores are of "
                f"{first.n:,} rows held out in {first.how}, with standard errors in parentheses. Brackets "
                f"hold approximate {100 * first.level:g}% intervals for the paired differences from the "
                "first model.",
                *notes,
            ]
        )


def _format_estimate(value: float) -> str:
    """Format `value` to three significant digits, with trailing zeros."""
    if np.isnan(value):
        return ""
    return f"{value:#.{_DIGITS}g}" if 0 < abs(value) < 99.95 else format_number(value, _DIGITS)
