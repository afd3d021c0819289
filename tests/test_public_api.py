"""Every public name has a complete docstring, a typed signature and examples that run."""

import doctest
import functools
import inspect
import re
from importlib import import_module

import pytest

import ridgekit as rk
from ridgekit.api.comparison import Comparison
from ridgekit.api.validation import Validation
from ridgekit.diagnostics import Dependency, Diagnosis
from ridgekit.families.metrics import Scores
from ridgekit.formatting import Document
from ridgekit.reporting.plots import GLMPlots, Plots
from ridgekit.reporting.plots.predictions import PredictionPlots
from ridgekit.results.refit_path import GLMPath

RESULT_CLASSES = (
    Comparison,
    Dependency,
    Diagnosis,
    Document,
    GLMPath,
    GLMPlots,
    Plots,
    PredictionPlots,
    Scores,
    Validation,
)
"""Classes that the API returns. Users construct neither these nor the others in INTERNALLY_CONSTRUCTED."""
INTERNALLY_CONSTRUCTED = (
    *RESULT_CLASSES,
    rk.Fit,
    rk.GLMFit,
    rk.theory.Path,
    rk.theory.Simulation,
    rk.theory.Theory,
    rk.RidgeError,
)


def is_defined_in_ridgekit(obj):
    return getattr(obj, "__module__", "").startswith("ridgekit")


def collect_public_objects():
    objects = {cls.__name__: cls for cls in RESULT_CLASSES}
    for module in (rk, rk.theory, import_module("ridgekit.sklearn"), import_module("ridgekit.tables")):
        defined_names = (
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        )
        for name in getattr(module, "__all__", None) or [name for name in defined_names if name[0] != "_"]:
            if callable(obj := getattr(module, name)):
                objects[name] = obj
    for owner, cls in list(objects.items()):
        for name in dir(cls) if inspect.isclass(cls) else ():
            member = inspect.getattr_static(cls, name)
            member = member.func if isinstance(member, functools.cached_property) else member
            member = getattr(member, "fget", getattr(member, "__func__", member))
            if name[0] != "_" and inspect.isfunction(member) and is_defined_in_ridgekit(member):
                is_attribute = inspect.isdatadescriptor(descriptor := inspect.getattr_static(cls, name))
                is_attribute |= isinstance(descriptor, functools.cached_property)
                objects[f"{owner}.{name}"] = property(member) if is_attribute else member
    return objects


PUBLIC_OBJECTS = collect_public_objects()


def extract_section(doc, heading):
    match = re.search(rf"^{heading}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", doc, re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


def find_documentation_errors(obj):
    doc = inspect.cleandoc(obj.__doc__ or "")
    if not doc or doc.startswith(f"{getattr(obj, '__name__', '')}("):  # a dataclass's automatic one
        yield "has no docstring"
    if obj in INTERNALLY_CONSTRUCTED:
        return
    signature = inspect.signature(obj.fget if isinstance(obj, property) else obj)
    entries = re.findall(r"^(\S.*?) :", extract_section(doc, "Parameters"), re.MULTILINE)
    documented_names = set(re.findall(r"\w+", " ".join(entries)))
    for name, parameter in signature.parameters.items():
        if name in ("self", "cls"):
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"hides options in **{name}"
        elif name not in documented_names:
            yield f"does not describe {name}"
        if is_untyped(parameter.annotation):
            yield f"has no real type for {name}"
    for name in sorted(documented_names - signature.parameters.keys()):
        yield f"describes {name}, which it does not take"
    if not inspect.isclass(obj) and is_untyped(signature.return_annotation):
        yield "has no real type for its result"
    has_return_value = inspect.isfunction(obj) and signature.return_annotation not in (None, "None")
    if has_return_value and not extract_section(doc, "Returns"):
        yield "does not say what it returns"


def is_untyped(annotation):
    return annotation is inspect.Parameter.empty or re.match(r"(typing\.)?Any\b", str(annotation))


def test_collection_includes_methods_properties_and_estimators():
    assert {"fit", "Fit.coef", "Diagnosis.vif", "Plots.trace", "RidgeRegressor.fit"} <= set(PUBLIC_OBJECTS)


def test_each_documentation_error_is_detected():
    def run_undocumented(x: "Any", **options: int) -> int: ...  # noqa: F821

    assert list(find_documentation_errors(run_undocumented)) == [
        "has no docstring",
        "does not describe x",
        "has no real type for x",
        "hides options in **options",
        "does not say what it returns",
    ]


def test_every_public_name_is_documented_and_typed():
    errors = [
        f"{name} {error}" for name, obj in PUBLIC_OBJECTS.items() for error in find_documentation_errors(obj)
    ]
    assert errors == []


@pytest.mark.parametrize("name", ["fit", "diagnose", "simulate", "convert_k", "for_design", "example"])
def test_main_functions_have_examples(name):
    assert ">>>" in PUBLIC_OBJECTS[name].__doc__


@pytest.mark.parametrize(
    "name", [name for name, obj in PUBLIC_OBJECTS.items() if ">>>" in (obj.__doc__ or "")]
)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC_OBJECTS[name].__doc__, {}, name, None, 0)
    output_lines = []
    assert not doctest.DocTestRunner().run(example, out=output_lines.append).failed, "".join(output_lines)
