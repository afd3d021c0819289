"""The argument parser: subcommands, flags and help text."""

import re
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, NoReturn

from ridgekit import __version__
from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.cli import flags, values
from ridgekit.errors import Option

_FILE_HELP = "a table such as a CSV, Excel or Parquet file, a directory of them, or - for standard input"
_FLAG_PATTERN = r"--[\w-]+"
_LONGLEY = "examples/longley.csv --y Employed"
_FIT_FLAGS = flags.PENALTY | flags.FITTING
_FORWARD_FLAG: flags.Flags = {
    "forward": {
        "action": "store_true",
        "default": False,
        "help": "for a time series: predict each fold from the earlier ones",
    }
}
_OUTPUT_FORMATS = {
    "json": (".json", "print JSON, at full precision"),
    "csv": (".csv", "print CSV, at full precision; notes go to standard error"),
    "markdown": (".md", "print Markdown"),
    "latex": (".tex", "print LaTeX"),
}


class UsageError(Exception):
    """The command line cannot be parsed."""


class Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ")
        terminator = "" if message.endswith((".", "?")) else "."
        raise UsageError(f"{message[:1].upper()}{message[1:]}{terminator} See `{self.prog} --help`.")


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = build_parser()
    args, unknown_arguments = parser.parse_known_args(argv)
    subparser = getattr(args, "parser", parser)
    if unknown_arguments:
        flag = unknown_arguments[0].partition("=")[0]
        if not flag.startswith("--"):
            subparser.error(
                f"{unknown_arguments[0]!r} is not expected. Join a list with commas, "
                "and quote values that contain spaces"
            )
        valid_flags = re.findall(_FLAG_PATTERN, subparser.format_help())
        hint = (
            " The penalty is --k."
            if flag in ("--alpha", "--lambda")
            else format_suggestion(flag, valid_flags)
        )
        subparser.error(f"There is no flag {flag}.{hint}")
    if args.command is None:
        parser.print_help()
        parser.exit()
    if args.form is None:
        suffix = PurePath(args.output or "").suffix.lower()
        if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".html", ".pdf", ".docx"):
            supported_suffixes = format_list(
                [_OUTPUT_FORMATS[name][0] for name in args.formats], conjunction="or"
            )
            subparser.error(f"--output cannot write {suffix}. Use {supported_suffixes}")
        args.form = next((name for name in args.formats if _OUTPUT_FORMATS[name][0] == suffix), "text")
    return args


def build_parser() -> Parser:
    parser = Parser(
        prog="ridgekit",
        description="Ridge regression: diagnose collinearity, choose k, and fit with valid intervals.",
        epilog=_format_examples(
            f"fit {_LONGLEY}",
            f"fit {_LONGLEY} --save longley.model --report report.html",
            "predict longley.model examples/longley.csv --interval",
        )
        + "\n\n`ridgekit COMMAND --help` lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=f"ridgekit {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for add_command in (
        _add_fit_command,
        _add_validate_command,
        _add_diagnose_command,
        _add_trace_command,
        _add_predict_command,
        _add_simulate_command,
        _add_rules_command,
    ):
        add_command(commands)
    for subparser in commands.choices.values():
        group = subparser.add_argument_group(
            "reading the file", "Needed only if detection fails or is ambiguous."
        )
        _add_flags(group.add_argument, flags.READING)
    return parser


def _format_examples(*lines: str) -> str:
    return "\n  ridgekit ".join(["examples:", *lines])


def _add_command(commands: Any, name: str, usage: str, summary: str, *examples: str) -> Parser:
    parser = commands.add_parser(
        name,
        prog=f"ridgekit {name}",
        usage=f"%(prog)s {usage} [flags]",
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=_format_examples(*(f"{name} {example}".strip() for example in examples)),
    )
    parser.set_defaults(parser=parser)
    return parser


def _add_fit_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "fit",
        "FILE (--y COLUMN | --formula F)",
        "fit a ridge regression, choosing k unless it is given",
        _LONGLEY,
        f"{_LONGLEY} --k gcv --unpenalized Year --json",
        'examples/cement.csv --formula "log(y) ~ x1 + x2 * x4" --cv 4',
        f"{_LONGLEY} --save longley.model --report report.html",
    )
    _add_model_flags(parser, required=True, fit_flags=_FIT_FLAGS)
    _add_rule_flags(_add_selection_flags(parser))
    add_flag = parser.add_argument_group("intervals").add_argument
    add_flag("--interval", metavar="METHOD",
        help="robust, serial, cluster, ols, hc3, hac, posterior, bias-aware or sampling (default: serial for "
             "a series, cluster for groups or replicates, otherwise robust; or posterior for re(), and for a "
             "GLM that has s() or no unpenalized estimate)",
    )  # fmt: skip
    add_flag(
        "--max-lag",
        type=values.parse_integer,
        metavar="LAGS",
        help="for --interval hac (default: from the period count)",
    )
    _add_interval_flags(add_flag)
    add_flag = _add_output_flags(parser)
    add_flag("--test", metavar="FILE", help="also score the fit on this table, which has the response")
    add_flag("--save", metavar="MODEL", help="save the model, for `ridgekit predict`")
    add_flag("--cross-products", action=BooleanOptionalAction,
        help="whether the saved model keeps X'X (default: unless that would reveal rows)")  # fmt: skip
    add_flag("--report", metavar="PAGE.html", help="write a self-contained report")


def _add_validate_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "validate",
        "FILE (--y COLUMN | --formula F)",
        "cross-validate the fit, repeating preprocessing and the selection of k in each fold",
        "examples/cement.csv --y y",
        f"{_LONGLEY} --cv 3 --forward --json",
        "examples/cement.csv --y y --predictions held-out.csv --plot held-out.png",
    )
    _add_model_flags(parser, required=True, fit_flags=_FIT_FLAGS)
    add_flag = parser.add_argument_group("the folds").add_argument
    cv_help = (
        "the number of folds, or a column that labels each row's fold "
        "(default: up to 10; for a series, 5 forward folds)"
    )
    _add_flags(add_flag, {"cv": flags.RULE["cv"] | {"help": cv_help}} | _FORWARD_FLAG)
    add_flag(
        "--level",
        type=values.parse_level,
        default=0.95,
        help="the coverage of prediction intervals (default: 0.95)",
    )
    add_flag = _add_selection_flags(parser)
    add_flag(
        "--inner-cv",
        type=values.parse_integer,
        metavar="N",
        help="the folds that choose k within each training set",
    )
    _add_flags(add_flag, {"vif_limit": flags.RULE["vif_limit"]})
    add_flag = _add_output_flags(parser)
    add_flag("--predictions", metavar="FILE.csv", help="write each row's response and held-out prediction")
    add_flag("--plot", metavar="IMAGE", help="draw the held-out predictions, in a .png, .svg or .pdf file")


def _add_diagnose_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "diagnose",
        "FILE [--y COLUMN | --formula F]",
        "measure the collinearity of the predictors, and suggest remedies",
        _LONGLEY,
        'examples/cement.csv --formula "~ x1 + x2 + x4" --json',
    )
    _add_model_flags(parser, required=False, fit_flags={})
    _add_output_flags(parser)


def _add_trace_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "trace",
        "FILE (--y COLUMN | --formula F)",
        "show the coefficients and the statistics of the fit along k",
        f"{_LONGLEY} --plot trace.png",
        f"{_LONGLEY} --ks 0,0.001,0.01,0.1 --show vif",
        f"{_LONGLEY} --ks 1e-5:1:50 --output trace.csv",
    )
    _add_model_flags(parser, required=True, fit_flags=_FIT_FLAGS)
    add_flag = parser.add_argument_group("the trace").add_argument
    add_flag("--ks", type=values.parse_grid, metavar="LIST",
        help="the values of k: 0,0.01,0.1 or LOW:HIGH:COUNT (default: a range from the data)")  # fmt: skip
    add_flag(
        "--k",
        type=values.parse_penalty,
        default="auto",
        help="the k or the rule to highlight (default: auto)",
    )
    _add_rule_flags(add_flag)
    add_flag("--show", choices=("coef", "standardized", "t", "vif"), default="coef",
        help="what the printed table gives for each predictor (default: coef)")  # fmt: skip
    add_flag = parser.add_argument_group("the plot", "It spans k = 0 to the maximum of --ks.").add_argument
    add_flag("--plot", metavar="IMAGE", help="draw the trace, in a .png, .svg or .pdf file")
    add_flag("--against", choices=("k", "df"), default="k", help="the horizontal axis (default: k)")
    add_flag("--rules", action="append", metavar="LIST", help="the rules whose choices are marked")
    _add_output_flags(parser)


def _add_predict_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "predict",
        "MODEL FILE",
        "predict from a saved model, as CSV with a row for each row of the file",
        "longley.model examples/longley.csv --keep Year",
        "longley.model examples/longley.csv --interval --level 0.9 --output predictions.csv",
        "longley.model examples/longley.csv --interval ols --of mean",
    )
    parser.add_argument("model", metavar="MODEL", help="a file written by `ridgekit fit --save`")
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    add_flag = parser.add_argument_group(
        "intervals", "Any of these adds the columns lower and upper."
    ).add_argument
    add_flag("--interval", "--intervals", nargs="?", const="", metavar="METHOD",
        help="robust, serial, cluster, ols, posterior, bias-aware, sampling or held-out (default: the "
             "model's method)")  # fmt: skip
    add_flag(
        "--of",
        choices=("observation", "mean"),
        help="what the interval is for (default: observation; a GLM has only mean)",
    )
    _add_interval_flags(add_flag, level=None)
    add_flag("--weights", metavar="COLUMN", help="the precisions of the new rows (default: the mean weight)")
    add_flag = _add_output_flags(parser, formats=("json", "csv"))
    add_flag("--keep", action="append", metavar="COLUMN", help="copy a column of the file, such as an ID")


def _add_simulate_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "simulate",
        "FILE (--y COLUMN | --formula F)",
        "compare least squares, a fixed k and rules for k, by simulation on this design",
        _LONGLEY,
        f"{_LONGLEY} --k 0.01 --rules loo,hkb --replicates 500 --seed 1",
        "examples/cement.csv --exclude y --beta 1,1,0,0 --sigma2 6",
    )
    _add_model_flags(parser, required=False, fit_flags=flags.PENALTY)
    add_flag = parser.add_argument_group("the simulation").add_argument
    add_flag("--k", type=values.parse_number, help="a fixed k to compare")
    add_flag(
        "--rules", action="append", metavar="LIST", help="the rules to compare (default: auto,gcv,hkb,lw)"
    )
    _add_rule_flags(add_flag)
    add_flag("--beta", type=values.parse_named_values, metavar="NAME=VALUE,...",
        help="the true coefficients, by name or in order (default: those of least squares)")  # fmt: skip
    add_flag(
        "--sigma2", type=values.parse_number, help="the true noise variance (default: that of least squares)"
    )
    add_flag(
        "--replicates",
        type=values.parse_integer,
        default=SUPPRESS,
        metavar="N",
        help="the replicate count (default: 2000)",
    )
    add_flag(
        "--seed",
        type=values.parse_integer,
        default=0,
        metavar="N",
        help="the seed of the random noise (default: 0)",
    )
    _add_output_flags(parser)


def _add_rules_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "rules",
        "[FILE (--y COLUMN | --formula F)]",
        "list the rules for k or, given a file, compare their choices",
        "",
        f"{_LONGLEY} --rules auto,loo,gcv,hkb",
    )
    _add_model_flags(parser, required=False, fit_flags=_FIT_FLAGS, file_nargs="?")
    add_flag = parser.add_argument_group("the rules").add_argument
    add_flag("--rules", action="append", metavar="LIST", help="the rules to include (default: all)")
    _add_rule_flags(add_flag)
    _add_output_flags(parser)


def _add_model_flags(
    parser: Parser, required: bool, fit_flags: flags.Flags, file_nargs: str | None = None
) -> None:
    parser.add_argument("file", nargs=file_nargs, metavar="FILE", help=_FILE_HELP)
    group = parser.add_argument_group(
        "the model", "For several columns, repeat a flag or join them by commas."
    )
    add_flag = group.add_mutually_exclusive_group(required=required).add_argument
    add_flag(
        "--y", "-y", action="append", metavar="COLUMN", help="the response; the others are the predictors"
    )
    add_flag("--formula", metavar="F", help='such as "log(y) ~ . - id + a:b"')
    _add_flags(group.add_argument, flags.MODEL)
    _add_flags(parser.add_argument_group("the fit and its penalty").add_argument, fit_flags)


def _add_flags(add_flag: Callable[..., object], flag_table: flags.Flags) -> None:
    for name, settings in flag_table.items():
        flag = flags.format_flag(Option(name, False if settings.get("action") == "store_false" else None))
        spellings = dict.fromkeys([flag, flag.replace("ized", "ised")])
        add_flag(*spellings, dest=name, **{"default": None} | settings)


def _add_selection_flags(parser: Parser) -> Any:
    add_flag = parser.add_argument_group("choosing k").add_argument
    add_flag("--k", type=values.parse_penalty, default="auto",
        help="a number on the correlation scale, or a rule: auto (the default), loo, cv, gcv, reml, or "
        "another that `ridgekit rules` lists")  # fmt: skip
    add_flag(
        "--ks",
        type=values.parse_grid,
        metavar="LIST",
        help="candidates for the rule: 0.01,0.1,1 or LOW:HIGH:COUNT",
    )
    add_flag("--shared-k", action="store_true", help="choose one k for all the responses")
    return add_flag


def _add_rule_flags(add_flag: Any) -> None:
    _add_flags(add_flag, {"cv": flags.RULE["cv"]} | _FORWARD_FLAG | flags.RULE)


def _add_interval_flags(add_flag: Any, level: float | None = 0.95) -> None:
    add_flag("--level", type=values.parse_level, default=level, help="the coverage (default: 0.95)")
    add_flag("--bound", type=values.parse_number,
        help="for bias-aware: the maximum norm of the coefficients on the correlation scale")  # fmt: skip


def _add_output_flags(parser: Parser, formats: Sequence[str] = tuple(_OUTPUT_FORMATS)) -> Any:
    parser.set_defaults(formats=formats)
    group = parser.add_argument_group("output")
    format_group = group.add_mutually_exclusive_group()
    for name in formats:
        format_group.add_argument(
            f"--{name}", dest="form", action="store_const", const=name, help=_OUTPUT_FORMATS[name][1]
        )
    group.add_argument(
        "--output", "-o", metavar="PATH", help="write to a file, in the format of its extension"
    )
    return group.add_argument
