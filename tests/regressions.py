"""Prepare a `Regression` from keyword options, for tests that inspect it without fitting."""

from ridgekit.design import preparation
from ridgekit.options import FitOptions


def make_regression(X, y=None, *, data=None, needs_response=True, separate_targets=False, **options):
    return preparation.prepare_regression(
        X, y, data, FitOptions(**options), needs_response=needs_response, separate_targets=separate_targets
    )
