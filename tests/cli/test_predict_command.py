"""`ridgekit predict` writes one output row per input row, and matches the library's results."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from ridgekit.io import files, formats


@pytest.fixture
def model(run, shops):
    assert run("fit shops.csv --y y --weights w --save m").status == 0
    return rk.fit("shops.csv", "y", weights="w")


@pytest.fixture
def force_streaming(shops, monkeypatch):
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 1000)


def test_row_with_missing_value_keeps_its_index(run, model):
    result, expected = run("predict m shops.csv"), model.predict("shops.csv")
    assert result.rows[6] == [""]
    np.testing.assert_array_equal(result.table["prediction"], expected)
    assert "no prediction for 1 of 48 rows" in result.err
    rows = run("predict m shops.csv --json").json
    assert [row["prediction"] for row in rows] == [None if np.isnan(value) else value for value in expected]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--interval", {}),
        ("--level 0.5", {"level": 0.5}),
        ("--interval ols --of mean", {"method": "ols", "of": "mean"}),
        ("--interval bias-aware --bound 30 --of mean", {"method": "bias-aware", "bound": 30, "of": "mean"}),
    ],
)
def test_intervals_match_library(run, model, flags, options):
    expected = model.predict_interval("shops.csv", **options)
    pd.testing.assert_frame_equal(run(f"predict m shops.csv {flags}").table, expected, rtol=1e-10)


def test_weights_of_new_rows_in_a_streamed_file(run, model, shops, force_streaming):
    expected = model.predict_interval(shops, weights=shops.w.to_numpy())
    pd.testing.assert_frame_equal(run("predict m shops.csv --weights w").table, expected, rtol=1e-10)
    actual = pd.DataFrame(run("predict m shops.csv --weights w --json").json)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-10)
    assert "'b' has a missing value in row 7" in run("predict m shops.csv --weights b").message


def test_warning_is_printed_as_note(run, model):
    assert "note: Sampling intervals leave out the bias" in run("predict m shops.csv --interval sampling").err


def test_multiple_responses(run, shops):
    run("fit shops.csv --y y,a --save m")
    multi_target_model, table = rk.fit("shops.csv", ["y", "a"]), run("predict m shops.csv --interval").table
    np.testing.assert_array_equal(run("predict m shops.csv").table, multi_target_model.predict("shops.csv"))
    np.testing.assert_allclose(
        table["upper[a]"], multi_target_model.predict_interval("shops.csv").loc["a", "upper"], rtol=1e-10
    )


def test_model_fitted_on_complete_data_predicts_nan_for_missing_values(run, shops):
    rk.fit(shops.dropna(), "y").save("m")
    assert list(np.flatnonzero(run("predict m shops.csv").table["prediction"].isna())) == [5]


def test_empty_line_is_skipped_and_row_of_empty_cells_is_retained(run, model, force_streaming):
    lines = Path("shops.csv").read_text().splitlines()
    Path("blank_rows.csv").write_text(
        "\n".join([*lines[:3], "", *lines[3:40], ",,,,,,", *lines[40:], "Total", "", ""])
    )
    result, baseline = run("predict m blank_rows.csv"), run("predict m shops.csv")
    np.testing.assert_allclose(
        result.table["prediction"], np.insert(baseline.table["prediction"], 39, np.nan), rtol=1e-12
    )
    assert "1 empty line" in result.err
    assert "'Total'" in result.err
    assert "empty" not in baseline.err


def test_input_without_rows_gives_empty_output(run, model, shops):
    shops.head(0).to_csv("none.csv", index=False)
    assert run("predict m none.csv --interval").out == "prediction,lower,upper\n"
    assert run("predict m none.csv --json").json == []


def test_error_in_last_chunk_preserves_existing_output(run, model, shops, force_streaming):
    shops.loc[47, "a"] = np.inf
    shops.to_csv("new.csv", index=False)
    Path("out.csv").write_text("old")
    initial_files = set(os.listdir())
    assert "'a' is infinite in row 49" in run("predict m new.csv --output out.csv").message
    assert (Path("out.csv").read_text(), set(os.listdir())) == ("old", initial_files)
    assert run("predict m shops.csv --output out.csv").out == ""
    assert Path("out.csv").read_text() == run("predict m shops.csv").out


def test_invalid_model_data_and_output_are_rejected(run, model):
    assert "not a ridgekit model" in run("predict shops.csv m").message
    assert "needs the column 'a'" in run("predict m examples/cement.csv").message
    assert "would overwrite the model" in run("predict m shops.csv --output ./m").message


@pytest.mark.parametrize("is_streamed", [False, True])
def test_keep_copies_columns_verbatim(run, model, shops, is_streamed, request):
    if is_streamed:
        request.getfixturevalue("force_streaming")
    ids = ["007", "1.50", "-3", "NA", "a, b", "2024-01-02", "9007199254740993", *map(str, range(41))]
    lines = shops.assign(ID=ids).to_csv(index=False).splitlines()
    Path("new.csv").write_text("\n".join([*lines[:9], "", *lines[9:]]))
    result = run("predict m new.csv --keep ID,region")
    header, *rows = result.rows
    assert header == ["ID", "region", "prediction"]
    assert [row[:2] for row in rows] == [list(pair) for pair in zip(ids, shops.region, strict=True)]
    np.testing.assert_allclose(result.table["prediction"], model.predict("shops.csv"), rtol=1e-12)
    assert "1 empty line" in result.err
    assert [row["ID"] for row in run("predict m new.csv --keep ID --json --interval").json] == ids


def test_keep_copies_parquet_integers_and_dates(run, model, shops):
    shops.assign(ID=2**60 + np.arange(48), day=pd.Timestamp("2024-03-01").date()).to_parquet("new.parquet")
    assert run("predict m new.parquet --keep ID,day").rows[2][:2] == [str(2**60 + 1), "2024-03-01"]


def test_keep_escapes_formulas_in_csv(run, model, shops):
    shops.assign(ID=["=2+2", *["a"] * 47], prediction=0).to_csv("new.csv", index=False)
    result = run("predict m new.csv --keep ID")
    assert (result.rows[1][0], "were escaped" in result.err) == ("'=2+2", True)
    assert run("predict m new.csv --keep ID --json").json[0]["ID"] == "=2+2"
    assert "Did you mean 'ID'?" in run("predict m new.csv --keep id").message
    assert "has already" in run("predict m new.csv --keep prediction").message
