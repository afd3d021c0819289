"""Diagnostics compared with the outputs of car 3.1-1 and mctest 1.3.1."""

import numpy as np
import pytest
from reference.loader import load_cases, load_design, load_table

from ridgekit.diagnostics import diagnose


def assert_close(actual, expected, rtol=1e-9):
    expected = np.asarray(expected, dtype=float)
    assert np.shape(actual) == expected.shape
    assert np.abs(np.asarray(actual, dtype=float) - expected).max() <= rtol * np.abs(expected).max()


def iter_cases(name):
    """Yield each case in `name`.json with its formula in ridgekit's syntax, and its complete rows."""
    for case in load_cases(name):
        yield case, case["formula"].replace("factor(", "C("), load_table(case["dataset"]).dropna()


def test_longley_matches_r(longley):
    diagnosis = diagnose("Employed ~ .", data=longley)
    vif = [135.532438279985, 1788.51348271794, 33.6188905960496, 3.58893019344532, 399.151022312593]
    assert_close(diagnosis.vif, [*vif, 758.980597406793])
    assert_close(diagnosis.belsley_indices[-3:], [230.423946002392, 1048.0802980281, 43275.0423458322], 1e-7)
    assert_close(diagnosis.overall["value"]["farrar_chi2"], 218.555908024268)
    assert list(diagnosis.individual["klein"]) == [False, True, False, False, True, True]
    assert diagnosis.severity == "severe"


def test_cement_matches_r(cement):
    diagnosis = diagnose(cement, "y")
    assert_close(diagnosis.vif, [38.4962114906366, 254.423165850945, 46.8683863335743, 282.51286478859])
    assert_close(
        diagnosis.individual["farrar_f"],
        [112.488634471907, 760.269497552756, 137.605159000721, 844.538594365707],
    )
    last_proportions = [
        0.999867308845424,
        0.931569855117887,
        0.99686522413394,
        0.949845587068253,
        0.997298854156962,
    ]
    assert_close(diagnosis.belsley_proportions.iloc[-1], last_proportions, 1e-7)
    overall = diagnosis.overall["value"]
    assert_close(overall["determinant"], 0.00106765934064111)
    assert_close(overall["red"], 0.541385666659455)
    assert_close(overall["sum_inverse_eigenvalues"], 622.30062846376)
    assert_close(overall["belsley_condition_number"], 249.578252259224, 1e-7)
    assert_close(diagnose(cement, "y", intercept=False).belsley_indices[-1], 9.43245681206949, 1e-7)
    assert round(diagnosis.condition_number) == 1377


def test_vif_and_gvif_match_car():
    for case, formula, table in iter_cases("car"):
        diagnosis, values = diagnose(formula, data=table), case["values"]
        if "VIF" in values:
            assert_close(diagnosis.vif[values["terms"]], values["VIF"])
        else:
            actual = diagnosis.gvif.loc[[term.replace("factor(", "C(") for term in values["terms"]]]
            assert_close(actual["gvif"], values["GVIF"])
            assert_close(actual["adjusted"], values["GVIF_adj"])
            assert list(actual["df"]) == values["Df"]


def test_measures_match_mctest():
    for case, formula, table in iter_cases("mctest"):
        values, X = case["values"], load_design(case["dataset"])[0]
        n, p = X.shape
        diagnosis = belsley = diagnose(formula, data=table)
        if case.get("inter") is False:
            belsley = diagnose(X, intercept=False)
        if case["kind"] == "omcdiag":
            names = {name: name for name in ("determinant", "farrar_chi2", "red")}
            for name, r_name in (names | {"sum_inverse_eigenvalues": "sum_inv_eig"}).items():
                assert_close(diagnosis.overall["value"][name], values[r_name])
                assert diagnosis.overall["flagged"][name] == values["detected"][r_name]
            condition = belsley.overall.loc["belsley_condition_number"]
            assert_close(condition["value"], values["condition_number"], 1e-7)
            assert condition["flagged"] == values["detected"]["condition_number"]
        elif case["kind"] == "eigprop":
            assert_close(belsley.belsley_indices, values["condition_indices"], 1e-7)
            assert_close(belsley.belsley_proportions, values["proportions"], 1e-7)
        else:
            names = {name.lower(): name for name in ("VIF", "Leamer", "CVIF", "IND1", "IND2")}
            for name, r_name in (names | {"tolerance": "TOL", "farrar_f": "Wi"}).items():
                assert_close(diagnosis.individual[name], values[r_name])
            assert list(diagnosis.individual["klein"]) == values["Klein"]
            # The manual's conversion to mctest's Fi, which has the wrong degrees of freedom.
            assert_close((diagnosis.vif - 1) * (n - p + 1) / (p - 2), values["Fi"])


def test_theil_is_the_published_measure():
    table = load_table("prestige")
    diagnosis = diagnose("prestige ~ education + income + women + type", data=table)
    assert diagnosis.overall["value"]["theil"] == pytest.approx(0.743, abs=5e-4)
