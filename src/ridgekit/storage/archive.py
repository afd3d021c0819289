"""The container: an uncompressed zip of one JSON header and float64 arrays, which are validated on access."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from ridgekit.backend.arrays import Floats
from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import format_list
from ridgekit.errors import Message, ModelFileError, Option, RidgeError

FORMAT, VERSION = "ridgekit model", 3

_HEADER_NAME = "model.json"
_MIN_DEDUPLICATED_SIZE = 1024
"""Equal arrays with at least this many elements are written once."""
_NOT_A_MODEL = Message(
    "It is not a ridgekit model. Models are written by ", Option("save", python_syntax="Fit.save"), "."
)
_PARSE_ERRORS = (
    BadZipFile,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    ValueError,
)
"""The exceptions that zipfile, json and NumPy raise for malformed input."""


def make_corruption_error(reason: str) -> ModelFileError:
    return ModelFileError(f"The file is damaged: {reason}. Copy or save the model again.")


def require_consistent(condition: object, key: str) -> None:
    """Raise a ModelFileError that names `key`, unless `condition` is true."""
    if not condition:
        raise make_corruption_error(f"{key!r:.60} is missing, invalid or inconsistent")


@dataclass(frozen=True, eq=False)
class Contents:
    """A model file, or a section of one. `|` merges two sections, and the right operand takes precedence."""

    header: dict[str, Any]
    arrays: dict[str, Floats]

    @classmethod
    def from_values(cls, header: dict[str, Any], arrays: Mapping[str, Any]) -> Contents:
        """Return contents with `arrays` converted to float64, omitting those that are None."""
        return cls(header, {name: np.asarray(a, np.float64) for name, a in arrays.items() if a is not None})

    def __or__(self, other: Contents) -> Contents:
        return Contents(self.header | other.header, self.arrays | other.arrays)

    @classmethod
    def from_items(cls, name: str, items: Sequence[Contents]) -> Contents:
        """Return the headers of `items` as a list under `name`, and their arrays under name/index/."""
        arrays = {f"{name}/{i}/{key}": a for i, item in enumerate(items) for key, a in item.arrays.items()}
        return cls({name: [item.header for item in items]}, arrays)

    def get_items(self, name: str) -> list[Contents]:
        """Return the items that `from_items` stored under `name`."""
        headers = self.get_field(name, list)
        require_consistent(all(isinstance(header, dict) for header in headers), name)
        items = {f"{name}/{i}": Contents(header, {}) for i, header in enumerate(headers)}
        for key, values in self.arrays.items():
            *prefix, suffix = key.split("/", 2)
            if item := items.get("/".join(prefix)):
                item.arrays[suffix] = values
        return list(items.values())

    def write(self, file: IO[bytes]) -> None:
        """Write the archive. Members have no timestamp, so equal models give equal bytes."""
        names_by_digest: dict[Any, str] = {}
        aliases = {}
        for name, values in self.arrays.items():
            if values.size >= _MIN_DEDUPLICATED_SIZE:
                digest = values.shape, hashlib.blake2b(np.ascontiguousarray(values).data).digest()
                if names_by_digest.setdefault(digest, name) != name:
                    aliases[name] = names_by_digest[digest]
        unique_arrays = {name: values for name, values in self.arrays.items() if name not in aliases}
        header = {
            "format": FORMAT,
            **self.header,
            "version": VERSION,
            "requires": [],
            "arrays": list(unique_arrays),
            "same_arrays": aliases,
        }
        with ZipFile(file, "w") as archive:
            archive.writestr(ZipInfo(_HEADER_NAME), json.dumps(header, allow_nan=False))
            for name, values in unique_arrays.items():
                with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    npy.write_array(member, np.asarray(values, "<f8"), (1, 0), allow_pickle=False)

    @classmethod
    def read(cls, file: IO[bytes]) -> Contents:
        """Return the contents of the archive in `file`, or raise ModelFileError."""
        if file.read(2) != b"PK":
            raise ModelFileError(_NOT_A_MODEL)
        file_size = file.seek(0, os.SEEK_END)
        try:
            with ZipFile(file) as archive:
                if _HEADER_NAME not in archive.namelist():
                    raise ModelFileError(_NOT_A_MODEL)
                _require_uncompressed([archive.getinfo(_HEADER_NAME)], file_size)
                header = _validate_header(json.loads(archive.read(_HEADER_NAME)))
                _require_uncompressed(archive.infolist(), file_size)
                require_memory(file_size, "This model", "Load it on a machine with more memory.")
                # The header lists the arrays, so that a missing member is not mistaken for an unused option.
                names = dict.fromkeys(cls(header, {}).get_strings("arrays"))
                members = {name[:-4] for name in archive.namelist() if name.endswith(".npy")}
                arrays = {name: _read_array(archive, members, name) for name in names}
                aliases = cls(header, {}).get_field("same_arrays", dict) if header["version"] > 1 else {}
                require_consistent(
                    all(isinstance(name, str) and name in arrays for name in aliases.values()), "same_arrays"
                )
                return cls(header, arrays | {name: arrays[source] for name, source in aliases.items()})
        except RidgeError:
            raise
        except _PARSE_ERRORS as error:
            raise make_corruption_error("it is truncated, or its bytes were modified") from error

    def get_field(self, name: str, *types: type) -> Any:
        """Return the header field `name`, whose type must be exactly one of `types`."""
        require_consistent(name in self.header and type(self.header[name]) in types, name)
        return self.header[name]

    def get_strings(self, name: str) -> tuple[str, ...]:
        """Return the header field `name`, which must be a list of strings."""
        require_consistent(all(isinstance(item, str) for item in self.get_field(name, list)), name)
        return tuple(self.header[name])

    def get_array(
        self, name: str, *shape: int | None, minimum: float = -np.inf, finite: bool = True
    ) -> Floats:
        """Return the array `name`, which must have `shape`. A dimension of None matches any length.

        With `finite=False`, infinity is valid, and so is NaN unless `minimum` is given.
        """
        require_consistent(name in self.arrays and self.arrays[name].ndim == len(shape), name)
        values = self.arrays[name]
        require_consistent(
            all(expected in (None, actual) for expected, actual in zip(shape, values.shape, strict=True)),
            name,
        )
        require_consistent(not finite or np.isfinite(values).all(), name)
        require_consistent(minimum == -np.inf or (values >= minimum).all(), name)
        return values

    def get_optional_array(self, name: str, *shape: int | None, **limits: Any) -> Floats | None:
        """Return `get_array(name, ...)`, or None if there is no such array."""
        return self.get_array(name, *shape, **limits) if name in self.arrays else None


def _require_uncompressed(members: list[ZipInfo], file_size: int) -> None:
    """Reject compressed or oversized `members`, so that reading needs at most `file_size` bytes."""
    if any(m.compress_type != ZIP_STORED for m in members) or sum(m.file_size for m in members) > file_size:
        raise make_corruption_error(
            "its members are compressed, or their declared sizes exceed the file size"
        )


def _validate_header(header: Any) -> dict[str, Any]:
    """Return `header` if its format and version are supported."""
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ModelFileError(_NOT_A_MODEL)
    version = Contents(header, {}).get_field("version", int)
    if version > VERSION:
        raise ModelFileError(
            f"It is in version {version} of the format, and this release of ridgekit reads up to version "
            f"{VERSION}. Upgrade ridgekit to open it."
        )
    require_consistent(version >= 1, "version")
    if version >= 3 and (features := Contents(header, {}).get_strings("requires")):
        raise ModelFileError(
            f"It uses {format_list([f'{name!r:.40}' for name in features])}, which this release of ridgekit "
            "does not have. Upgrade ridgekit to open it."
        )
    return header


def _read_array(archive: ZipFile, members: set[str], name: str) -> Floats:
    require_consistent(name in members, name)
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as member:
        # NumPy allocates the declared shape, so validate that against the member's size first.
        require_consistent(npy.read_magic(member) == (1, 0), name)
        shape, _, dtype = npy.read_array_header_1_0(member)
        require_consistent(
            dtype == np.dtype("<f8") and 8 * math.prod(shape) == info.file_size - member.tell(), name
        )
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
