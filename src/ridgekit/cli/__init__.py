"""The `ridgekit` command. NumPy, pandas and polars are imported only after the arguments are parsed."""

from ridgekit.cli.program import main

__all__ = ["main"]
