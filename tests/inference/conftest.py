import warnings

import pytest


@pytest.fixture(autouse=True)
def _raise_on_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield
