"""A summary that renders as plain text, HTML, Markdown or LaTeX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ridgekit.backend.text import escape_unprintable
from ridgekit.formatting.elements import DisplayTable, Section
from ridgekit.formatting.renderers import HTML, LATEX, MARKDOWN, TEXT, Renderer

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Document:
    """A summary of text and tables. It prints in a terminal or a notebook, and can be exported."""

    sections: list[Section]
    to_frame: Callable[[], pd.DataFrame]
    """The main table as a DataFrame, with every row and at full precision."""

    def __repr__(self) -> str:
        return render_sections(self.sections, TEXT)

    def to_html(self) -> str:
        """Return the summary as HTML.

        Returns
        -------
        A fragment of HTML, with no scripts.
        """
        return render_sections(self.sections, HTML)

    def to_markdown(self) -> str:
        """Return the summary as Markdown.

        Returns
        -------
        Text with headings, lists and pipe tables.
        """
        return render_sections(self.sections, MARKDOWN)

    def to_latex(self) -> str:
        """Return the summary as LaTeX.

        Returns
        -------
        LaTeX for the body of a document. It needs no package.
        """
        return render_sections(self.sections, LATEX)

    def _repr_html_(self) -> str:
        # These classes keep a notebook from reading a column name between dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.to_html()}</div>'


def render_sections(sections: list[Section], renderer: Renderer) -> str:
    """Return `sections` in the output format of `renderer`."""

    def iter_blocks(section: Section) -> Iterator[str]:
        for element in section.elements:
            if isinstance(element, DisplayTable):
                yield renderer.render_table(element)
            elif isinstance(element, str):
                yield renderer.render_paragraph(escape_unprintable(element))
            elif element:
                yield renderer.render_list([escape_unprintable(item) for item in element])

    def render_section(section: Section) -> str:
        body = "\n\n".join(iter_blocks(section))
        return (
            f"{renderer.render_heading(escape_unprintable(section.heading))}\n{body}"
            if section.heading
            else body
        )

    return "\n\n".join(map(render_section, sections))


def to_markdown(table: pd.DataFrame | pd.Series, digits: int = 5) -> str:
    """Return `table` as Markdown. Special characters in names are escaped.

    Parameters
    ----------
    table : a pandas frame or series, such as the result of `conf_int`.
    digits : the number of significant digits.

    Returns
    -------
    A pipe table.

    Examples
    --------
    >>> import ridgekit as rk
    >>> print(rk.to_markdown(rk.diagnose(rk.example("cement"), "y").vif[:2], digits=3))
    |  | vif |
    | :--- | ---: |
    | x1 | 38.5 |
    | x2 | 254 |
    """
    return MARKDOWN.render_table(DisplayTable.from_frame(table, digits))


def to_latex(table: pd.DataFrame | pd.Series, digits: int = 5) -> str:
    """Return `table` as LaTeX. Special characters in names are escaped.

    Parameters
    ----------
    table : a pandas frame or series, such as the result of `conf_int`.
    digits : the number of significant digits.

    Returns
    -------
    A `tabular` environment, which needs no package.
    """
    return LATEX.render_table(DisplayTable.from_frame(table, digits))
