import numpy as np
import pandas as pd
import pytest
from inference.dense import CASES, assert_close, make_case

import ridgekit as rk
from ridgekit.errors import NotAvailableError


def normalize_whitespace(summary):
    return " ".join(str(summary).split())


def test_longley_summary_has_expected_lines_in_order(longley):
    text = normalize_whitespace(rk.fit("Employed ~ .", data=longley).summary(method="ols"))
    expected_fragments = [
        "n = 16, p = 6, rank = 6",
        "Held-out R² = 0.9824",
        "a little optimistic",
        "F(6, 9) = 330.3",
        "p = 5e-10 if the errors are independent and alike",
        "Ridge estimates",
        "Year 0.88502",
        "leaves out the bias",
        "Least squares: 95% intervals",
        "Year 1.8292 0.79879 2.8595 0.003",
        "Valid however k was chosen",
        "k = 0.001787, chosen automatically",
        "did not fire (p = 0.21)",
        "Effective df = 5.645, σ = 0.3049 on 9 df",
    ]
    offsets = [text.index(fragment) for fragment in expected_fragments]
    assert offsets == sorted(offsets)


@pytest.mark.parametrize("name", CASES)
def test_frame_matches_fit(name):
    model = CASES[name].fit("auto")
    table = model.summary(0.9, "posterior").to_frame()
    assert_close(table[["centre", "lower", "upper"]], model.conf_int(0.9, "posterior"))
    assert_close(table.loc[model.names, "estimate"], model.coef)
    assert_close(table.loc[model.names, "sampling_sd"] ** 2, np.diag(model.cov()))
    assert ("Intercept" in table.index) == CASES[name].options.get("intercept", True)
    assert "p_value" not in table


def test_wide_data_has_overall_test_and_no_coefficient_p_values():
    summary = make_case(p=3000).fit("auto").summary()
    assert "Overall test: simulated likelihood ratio" in normalize_whitespace(summary)
    assert "model-based" in normalize_whitespace(summary)
    assert "cannot be tested without assumptions" in normalize_whitespace(summary)
    assert "p-value" not in normalize_whitespace(summary)
    assert len(str(summary).splitlines()) < 45
    assert len(summary.to_frame()) == 3001


def test_grouped_summary_states_whether_intervals_allow_for_groups():
    model = make_case().fit("auto", grouped=True)
    for fragment in (
        "(leave-one-group-out",
        "sign flips of 8 groups",
        "allowing for groups",
        "each group in turn",
    ):
        assert fragment in normalize_whitespace(model.summary())
    assert_close(model.summary().to_frame()[["ls_estimate", "lower", "upper"]], model.conf_int())
    assert "They treat the rows as independent" in normalize_whitespace(model.summary(method="ols"))


@pytest.mark.parametrize("grouped", [False, True])
def test_p_value_is_level_at_which_interval_touches_zero(grouped):
    model = make_case().fit(0.3, grouped)
    for name, p in model.summary().to_frame()["p_value"].items():
        _, lower, upper = model.conf_int(1 - p).loc[name]
        assert min(abs(lower), abs(upper)) < 1e-6 * (upper - lower)


def test_collinear_slopes_are_marked_not_identified():
    interval_text = str(CASES["lost rank"].fit(0.3).summary()).split("95% intervals")[1]
    assert [line.split()[0] for line in interval_text.splitlines() if "not identified" in line] == [
        "x0",
        "x1",
        "x5",
    ]


@pytest.mark.parametrize("method", [None, "hc3", "posterior", "sampling"])
@pytest.mark.parametrize("grouped", [False, True])
def test_lines_have_at_most_100_characters(method, grouped):
    case, names = make_case(), [f"{'a_very_long_name_' * 9}{j}" for j in range(6)]
    x = pd.DataFrame(np.column_stack([case.x * 1e-123, 1e-123 * case.x[:, 0]]), columns=names)
    y = pd.Series(case.y, name="response " * 30)
    model = rk.fit(x, y, unpenalized=names[1:3], groups=case.groups if grouped else None)
    assert max(map(len, str(model.summary(method=method)).splitlines())) <= 100


def test_notebook_html_escapes_names():
    case = make_case(p=2)
    page = rk.fit(pd.DataFrame(case.x, columns=["<b>", "c"]), case.y).summary()._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


@pytest.mark.parametrize("targets", [3, 500])
def test_multi_target_summary_has_bounded_length(targets):
    model = rk.fit(make_case().x, np.random.default_rng(0).normal(size=(30, targets)))
    assert len(str(model.summary()).splitlines()) < 25
    assert_close(model.summary().to_frame()["k"], model.k)
    with pytest.raises(NotAvailableError, match="target"):
        model.summary(method="hc3")


def test_validation_summary_does_not_depend_on_earlier_reads():
    model = rk.fit(make_case().x, np.random.default_rng(0).normal(size=(30, 41)), k=1.0)
    validation = model.validate(3)
    expected = str(validation.summary())
    assert validation.coverage.shape == (41,)
    assert str(validation.summary()) == expected
