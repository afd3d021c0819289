"""A fit's coefficients, goodness-of-fit statistics and predictions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.backend.arrays import Floats, Matrix, concatenate_arrays
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.type_aliases import Folds, PerRow, PerTarget, Predictors, ReadOptions, RuleName
from ridgekit.datasets.layout import INTERCEPT
from ridgekit.design.inputs import is_dask
from ridgekit.errors import NotAvailableError
from ridgekit.models.fitted import FittedModel
from ridgekit.models.fitting import refit_model
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.models.prediction import PointPredictor
from ridgekit.results.choices import check_choice
from ridgekit.selection.driver import make_tuning
from ridgekit.theory.path_statistics import compute_r_squared

if TYPE_CHECKING:
    import pandas as pd


class Estimates:
    """With several targets, each scalar result becomes an array whose first axis is the target.

    Everything but k and the coefficients is computed on first access.
    """

    def __init__(self, model: FittedModel) -> None:
        self._model = model

    def _drop_target_axis(self, values: Floats) -> PerTarget:
        return float(values[0]) if self._model.schema.vector else values

    def _drop_output_axis(self, values: Floats) -> Floats:
        return values[:, 0] if self._model.is_vector else values

    def _require_least_squares(self, name: str, alternative: str = "") -> LeastSquaresModel:
        """Return the model, or raise that the member `name` is not defined for its family."""
        if not isinstance(self._model, LeastSquaresModel):
            advice = f" See {alternative}." if alternative else ""
            raise NotAvailableError(
                f"`{name}` is defined for least squares, and this fit is {self.family}.{advice}"
            )
        return self._model

    def at(
        self,
        k: RuleName | ArrayLike,
        *,
        ks: ArrayLike | None = None,
        cv: Folds | EllipsisType | None = ...,
        shared_k: bool | None = None,
        vif_limit: float | None = None,
    ) -> Self:
        """Refit the same data at another k.

        A number keeps the current penalty factors, and a rule tunes them again, as `ridgekit.fit` does.
        Least squares makes no new pass over the rows unless the rule requires one. A generalized linear model
        makes several.

        Parameters
        ----------
        k : a number, one number per target, or the name of a rule. The rules of a generalized linear model
            are "auto", "loo", "cv", "cv-1se", "reml", "aic" and "bic".
        ks : the candidates to which the rule's search is restricted.
        cv, shared_k, vif_limit : as in `ridgekit.fit`. Each defaults to this fit's value.

        Returns
        -------
        A Fit of the same family.

        Examples
        --------
        >>> import ridgekit as rk
        >>> m = rk.fit("Employed ~ .", data=rk.example("longley"))
        >>> round(m.at(0).r2, 4)
        0.9955
        """
        current = self._model.tuning
        shared_k = current.shared_k if shared_k is None else shared_k
        vif_limit = current.vif_limit if vif_limit is None else vif_limit
        tuning = make_tuning(k, ks, None if cv is ... else cv, shared_k, vif_limit, current.serial)
        return type(self)(refit_model(self._model, replace(tuning, cv=current.cv) if cv is ... else tuning))

    def target(self, which: int | str) -> Self:
        """Return the fit of one of several targets.

        Parameters
        ----------
        which : the target's name or position.

        Returns
        -------
        Fit
        """
        j = self._model.schema.locate_target(which)
        return self if self._model.schema.vector else type(self)(self._model.select_target(j))

    @property
    def family(self) -> str:
        """The response's distribution: "gaussian", "binomial", "poisson" or "multinomial"."""
        return self._model.family.name

    @property
    def classes(self) -> list[Any]:
        """The class labels, in the order of the predicted probabilities. With two, the second is the event.

        The list is empty unless the family is binomial or multinomial.
        """
        return list(self._model.classes)

    @property
    def k(self) -> PerTarget:
        """The penalty strength, on the correlation scale.

        With scale=False it equals scikit-learn's alpha for `Ridge`, and 1/C for `LogisticRegression`.
        """
        return self._drop_target_axis(self._model.solution.k)

    @property
    def k_1se(self) -> PerTarget | None:
        """The largest k whose cross-validation error is within one standard error of the minimum.

        It is None unless cross-validation selected k.
        """
        k = self._model.selection.k_1se
        return None if k is None else self._drop_target_axis(k)

    @property
    def curve(self) -> pd.DataFrame | None:
        """The criterion that selected k, indexed by k, or None. Cross-validation adds its standard error."""
        import pandas as pd

        curve = self._model.selection.curve
        if curve is None:
            return None
        if curve.values.shape[1] > 1:
            self._model.require_one_target("The curve")
        errors = {} if curve.errors is None else {"standard error": curve.errors[:, 0]}
        return pd.DataFrame({curve.name: curve.values[:, 0], **errors}, pd.Index(curve.ks, name="k"))

    @property
    def solver(self) -> str:
        """The solver: "spectrum", or "cholesky" or "krylov" for a single k. Least squares only."""
        return self._require_least_squares("solver").problem.solver.name

    @cached_property
    def _reported_coefficients(self) -> tuple[Floats, Floats]:
        solution = self._model.solution
        intercepts, slopes = solution.problem.layout.apply_contrast(solution.intercepts, solution.slopes)
        return intercepts.copy(), slopes.T.copy()

    @property
    def coef(self) -> Floats:
        """The slopes in original units, in the order of `names`: (p,), or (targets or classes, p)."""
        return self._reported_coefficients[1][0] if self._model.is_vector else self._reported_coefficients[1]

    @property
    def intercept(self) -> PerTarget:
        """The linear predictor where every column is zero, for each target or multinomial class.

        It is 0 for a model without an intercept.
        """
        return (
            float(self._reported_coefficients[0][0])
            if self._model.is_vector
            else self._reported_coefficients[0]
        )

    @property
    def coefficients(self) -> pd.Series | pd.DataFrame:
        """The estimates by name, with the intercept first.

        Several targets, or the classes of a multinomial fit, have a column each.
        """
        import pandas as pd

        values = np.column_stack(self._reported_coefficients).T
        table = pd.DataFrame(values, [INTERCEPT, *self.names], list(self._model.output_names))
        table = table if self._model.problem.penalty.intercept else table.iloc[1:]
        return table.iloc[:, 0] if self._model.is_vector else table

    @property
    def names(self) -> list[str]:
        """The names of the slopes. A factor has one for each level except its first."""
        return list(self._model.schema.layout.names)

    @property
    def responses(self) -> list[str]:
        """The names of the targets."""
        return list(self._model.schema.responses)

    @property
    def n(self) -> PerTarget:
        """The number of observations: the rows used in the fit, or the sum of their counts.

        It is an array if the targets have different numbers of rows.
        """
        return self._model.n

    @property
    def rank(self) -> int:
        """The rank of the predictors, excluding the intercept. Least squares only."""
        return self._require_least_squares("rank", "diagnose().rank").rank

    @property
    def edf(self) -> PerTarget:
        """The effective degrees of freedom: the trace of the hat matrix, including the intercept.

        For a generalized linear model, the hat matrix has the working weights.
        """
        return self._drop_target_axis(self._model.edf)

    @property
    def sigma2(self) -> PerTarget:
        """The noise variance. Least squares only.

        It is the unpenalized s², or a model-based estimate if there are few residual degrees of freedom.
        """
        return self._drop_target_axis(self._require_least_squares("sigma2", "dispersion").dispersion)

    @property
    def rss(self) -> PerTarget:
        """The weighted residual sum of squares. Least squares only."""
        return self._drop_target_axis(self._require_least_squares("rss", "deviance").deviance)

    @property
    def total(self) -> PerTarget:
        """The response's weighted sum of squares about its mean. Least squares only.

        Any offset is subtracted from the response first. Without an intercept the sum is taken about zero.
        """
        return self._drop_target_axis(self._require_least_squares("total", "null_deviance").null_deviance)

    @property
    def r2(self) -> PerTarget:
        """The proportion of variance explained in the training rows, 1 − rss/total. Least squares only."""
        model = self._require_least_squares("r2", "held_out, deviance and null_deviance")
        return self._drop_target_axis(compute_r_squared(model.deviance, model.null_deviance))

    @property
    def notes(self) -> list[str]:
        """Remarks on the data, the selection of k and the fit, as sentences."""
        return self._model.notes

    @property
    def penalty_factors(self) -> pd.Series | pd.DataFrame:
        """The multiplier of k for each column, as specified or as tuned. It is 0 for an unpenalized column.

        A factor has one for every level. Targets with different penalties have a column each.
        """
        import pandas as pd

        factors, names = self._model.factors, list(self._model.schema.layout.columns)
        return (
            pd.Series(factors, names) if factors.ndim == 1 else pd.DataFrame(factors, names, self.responses)
        )

    @property
    def residuals(self) -> Floats:
        """The response minus `fitted`, for each row used in the fit.

        For a multinomial fit, the response is an indicator of each class.
        """
        return self._drop_output_axis(self._model.fitted_and_residuals[1])

    @property
    def fitted(self) -> Floats:
        """The fitted mean of each row used in the fit: a response value, probability or expected count."""
        return self._drop_output_axis(self._model.fitted_and_residuals[0])

    def predict(
        self,
        new: Predictors,
        read: ReadOptions | None = None,
        *,
        scale: Literal["response", "link"] = "response",
        offset: PerRow | None = None,
    ) -> Matrix:
        """Predict each row of new data.

        Parameters
        ----------
        new : an array, a table or a file path. A table's columns are matched by name.
        read : options for reading a file, which override the detected format.
        scale : "response" gives the mean, probability or expected count. "link" gives the linear predictor:
            the log odds, or the log of the expected count. For least squares the two are equal.
        offset : the offsets of the new rows, or their column name, if the fit's `offset` was an array.

        Returns
        -------
        An array with one entry per row, and a column per target or multinomial class if there are several.
        A binomial fit gives the probability of the second class. Dask data gives a lazy result. For least
        squares, a tensor gives a tensor on the same device.

        Examples
        --------
        >>> import ridgekit as rk
        >>> m = rk.fit({"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, "y", k=0)
        >>> m.predict({"x": [10]}).round(6)
        array([21.])
        """
        if not is_dask(new) or offset is not None:
            return concatenate_arrays(list(self.predictions(new, read, scale=scale, offset=offset)))
        from ridgekit.design.dask_source import predict_lazily

        check_choice(scale, "scale", "response", "link")
        model = self._model
        schema = replace(model.schema, labels=None)  # the row labels are not sent to the workers
        predict = partial(PointPredictor.from_model(model).predict_all, schema, scale == "link")
        return predict_lazily(predict, new, tuple(map(str, model.output_names)), model.is_vector)

    def predictions(
        self,
        new: Predictors,
        read: ReadOptions | None = None,
        *,
        scale: Literal["response", "link"] = "response",
        offset: PerRow | None = None,
    ) -> Iterator[Matrix]:
        """Predict new data in chunks, so that memory use does not depend on the size of a file.

        Parameters
        ----------
        new, read, scale, offset : as in `predict`.

        Returns
        -------
        An iterator over the predictions of consecutive chunks of rows.
        """
        check_choice(scale, "scale", "response", "link")
        predictor = PointPredictor.from_model(self._model)
        return predictor.iter_predictions(self._model.schema, scale == "link", new, read, offset)
