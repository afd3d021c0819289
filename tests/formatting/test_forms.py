import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from ridgekit.formatting import DisplayTable, Document, Section, format_number
from ridgekit.formatting.renderers import LINE_WIDTH

MARKUP_LABELS = [
    "<script>alert(1)</script>",
    "a|b",
    "$x^2$ & 50% #1",
    "_a_ *b* `c` ~d~",
    "[link](http://example.org)",
    "\\input{file}",
    "&amp;",
    "价格",
]


def make_document(*parts, heading="Heading"):
    return Document([Section(heading, list(parts))], pd.DataFrame)


class HTMLCollector(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text_nodes = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text_nodes += [data] if data.strip() else []


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.00123456, "0.001235"),
        (-0.0, "0"),
        (9999.4, "9999"),
        (9999.6, "10,000"),
        (-1234567.8, "-1,234,568"),
        (2.5e12, "2.5e+12"),
        (3e-7, "3e-07"),
        (np.inf, "infinite"),
    ],
)
def test_number_formatting(value, expected):
    assert format_number(value) == expected


def test_cell_formatting_by_type():
    table = DisplayTable(
        ["a"], {"n": [1200], "x": [np.nan], "flag": [np.True_], "word": ["so"]}, "name", missing_text="?"
    )
    assert table.format_cells() == [["name", "n", "x", "flag", "word"], ["a", "1,200", "?", "yes", "so"]]
    assert table.is_right_aligned == [False, True, True, True, False]


def test_text_is_aligned_in_terminal_cells():
    table = DisplayTable(["价格", "e\u0301", "abc"], {"value": [1.5, -20.0, 300.0]})
    assert repr(make_document(table)).splitlines() == [
        "Heading",
        "-------",
        "      value",
        "价格    1.5",
        "e\u0301       -20",
        "abc     300",
    ]


def test_wide_text_table_wraps_and_keeps_all_values():
    table = DisplayTable(["row"], {f"column {j}": [1000 + j / 2] for j in range(30)})
    lines = repr(make_document(table)).splitlines()
    assert max(map(len, lines)) <= LINE_WIDTH
    values = [float(word) for line in lines if line.startswith("row") for word in line.split()[1:]]
    assert values == [1000 + j / 2 for j in range(30)]


def test_long_label_is_truncated_in_the_middle():
    line = repr(make_document(DisplayTable(["start" + "x" * 200 + "end"], {"v": [1]}))).splitlines()[-1]
    assert re.fullmatch(r"startx+…x+end  1", line)


@pytest.mark.parametrize("render", [repr, Document.to_html, Document.to_markdown, Document.to_latex])
def test_control_characters_are_escaped_in_every_format(render):
    label = "a\x1b[2J\r\u202e\x00"
    text = render(
        make_document(label, (label,), DisplayTable([label], {label: [label]}, label), heading=label)
    )
    assert text.replace("\n", "").isprintable()
    assert text.count("x1b") == text.count("u202e") == 7


@pytest.mark.parametrize("label", MARKUP_LABELS)
def test_html_escaping_round_trips(label):
    page = HTMLCollector(
        make_document(label, (label,), DisplayTable([label], {label: [label]}), heading=label).to_html()
    )
    assert page.text_nodes == [label] * 6
    assert page.tags == {"h3", "p", "ul", "li", "div", "table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.parametrize("label", MARKUP_LABELS)
def test_markdown_escaping_round_trips(label):
    row = rk.to_markdown(pd.DataFrame({"v": [1.0]}, [label])).splitlines()[-1]
    _, cell, value, _ = re.split(r"(?<!\\)\|", row)
    assert (re.sub(r"\\(.)", r"\1", cell).strip(), value.strip()) == (label, "1")
    assert not re.search(r"[<>*_`\[\]$&~#\\]|://", re.sub(r"\\.", "", cell))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1. a", r"1\. a"), ("- a", r"\- a"), ("+ a", r"\+ a"), ("     a", "a"), ("1.5 - a", "1.5 - a")],
)
def test_a_label_does_not_start_a_markdown_list(text, expected):
    assert make_document(text, (text,), heading="").to_markdown() == f"{expected}\n\n- {expected}"


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("$x^2$ & 50% #1", r"\$x\textasciicircum{}2\$ \& 50\% \#1"),
        ("\\input{a_b}", r"\textbackslash{}input\{a\_b\}"),
        ("[1]*", "{[}1{]}{*}"),
        ("a<b|c", "a$<$b$|$c"),
        ("a---b?`", "a-{}-{}-b?{}`"),
        ("σ ≥ 1", r"$\sigma$ $\ge$ 1"),
    ],
)
def test_latex_escapes_labels(label, expected):
    assert rk.to_latex(pd.DataFrame({"v": [0.5]}, [label])).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r" & v \\",
        r"\hline",
        rf"{expected} & 0.5 \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_latex_summaries_are_ascii(longley):
    m = rk.fit(longley, "Employed")
    assert (m.summary().to_latex() + m.diagnose().summary().to_latex()).isascii()


def test_series_with_a_multiindex():
    index = pd.MultiIndex.from_tuples([(0.123456, "y"), (2.0, "z")], names=["k", "response"])
    assert rk.to_markdown(pd.Series([1 / 3, np.nan], index, name="r2"), digits=2).splitlines() == [
        "| k response | r2 |",
        "| :--- | ---: |",
        "| 0.12 y | 0.33 |",
        "| 2 z |  |",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_name_compiles_in_pdflatex(tmp_path):
    codes = [*range(0x20, 0x500), *range(0x2000, 0x2300), ord("漢"), ord("😀")]
    labels = ["".join(map(chr, codes[start : start + 16])) for start in range(0, len(codes), 16)]
    body = make_document(*labels, DisplayTable(labels, {"ΔT µg Ж": labels}), heading="Δ漢").to_latex()
    source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "a.tex").write_text(source, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-draftmode", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True
    )
    assert [line for line in process.stdout.splitlines() if line.startswith(b"!")] == []


def test_greek_letters_use_latex_math_mode():
    assert r"$\Delta$T $\mu$g $\omega$ größe & 1" in rk.to_latex(pd.Series([1], ["ΔT µg ω größe"]))
