"""`ridgekit simulate`."""

from argparse import Namespace

from ridgekit.cli.inputs import build_keywords
from ridgekit.cli.output import extract_columns, render_result, write_output
from ridgekit.cli.values import parse_names
from ridgekit.theory import simulate

_FORWARDED_FLAGS = ("k", "beta", "sigma2", "replicates", "seed")


def run_command(args: Namespace) -> None:
    settings = {name: getattr(args, name) for name in _FORWARDED_FLAGS if name in args}
    simulation = simulate(**build_keywords(args), rules=parse_names(args.rules) or None, **settings)
    text = render_result(
        args,
        simulation.notes,
        lambda: simulation.summary().sections,
        simulation.to_dict,
        lambda: extract_columns(simulation.summary().to_frame()),
    )
    write_output(args, [text])
