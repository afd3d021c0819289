"""`ridgekit fit` matches the library's results for every flag and output format."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk

LONGLEY = "fit examples/longley.csv --y Employed"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--k 0.25", {"k": 0.25}),
        ("--k GCV --ks 0.01,0.1,1", {"k": "gcv", "ks": [0.01, 0.1, 1]}),
        ("--k loo --ks 0.001:10:5", {"k": "loo", "ks": [0.001, 0.01, 0.1, 1, 10]}),
        ("--cv 3", {"cv": 3}),
        ("--k vif --vif-limit 0.5", {"k": "vif", "vif_limit": 0.5}),
        ("--weights w", {"weights": "w"}),
        ("--weights w --counts", {"weights": "w", "counts": True}),
        ("--groups site", {"groups": "site"}),
        ("--unpenalized a,region --unpenalized c", {"unpenalized": ["a", "region", "c"]}),
        ("--penalty-factors a=2,region=0.5", {"penalty_factors": {"a": 2, "region": 0.5}}),
        ("--towards a=1,b=-2e0", {"towards": {"a": 1, "b": -2}}),
        ("--no-intercept --no-scale", {"intercept": False, "scale": False}),
        ("--coding treatment --categorical w", {"coding": "treatment", "categorical": ["w"]}),
        ("--exclude w,site", {"exclude": ["w", "site"]}),
        ("--na 1,NA", {"read": {"na": "1,NA"}}),
    ],
)
def test_each_flag_is_passed_to_fit(run, shops, flags, options):
    actual, model = run(f"fit shops.csv --y y {flags} --json").json, rk.fit("shops.csv", "y", **options)
    assert actual["coef"] == dict(zip(model.names, model.coef, strict=True))
    for name in ("n", "k", "intercept", "edf", "sigma2", "r2", "loo_r2", "k_1se"):
        assert actual[name] == getattr(model, name)
    assert actual["k_how"] == model._model.selection.how
    assert "1 of 48 rows was dropped for missing values in b (1)." in actual["notes"] or "--na" in flags


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--interval hc3 --level 0.8", {"method": "hc3", "level": 0.8}),
        ("--interval posterior", {"method": "posterior"}),
        ("--interval bias-aware --bound 20", {"method": "bias-aware", "bound": 20}),
    ],
)
def test_intervals_in_json_and_csv(run, flags, options):
    expected = rk.fit("examples/longley.csv", "Employed").conf_int(**options)[["lower", "upper"]]
    json_table = pd.DataFrame(run(f"{LONGLEY} {flags} --json").json["coefficients"]).T.astype(float)
    for table in (json_table, run(f"{LONGLEY} {flags} --csv").table.set_index("name")):
        pd.testing.assert_frame_equal(table[["lower", "upper"]], expected, check_names=False, rtol=1e-12)


def test_text_output_equals_summary(run):
    summary = rk.fit("log(Employed) ~ GNP + Year", data="examples/longley.csv", serial=False).summary()
    line = 'fit examples/longley.csv --formula "log(Employed) ~ GNP + Year" --no-serial'
    assert run(line).out == f"{summary}\n"
    assert run(f"{line} --markdown").out == f"{summary.to_markdown()}\n"
    assert run(f"{line} --latex").out == f"{summary.to_latex()}\n"
    assert run(line).err == ""


def test_json_distinguishes_infinite_from_undefined(run):
    actual = run(f"{LONGLEY} --k inf --json").json
    assert actual["k"] == "inf"
    assert actual["coefficients"]["Intercept"]["vif"] is None
    assert set(actual["coef"].values()) == {0}


@pytest.mark.parametrize("shared_k", [False, True])
def test_multiple_responses(run, shops, shared_k):
    line = f"fit shops.csv --y y --y a {'--shared-k' * shared_k}"
    model, actual = rk.fit("shops.csv", ["y", "a"], shared_k=shared_k), run(f"{line} --json").json
    assert actual["k"] == {"y": model.k[0], "a": model.k[1]}
    assert list(actual["coef"]["a"].values()) == list(model.coef[1])
    table = run(f"{line} --csv").table.set_index(["response", "name"])
    assert list(table.loc["a", "estimate"]) == [model.intercept[1], *model.coef[1]]
    np.testing.assert_allclose(table["upper"], model.conf_int()["upper"], rtol=1e-12)
    text = run(f"{line} --interval hc3").out
    assert "Ridge regression of a" in text
    assert "HC3" in text
    assert "summary()" not in text


def test_notes_appear_in_every_output_format(run, shops):
    line, note = "fit shops.csv --y y --interval sampling", "1 of 48 rows was dropped"
    assert note in run(line).out
    for notes_text in (" ".join(run(f"{line} --json").json["notes"]), run(f"{line} --csv").err):
        assert note in notes_text
        assert "leave out the bias" in notes_text


def test_formulas_and_control_characters_in_names_are_escaped(run, cement):
    names = ["=1+1", "@x, y", "-\x1b[2Jz", '+"q"']
    cement.set_axis([*names, "cost, net"], axis=1).to_csv("odd.csv", index=False)
    line = "fit odd.csv --y 'cost, net' --towards '@x, y=1,=1+1=2'"
    model = rk.fit("odd.csv", "cost, net", towards={"@x, y": 1, "=1+1": 2})
    assert run(f"{line} --json").json["coef"] == dict(zip(names, model.coef, strict=True))
    labels = [row[0] for row in run(f"{line} --csv").rows[2:]]
    assert labels == ["'=1+1", "'@x, y", r"'-\x1b[2Jz", '\'+"q"']
    for result in (run(line), run("fit odd.csv --y nothing"), run("trace odd.csv --y 'cost, net' --csv")):
        assert "\x1b" not in result.out + result.err


def test_term_with_comma_is_not_split(run):
    actual = run(
        "fit examples/cement.csv --formula 'y ~ poly(x1, 2) + x2 + x3' --unpenalized 'poly(x1, 2),x2' --json"
    )
    model = rk.fit("y ~ poly(x1, 2) + x2 + x3", data="examples/cement.csv", unpenalized=[0, 1])
    assert list(actual.json["coef"].values()) == list(model.coef)


def test_reads_standard_input(run, longley, monkeypatch):
    text = longley.to_csv(sep=";", decimal=",", index=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-16"))))
    assert run("fit - --y employed --json").json == run(f"{LONGLEY} --json").json


def test_ambiguous_decimal_error_names_flag(run):
    Path("sales.csv").write_text("price;sold\n1.250;12\n980;15\n1.100;13\n")
    message = run("fit sales.csv --y sold").message
    assert "--decimal" in message
    assert "Python" not in message
    slope = run("fit sales.csv --y sold --decimal , --k 0 --json").json["coef"]["price"]
    assert slope == pytest.approx(np.polyfit([1250, 980, 1100], [12, 15, 13], 1)[0])


def test_missing_column_error_suggests_sheet(run, cement):
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as workbook:
        pd.DataFrame({"About": ["Hald's data"]}).to_excel(workbook, sheet_name="Read me", index=False)
        cement.to_excel(workbook, sheet_name="Data", index=False)
    assert "--sheet 'Data'" in run("fit book.xlsx --y y").message
    assert run("fit book.xlsx --y y --sheet Data --json").json["n"] == 13


def test_model_report_and_output_files_are_written(run):
    result = run(f"{LONGLEY} --level 0.8 --save m.model --report page.html --output fit.json")
    assert (result.status, result.out) == (0, "")
    assert json.loads(Path("fit.json").read_text())["k"] == rk.load("m.model").k
    assert "80% intervals" in Path("page.html").read_text(encoding="utf-8")


def test_cross_products_flag_controls_saved_model(run, shops):
    assert run("fit shops.csv --y y --save with --cross-products").status == 0
    assert run("fit shops.csv --y y --save without --no-cross-products").status == 0
    assert rk.load("with").at(0).r2 == pytest.approx(rk.fit("shops.csv", "y", k=0).r2)
    with pytest.raises(rk.RidgeError, match="not saved with the model"):
        rk.load("without").at(0)
    assert "--no-cross-products requires --save" in run("fit shops.csv --y y --no-cross-products").message
