"""Read a file as a fit would, to inspect the parsed columns and their types."""

from ridgekit.io.options import FileOptions
from ridgekit.io.sources import read_table

__all__ = ["FileOptions", "read_table"]
