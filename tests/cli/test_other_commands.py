"""diagnose, trace, simulate and rules, and the commands of the manual."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from ridgekit.cli import main

CEMENT_PATH = "examples/cement.csv"


def test_diagnose_matches_library(run):
    diagnosis = rk.diagnose(CEMENT_PATH, "y")
    assert run(f"diagnose {CEMENT_PATH} --y y").out == f"{diagnosis}\n"
    assert run(f"diagnose {CEMENT_PATH} --y y --json").json == diagnosis.to_dict()
    assert list(run(f"diagnose {CEMENT_PATH} --exclude y --csv").table["vif"]) == pytest.approx(
        list(diagnosis.vif)
    )


def test_trace_matches_library(run):
    line, model = f"trace {CEMENT_PATH} --y y --ks 0,0.01,1", rk.fit(CEMENT_PATH, "y")
    path = model.path([0, 0.01, 1])
    pd.testing.assert_frame_equal(
        run(f"{line} --csv").table, path.table().reset_index().astype(float), check_exact=True
    )
    actual = run(f"{line} --json").json
    assert (actual["k"], actual["path"]["coef[x2]"]) == (model.k, list(path.coef[:, 1]))
    for show in ("coef", "vif"):
        row = next(row for row in run(f"{line} --show {show}").out.splitlines() if row.startswith("0.01 "))
        assert list(map(float, row.split()[1:])) == pytest.approx(getattr(path, show)[1], rel=1e-4)


def test_trace_of_multiple_responses(run):
    line = f"trace {CEMENT_PATH} --y y,x1 --ks 0.5"
    assert list(run(f"{line} --csv").table["response"]) == ["y", "x1"]
    assert "Ridge trace of x1" in run(line).out
    assert "Give --y one of them" in run(f"{line} --plot t.png").message
    assert not Path("t.png").exists()


def test_trace_writes_plot(run):
    assert run(f"trace {CEMENT_PATH} --y y --plot t.PNG --against df --rules lw").status == 0
    assert Path("t.PNG").read_bytes().startswith(b"\x89PNG")


def test_text_output_is_truncated_for_wide_data(run):
    values = np.random.default_rng(0).normal(size=(12, 201))
    pd.DataFrame(values).add_prefix("v").to_csv("wide.csv", index=False)
    for line in ("fit wide.csv --y v0", "trace wide.csv --y v0 --ks 1,2"):
        text = " ".join(run(line).out.split())
        assert "All are in --json and --csv." in text
        assert len(set(re.findall(r"v\d+", text))) < 25
    actual = run("fit wide.csv --y v0 --json").json
    assert (len(actual["coef"]), actual["interval_method"]) == (200, None)


def test_simulate_matches_library(run):
    line = f"simulate {CEMENT_PATH} --exclude y --beta 1,1,0,0 --sigma2 6"
    line += " --k 0.1 --rules gcv,hkb --replicates 50 --seed 4"
    settings = {"beta": [1, 1, 0, 0], "sigma2": 6, "k": 0.1, "replicates": 50, "seed": 4}
    expected = rk.simulate(CEMENT_PATH, exclude="y", rules=["gcv", "hkb"], **settings)
    assert run(f"{line} --json").json == expected.to_dict()
    assert list(run(f"{line} --csv").table["mse"]) == [*expected.coefficients.mse, *expected.predictions.mse]
    assert run(line).out == f"{expected}\n"


def test_rules_match_library(run):
    assert list(run("rules --csv").table["rule"]) == list(run("rules --json").json["rules"]) == list(rk.RULES)
    text = run("rules").out
    assert all(f"({rule.source})" in text for rule in rk.RULES.values())
    expected = rk.fit(CEMENT_PATH, "y").compare_rules(["hkb", "loo"])
    assert list(run(f"rules {CEMENT_PATH} --y y --rules hkb,loo --csv").table["k"]) == list(expected.k)


def test_inapplicable_rule_reports_reason(run, cement):
    cement.head(4).to_csv("few.csv", index=False)
    assert "The rule 'hkb' needs" in run("rules few.csv --y y --rules gcv,hkb").out


def test_manual_commands_succeed(run):
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    assert len(lines) > 10
    for line in lines:
        assert run(line.removeprefix("ridgekit ")).status == 0, line


def test_help_examples_succeed(run):
    for command in ("fit", "predict", "diagnose", "trace", "simulate", "rules"):
        lines = re.findall(r"^  ridgekit (.*)", run(f"{command} --help").out, re.MULTILINE)
        assert lines
        for line in lines:
            assert run(line).status == 0, line


def test_version_flag_prints_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"ridgekit {rk.__version__}\n"
