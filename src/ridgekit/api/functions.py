"""`fit` and `load`."""

from __future__ import annotations

from numpy.typing import ArrayLike

from ridgekit.api.fit import Fit, GLMFit
from ridgekit.backend.type_aliases import (
    Bands,
    Coding,
    Columns,
    DataFrame,
    FamilyName,
    FilePath,
    Folds,
    MatrixLike,
    Missing,
    PerColumn,
    PerRow,
    Predictors,
    ReadOptions,
    Response,
    RuleName,
    Serial,
    Smooth,
    TableLike,
)
from ridgekit.datasets.checksum import verify_once
from ridgekit.design.preparation import prepare_regression
from ridgekit.models.fitted import FittedModel
from ridgekit.models.fitting import fit_model
from ridgekit.options import FitOptions, check_keywords
from ridgekit.selection.driver import make_tuning
from ridgekit.selection.interface import VIF_LIMIT


@check_keywords()
@verify_once()
def fit(
    X: Predictors,
    y: Response | None = None,
    *,
    data: TableLike | None = None,
    family: FamilyName | None = None,
    k: RuleName | ArrayLike = "auto",
    ks: ArrayLike | None = None,
    cv: Folds | None = None,
    shared_k: bool = False,
    vif_limit: float = VIF_LIMIT,
    weights: PerRow | None = None,
    counts: bool | None = None,
    groups: PerRow | None = None,
    time: PerRow | None = None,
    offset: PerRow | None = None,
    check_offset: bool = True,
    serial: Serial = "auto",
    intercept: bool = True,
    scale: bool = True,
    unpenalized: Columns | None = None,
    penalty_factors: PerColumn | None = None,
    towards: PerColumn | None = None,
    bands: Bands | None = None,
    smooth: Smooth | None = None,
    penalty_matrix: MatrixLike | DataFrame | None = None,
    lower: PerColumn | None = None,
    upper: PerColumn | None = None,
    missing: Missing | None = None,
    coding: Coding | None = None,
    categorical: Columns | None = None,
    exclude: Columns | None = None,
    read: ReadOptions | None = None,
) -> Fit:
    """Fit a ridge regression, choosing the penalty k unless it is given.

    Parameters
    ----------
    X : an array (NumPy, SciPy sparse, Dask, PyTorch, CuPy), a table (pandas, polars, Arrow, Dask, a dict of
        columns, a file's path), or a formula such as "y ~ ." for the table `data`.
    y : the response, a matrix of several, or the names of a table's columns.
    data : the table of a formula.
    family : "binomial" for two classes or proportions, "multinomial" for more, and "poisson" for counts. By
        default it is inferred for a text or categorical response, and is otherwise "gaussian": least squares.
    k : a number on the correlation scale, one for each target, or a rule: "auto", "loo", "cv", "gcv" or
        another in `RULES`.
    ks : candidates, to restrict the rule's search.
    cv : a number of folds, a scikit-learn splitter, (train, test) pairs of row positions, or each row's fold.
    shared_k : choose one k for all targets, not one for each.
    vif_limit : the largest variance inflation factor that k="vif" allows.
    weights : each row's precision, or a column's name.
    counts : whether the weights are instead integer numbers of observations. By default they are not, but a
        table that looks like one of frequencies is an error until this is specified.
    groups : a label for each row, or a column's name. Rows of a group are left out together.
    time : a date or a number for each row, or a column's name. It sets the order of the rows, and rows with
        equal values are one period. The default is a table's date index, or its only column of dates.
    offset : a known part of each row's linear predictor, or a column's name. In a formula, write offset(x).
    check_offset : whether to reject a Poisson or binomial offset that looks like an unlogged exposure.
    serial : whether adjacent rows are dependent, as in a time series. By default that is tested.
    intercept : whether to fit an intercept, which is never penalized. Without one, nothing is centered.
    scale : whether the penalty applies to columns scaled to unit norm. Unscaled, k is scikit-learn's alpha.
    unpenalized : names or positions of predictors that are not penalized.
    penalty_factors : a multiplier of k for each predictor, by name or in order. By default they are 1,
        except that k="auto" may raise those of rare and heavy-tailed columns.
    towards : a value to shrink each coefficient towards, by name or in order. The default is 0.
    bands : a label for each predictor, or {"name": columns}. Each band gets its own tuned penalty.
    smooth : 1 or 2, to penalize the differences of adjacent coefficients; or {"band": order}.
    penalty_matrix : a positive semi-definite S, dense or sparse. The penalty is k·β'Sβ, in original units.
    lower, upper : bounds on the slopes: one number for all, one for each, or some by name.
    missing : whether an incomplete row is dropped, imputed or an error. By default it is an error for arrays
        and frames. Formulas and files drop it, or impute if dropping would lose over half of the rows.
    coding : "full" penalizes every level of a factor, and is the default. "treatment" drops the first.
    categorical : numeric columns of a table to treat as factors.
    exclude : columns of a table to exclude from the predictors.
    read : how to read a file, such as {"sep": ";"}, where that cannot be inferred from the file.

    Returns
    -------
    A `Fit`. For a generalized linear model it is a `GLMFit`.

    Examples
    --------
    >>> import ridgekit as rk
    >>> m = rk.fit("Employed ~ .", data=rk.example("longley"))
    >>> round(m.k, 5), round(float(m.coefficients["Year"]), 3)
    (0.00179, 0.885)
    """
    tuning = make_tuning(k, ks, cv, shared_k, vif_limit, serial)
    options = FitOptions(
        family=family or "auto",
        offset=offset,
        check_offset=check_offset,
        weights=weights,
        counts=counts,
        groups=groups,
        time=time,
        intercept=intercept,
        scale=scale,
        unpenalized=unpenalized,
        penalty_factors=penalty_factors,
        towards=towards,
        bands=bands,
        smooth=smooth,
        penalty_matrix=penalty_matrix,
        lower=lower,
        upper=upper,
        missing=missing,
        coding=coding,
        categorical=categorical,
        exclude=exclude,
        read=read,
    )
    regression = prepare_regression(
        X, y, data, options, separate_targets=not shared_k, is_fixed_k=tuning.is_fixed_k, infer_time=True
    )
    return wrap_model(fit_model(regression, tuning))


def load(path: FilePath) -> Fit:
    """Load a model that `Fit.save` wrote. Nothing in the file is executed or unpickled.

    Parameters
    ----------
    path : the file.

    Returns
    -------
    A `Fit` that has no training rows.
    """
    from ridgekit.storage import load_model

    return wrap_model(load_model(path))


def wrap_model(model: FittedModel) -> Fit:
    """Return the public object of `model`."""
    return Fit(model) if model.family.is_least_squares else GLMFit(model)
