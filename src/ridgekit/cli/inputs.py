"""Convert the data and model flags to the library's keyword arguments."""

from argparse import Namespace
from typing import Any

from ridgekit.cli import flags
from ridgekit.cli.folds import build_folds
from ridgekit.cli.values import parse_names
from ridgekit.io.options import FileOptions
from ridgekit.io.sources import open_table
from ridgekit.resampling.splits import DEFAULT_FOLDS


def build_file_options(args: Namespace) -> FileOptions:
    return FileOptions(**flags.collect_keywords(args, flags.READING))


def build_keywords(args: Namespace, default_fold_count: int = DEFAULT_FOLDS) -> dict[str, Any]:
    """Return the keyword arguments of `fit`, `diagnose` or `simulate` for the flags set in `args`.

    `default_fold_count` applies to `--forward` without `--cv`.
    """
    table = open_table(args.file, build_file_options(args))  # opened once: it may be standard input
    column_names = table.header.name_set
    options = flags.collect_keywords(
        args, flags.MODEL | flags.PENALTY | flags.FITTING | flags.RULE, column_names
    )
    if isinstance(cv := options.get("cv"), str):
        options["exclude"] = [*options.get("exclude", ()), cv]
    if "forward" in args:
        options["cv"] = build_folds(
            table, default_fold_count if cv is None and args.forward else cv, args.forward
        )
    if args.formula is not None:
        return options | {"X": args.formula, "data": table}
    return options | {"X": table, "y": parse_names(args.y, column_names) or None}
