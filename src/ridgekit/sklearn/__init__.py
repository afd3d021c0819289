"""Ridge regression as scikit-learn estimators."""

try:
    import sklearn.base  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "ridgekit.sklearn needs scikit-learn. Run `pip install scikit-learn`, or "
        '`pip install ".[sklearn]"` in a clone of ridgekit.',
        name=error.name,
    ) from error

from ridgekit.sklearn.classifier import RidgeClassifier
from ridgekit.sklearn.regressor import RidgeRegressor

__all__ = ["RidgeClassifier", "RidgeRegressor"]
