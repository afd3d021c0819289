"""The left side of a formula: arithmetic, the choice of an event, and the scale of scored values."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from definitions import save_and_load
from numpy.testing import assert_allclose
from table_designs import TableDesign

import ridgekit as rk
from ridgekit.cli import main
from ridgekit.design.encoder import Encoder
from ridgekit.errors import InputError, ModelFileError


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, a, b = rng.uniform(1, 3, (3, 80))
    status = np.where(x + rng.logistic(size=80) > 2, "case", "control")
    return pd.DataFrame({"x": x, "a": a + x, "b": b, "status": status})


@pytest.mark.parametrize(
    "left",
    [
        "a - b",
        "a^2",
        "a ** 2",
        "a / b",
        "a * b",
        "100 * (a - b) / b",
        "-a",
        "(a + b) / 2",
        "2e+1 * a + 1",
        "a - 1",
    ],
)
def test_arithmetic_response_matches_a_computed_column(table, left):
    y = table.eval(left.replace("^", "**"))
    m = rk.fit(f"{left} ~ x", data=table, k=0)
    assert_allclose(m.coefficients, np.polyfit(table.x, y, 1)[::-1])
    assert m.score(table).rmse == pytest.approx(np.std(y - m.predict(table)))


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("a + b", ["a", "b"]),
        ("log(a) + I(a - b)", ["log(a)", "I(a - b)"]),
        ("cbind(a, a - b)", ["a", "a - b"]),
    ],
)
def test_sum_and_cbind_list_responses(table, left, expected):
    m = rk.fit(f"{left} ~ . - status", data=table, k=0)
    assert (m.responses, list(m.names)) == (expected, ["x"])


def test_difference_of_dates_is_in_days(table):
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(80) * 7 % 80, "D")
    data = table.assign(start=start, end=start + pd.to_timedelta(3 * table.x, "D"))
    m = rk.fit("end - start ~ x", data=data, k=0)
    assert_allclose(m.coef, [3])
    assert m.score(data).rmse < 1e-6


def test_score_infers_the_scale_of_values_from_the_table(table):
    m = rk.fit("log(a) ~ x", data=table)
    expected, data = np.std(np.log(table.a) - m.predict(table)), table.assign(copy=table.a)
    for fit in (m, save_and_load(m)):
        for y in ("a", "copy", table.a, np.log(table.a), table.a.tolist(), np.log(table.a.astype("f4"))):
            assert fit.score(data, y).rmse == pytest.approx(expected)
    assert m.score(dd.from_pandas(table, npartitions=2), table.a).rmse == pytest.approx(expected)
    assert m.score(table, table.a.mask(table.index < 5)).n == 75
    assert m.score(table[["x"]].to_numpy(), {"log(a)": np.log(table.a)}).rmse == pytest.approx(expected)
    for new, y in [(table[["x"]], table.a), (table[["x"]].to_numpy(), np.log(table.a)), (table, "b")]:
        with pytest.raises(InputError, match=r"may or may not be transformed.*'log\(a\)': values"):
            m.score(new, y)


def test_score_infers_the_scale_of_each_response(table):
    m = rk.fit("b + log(a) ~ x", data=table)
    assert_allclose(m.score(table, table[["b", "a"]]).rmse, m.score(table).rmse)


@pytest.mark.parametrize(
    "left", ["log(`net pay` + 1e-3)", "I(`net pay` / a.b^2 - pi)", "pmin(`2nd`, -a.b)", "`mass (kg)`"]
)
def test_response_of_an_older_model_file_is_recovered_from_its_name(table, left):
    data = {"x": table.x} | dict.fromkeys(["net pay", "a.b", "2nd", "mass (kg)"], table.a)
    expected = TableDesign(data, formula=f"{left} ~ x").encoder.to_dict()
    serialized = {key: value for key, value in expected.items() if key != "response_variables"}
    assert Encoder.from_dict(serialized).to_dict() == expected


@pytest.mark.parametrize("left", ['status == "case"', "I('control' != status)", 'C(status, ref="control")'])
def test_event_matches_an_indicator_response(table, left):
    data = table.assign(status=table.status.mask(table.index == 3))
    indicator = data.assign(y=(data.status == "case") * 1.0).dropna()
    expected, m = (
        rk.fit("y ~ x", data=indicator, family="binomial", k=1),
        rk.fit(f"{left} ~ x", data=data, k=1),
    )
    assert m.validate().log_loss == pytest.approx(expected.validate().log_loss)
    for fit in (m, save_and_load(m)):
        assert_allclose(fit.predict(table), expected.predict(table))
        for new, y in [(data, None), (data, "status"), (data[["x"]], data.status)]:
            assert fit.score(new, y).log_loss == pytest.approx(expected.score(indicator).log_loss)


def test_event_may_be_a_code_or_one_of_several_labels(table):
    data = table.assign(code=np.where(table.status == "case", -1, 1))
    data["grade"] = np.where(table.status == "case", "a+ (~1, é)", np.where(table.b > 2, "b", "c"))
    expected = -rk.fit("status ~ x", data=table, k=1).coef
    for left in ("C(code, ref=1)", 'code == "-1"', 'grade == "a+ (~1, é)"'):
        assert_allclose(rk.fit(f"{left} ~ x", data=data, k=1).coef, expected)
    m = rk.fit('status == "case" ~ x', data=dd.from_pandas(data, npartitions=2), k=1)
    assert_allclose(m.coef, expected)
    assert m.score(data[["x"]], data.status == "case").auc == m.score(data).auc


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ('status == "Case"', "only in letter case"),
        ('status == "cases"', "only one class"),
        ('C(status, ref="none")', "no level 'none'"),
        ("C(status) + a", "only response"),
    ],
)
def test_invalid_event_is_rejected(table, left, message):
    with pytest.raises(InputError, match=message):
        rk.fit(f"{left} ~ x", data=table)


def test_label_comparison_in_a_numeric_variable_of_a_model_file_is_rejected(table):
    text = json.dumps(TableDesign(table, formula="a ~ log(x)").encoder.to_dict())
    with pytest.raises(ModelFileError):
        Encoder.from_dict(json.loads(text.replace('["log", "x"]', '["==", "x", ["case"]]')))


def test_command_line_fits_and_scores_an_event(table, tmp_path, capsys):
    table.to_csv(path := str(tmp_path / "table.csv"), index=False)
    assert main(["fit", path, "--formula", 'status == "case" ~ x', "--k", "1", "--test", path]) == 0
    assert "status == 'case'" in capsys.readouterr().out


def test_other_spellings_of_the_event_are_not_counted_as_non_events(table):
    with pytest.raises(InputError, match=r"'case\.', which differs"):
        rk.fit('status == "case" ~ x', data=table.assign(status=["case.", *table.status[1:]]))
    model, is_case = rk.fit('status == "case" ~ x', data=table), table.status == "case"
    with pytest.raises(InputError, match="No row of 'status' has the label 'case'"):
        model.score(table.assign(status=is_case * 1))
    assert model.score(table[~is_case], is_case[~is_case]).n == (~is_case).sum()
