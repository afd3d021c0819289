"""Write docs/api.md from the signatures and docstrings: `python docs/generate_api.py`."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE_PATH = Path(__file__).with_name("api.md")
MODULE_PREFIXES = {
    "ridgekit": "rk",
    "ridgekit.sklearn": "ridgekit.sklearn",
    "ridgekit.theory": "rk.theory",
    "ridgekit.tables": "ridgekit.tables",
}
"""The public modules, and the prefix of each one's names on the page."""
RESULT_CLASSES = (
    "ridgekit.formatting:Document",
    "ridgekit.reporting.plots:Plots",
    "ridgekit.reporting.plots:GLMPlots",
    "ridgekit.results.refit_path:GLMPath",
    "ridgekit.families.metrics:Scores",
    "ridgekit.api.validation:Validation",
    "ridgekit.reporting.plots.predictions:PredictionPlots",
    "ridgekit.api.comparison:Comparison",
    "ridgekit.diagnostics:Diagnosis",
    "ridgekit.diagnostics:Dependency",
)
"""Classes that the API returns, and that no public module exports."""
LINE_WIDTH = 100

INTRODUCTION = """\
# API

Every public function and class, after `import ridgekit as rk`. Start with [`rk.fit`](#rkfit), which returns a
[`Fit`](#rkfit-1). `rk.RULES` holds the [rules for k](choosing-k.md#the-other-rules) by name.

The columns of a bare array are called `x0`, `x1` and so on. Your data is never modified. Large data is
not copied either, so what needs the rows again, such as residuals, verifies a checksum of all of them
and raises if any value has changed. After a given k on sparse data, or on tall data with 1,024 columns or
more, so does every statistic.

This page is written from the docstrings by `python docs/generate_api.py`. Edit those, not this.
"""


def is_defined_in_ridgekit(obj: object) -> bool:
    return getattr(obj, "__module__", "").startswith("ridgekit")


def collect_public_objects() -> dict[Any, str]:
    """Map each public function and class to the qualified name under which it is documented."""
    public_names: dict[Any, str] = {}
    for name, prefix in MODULE_PREFIXES.items():
        module = import_module(name)
        for attribute_name in getattr(module, "__all__", None) or vars(module):
            obj = getattr(module, attribute_name)
            is_exported = hasattr(module, "__all__") or getattr(obj, "__module__", "") == name
            if is_exported and callable(obj) and not attribute_name.startswith("_"):
                public_names.setdefault(obj, f"{prefix}.{attribute_name}")
    for entry in RESULT_CLASSES:
        module_name, name = entry.split(":")
        public_names.setdefault(getattr(import_module(module_name), name), name)
    return public_names


def parse_docstring(obj: object) -> dict[str, str]:
    """Split the docstring of `obj` by its underlined headings. The leading text has the key ""."""
    summary, *headings_and_bodies = re.split(
        r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(obj.__doc__ or ""), flags=re.M
    )
    return {"": summary.strip()} | {
        key: text.strip()
        for key, text in zip(headings_and_bodies[::2], headings_and_bodies[1::2], strict=True)
    }


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown's special characters escaped outside code spans."""
    segments = " ".join(text.split()).split("`")
    segments[::2] = [re.sub(r"([*<|~])", r"\\\1", segment) for segment in segments[::2]]
    return "`".join(segments)


def format_entries(text: str) -> Iterator[str]:
    """Yield a list item for each "name : description" entry of `text`."""
    for entry in re.split(r"\n(?=\S)", text):
        names, _, description = entry.partition(" : ")
        first_line, _, continuation = description.partition("\n")
        if (
            continuation and len(names + first_line) < LINE_WIDTH // 2
        ):  # too short to have been wrapped, so it is a type
            description = f"{continuation} ({first_line})"
        yield f"- {', '.join(f'`{name}`' for name in names.split(', '))}: {escape_markdown(description)}"


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Format the signature of `function` with its defaults, wrapped between arguments."""
    arguments = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(
            argument.startswith("*") for argument in arguments
        ):
            arguments.append("*")
        if parameter.name not in ("self", "cls"):
            default = "" if parameter.default is parameter.empty else "=" + format_default(parameter.default)
            arguments.append(
                ("*" if parameter.kind is parameter.VAR_POSITIONAL else "") + parameter.name + default
            )
    lines = [f"{name}("]
    for argument in arguments:
        if len(lines[-1]) + len(argument) > LINE_WIDTH:
            lines.append("    ")
        lines[-1] += argument + ", "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + ")"


def format_default(default: object) -> str:
    is_literal = default is None or isinstance(default, str | int | float | tuple)
    return repr(default).replace("'", '"') if is_literal else "..."


def render_object(name: str, obj: Any) -> Iterator[str]:
    """Yield the paragraphs that document one function, method or class."""
    sections = parse_docstring(obj)
    if not inspect.isclass(obj) or "Parameters" in sections:
        yield f"```text\n{format_signature(name, obj)}\n```"
    yield from map(escape_markdown, sections.pop("").split("\n\n"))
    for heading, text in sections.items():
        if heading == "Parameters":
            yield "\n".join(format_entries(text))
        elif heading == "Attributes":
            yield "Attributes:\n\n" + "\n".join(format_entries(text))
        elif heading == "Examples":
            yield f"```pycon\n{text}\n```"
        else:
            yield f"{heading}: {escape_markdown(text)}"


def render_members(cls: type, documented: dict[Any, str]) -> Iterator[str]:
    """Yield the attribute table and methods of `cls`, except those inherited from a documented base."""
    bases = [base for base in cls.__mro__[1:] if base in documented]
    attributes, methods = [], []
    for name in (name for name in dir(cls) if not name.startswith("_")):
        member = inspect.getattr_static(cls, name)
        if any(inspect.getattr_static(base, name, None) is member for base in bases):
            continue
        is_attribute = isinstance(member, property | functools.cached_property)
        for wrapper in ("fget", "func", "__func__"):
            member = getattr(member, wrapper, member)
        if not (inspect.isfunction(member) and is_defined_in_ridgekit(member)):
            continue
        if is_attribute:
            attributes.append(f"| `{name}` | {escape_markdown(parse_docstring(member)[''])} |")
        else:
            methods += [f"### `{cls.__name__}.{name}`", *render_object(name, member)]
    if attributes:
        yield "\n".join(["| Attribute | Meaning |", "|---|---|", *attributes])
    yield from methods


def render_page() -> str:
    documented = collect_public_objects()
    index, body, anchors = ["| Name | What it is |", "|---|---|"], [], []
    for obj, name in documented.items():
        anchor = name.lower().replace(".", "")
        anchor_suffix = f"-{anchors.count(anchor)}" if anchor in anchors else ""
        anchors.append(anchor)
        first_line = parse_docstring(obj)[""].split("\n\n")[0]
        index.append(f"| [`{name}`](#{anchor}{anchor_suffix}) | {escape_markdown(first_line)} |")
        body += [f"## `{name}`", *render_object(name, obj)]
        body += render_members(obj, documented) if inspect.isclass(obj) else ()
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(index), *body]) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
