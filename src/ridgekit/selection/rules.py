"""The table of rules. It drives `k=`, the command line, `compare_rules`, the manual and the tests."""

from functools import partial

import numpy as np

from ridgekit.errors import Message, Option
from ridgekit.selection import criteria, spectral_rules
from ridgekit.selection.auto import select_auto_k
from ridgekit.selection.interface import (
    NO_CANDIDATES,
    NOISE_ESTIMATE,
    ROWS,
    ROWS_TO_HOLD_OUT,
    SPECTRUM,
    THREE_EXTRA_ROWS,
    TWO_COLUMNS,
    Rule,
)
from ridgekit.selection.refit_rules import (
    refit_auto,
    refit_cross_validate,
    refit_information_criterion,
    refit_leave_out,
    refit_reml,
)
from ridgekit.selection.spectral_rules import (
    compute_geometric_mean,
    make_formula_rule,
    make_minimizer,
    select_by_vif,
)
from ridgekit.selection.validation import select_by_cv, select_by_leave_out

_KIBRIA, _MUNIZ, _MUNIZ_2012 = (
    "Kibria 2003",
    "Muniz and Kibria 2009",
    "Muniz, Kibria, Månsson and Shukur 2012",
)

# fmt: off
RULES = {rule.name: rule for rule in (
    Rule("auto", "the default", "posterior mode under the Jeffreys prior, guarded by leave-one-out",
        (ROWS_TO_HOLD_OUT,), select_auto_k, refit_auto),
    Rule("loo", "Allen 1974", "least leave-one-out error; whole groups if there are any",
        (SPECTRUM, ROWS), select_by_leave_out, refit_leave_out),
    Rule("cv", "Stone 1974", "least error over folds", (ROWS,), select_by_cv, refit_cross_validate),
    Rule("cv-1se", "Breiman et al. 1984", "largest k within one standard error of that",
        (ROWS,), partial(select_by_cv, one_se=True),
        partial(refit_cross_validate, one_se=True)),
    Rule("gcv", "Golub, Heath and Wahba 1979", "least n·RSS/(n − df)²",
        (SPECTRUM,), make_minimizer(criteria.compute_gcv, "GCV")),
    Rule("reml", "Patterson and Thompson 1971", "greatest restricted likelihood of β ~ N(0, σ²/k)",
        (SPECTRUM,), make_minimizer(criteria.compute_reml, "REML"), refit_reml),
    Rule("aic", "Akaike 1973", "least n·log RSS + 2·df",
        (SPECTRUM, NOISE_ESTIMATE), make_minimizer(criteria.compute_aic, "AIC"),
        partial(refit_information_criterion, name="AIC")),
    Rule("aicc", "Hurvich, Simonoff and Tsai 1998", "least log RSS + 2(df + 1)/(n − df − 2)",
        (SPECTRUM, THREE_EXTRA_ROWS), make_minimizer(criteria.compute_aicc, "AICc", has_pole=True)),
    Rule("bic", "Schwarz 1978", "least n·log RSS + df·log n",
        (SPECTRUM, NOISE_ESTIMATE), make_minimizer(criteria.compute_bic, "BIC"),
        partial(refit_information_criterion, name="BIC")),
    Rule("cp", "Mallows 1973", "least RSS/s² + 2·df",
        (SPECTRUM, NOISE_ESTIMATE), make_minimizer(criteria.compute_cp, "Cp")),
    make_formula_rule("trace", "after Hoerl and Kennard 1970", "smallest k with ‖db/dk‖ ≤ 5‖b‖",
        spectral_rules.find_stable_trace_k, requirements=()),
    Rule("vif", "Marquardt 1970", Message("smallest k with every ridge VIF at most ", Option("vif_limit")),
        (SPECTRUM, NO_CANDIDATES), select_by_vif),
    make_formula_rule("hk", "Hoerl and Kennard 1970", "s²/max αⱼ²",
        lambda ols: ols.s2 / ols.alpha2.max(axis=0)),
    make_formula_rule("hkb", "Hoerl, Kennard and Baldwin 1975", "p·s²/α'α",
        lambda ols: ols.p * ols.s2_over_norm),
    make_formula_rule("lw", "Lawless and Wang 1976", "p·s²/Σλⱼαⱼ²", lambda ols: ols.p * ols.s2_over_fit),
    make_formula_rule("hkb-mass", "Thisted 1976, as in MASS", "(p − 2)s²/α'α",
        lambda ols: (ols.p - 2) * ols.s2_over_norm, requirements=(NOISE_ESTIMATE, TWO_COLUMNS)),
    make_formula_rule("lw-mass", "as in MASS", "(p − 2)s²/Σλⱼαⱼ²",
        lambda ols: (ols.p - 2) * ols.s2_over_fit, requirements=(NOISE_ESTIMATE, TWO_COLUMNS)),
    make_formula_rule("cule", "Cule and De Iorio 2013", "HKB on the leading principal components",
        spectral_rules.compute_cule_k, requirements=()),
    make_formula_rule("dsk", "Dwivedi and Srivastava 1978", "s²/α'α", lambda ols: ols.s2_over_norm),
    make_formula_rule("kibam", _KIBRIA, "mean of mⱼ²", lambda ols: (ols.m**2).mean(axis=0)),
    make_formula_rule("kibgm", _KIBRIA, "geometric mean of mⱼ²",
        lambda ols: compute_geometric_mean(ols.m**2)),
    make_formula_rule("kibmed", _KIBRIA, "median of mⱼ²", lambda ols: np.median(ols.m**2, axis=0)),
    make_formula_rule("km2", _MUNIZ, "max of 1/mⱼ", lambda ols: (1 / ols.m).max(axis=0)),
    make_formula_rule("km3", _MUNIZ, "max of mⱼ", lambda ols: ols.m.max(axis=0)),
    make_formula_rule("km4", _MUNIZ, "geometric mean of 1/mⱼ", lambda ols: compute_geometric_mean(1 / ols.m)),
    make_formula_rule("km5", _MUNIZ, "geometric mean of mⱼ", lambda ols: compute_geometric_mean(ols.m)),
    make_formula_rule("km6", _MUNIZ, "median of 1/mⱼ", lambda ols: np.median(1 / ols.m, axis=0)),
    make_formula_rule("kmn8", _MUNIZ_2012, "max of 1/qⱼ", lambda ols: (1 / ols.q).max(axis=0)),
    make_formula_rule("kmn9", _MUNIZ_2012, "max of qⱼ", lambda ols: ols.q.max(axis=0)),
    make_formula_rule("kmn10", _MUNIZ_2012, "geometric mean of 1/qⱼ",
        lambda ols: compute_geometric_mean(1 / ols.q)),
    make_formula_rule("kmn11", _MUNIZ_2012, "geometric mean of qⱼ",
        lambda ols: compute_geometric_mean(ols.q)),
    make_formula_rule("kmn12", _MUNIZ_2012, "median of 1/qⱼ", lambda ols: np.median(1 / ols.q, axis=0)),
    make_formula_rule("kd", "Dorugade and Kashid 2010", "max(0, HKB − 1/(n·max VIF))",
        spectral_rules.compute_dorugade_kashid_k),
    make_formula_rule("kad4", "Dorugade 2014", "harmonic mean of 2mⱼ²/λ₁",
        lambda ols: 2 * ols.p * ols.s2_over_norm / ols.max_eigenvalue),
)}
# fmt: on

RULE_ALIASES = {"mhkb": "hkb-mass", "mlw": "lw-mass", "lw76": "lw"}
"""The names that lmridge and the papers that compare these rules use."""

FOLD_RULE_NAMES = ("auto", "cv", "cv-1se")
"""The rules that accept `cv`."""
