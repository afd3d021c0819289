"""Read every public result of a fit, to compare two fits that must agree."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import ridgekit as rk

ATTRIBUTES = """k coef intercept n edf rank r2 rss total sigma2 deviance null_deviance dispersion fitted
    residuals leverage loo_residuals loo_r2 penalty_factors curve""".split()  # noqa: SIM905
INTERVAL_METHODS = (None, "robust", "cluster", "serial", "hac", "ols", "hc3", "posterior")


def list_readers(new):
    """Return, by name, the functions that map a fit to one of its results. `new` has the rows to predict."""
    readers = {
        name: lambda m, name=name: getattr(m, name) if hasattr(type(m), name) else None for name in ATTRIBUTES
    }
    for method in INTERVAL_METHODS:
        readers[f"conf_int({method})"] = lambda m, method=method: m.conf_int(method=method)
    for kind in ("sampling", "posterior", "hc3", "cluster"):
        readers[f"cov({kind})"] = lambda m, kind=kind: m.cov(kind)
    return readers | {
        "held_out": lambda m: m.held_out and repr(m.held_out),
        "overall_test": lambda m: (test := m.overall_test) and [test.statistic, test.p_value],
        "predict": lambda m: m.predict(new),
        "predict_interval": lambda m: m.predict_interval(new),
        "predict_interval(mean)": lambda m: m.predict_interval(new, of="mean"),
        "predict_interval(held-out)": lambda m: m.predict_interval(new, method="held-out"),
        "predict_interval(posterior)": lambda m: m.predict_interval(new, method="posterior"),
        "predict_bands": lambda m: m.predict_bands(new),
        "term": lambda m: m.term(points=5),
        "summary(0.9)": lambda m: str(m.summary(0.9)),
        "summary.to_frame": lambda m: m.summary().to_frame(),
        "summary.to_html": lambda m: m.summary().to_html(),
        "variance_components(0.9)": lambda m: m.variance_components(0.9),
        "at(0.3).predict_interval": lambda m: m.at(0.3).predict_interval(new),
        "at(0.3).summary": lambda m: str(m.at(0.3).summary()),
        "at(reml)": lambda m: m.at("reml").coef,
        "theory": lambda m: m.theory().mse(),
        "target(0).summary": lambda m: str(m.target(0).summary()),
        "combination": lambda m: m.conf_int(combinations={"sum": {m.names[0]: 1, m.names[1]: 1}}),
        "influence": lambda m: m.influence(),
        "summary": lambda m: str(m.summary()),
        "notes": lambda m: " ".join(m.notes),
        "variance_components": lambda m: m.variance_components(None),
        "at(0.3)": lambda m: m.at(0.3).coef,
        "at(0.3).conf_int": lambda m: m.at(0.3).conf_int(),
        "at(auto)": lambda m: m.at("auto").coef,
        "path": lambda m: m.path([0.1, 1.0]).coef,
        "vif": lambda m: m.diagnose().vif,
        "compare_rules": lambda m: m.compare_rules(["gcv", "reml"])["k"],
        "validate": lambda m: m.validate(2).predictions,
        "target(0).conf_int": lambda m: m.target(0).conf_int(),
    }


def read_result(reader, model):
    """Return `reader(model)` as text or an array of its numbers, or the RidgeError that it raises."""
    try:
        result = reader(model)
    except rk.RidgeError as error:
        return error
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes("number")
    return result if isinstance(result, str | None) else np.asarray(result, dtype=float)


def assert_equal_or_raises(actual, expected, name):
    """Assert that `actual` is an error or equals `expected`, to rounding. Return whether it is an error."""
    if isinstance(actual, rk.RidgeError):
        return True
    assert type(actual) is type(expected), f"{name}: {actual!r} instead of {expected!r}"
    if isinstance(expected, np.ndarray):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-9 * scale, err_msg=name)
    else:
        assert actual == expected, name
    return False
