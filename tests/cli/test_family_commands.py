"""The commands on generalized linear models."""

import numpy as np
import pandas as pd
import pytest
from glm_reference import simulate_glm_data
from numpy.testing import assert_allclose

import ridgekit as rk


@pytest.fixture
def table(run):
    X, y = simulate_glm_data("multinomial", p=3)
    table = pd.DataFrame(X, columns=list("abt")).assign(kind=np.array(["ash", "elm", "oak"])[y.astype(int)])
    table.assign(count=simulate_glm_data("poisson", p=3)[1].astype(int)).to_csv("trees.csv", index=False)
    return pd.read_csv("trees.csv")


def test_poisson_fit_and_predict_with_offset(run, table):
    model = rk.fit(table, "count", family="poisson", offset="t", exclude="kind")
    command = "fit trees.csv --y count --family poisson --offset t --exclude kind"
    record = run(f"{command} --json --save counts.model").json
    assert_allclose(list(record["coef"].values()), model.coef, rtol=1e-7)
    assert record["held_out"]["deviance"] == pytest.approx(model.held_out.deviance)
    assert_allclose(run(f"{command} --csv").table["rate_ratio"], np.exp(model.coefficients), rtol=1e-7)
    assert_allclose(
        run("predict counts.model trees.csv --interval").table, model.predict_interval(table), rtol=1e-6
    )
    assert "--of mean" in run("predict counts.model trees.csv --of observation").message
    assert "--bound is for least squares" in run(f"{command} --bound 1").message


def test_family_is_inferred_from_text_response(run, table):
    model = rk.fit("kind ~ a + b", data=table)
    assert "oak against ash" in run("fit trees.csv --formula 'kind ~ a + b' --save kinds.model").out
    assert list(run("fit trees.csv --formula 'kind ~ a + b' --json").json["coef"]) == model.classes
    actual = run("predict kinds.model trees.csv").table
    assert list(actual) == ["prediction[ash]", "prediction[elm]", "prediction[oak]"]
    assert_allclose(actual, model.predict(table), rtol=1e-7)


def test_trace_of_multinomial_fit(run, table):
    command, model = (
        "trace trees.csv --formula 'kind ~ a + b' --ks 0.01,1",
        rk.fit("kind ~ a + b", data=table, k=1),
    )
    assert run(f"{command} --csv").table["coef[oak: b]"][1] == pytest.approx(model.coefficients["oak"]["b"])
    assert "elm: a" in run(f"{command} --plot trace.svg").out
    assert "for least squares" in run(f"{command} --show t").message
