"""Serialization of fitted models as plain data, without the training rows.

docs/saved-models.md defines the format. Each module packs and unpacks one section of the file, and `model`
assembles them. Every key is a string literal, so that renaming an attribute cannot change the format.
"""

from __future__ import annotations

import io
import os
import warnings
from pathlib import Path

from ridgekit.backend.resources import write_atomically
from ridgekit.errors import Message, ModelFileError, Option
from ridgekit.models.fitted import FittedModel
from ridgekit.storage.archive import Contents
from ridgekit.storage.migration import migrate_contents
from ridgekit.storage.model import SummaryExporter, pack_model, unpack_model

_COEFFICIENTS_ONLY = Message(
    "The saved model predicts, but has no default intervals, since their statistics could reveal training "
    "rows or were unavailable. ",
    Option("cross_products", True),
    " saves all that there is, and ",
    Option("cross_products", False),
    " avoids this warning.",
)


def save_model(
    model: FittedModel,
    path: str | os.PathLike[str],
    cross_products: bool | None,
    export_summary: SummaryExporter,
) -> None:
    """Write `model` to `path` atomically. `pack_model` describes the other parameters."""
    contents = pack_model(model, cross_products, export_summary)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        contents.write(file)
    if cross_products is None and "parts/0/lengths" not in contents.arrays:
        warnings.warn(_COEFFICIENTS_ONLY, stacklevel=3)


def load_model(path: str | os.PathLike[str]) -> FittedModel:
    """Return the model in the file at `path`. A ModelFileError names `path`."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return unpack_model(migrate_contents(Contents.read(file)))
    except OSError as error:
        raise ModelFileError(f"Cannot open {os.fspath(path)!r}: {error.strerror or error}.") from None
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}. ", error.message) from None


def serialize_model(
    model: FittedModel, cross_products: bool | None, export_summary: SummaryExporter
) -> bytes:
    """Return the bytes that `save_model` writes."""
    file = io.BytesIO()
    pack_model(model, cross_products, export_summary).write(file)
    return file.getvalue()


def deserialize_model(data: bytes) -> FittedModel:
    """Return the model in `data`, which `serialize_model` returned."""
    return unpack_model(migrate_contents(Contents.read(io.BytesIO(data))))
