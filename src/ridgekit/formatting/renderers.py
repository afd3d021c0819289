"""A renderer of headings, paragraphs, lists and tables for each output format. All escape their input."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ridgekit.formatting.elements import DisplayTable, truncate_label

LINE_WIDTH = 100
_MAX_LABEL_LENGTH = 44


@dataclass(frozen=True)
class Renderer:
    render_heading: Callable[[str], str]
    render_paragraph: Callable[[str], str]
    render_list: Callable[[Sequence[str]], str]
    render_table: Callable[[DisplayTable], str]


def _measure_display_width(text: str) -> int:
    """Return the width of `text` in terminal cells."""
    wide_count = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide_count - sum(map(bool, map(unicodedata.combining, text)))


def _render_text_table(table: DisplayTable) -> str:
    """Render aligned columns. Those that exceed `LINE_WIDTH` continue below, with the labels repeated."""
    labels, *value_columns = zip(*table.format_cells(), strict=True)
    padded = []
    for cells, is_right in zip(
        [[truncate_label(label, _MAX_LABEL_LENGTH) for label in labels], *value_columns],
        table.is_right_aligned,
        strict=True,
    ):
        column_width = max(map(_measure_display_width, cells))
        paddings = (" " * (column_width - _measure_display_width(cell)) for cell in cells)
        padded.append(
            [
                padding + cell if is_right else cell + padding
                for padding, cell in zip(paddings, cells, strict=True)
            ]
        )
    pages = [padded[0]]
    for column in padded[1:]:
        if pages[-1] is not padded[0] and _measure_display_width(pages[-1][0] + column[0]) + 2 > LINE_WIDTH:
            pages.append(padded[0])
        pages[-1] = [f"{line}  {cell}" for line, cell in zip(pages[-1], column, strict=True)]
    return "\n\n".join("\n".join(filter(None, map(str.rstrip, page))) for page in pages)


def _wrap_text(text: str, prefix: str = "") -> str:
    indent = " " * len(prefix)
    return textwrap.fill(
        text, LINE_WIDTH, initial_indent=prefix, subsequent_indent=indent, break_on_hyphens=False
    )


TEXT = Renderer(
    render_heading=lambda text: f"{_wrap_text(text)}\n{'-' * min(_measure_display_width(text), LINE_WIDTH)}",
    render_paragraph=_wrap_text,
    render_list=lambda items: "\n".join(_wrap_text(item, "- ") for item in items),
    render_table=_render_text_table,
)


def _render_html_table(table: DisplayTable) -> str:
    def render_row(cells: list[str], tag: str) -> str:
        alignments = ("right" if is_right else "left" for is_right in table.is_right_aligned)
        pairs = zip(alignments, map(html.escape, cells), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{a}">{c}</{tag}>' for a, c in pairs) + "</tr>"

    header, *rows = table.format_cells()
    thead = f"<thead>{render_row(header, 'th')}</thead>" if any(header) else ""
    body = "\n".join(render_row(row, "td") for row in rows)
    return f'<div style="overflow-x:auto"><table>{thead}<tbody>\n{body}\n</tbody></table></div>'


HTML = Renderer(
    render_heading=lambda text: f"<h3>{html.escape(text)}</h3>",
    render_paragraph=lambda text: f"<p>{html.escape(text)}</p>",
    render_list=lambda items: "<ul>" + "".join(f"<li>{html.escape(item)}</li>" for item in items) + "</ul>",
    render_table=_render_html_table,
)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#@]|:(?=//)|(?<=www)\.)", r"\\\1", text)


def _escape_markdown_block(text: str) -> str:
    """Escape `text` at the start of a line, where it could be parsed as a list, a rule or indented code."""
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", _escape_markdown(text.lstrip()))


def _render_markdown_table(table: DisplayTable) -> str:
    header, *rows = ([_escape_markdown(cell) for cell in row] for row in table.format_cells())
    delimiter_row = ["---:" if is_right else ":---" for is_right in table.is_right_aligned]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiter_row, *rows))


MARKDOWN = Renderer(
    render_heading=lambda text: f"### {_escape_markdown(text)}",
    render_paragraph=_escape_markdown_block,
    render_list=lambda items: "\n".join(f"- {_escape_markdown_block(item)}" for item in items),
    render_table=_render_markdown_table,
)

_LOWERCASE_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
_LATEX_MATH = {
    **{chr(code): f"\\{name}" for code, name in enumerate(_LOWERCASE_GREEK.split(), ord("α"))},
    **{char: f"\\{unicodedata.name(char).split()[-1].title()}" for char in "ΓΔΘΞΠΣΥΦΨΩ"},
    **{char: rf"\mathrm{{{latin}}}" for char, latin in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)},
    **{char: f"^{unicodedata.normalize('NFKC', char)}" for char in "⁰¹²³⁴⁵⁶⁷⁸⁹⁺"},
    **{char: f"_{unicodedata.normalize('NFKC', char)}" for char in "₀₁₂₃₄₅₆₇₈₉ᵢⱼₚ"},
    "Λ": r"\Lambda", "∆": r"\Delta", "µ": r"\mu", "°": r"^\circ", "⁻": "^-", "≥": r"\ge", "≤": r"\le",
    "≈": r"\approx", "−": "-", "×": r"\times", "·": r"\cdot", "±": r"\pm", "∞": r"\infty", "√": r"\surd",
    "‖": r"\|", "<": "<", ">": ">", "|": "|", "≠": r"\ne", "ο": "o",
}  # fmt: skip
_UNSUPPORTED_BY_PDFLATEX = re.compile(r"(?:[^ -ž–—‘’“”…€‰]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])+")
"""Characters missing from pdfLaTeX's default fonts: all but most Latin letters and common punctuation."""
_LATEX_ESCAPES = str.maketrans(
    {char: f"${name}$" for char, name in _LATEX_MATH.items()}
    | {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # or a row that starts with one would alter the \\ before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
)


def _format_engine_fallback(match: re.Match[str]) -> str:
    """Return the characters for XeLaTeX and LuaLaTeX, and code points for pdfLaTeX, which fails on them."""
    code_points = "".join(f"[U+{ord(char):04X}]" for char in match[0])
    return rf"{{\ifdefined\Umathchar{{}}{match[0]}\else{code_points}\fi}}"


def _escape_latex(text: str) -> str:
    escaped = _UNSUPPORTED_BY_PDFLATEX.sub(
        _format_engine_fallback, unicodedata.normalize("NFC", text).translate(_LATEX_ESCAPES)
    )
    # Empty braces keep -- and !` from becoming a dash and an inverted mark.
    return re.sub(r"(-(?=-)|[!?](?=`))", r"\1{}", escaped)


def _render_latex_table(table: DisplayTable) -> str:
    header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in table.format_cells())
    alignments = "".join("r" if is_right else "l" for is_right in table.is_right_aligned)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}"])


LATEX = Renderer(
    render_heading=lambda text: rf"\subsection*{{{_escape_latex(text)}}}",
    render_paragraph=_escape_latex,
    render_list=lambda items: "\n".join(
        [r"\begin{itemize}", *(rf"\item {_escape_latex(i)}" for i in items), r"\end{itemize}"]
    ),
    render_table=_render_latex_table,
)
