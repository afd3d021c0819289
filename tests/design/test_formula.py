import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from table_designs import TableDesign

import ridgekit as rk
from ridgekit.datasets.layout import Term
from ridgekit.design import encoder
from ridgekit.errors import InputError, NonFiniteError, TooLargeError


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    labels = {
        name: rng.choice(list(levels), 300) for name, levels in {"a": "pqr", "b": "uv", "c": "efgh"}.items()
    }
    return pd.DataFrame({**labels, **{name: rng.uniform(1, 3, 300) for name in "xzy"}})


def build_dense_matrix(design):
    (batch,) = design.iter_batches()
    return batch.x.toarray() if sparse.issparse(batch.x) else np.asarray(batch.x, dtype=float)


def get_coefficient_names(table, formula, **options):
    return TableDesign(table, formula=formula, **options).encoder.layout.names


@pytest.mark.parametrize(
    "rhs",
    [
        *("a + x", "a*b", "a*b*c", "a*x", "x:a", "x + x:a", "a + a:x", "a/b", "0 + a + b", "0 + x + a*b"),
        *(
            "(a + b + x)^2",
            "x:a + x:b",
            "a*b*x",
            "a*poly(x, 2)",
            "x*z*a",
            "a:b",
            "0 + a:b",
            "a:b + b:c",
            "a + a:b:c",
        ),
    ],
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_full_design_expands_exactly_into_the_treatment_design(table, rhs, is_sparse, monkeypatch):
    monkeypatch.setattr(encoder.Encoder, "is_sparse", is_sparse)
    full, treatment = (TableDesign(table, formula=f"y ~ {rhs}", coding=c) for c in ("full", "treatment"))
    layout = full.encoder.layout
    assert layout.names == treatment.encoder.layout.columns
    assert_array_equal(build_dense_matrix(full)[:, layout.reported_indices], build_dense_matrix(treatment))
    ones = np.ones((len(table), 1))
    contrast = np.eye(1 + layout.column_count) if layout.contrast is None else layout.contrast.toarray()
    assert_allclose(
        np.c_[ones, build_dense_matrix(treatment)] @ contrast,
        np.c_[ones, build_dense_matrix(full)],
        atol=1e-13,
    )
    if not full.encoder.intercept:
        assert not contrast[0, 1:].any()


@pytest.mark.parametrize("rhs", ["a + x", "a*b*c", "a*x", "x:a", "a/b", "0 + a + b", "a*b*x", "a*log(x)"])
def test_reported_coefficients_are_those_of_treatment_coding(table, rhs):
    design = TableDesign(table, formula=f"y ~ {rhs}")
    layout, start = design.encoder.layout, 0 if design.encoder.intercept else 1
    full = np.zeros(1 + layout.column_count)
    full[start:] = np.linalg.lstsq(
        np.c_[np.ones(300), build_dense_matrix(design)][:, start:], table.y, rcond=1e-10
    )[0]
    reported = full if layout.contrast is None else layout.contrast @ full
    reference_design = model_matrix(rhs, table)
    expected = dict(
        zip(
            (c.replace("T.", "") for c in reference_design),
            np.linalg.lstsq(reference_design, table.y)[0],
            strict=True,
        )
    )
    assert dict(zip(("Intercept", *layout.names)[start:], reported[start:], strict=True)) == pytest.approx(
        expected
    )


def test_interaction_collinear_with_the_intercept_drops_its_last_cell_as_in_r(table):
    assert get_coefficient_names(table, "y ~ b:a") == (
        "b[u]:a[p]",
        "b[v]:a[p]",
        "b[u]:a[q]",
        "b[v]:a[q]",
        "b[u]:a[r]",
    )


def test_terms_and_their_scales(table):
    design = TableDesign(table, formula="y ~ a + poly(x, 2) + z")
    assert design.encoder.layout.terms == (
        Term("a", range(3), has_shared_scale=True),
        Term("poly(x, 2)", range(3, 5)),
        Term("z", range(5, 6)),
    )
    treatment = TableDesign(table, formula="y ~ a", coding="treatment")
    assert treatment.encoder.layout.terms == (Term("a", range(2)),)


def test_dot_minus_and_baseline(table):
    assert get_coefficient_names(table, "log(y) ~ . - a - c") == ("b[v]", "x", "z")
    assert get_coefficient_names(table, "y + z ~ .", exclude=["a", "b"], weights="x") == (
        "c[f]",
        "c[g]",
        "c[h]",
    )
    assert get_coefficient_names(table, "~ C(a, ref='q')") == ("C(a, ref='q')[p]", "C(a, ref='q')[r]")
    assert get_coefficient_names(table, "Y ~ X") == ("x",)
    assert not TableDesign(table, formula="y ~ x - 1").encoder.intercept


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        (". + re(g)", "x z re(g)"),
        (". + re(g):x", "x z re(g):x"),
        (". + re(g/z)", "x re(g) re(g:z)"),
        (". + s(x) + C(g)", "z s(x) C(g)"),
        ("poly(x) + scale(z) + .", "poly(x) scale(z) g"),
        (".^2 + re(g)", "x z re(g) x:z"),
        (". + offset(log(z))", "x g"),
        (". + log(x) + s(log(z))", "x z g log(x) s(log(z))"),
        (". + poly(x):z", "x z g poly(x):z"),
        (". + x + s(x)", "z g x s(x)"),
        ("-1 + . - s(x)", "x z g"),
    ],
)
def test_dot_omits_columns_that_another_term_covers(table, right, expected):
    design = TableDesign(table[["x", "z", "y"]].assign(g=np.arange(300) % 4), formula=f"y ~ {right}")
    assert [":".join(term) for term in design.encoder.terms] == expected.split()


def test_label_comparison_is_a_factor(table):
    design = TableDesign(table, formula="y ~ I(a == 'q') + I(c != 'e')", coding="treatment")
    assert_array_equal(build_dense_matrix(design), np.c_[table.a == "q", table.c != "e"])


def test_transforms():
    x = np.array([100, 20, 3, 44, 5], dtype=np.int8)
    data = {"x": x, "a b": x[::-1], "A.b": x, "y": np.arange(1.0, 6)}
    formula = "log(y) + y ~ I(x^2) + sqrt(`a b` + 1) + log(A.b) + I(x > 10) + scale(x) + I(-x^2/2) + x:A.b"
    design, f = TableDesign(data, formula=formula), x.astype(float)
    expected = [
        f**2,
        np.sqrt(f[::-1] + 1),
        np.log(f),
        f > 10,
        (f - f.mean()) / f.std(ddof=1),
        -(f**2) / 2,
        f**2,
    ]
    assert_allclose(build_dense_matrix(design), np.transpose(expected))
    assert design.encoder.layout.names[:3] == ("I(x^2)", "sqrt(a b + 1)", "log(A.b)")
    assert design.encoder.responses == ("log(y)", "y")
    assert_allclose(next(design.iter_batches()).y, np.c_[np.log(data["y"]), data["y"]])


def test_poly_matches_tabulated_orthogonal_polynomials():
    design = TableDesign({"x": 1e8 + np.arange(5.0)}, formula="~ poly(x, 3)")
    expected = np.array([[-2, -1, 0, 1, 2], [2, -1, -2, -1, 2], [-1, 2, 0, -2, 1]]).T
    assert_allclose(build_dense_matrix(design), expected / np.linalg.norm(expected, axis=0), atol=1e-7)
    assert_array_equal(
        build_dense_matrix(TableDesign({"x": [2, 3]}, formula="~ poly(x, 2, raw=TRUE)")), [[2, 4], [3, 9]]
    )


def test_column_names_do_not_collide_with_syntax_or_each_other():
    headers = ["log(x)", "x", ".", "1", "Intercept", "v0", "__import__('os')", "a~b", "x"]
    frame = pd.DataFrame(np.arange(1.0, 28).reshape(3, 9), columns=headers)
    expected = ("log(x)", "x", ".", "1", "Intercept.1", "v0", "__import__('os')", "x.1")
    assert get_coefficient_names(frame, "`a~b` ~ . - 1") == expected
    assert TableDesign(frame, response="a~b").encoder.layout.names == expected
    assert get_coefficient_names(frame.iloc[:, :-1], "~ `log(x)` + log(x) + `.`:`1`") == (
        "log(x)",
        "log(x)'",
        ".:1",
    )
    with pytest.raises(InputError, match="several columns"):
        TableDesign(frame, response="x")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ open('ran', 'w')", "no function 'open'"),
        ("y ~ {x.__class__}", "no such column"),
        ("y ~ I((x).real)", "no such column"),
        ("y ~ I(x[0])", "not arithmetic"),
        ("y ~ I('x')", "not arithmetic"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ x z", "backticks"),
        ("y ~ x +", "cannot be read"),
        ("y ~ (x", "cannot be read"),
        ("y ~ log(x", "cannot"),
        ("y ~ x | z", "cannot be read"),
        ("y ~ I(2):x", "no column"),
        ("y ~ x + y", "both sides"),
        ("y ~ 1", "no predictor"),
        ("y + x", "one '~'"),
        ("y:z ~ x", "not arithmetic"),
        ("offset(y) ~ x", "response cannot be"),
        ("scale(y) ~ x", "response cannot be"),
        ("y + z - x ~ a", r"I\(y \+ z - x\) for one response, or cbind\(y, z - x\) for several"),
        *((f"{left} ~ a", "for one response") for left in ("(y + z)", "y + z + 1", "y/x + z", "y + (z - x)")),
        ("y ~ re(a)/re(b)", r"Write re\(a/b\)"),
        *((f"y ~ re({group})", r"write re\(a/b\)") for group in ("x*z", "x + z", "x/log(z)")),
        *((f"y ~ z + ({term} | a)", r"re\(g\) \+ re\(g\):x") for term in ("1", "x", "0 + x")),
        *((f"y ~ {name}(x, 4)", r"s\(x, k=20\)") for name in ("bs", "ns", "rcs", "cr", "splines::ns", "s")),
        ("y ~ s(a, bs='re')", r"re\(g\)"),
        ("y ~ C(a, Treatment('q'))", "ref="),
        ("y ~ I(x > 1 & z > 1)", "for 'and'"),
        ("y ~ x %in% (a + b)", "a:b:c"),
        ("y ~ x > 2", r"belong in I\(\)"),
        ("y ~ z + log(x)^2", r"I\(log\(x\)\^2\)"),
        ("y ~ (x - z)^2", "adds no new term"),
        *((f"y ~ {right}", r"arithmetic in I\(\)") for right in ("x - 2", "x/2", "(x - 1)^2", "z + (x - 1)")),
        ("y ~ log(poly(x, 2))", "cannot be nested"),
        ("y ~ poly(x > 2, 2)", "3 distinct values"),
        ("y ~ C(a, ref='w')", "no level 'w'"),
        ("y ~ log(a)", "'a' must hold numbers"),
        ("a ~ x", "'a' must hold numbers"),
    ],
)
def test_invalid_formula_error_names_the_cause(table, formula, message):
    with pytest.raises(InputError, match=message):
        TableDesign(table, formula=formula)


@pytest.mark.parametrize("rhs", ["(.)^12", "(" * 99 + "x" + ")" * 99, "x+" * 10**6 + "x"], ids=len)
def test_oversized_formula_is_rejected(table, rhs):
    with pytest.raises(TooLargeError):
        TableDesign(table, formula=f"y ~ {rhs}")


@pytest.mark.parametrize("term", ["log(x)", "I(1/x)", "I(sqrt(x - 1) > 0)"])
def test_an_undefined_transform_names_the_column_and_the_row(term):
    frame = pd.DataFrame({"x": [np.nan, 1, 0], "y": [1, 2, 3]}, index=list("pqr"))
    with pytest.raises(NonFiniteError, match="labeled 'r', where x is 0"):
        TableDesign(frame, formula=f"y ~ {term}")


def test_term_lookup_ignores_whitespace(longley):
    actual, expected = (
        rk.fit("Employed ~ poly(Year,2) + GNP", data=longley, k=1, unpenalized=term)
        for term in ("poly(Year,2)", "poly(Year, 2)")
    )
    assert_allclose(actual.coef, expected.coef)
    with pytest.raises(rk.RidgeError, match=r"write I\(Year\^2\)"):
        rk.fit("Employed ~ Year + Year^2", data=longley)


@pytest.mark.parametrize("level", ["v1", "a~b"])
def test_quoted_level_is_not_parsed(level):
    table = {"x": [1, 2, 4, 3], "g": [level, "a", "a", level], "y": [1, 2, 3, 5]}
    assert rk.fit(f"y ~ x + C(g, ref='{level}')", data=table).names[1] == f"C(g, ref='{level}')[a]"
