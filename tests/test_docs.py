"""The manual's examples run, its links resolve, and its tables match the library."""

import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import ridgekit as rk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def check_tutorial_claims(n):
    assert [round(fit.held_out.rmse, 2) for fit in (n.m, n.m.at(0))] == [0.45, 0.42]
    for label, fit in (("Ridge", n.ridge), ("Least squares", n.least_squares)):
        errors = f"{fit.held_out.rmse:.0f} | {fit.score(n.test).rmse:.0f}"
        assert f"| {label} | {fit.edf:.1f} | {fit.r2:.2f} | {errors} |" in n.text


def check_example_claims(n):
    assert n.long_run["lower"].item() < n.effects.sum() < n.long_run["upper"].item() < 0
    assert n.lags.coef.argmin() == 5
    assert f"from {n.basic.validate(cv=5).auc:.2f} to {n.checked.auc:.2f}" in n.text
    assert f"lower it, to {n.checked.baselines['auc'].iloc[0]:.2f}" in n.text
    assert "put at {:.2f}, from {:.2f} to {:.2f}".format(*n.heritability) in n.text
    assert f"correlate {np.corrcoef(n.breeding_values, n.merit[400:])[0, 1]:.2f}" in n.text
    assert f"RMSECV is {n.calibration.held_out.rmse:.2f} and the RMSEP {n.test_scores.rmse:.2f}" in n.text
    medians = (np.median(fit.held_out.r2) for fit in (n.one_penalty, n.encoding))
    assert "from {:.2f} to {:.2f}".format(*medians) in n.text
    assert n.plain.coefficients["print"] < n.mix.coefficients["print"] == 0


def check_row_order_claims(n):
    assert n.series.held_out.r2 < 0 < n.as_independent.held_out.r2


CLAIM_CHECKS = {
    "tutorial.md": check_tutorial_claims,
    "examples.md": check_example_claims,
    "choosing-k.md": check_row_order_claims,
}
"""Checks of each page's text against its examples. `n` has the examples' variables and the page's `text`."""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run_and_match_page_text(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code in extract_code_blocks(page, "python"):
        exec(compile(code, page.name, "exec"), namespace)
    pyplot.close("all")
    assert len(namespace) > 2
    if page.name in CLAIM_CHECKS:
        CLAIM_CHECKS[page.name](
            SimpleNamespace(**namespace, text=" ".join(page.read_text(encoding="utf-8").split()))
        )


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*names, *(f"{name}-1" for name in names if names.count(name) > 1)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    def is_valid_link(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in list_anchors(target))

    links = re.findall(
        r"\]\(([^):#]*)#?([^):]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    )
    assert [link for link in links if not is_valid_link(*link)] == []


def test_readme_lists_every_page():
    manual = PAGES[0].read_text(encoding="utf-8").split("## Manual")[1]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in manual] == []


def test_readme_output_matches_summary():
    summary = str(rk.fit(ROOT / "examples" / "longley.csv", "Employed").summary())
    assert extract_code_blocks(PAGES[0], "text")[0].strip() == summary.split("\n\n")[0]


def test_manual_rule_table_matches_registry():
    rows = [f"| `{rule.name}` | {rule.definition} | {rule.source} |" for rule in rk.RULES.values()]
    assert "\n".join(rows) in (ROOT / "docs" / "choosing-k.md").read_text(encoding="utf-8")


def test_api_page_matches_docstrings():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))
    is_current = generator["PAGE_PATH"].read_text(encoding="utf-8") == generator["render_page"]()
    assert is_current, "docs/api.md is stale. Run: python docs/generate_api.py"


def test_api_page_lists_all_public_names():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    public_names = [name for name in (*rk.__all__, *dir(rk.Fit)) if not name.startswith("_")]
    assert [name for name in public_names if not re.search(rf"[`.]{name}\b", page)] == []


@pytest.mark.parametrize("name", ["longley", "cement"])
def test_packaged_examples_match_repository_files(name):
    assert rk.example(name).read_bytes() == (ROOT / "examples" / f"{name}.csv").read_bytes()
