"""The summary section: the displayed text of the default summary, for a file without column statistics."""

from typing import Any

from ridgekit.formatting import DisplayTable, Section
from ridgekit.storage.archive import Contents, require_consistent

Element = str | tuple[str, ...] | DisplayTable


def pack_summary(sections: list[Section]) -> Contents:
    """Return the header field of `sections`. Numbers are stored as they are displayed."""
    return Contents.from_items(
        "summary",
        [
            Contents({"heading": section.heading}, {})
            | Contents.from_items("elements", [Contents(_pack_element(e), {}) for e in section.elements])
            for section in sections
        ],
    )


def unpack_summary(contents: Contents) -> list[Section]:
    """Return the sections of the saved summary, of which there are none if it was not saved."""
    return [
        Section(item.get_field("heading", str), list(map(_unpack_element, item.get_items("elements"))))
        for item in contents.get_items("summary")
    ]


def _pack_element(element: Element) -> dict[str, Any]:
    if not isinstance(element, DisplayTable):
        return {"paragraph": str(element)} if isinstance(element, str) else {"list": list(element)}
    columns = zip(zip(*element.format_cells(), strict=True), element.is_right_aligned, strict=True)
    return {"columns": [{"cells": list(cells), "right_aligned": is_right} for cells, is_right in columns]}


def _unpack_element(contents: Contents) -> Element:
    if "paragraph" in contents.header:
        return contents.get_field("paragraph", str)
    if "list" in contents.header:
        return contents.get_strings("list")
    items = contents.get_items("columns")
    columns = [item.get_strings("cells") for item in items]
    require_consistent(len(set(map(len, columns))) == 1 and columns[0], "cells")
    left_aligned = (
        c[0] for c, item in zip(columns, items, strict=True) if not item.get_field("right_aligned", bool)
    )
    (label_header, *labels), *others = columns
    return DisplayTable(labels, {c[0]: c[1:] for c in others}, label_header, left_aligned=tuple(left_aligned))
