"""`ridgekit validate` and `ridgekit fit --test` match the library's scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import ridgekit as rk
from ridgekit.backend import progress


def test_scores_and_per_row_predictions_match_library(run, shops):
    expected = rk.fit("shops.csv", "y", groups="site", k="cv", cv=3).validate(4, level=0.8)
    flags = "--groups site --k cv --inner-cv 3 --cv 4 --level 0.8 --predictions p.csv --json"
    actual = run(f"validate shops.csv --y y {flags}").json
    assert (actual["n"], actual["coverage"]) == (47, pytest.approx(expected.coverage))
    assert actual["r2"] == pytest.approx(expected.r2)
    assert actual["standard_errors"] == pytest.approx(expected.standard_errors.to_dict())
    assert actual["baselines"]["least squares"] == pytest.approx(expected.baselines.iloc[0].to_dict())
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], np.insert(expected.predictions, 5, np.nan))


def test_forward_folds_and_fold_label_column(run, shops):
    table = shops.fillna(0.0)
    table.to_csv("series.csv", index=False)
    table.assign(quarter=np.arange(48) // 12).to_csv("quarters.csv", index=False)
    model = rk.fit(table, "y")
    for flags, cv in [
        ("series.csv --cv 3 --forward", TimeSeriesSplit(3)),
        ("quarters.csv --cv quarter --forward", TimeSeriesSplit(3)),
        ("quarters.csv --cv quarter", 4),
    ]:
        actual = run(f"validate {flags} --y y --csv").table.set_index("score")
        assert actual.loc["rmse", "ridge"] == pytest.approx(model.validate(cv).rmse)


def test_multinomial_validation_writes_plot_and_probabilities(run, shops):
    result = run("validate shops.csv --y region --cv 2 --plot p.png --predictions p.csv")
    assert "AUC" in result.out
    assert "maximum likelihood" in result.out
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    predictions = pd.read_csv("p.csv")
    assert predictions["observed"].drop(5).tolist() == shops["region"].drop(5).tolist()
    np.testing.assert_allclose(predictions.drop(5).iloc[:, 1:].sum(axis=1), 1)


def test_fit_scores_test_file(run, shops):
    shops[:32].to_csv("train.csv", index=False)
    shops[32:].to_csv("test.csv", index=False)
    line = "fit train.csv --formula 'exp(y) ~ a + region' --weights w --test test.csv"
    model, test_table = rk.fit("exp(y) ~ a + region", data=shops[:32], weights="w"), shops[32:]
    rmse = np.sqrt(
        np.average((np.exp(test_table["y"]) - model.predict(test_table)) ** 2, weights=test_table["w"])
    )
    assert run(f"{line} --json").json["test"]["rmse"] == pytest.approx(rmse)
    assert f"rmse = {rmse:.6g}" in run(f"{line} --csv").err
    assert "16 rows predicted in a test set" in run(line).out
    assert "would overwrite the test data" in run(f"{line} --output test.csv").message


@pytest.mark.parametrize(
    ("command", "label"), [("validate --cv 2", "Validating"), ("simulate --replicates 5", "Simulating")]
)
def test_progress_bar_is_shown_unless_disabled(run, monkeypatch, capsys, command, label):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    assert label in run(f"{command} examples/cement.csv --y y").err
    assert run(f"{command} examples/cement.csv --y y --no-progress").err == ""
    rk.fit("examples/cement.csv", "y").validate(2)
    assert capsys.readouterr().err == ""


def test_forward_folds_sort_descending_dates(run, shops):
    table = shops.fillna(0.0)[["a", "b", "y"]]
    expected = rk.fit(table, "y").validate(TimeSeriesSplit(3)).rmse
    table.assign(day=pd.date_range("2024-01-01", periods=48))[::-1].to_csv("newest.csv", index=False)
    for flags in ("--exclude day", "--time day"):
        scores = run(f"validate newest.csv --y y {flags} --cv 3 --forward --csv").table.set_index("score")
        assert scores.loc["rmse", "ridge"] == pytest.approx(expected)
    actual = run("fit newest.csv --y y --time day --interval hac --max-lag 2 --csv").table["lower"]
    np.testing.assert_allclose(actual, rk.fit(table, "y").conf_int(method="hac", max_lag=2)["lower"])
