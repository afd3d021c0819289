"""`ridgekit rules`."""

from argparse import Namespace
from collections.abc import Sequence

from ridgekit.api import functions
from ridgekit.cli.flags import format_options_as_flags
from ridgekit.cli.inputs import build_keywords
from ridgekit.cli.output import Columns, build_notes_section, extract_columns, render_result, write_output
from ridgekit.cli.values import parse_names
from ridgekit.errors import Message
from ridgekit.formatting import DisplayTable, Section
from ridgekit.selection.driver import find_rule
from ridgekit.selection.interface import Rule
from ridgekit.selection.rules import RULES

_NOTATION = (
    "On the correlation scale, λⱼ are the eigenvalues, αⱼ the least-squares coefficients along their "
    "eigenvectors and s² the residual variance; mⱼ = s/|αⱼ| and qⱼ = √(λ₁s²/((n − p)s² + λ₁αⱼ²))."
)


def run_command(args: Namespace) -> None:
    rules = [find_rule(name) for name in parse_names(args.rules) or RULES]
    if args.file is None and (args.y or args.formula):
        args.parser.error("Comparing the rules on some data needs a FILE")
    columns, sections, notes = _list_rules(rules) if args.file is None else _compare_rules(rules, args)
    labels, *value_columns = columns.values()
    rows = {
        rule: dict(zip(list(columns)[1:], row, strict=True))
        for rule, *row in zip(labels, *value_columns, strict=True)
    }
    write_output(
        args, [render_result(args, notes, lambda: sections, lambda: {"rules": rows}, lambda: columns)]
    )


def _list_rules(rules: list[Rule]) -> tuple[Columns, list[Section], Sequence[str]]:
    labels = [rule.name for rule in rules]
    descriptions = {
        "definition": [format_options_as_flags(rule.definition) for rule in rules],
        "source": [rule.source for rule in rules],
    }
    lines = [f"{definition} ({source})" for definition, source in zip(*descriptions.values(), strict=True)]
    table = DisplayTable(labels, {"definition (source)": lines}, "rule")
    return {"rule": labels, **descriptions}, [Section("Rules for --k", [table, _NOTATION])], ()


def _compare_rules(rules: list[Rule], args: Namespace) -> tuple[Columns, list[Section], Sequence[str]]:
    keywords = build_keywords(args)
    # The comparison does not depend on k, but `fit` accepts `cv` only with a rule.
    fit = functions.fit(**keywords, k=1.0 if keywords["cv"] is None else "cv")
    choices = fit.compare_rules(rule.name for rule in rules)
    displayed = (
        choices.drop(columns="note")
        .dropna(subset="k")
        .set_axis(["k", "effective df", "left-out RMSE"], axis=1)
    )
    reasons = [
        Message(f"The rule {rule!r} ", reason, ".") for rule, reason in choices["note"].items() if reason
    ]
    table = Section(f"Each rule's k for {fit.responses[0]}", [DisplayTable.from_frame(displayed)])
    return (
        extract_columns(choices),
        [table, *build_notes_section([*fit._model.schema.notes, *reasons])],
        fit._model.schema.notes,
    )
