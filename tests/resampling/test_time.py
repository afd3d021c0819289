"""The table's time sets the order of the rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from definitions import compute_refitted_rmse, save_and_load, simulate_ar1
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import ridgekit as rk
from ridgekit.sklearn import RidgeClassifier, RidgeRegressor

FORMULA = "y ~ a + b"


def simulate_panel(rng, unit_count, day_count, rho=0.95):
    values = simulate_ar1(rng, rho, day_count, 3 * unit_count).reshape(-1, 3)
    dates = pd.date_range("2021-01-01", periods=day_count).repeat(unit_count)
    return pd.DataFrame(values, columns=["a", "b", "y"]).assign(date=dates)


@pytest.fixture
def series(seeded_rng):
    return simulate_panel(seeded_rng, 1, 150, 0.8).eval("y = y + a")


def assert_same_fit(actual, expected):
    assert actual.held_out.how == expected.held_out.how
    assert_allclose([actual.k, actual.held_out.r2], [expected.k, expected.held_out.r2], rtol=1e-6)
    assert_allclose(actual.conf_int(), expected.conf_int(), rtol=1e-6)
    assert actual.overall_test.p_value == pytest.approx(expected.overall_test.p_value, rel=1e-6)


def write_day_first(table, path):
    table.to_csv(path, index=False, date_format="%d/%m/%Y")
    return path


FITS = {
    "date column": lambda t, _: rk.fit(FORMULA, data=t),
    "named column": lambda t, _: rk.fit("y ~ .", data=t, time="date"),
    "numeric column": lambda t, _: rk.fit(t.assign(date=t.index + 1900), "y", time="date"),
    "index": lambda t, _: rk.fit(t.set_index("date"), "y"),
    "named index": lambda t, _: rk.fit(t.set_index("date"), "y", time="date"),
    "index level": lambda t, _: rk.fit(t.assign(unit=1).set_index(["unit", "date"]), "y"),
    "quarters": lambda t, _: rk.fit(
        FORMULA, data=t.assign(date=pd.period_range("1980Q1", periods=150)[t.index])
    ),
    "text": lambda t, _: rk.fit(FORMULA, data=t.astype({"date": str})),
    "values": lambda t, _: rk.fit(t[["a", "b"]].to_numpy(), t.y.to_numpy(), time=t.date.to_numpy()),
    "polars": lambda t, _: rk.fit(FORMULA, data=pl.from_pandas(t)),
    "file": lambda t, path: rk.fit(FORMULA, data=write_day_first(t, path)),
    "dask": lambda t, _: rk.fit(FORMULA, data=dd.from_pandas(t, npartitions=3, sort=False)),
    "estimator parameter": lambda t, _: RidgeRegressor(time="date").fit(t.drop(columns="y"), t.y).fit_,
    "estimator values": lambda t, _: RidgeRegressor().fit(t[["a", "b"]], t.y, time=t.date).fit_,
    "saved": lambda t, _: save_and_load(rk.fit(FORMULA, data=t)),
}


@pytest.mark.parametrize("name", FITS)
def test_shuffled_rows_with_their_time_give_the_ordered_fit(series, tmp_path, name):
    expected = rk.fit(series[["a", "b"]].to_numpy(), series.y.to_numpy())
    assert "forward" in expected.held_out.how
    assert_same_fit(FITS[name](series.sample(frac=1, random_state=0), tmp_path / "table.csv"), expected)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("unit_count", [1, 4])
def test_row_order_is_irrelevant_for_every_family(seeded_rng, family, unit_count):
    table = simulate_panel(seeded_rng, unit_count, 150, 0.85)
    if family != "gaussian":
        table["y"] = np.digitize(table.y, [0] if family == "binomial" else [-0.5, 0.5])
    expected = rk.fit(FORMULA, data=table, family=family)
    assert "forward" in expected.held_out.how
    assert_same_fit(rk.fit(FORMULA, data=table.sample(frac=1, random_state=0), family=family), expected)
    assert_same_fit(save_and_load(expected), expected)


@pytest.mark.parametrize(("unit_count", "day_count"), [(5, 60), (1, 300)])
def test_null_slopes_of_dated_rows_are_covered(unit_count, day_count):
    exclusions = []
    for rng in np.random.default_rng(0).spawn(100):
        table = simulate_panel(rng, unit_count, day_count).sample(frac=1, random_state=rng)
        limits = rk.fit(FORMULA, data=table).conf_int()[1:]
        exclusions.append((limits["lower"] > 0) | (limits["upper"] < 0))
    assert np.mean(exclusions) <= 0.09


def test_a_shock_shared_by_the_rows_of_a_date_widens_the_intervals(seeded_rng):
    table = simulate_panel(seeded_rng, 20, 40, rho=0)
    table[["a", "y"]] += seeded_rng.normal(size=(40, 2)).repeat(20, axis=0)
    actual, independent = (rk.fit(FORMULA, data=table, serial=s).conf_int().loc["a"] for s in ("auto", False))
    assert actual["upper"] - actual["lower"] > 2 * (independent["upper"] - independent["lower"])


def test_dates_do_not_affect_fit_of_independent_rows(seeded_rng):
    table = simulate_panel(seeded_rng, 1, 200, rho=0)
    assert_same_fit(rk.fit(FORMULA, data=table), rk.fit(FORMULA, data=table.drop(columns="date")))


@pytest.mark.parametrize("is_random_walk", [False, True])
def test_the_held_out_error_is_that_of_forward_refits(seeded_rng, is_random_walk):
    X, y = seeded_rng.normal(size=(100, 3)), seeded_rng.normal(size=100)
    X, y = (X.cumsum(axis=0), (y + 0.5).cumsum()) if is_random_walk else (X, y + X[:, 0])
    m = rk.fit(X, y, k=0.1, serial=True)
    embargo = min(int(m._model.dependence.autocorrelation.correlation_range - 1), 10)
    assert (embargo > 0) == is_random_walk
    splits = [(np.arange(start - embargo), np.arange(start, start + 10)) for start in range(50, 100, 10)]
    naive = [y[test] - (y[test[0] - 1] if is_random_walk else y[train].mean()) for train, test in splits]
    rmse = compute_refitted_rmse(X, y, 0.1, splits)
    assert_allclose([m.held_out.rmse, m.validate().rmse], rmse)
    assert m.held_out.r2 == pytest.approx(1 - rmse**2 / np.mean(np.square(naive)))
    assert ("last period" in m.held_out.how) == is_random_walk


def test_a_time_series_splitter_follows_the_dates_of_a_panel(seeded_rng):
    table = simulate_panel(seeded_rng, 3, 40)[::-1]
    X, y, days = table[["a", "b"]].to_numpy(), table.y.to_numpy(), np.arange(40).repeat(3)[::-1]
    splits = [
        [np.isin(days, subset) for subset in pair] for pair in TimeSeriesSplit(3, gap=2).split(range(40))
    ]
    m = rk.fit(FORMULA, data=table, k=0.1, groups=np.arange(120) % 3)
    assert m.validate(TimeSeriesSplit(3, gap=2)).rmse == pytest.approx(
        compute_refitted_rmse(X, y, 0.1, splits)
    )


def test_fit_succeeds_when_a_class_first_occurs_late(seeded_rng):
    X, y = simulate_ar1(seeded_rng, 0.9, 100, 2), np.arange(100) > 93
    for options in ({}, {"cv": 5}):
        assert np.isfinite(RidgeClassifier(serial=True, **options).fit(X, y).fit_.held_out.log_loss)
    assert rk.fit(X, np.arange(100) > 85, family="binomial", serial=True).validate().n >= 80


@pytest.mark.parametrize("dates", ["coarse", "unrelated", "mostly missing"])
def test_uninformative_date_column_falls_back_to_row_order(series, seeded_rng, dates):
    expected = rk.fit(FORMULA, data=series.drop(columns="date"))
    series["date"] = {
        "coarse": series.date.to_numpy()[series.index // 24],
        "unrelated": seeded_rng.permutation(series.date.to_numpy()),
        "mostly missing": series.date.where(series.index < 80),
    }[dates]
    assert_same_fit(rk.fit(FORMULA, data=series), expected)


def test_replicates_with_dates_are_detected(seeded_rng):
    table = pd.DataFrame(seeded_rng.normal(size=(100, 51)), pd.date_range("2020", periods=100)).add_prefix(
        "x"
    )
    table = table.loc[table.index.repeat(3)]
    actual, expected = rk.fit(table, "x0"), rk.fit(table, "x0", groups=np.arange(300) // 3)
    assert_allclose([actual.k, actual.held_out.r2], [expected.k, expected.held_out.r2])


@pytest.mark.parametrize("rows_per_period", [1, 3])
def test_wide_unrelated_series_are_detected(rows_per_period):
    samples = [simulate_ar1(rng, 0.9, 60, 201) for rng in np.random.default_rng(0).spawn(8)]
    fits = [rk.fit(v[:, 1:], v[:, 0], time=np.arange(60) // rows_per_period) for v in samples]
    assert all("forward" in m.held_out.how for m in fits)
    assert np.mean([m.held_out.r2 for m in fits]) < 0


def test_missing_inferred_date_does_not_drop_the_row(series):
    series.loc[7, "date"] = pd.NaT
    m = rk.fit(FORMULA, data=series)
    assert (m.n, rk.fit(FORMULA, data=series, time="date").n) == (150, 149)
    assert "forward" in m.held_out.how
    ambiguous = rk.fit(FORMULA, data=series.assign(date=["01/02/2021", "03/04/2021"] * 75))
    assert ambiguous.n == 150
    assert "day or the month first" in ambiguous.notes[0]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("dat", "Did you mean 'date'"),
        ("label", "'label' has 'north' in row 0"),
        ("incomplete", "'incomplete' has a missing value in row 7"),
        (np.ones(150), "at least 2 distinct"),
        (np.arange(10), "150 rows, but time has 10"),
        (np.ones((150, 2)), "one column"),
    ],
)
def test_invalid_time_is_rejected(series, time, message):
    table = series.assign(label="north", incomplete=series.date.mask(series.index == 7))
    with pytest.raises(rk.RidgeError, match=message):
        rk.fit(FORMULA, data=table, time=time, missing="error")
