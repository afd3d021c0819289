"""`ridgekit diagnose`."""

from argparse import Namespace

from ridgekit.cli.inputs import build_keywords
from ridgekit.cli.output import extract_columns, render_result, write_output
from ridgekit.diagnostics import diagnose


def run_command(args: Namespace) -> None:
    diagnosis = diagnose(**build_keywords(args))
    text = render_result(
        args,
        diagnosis.notes,
        lambda: diagnosis.summary().sections,
        diagnosis.to_dict,
        lambda: extract_columns(diagnosis.individual, "name"),
    )
    write_output(args, [text])
