"""`score`, `compare`, and the summary and plots of a validation."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics

import ridgekit as rk
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.reporting.validation_summary import format_to_precision


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(size=(4, 140))
    y = a - b + noise
    columns = {"a": a, "b": b, "c_%": c, "y": y, "net pay": np.exp(y), "w": rng.uniform(1, 3, 140)}
    columns |= {
        "site": np.arange(140) // 5,
        "sick": np.where(y > 0, "yes", "no"),
        "count": rng.poisson(np.exp(a)),
    }
    return pd.DataFrame(columns | {"grade": np.array(["low", "$mid", "_top"])[np.digitize(y, [-1, 1])]})


def test_score_is_equal_for_all_response_forms(table, tmp_path):
    train, test = table[:100], table[100:]
    m = rk.fit("log(`net pay`) ~ a + b", data=train)
    m.save(tmp_path / "model")
    test.to_csv(tmp_path / "test.csv", index=False)
    loaded, expected = rk.load(tmp_path / "model"), metrics.r2_score(test["y"], m.predict(test))
    for fit, new, y in [
        (m, test, None), (m, test, "net pay"), (m, test, "y"), (loaded, tmp_path / "test.csv", None),
        (m, test[["a", "b"]].to_numpy(), {"log(net pay)": test["y"]}),
    ]:  # fmt: skip
        assert fit.score(new, y).r2 == pytest.approx(expected)
    v, limits = loaded.score(test, level=0.5), loaded.predict_interval(test, 0.5)
    assert v.coverage == test["y"].between(limits["lower"], limits["upper"]).mean()
    baselines = m.at(0).predict(test), np.full(40, train["y"].mean())
    np.testing.assert_allclose(
        v.baselines["r2"], [metrics.r2_score(test["y"], predicted) for predicted in baselines]
    )
    assert v.to_frame().index.equals(test.index)


def test_score_with_weights_groups_offsets_and_missing_values(table):
    m = rk.fit("y + count ~ a + b", data=table[:100], groups="site", offset=table["c_%"][:100])
    test = table[100:].assign(
        y=lambda t: t["y"].mask(t.index == 103), a=lambda t: t["a"].mask(t.index == 110)
    )
    v, predicted = m.score(test, weights="w", groups="site", offset="c_%"), m.predict(test, offset="c_%")
    assert v.n.tolist() == [38, 39]
    assert "2 of the 40" in v.notes[0]
    for j, name in enumerate(m.responses):
        rows = test.assign(error=(test[name] - predicted[:, j]) ** 2).dropna(subset="error")
        replicates = [
            np.sqrt(np.average(r["error"], weights=r["w"]))
            for r in (rows[rows["site"] != s] for s in range(20, 28))
        ]
        assert v.rmse[j] == pytest.approx(np.sqrt(np.average(rows["error"], weights=rows["w"])))
        assert v.standard_errors.loc[name, "rmse"] == pytest.approx(np.sqrt(7 * np.var(replicates)))
    swapped = m.score(test, test[["count", "y"]], weights="w", offset="c_%")
    np.testing.assert_allclose(swapped.rmse, v.rmse)
    assert "The fit has groups" in swapped.notes[-1]
    assert "R² of the mean" in repr(v.summary())


def test_score_matches_classes_by_label(table, tmp_path):
    test = table[100:]
    m = rk.fit("grade ~ a + b", data=table[:100])
    m.save(tmp_path / "model")
    codes = test["grade"].map(m.classes.index)
    expected = metrics.log_loss(codes, m.predict(test))
    assert m.score(test).log_loss == pytest.approx(expected)
    loaded = rk.load(tmp_path / "model").score(test, test["grade"].tolist())
    assert loaded.log_loss == pytest.approx(expected)
    assert "There is no maximum likelihood baseline" in repr(loaded.summary())
    with pytest.raises(InputError, match="has the class 'new'"):
        m.score(test.assign(grade="new"))
    with pytest.raises(InputError, match="cannot be negative, but it is -1 in row 0"):
        rk.fit("count ~ a", data=table, family="poisson").score(test.assign(count=-1))


def test_score_rejects_invalid_response(table):
    m = rk.fit("y ~ a + b", data=table)
    for new, y, pattern in [
        (table, np.zeros(5), "140 rows, but y has 5"),
        (table[["a", "b"]], None, "The response is 'y', but the table has no such column"),
        (np.ones((3, 2)), None, "has no response column"),
        (table, table["y"][::-1], "indexes"),
        (table.assign(y=np.nan), None, "no row can be scored"),
        (table.assign(y=np.inf), None, "infinite in row 0"),
    ]:
        with pytest.raises(InputError, match=pattern):
            m.score(new, y)
    with pytest.raises(InputError, match="'y' is a predictor"):
        rk.fit(table[["a", "y"]], table["b"].to_numpy()).score(table)


def test_compare_uses_paired_differences_on_shared_folds(table):
    small, large = rk.fit("y ~ a", data=table), rk.fit("y ~ a + b + `c_%`", data=table, groups="site")
    c = rk.compare({"small": small, "large": large}, cv=4, level=0.9)
    y, site = table["y"].to_numpy(), table["site"].to_numpy()
    squares = np.array([(y - m.validate(site % 4).predictions) ** 2 for m in (small, large)])
    replicates = [np.diff(np.sqrt(squares[:, site != s].mean(axis=1)))[0] for s in range(28)]
    difference, error = np.diff(np.sqrt(squares.mean(axis=1)))[0], np.sqrt(2 * 27 * np.var(replicates))
    error *= 1 + 1.08 * stats.skew(replicates) ** 2 / 28
    expected = [difference, error, *stats.t.interval(0.9, 27, difference, error)]
    np.testing.assert_allclose(c.differences.loc["large", "rmse"], expected)
    pd.testing.assert_series_equal(c.coefficients["large"], large.coefficients, check_names=False)
    assert np.isnan(c.coefficients.loc["b", "small"])
    assert rf"c\_\% &  & {large.coefficients['c_%']:#.3g} \\".replace("-", "$-$") in c.to_latex()
    assert (
        f"| RMSE, difference |  | {format_to_precision(difference, error)} ".replace("-", "−")
        in c.to_markdown()
    )


def test_compare_uses_metrics_common_to_families(table):
    models = {name: rk.fit("count ~ a", data=table, family=name) for name in ("gaussian", "poisson")}
    assert rk.compare(models, cv=3).scores.index.tolist() == ["rmse", "r2"]


def test_truncated_comparison_keeps_unpenalized_and_largest_coefficients():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 60))
    y = 5 * X[:, 59] + rng.normal(size=100)
    text = repr(rk.compare({"a": rk.fit(X, y, unpenalized=[57]), "b": rk.fit(X, y, k=1)}, cv=2))
    assert "x57" in text
    assert "x59" in text
    assert "40 of the 61" in " ".join(text.split())


def test_compare_rejects_fits_of_different_data(table):
    m = rk.fit("y ~ a", data=table, groups="site")
    for other, pattern in [
        (rk.fit("y ~ a", data=table[1:]), "different rows: 140 and 139"),
        (rk.fit("b ~ a", data=table), "different responses"),
        (rk.fit("y ~ a", data=table, weights="w"), "different weights"),
        (rk.fit("y ~ a", data=table, groups="count"), "different groups"),
        (None, "two or more fits"),
    ]:
        with pytest.raises(InputError, match=pattern):
            rk.compare({"one": m, "other": other})


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.81234, 0.0312, "0.812"),
        (123456.0, 2345.0, "123,500"),
        (-1e-9, 0.1, "0.00"),
        (1.234e-8, 2e-9, "1.23e-08"),
    ],
)
def test_standard_error_determines_displayed_digits(value, error, text):
    assert format_to_precision(value, error) == text


def test_validation_plots_show_held_out_predictions(table):
    v = rk.fit("y ~ a + b", data=table).validate(2)
    points = v.plot.predicted(Figure().add_subplot()).collections[0].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([v.predictions, table["y"]]))
    with pytest.raises(NotAvailableError, match="for classes"):
        v.plot.roc()

    v, sick = rk.fit("sick ~ a + b", data=table).validate(2), table["sick"] == "yes"
    curve = v.plot.roc(Figure().add_subplot()).lines[0].get_data()
    assert metrics.auc(*curve) == pytest.approx(v.auc)
    proportions = v.plot.calibration(Figure().add_subplot()).lines[0].get_ydata()
    np.testing.assert_allclose(proportions, sick.groupby(pd.qcut(v.predictions, 10), observed=True).mean())

    ax = rk.fit("grade ~ a + b", data=table).validate(2).plot.roc(Figure().add_subplot())
    assert sorted(text.get_text()[:4] for text in ax.get_legend().get_texts()) == ["$mid", "_top", "low:"]
