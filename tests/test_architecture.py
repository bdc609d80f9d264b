"""The rules of docs/architecture.md that the import check cannot see."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import interp
import probes

ROOT = Path(__file__).parents[1]
# They build, convert or train a network, so they must know its insides.
MAY_REACH_IN = (
    "probes/models",
    "interp/models",
    "interp/constructions",
    "interp/training",
    "interp/importers",
    "interp/studies/claims/minimal_model.py",
    "interp/studies/calibration/zoo.py",
)
INSIDES = re.compile(r"cfg|blocks|hook_\w+|run_with_\w+|[Wb]_[A-Z]\w*|(named_)?parameters")
PUBLIC = [
    *(getattr(package, name) for package in (interp, probes) for name in package.__all__),
    interp.report.build,
    interp.report.Report,
]


def nodes():
    for path in sorted([*ROOT.glob("interp/**/*.py"), *ROOT.glob("probes/**/*.py")]):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.relative_to(ROOT).as_posix(), node


def test_no_probe_or_analysis_reaches_into_a_network():
    def reaches_in(node):
        if isinstance(node, ast.Attribute):
            return INSIDES.fullmatch(node.attr)
        return isinstance(node, ast.Constant) and re.search(r"\bhook_|blocks\.", str(node.value))

    found = {path for path, node in nodes() if reaches_in(node)}
    assert "probes/models/lens.py" in found
    assert [path for path in found if not path.startswith(MAY_REACH_IN)] == []


def test_a_private_name_is_used_only_in_the_package_that_sets_it():
    defined, used = {}, set()
    for path, node in nodes():
        name = getattr(node, "attr", None) or getattr(node, "name", None) or getattr(node, "id", "")
        if re.match(r"_[^_]", name):
            package = str(Path(path).parent)
            if isinstance(getattr(node, "ctx", None), ast.Load) or isinstance(node, ast.alias):
                used.add((package, name))
            else:
                defined.setdefault(name, set()).add(package)
    assert len(used) > 100
    assert [(at, name) for at, name in used if at not in defined.get(name, {at})] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(
        "interp", "probes", exclude_type_checking_imports=True, cache_dir=None
    )
    needs = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(needs).static_order())) > 250


@pytest.mark.parametrize("public", [*filter(callable, PUBLIC)], ids=lambda each: each.__name__)
def test_a_public_function_documents_its_arguments_and_its_result(public):
    assert public.__doc__
    methods = (
        inspect.getmembers(public, inspect.isroutine) if inspect.isclass(public) else [("", public)]
    )
    for name, function in methods:
        text = inspect.getdoc(function) or ""
        is_ours = getattr(function, "__module__", "") and function.__module__.startswith(
            ("interp", "probes")
        )
        if not is_ours or name.startswith("_") or text.startswith("Internal"):
            continue
        arguments = inspect.signature(function).parameters.keys() - {"self"}
        assert text, name
        assert all(re.search(rf"Args:.*\n\s+\**{each}: ", text, re.S) for each in arguments), name
        assert "Returns:" in text or not arguments, name
