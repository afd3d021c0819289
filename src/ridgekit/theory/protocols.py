"""The attributes of a `Fit` that this package reads. `Fit` is in a higher layer, so it is not imported."""

from typing import Any, Protocol, runtime_checkable

from ridgekit.design.schema import Schema
from ridgekit.solvers.problem import Problem


class ModelLike(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def schema(self) -> Schema: ...


@runtime_checkable
class FitLike(Protocol):
    """The result of `ridgekit.fit`."""

    @property
    def _model(self) -> ModelLike: ...

    @property
    def k(self) -> Any: ...

    def _require_least_squares(self, name: str) -> ModelLike: ...
