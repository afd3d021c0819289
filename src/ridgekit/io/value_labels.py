"""Conversion of the labeled codes of Stata and SPSS files to factors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from ridgekit.backend.text import format_list, normalize_name
from ridgekit.io.binary import ReadStatReader
from ridgekit.io.columns import format_level
from ridgekit.io.options import Conventions


def apply_value_labels(readers: Sequence[ReadStatReader], conventions: Conventions | None) -> list[str]:
    """Replace codes with labels in the `data` of `readers`, the files of one table. Return notes.

    A column is a factor if all its values have labels, and those are not just the values again. A column that
    the model uses is read as in training instead: by its labels if any of them is one of the model's levels.
    """
    model_levels = {
        normalize_name(str(name)): levels for name, levels in (conventions or {}).get("levels", {}).items()
    }
    partly_labeled = []
    for name in dict.fromkeys(name for reader in readers for name in reader.value_labels):
        labelings = [(reader, reader.value_labels.get(name, {})) for reader in readers]
        observed = [
            {code: labels.get(code) for code in reader.data[name].drop_nulls().unique().sort() if code != ""}
            for reader, labels in labelings
        ]
        is_factor = any(map(_get_informative_labels, observed))
        if (levels := model_levels.get(normalize_name(name))) is not None:
            is_factor = any(_get_informative_labels(labels).intersection(levels) for _, labels in labelings)
        elif is_factor and not all(all(labels.values()) for labels in observed):
            partly_labeled.append(name)
            continue
        for reader, labels in zip(readers, observed, strict=True) if is_factor else ():
            names = {code: format_level(label or code) for code, label in labels.items()}
            dtype = pl.Enum(list(dict.fromkeys(names.values())))
            factor = reader.data[name].replace_strict(names, default=None, return_dtype=pl.String)
            reader.data = reader.data.with_columns(factor.cast(pl.String).cast(dtype))
    note = f"Only some values of {format_list(partly_labeled)} have labels, so none is used."
    return [note] if partly_labeled else []


def _get_informative_labels(labels: Mapping[Any, str | None]) -> set[str]:
    """Return the labels that do not just repeat their codes, as "2" and "2.0" repeat 2."""
    texts = [format_level(label) for label in labels.values()]
    numbers = pl.Series(texts, dtype=pl.String).str.replace(",", ".").cast(float, strict=False)
    return {
        text
        for code, text, number in zip(labels, texts, numbers, strict=True)
        if text and code not in (text, number)
    }
