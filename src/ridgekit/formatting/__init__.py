"""Documents of text and tables, and their plain text, HTML, Markdown and LaTeX renderings."""

from ridgekit.formatting.document import Document, to_latex, to_markdown
from ridgekit.formatting.elements import DisplayTable, Section, format_number
from ridgekit.formatting.json_values import to_json_value

__all__ = ["DisplayTable", "Document", "Section", "format_number", "to_json_value", "to_latex", "to_markdown"]
