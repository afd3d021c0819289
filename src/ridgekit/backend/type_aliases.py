"""Type aliases for the public signatures. The libraries that they describe are not imported."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from numpy.typing import ArrayLike


class Tensor(Protocol):
    """An array of another library: SciPy sparse, Dask, PyTorch, CuPy or JAX."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class DataFrame(Protocol):
    """A data frame of pandas, polars, Arrow or Dask."""

    @property
    def columns(self) -> Iterable[object]: ...


class Splitter(Protocol):
    """A scikit-learn splitter, such as `TimeSeriesSplit()`."""

    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Iterable[Split]: ...


class ReadOptions(TypedDict, total=False):
    """How to read a file. Omitted options are inferred from the file."""

    sep: str
    decimal: Literal[".", ","]
    encoding: str
    sheet: str | int
    header: int
    dates: str
    na: str
    totals: bool
    progress: bool


FilePath: TypeAlias = str | os.PathLike[str]
MatrixLike: TypeAlias = ArrayLike | Tensor
TableLike: TypeAlias = DataFrame | Mapping[str, ArrayLike] | FilePath
Predictors: TypeAlias = MatrixLike | TableLike
"""An array, a table, a file's path or, in `fit`, a formula."""
Response: TypeAlias = MatrixLike | DataFrame | str | Sequence[str]
"""Values, or the names of a table's columns."""
PerRow: TypeAlias = MatrixLike | str
"""A value for each row, or the name of a table's column."""
Columns: TypeAlias = str | int | Iterable[str | int | bool]
"""Names, positions or a mask."""
PerColumn: TypeAlias = ArrayLike | Mapping[str, float]
"""One number for all columns, one for each, or some by name."""
Bands: TypeAlias = ArrayLike | Mapping[str, Columns | slice]
"""A label for each predictor, or each band's columns by its name."""
Smooth: TypeAlias = Literal[1, 2] | Mapping[str, Literal[1, 2]]
"""The order of the differences to penalize, for all numeric columns or for some bands."""
Split: TypeAlias = tuple[ArrayLike, ArrayLike]
Folds: TypeAlias = int | Splitter | Iterable[Split] | ArrayLike
"""A number of folds, a splitter, (train, test) pairs of row positions, or each row's fold."""
CombinationsLike: TypeAlias = Mapping[str, float] | Mapping[str, Mapping[str, float]] | DataFrame | ArrayLike
Missing: TypeAlias = Literal["drop", "impute", "error"]
Serial: TypeAlias = bool | Literal["auto"]
FamilyName: TypeAlias = Literal["gaussian", "binomial", "poisson", "multinomial"]
Coding: TypeAlias = Literal["full", "treatment"]
IntervalMethod: TypeAlias = Literal[
    "robust",
    "serial",
    "ols",
    "hc3",
    "hac",
    "cluster",
    "posterior",
    "jackknife+",
    "held-out",
    "bias-aware",
    "sampling",
]
CovarianceKind: TypeAlias = Literal[
    "sampling", "posterior", "hc3", "cluster", "hac", "hc0", "hc1", "hc2", "cr0", "cr1", "cr3"
]
RuleName: TypeAlias = Literal["auto", "loo", "cv", "cv-1se", "gcv", "reml", "aicc", "hkb", "lw"] | str
"""The most common rules for k, or any other name in `ridgekit.RULES`."""

PerTarget: TypeAlias = Any
"""A float or, with several targets, an array of one for each. A type checker cannot tell which."""
