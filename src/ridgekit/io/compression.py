"""Streaming decompression of gzip, bzip2, xz, zstd and zip files."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Sequence
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

from ridgekit.backend.text import format_list
from ridgekit.errors import InputError


def _open_zstd(file: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.input_stream(file, compression="zstd"))


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = ZipFile(file) if is_zipfile(file) else None
    if archive is None or {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        file.seek(0)
        return file  # a workbook
    names = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(name.split("/"))]
    if len(names) != 1 and not (names and names[0].endswith(".npy")):  # .npz is rejected by its signature
        raise InputError(
            f"The zip file must contain one table; got {format_list(names) or 'none'}. Unzip it."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # encryption, or a compression method that Python does not support
        raise OSError(str(error)) from None


_OPENERS_BY_MAGIC: dict[bytes | tuple[bytes, ...], Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"PK\x03\x04": _open_zip,
}


def open_decompressed(file: IO[bytes]) -> IO[bytes]:
    """Return a decompressed stream of `file`, which is at offset 0, or `file` if it is not compressed."""
    prefix = file.read(8)
    file.seek(0)
    return next(
        (opener(file) for magic, opener in _OPENERS_BY_MAGIC.items() if prefix.startswith(magic)), file
    )


def is_hidden(path_parts: Sequence[str]) -> bool:
    """Return whether a path in a directory or an archive is metadata, such as .git, _SUCCESS or README."""
    return any(part.lower().startswith((".", "_", "~", "readme")) for part in path_parts)
