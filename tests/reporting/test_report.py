import base64
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.reporting.report import _render_svg

LONGLEY = Path(__file__).parents[2] / "examples" / "longley.csv"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.plots, self.text = html, set(), [], {}, ""
        self.feed(html)
        self.findings = re.search(r"Findings(.*?)\n(Fit and assumptions|Fit)\n", self.text, re.DOTALL)[1]
        self.omitted = " ".join(re.findall(r"Left out: .*", self.text))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attrs = dict(attrs)
        self.links += [attrs[name] for name in ("src", "href") if name in attrs]
        if tag == "img":
            svg = base64.b64decode(attrs["src"].removeprefix("data:image/svg+xml;base64,"))
            self.plots[attrs["alt"].removeprefix("Plot of ")] = ElementTree.fromstring(svg)

    def handle_data(self, make_data):
        self.text += make_data

    def get_labels(self, plot):
        return {text.text for text in self.plots[plot].iter("{http://www.w3.org/2000/svg}text")}


def make_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, 2 * X[:, 0] + rng.normal(size=n)


@pytest.fixture(scope="module")
def model():
    return rk.fit(LONGLEY, "Employed")


@pytest.fixture(scope="module")
def page(model):
    return Page(model.report())


@pytest.fixture
def skip_layout(monkeypatch):
    """Draw each plot once, without the pass that only positions its axes."""
    monkeypatch.setattr(Figure, "get_layout_engine", lambda _: None)


@pytest.fixture
def skip_rendering(monkeypatch):
    """Build each plot, but write an empty image. `page` renders the same plots."""
    monkeypatch.setattr(Figure, "savefig", lambda _, image, **__: image.write(b"<svg/>"))


def test_findings_come_first_and_match_fit(page):
    assert re.findall("<h2>(.*)</h2>", page.html) == [
        "Findings",
        "Fit and assumptions",
        "Coefficients",
        "Diagnosis",
        "The choice of k",
    ]
    for sentence in (
        "6 predictors and 16 observations, the fit explains 98.2% of the variation in Employed",
        "On the training rows it explains 99.3%",
        "Collinearity is severe",
        "k = 0.001787",
        "keeps 5.64 of 7 degrees of freedom, and lowers the largest VIF from 1789 to 92.8",
        "Year (0.885 per unit), Unemployed (-0.0132 per unit) and GNP (0.00771 per unit)",
        "excludes zero for Armed.Forces, Unemployed and Year.",
    ):
        assert sentence in page.findings
    assert (len(page.plots), page.omitted) == (10, "")
    assert {*page.get_labels("the ridge trace")} > {"GNP", "Year", "k = 0.00179"}


def test_report_contains_summary_and_diagnosis_tables(model, page):
    summary_html = model.summary().to_html() + model.diagnose().summary().to_html()
    tables = re.findall("<table>.*?</table>", summary_html, re.DOTALL)
    assert len(tables) >= 5
    assert all(table in page.html for table in tables)


def test_report_is_self_contained(page):
    assert not page.tags & {"script", "link", "iframe", "object"}
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not re.search(r"https?:|url\(|@import", page.html)


def test_file_equals_page_regardless_of_rc_params(model, page, tmp_path):
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black"}):
        before = mpl.rcParams.copy()
        returned = model.report(tmp_path / "page.html")
        assert all(mpl.rcParams[key] == before[key] for key in before if key != "backend")
    assert (tmp_path / "page.html").read_bytes().decode() == returned == page.html


def test_report_does_not_import_pyplot():
    code = (
        "from matplotlib.figure import Figure; Figure.get_layout_engine = lambda _: None; "  # as skip_layout
    )
    code += "import sys, ridgekit; ridgekit.fit([[1, 2], [2, 1], [4, 4], [5, 7]], [1, 2, 3, 5]).report(); "
    code += "print('matplotlib.pyplot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_title_and_interval_options_are_applied(model, skip_layout):
    page = Page(model.report(title="Jobs & <GNP>", level=0.8, method="bias-aware", bound=30))
    assert page.text.count("Jobs & <GNP>") == 2
    assert "Bias-aware: 80% intervals" in page.text
    assert "bias-aware, 80%" in page.get_labels("the estimates")
    assert "excludes zero" not in page.findings


def test_invalid_option_preserves_existing_file(model, tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    with pytest.raises(InputError, match="level"):
        model.report(path, level=95)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.filterwarnings("error")
def test_labels_are_escaped(page):
    names = ["<script>a</script>", "{{ 7*7 }}", "$\\bad{$", "_价格", "a\x00\x1b"]
    X, y = make_data(30, 5)
    actual = Page(rk.fit(pd.DataFrame(X, columns=names), pd.Series(y, name="</title><i>")).report())
    expected_labels = {*names[:4], "a\\x00\\x1b"}
    assert actual.tags == page.tags
    assert all(name in actual.text for name in (*expected_labels, "Ridge regression of </title><i>"))
    assert expected_labels <= actual.get_labels("the ridge trace") & actual.get_labels("the estimates")


def test_findings_on_pure_noise_report_no_signal(skip_rendering):
    X, _ = make_data(60, 31)
    findings = Page(rk.fit(X[:, 1:], X[:, 0], k=0).report()).findings
    assert "no better than a constant" in findings
    assert "could be chance" in findings
    assert "nothing is shrunk" in findings


def test_wide_data_omits_least_squares_plots(skip_layout):
    page = Page(rk.fit(*make_data(30, 3000)).report())
    assert "too few rows" in page.text
    assert not {"VIFs", "correlations", "bias and variance"} & page.plots.keys()
    assert "the covariance ellipses" in page.omitted
    assert len(page.plots) == 7
    assert len(page.html) < 1e6


def test_page_size_is_bounded_for_many_rows(skip_layout):
    assert len(rk.fit(*make_data(200_000, 2)).report()) < 6e5


def test_multi_target_report_has_overview_and_diagnosis(skip_layout):
    X, y = make_data(30, 3)
    model = rk.fit(X, pd.DataFrame({"first": y, "second": y + X[:, 1]}))
    page = Page(model.report())
    assert f"from {model.loo_r2.min():.1%} to {model.loo_r2.max():.1%}" in page.findings
    assert re.search("<table>.*?</table>", model.summary().to_html(), re.DOTALL)[0] in page.html
    assert list(page.plots) == ["the scores", "correlations"]
    assert "target(name).report()" in page.omitted


def test_loaded_model_omits_only_row_level_plots(model, page, tmp_path, skip_rendering):
    model.save(tmp_path / "model")
    loaded = Page(rk.load(tmp_path / "model").report())
    assert loaded.findings == page.findings
    assert page.plots.keys() - loaded.plots.keys() == {"predictions", "residuals", "normal quantiles"}
    assert "needs the training rows" in loaded.omitted


def test_sparse_data_without_spectrum_lists_omissions(skip_layout):
    page = Page(rk.fit(sparse.eye_array(6001, format="csr"), np.sin(np.arange(6001)), k=1).report())
    assert list(page.plots) == ["predictions", "residuals", "the coefficients by position", "the ridge trace"]
    assert re.search("the diagnosis.* no affordable spectrum", page.omitted)


def test_concurrent_rendering_preserves_rc_params():
    model = rk.fit([[1.0], [2.0], [4.0], [5.0]], [1, 2, 3, 5])

    def render_plot(_):
        return _render_svg(model.plot.residuals)

    before = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(render_plot, range(4)))) == 1
    assert before == {key: mpl.rcParams[key] for key in before}
