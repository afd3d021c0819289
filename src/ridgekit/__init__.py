"""Ridge regression: collinearity diagnostics, the choice of k, honest intervals and prediction."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ridgekit.backend.version import VERSION

if TYPE_CHECKING:
    from ridgekit import theory as theory
    from ridgekit.api.comparison import compare as compare
    from ridgekit.api.fit import Fit as Fit
    from ridgekit.api.fit import GLMFit as GLMFit
    from ridgekit.api.functions import fit as fit
    from ridgekit.api.functions import load as load
    from ridgekit.diagnostics import diagnose as diagnose
    from ridgekit.errors import RidgeError as RidgeError
    from ridgekit.examples import example as example
    from ridgekit.formatting import to_latex as to_latex
    from ridgekit.formatting import to_markdown as to_markdown
    from ridgekit.selection.rules import RULES as RULES
    from ridgekit.stream import Stream as Stream
    from ridgekit.theory import convert_k as convert_k
    from ridgekit.theory import simulate as simulate

__version__ = VERSION

# Names are imported when they are first used, so that `ridgekit --help` does not wait for NumPy.
_HOMES = {
    "fit": "api.functions",
    "load": "api.functions",
    "Fit": "api.fit",
    "GLMFit": "api.fit",
    "compare": "api.comparison",
    "Stream": "stream",
    "diagnose": "diagnostics",
    "simulate": "theory",
    "convert_k": "theory",
    "RULES": "selection.rules",
    "to_markdown": "formatting",
    "to_latex": "formatting",
    "example": "examples",
    "RidgeError": "errors",
}
__all__ = [*_HOMES, "theory"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ridgekit' has no attribute {name!r}")
    module = import_module(f"ridgekit.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
