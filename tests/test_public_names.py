"""Every public name is documented, its examples run, and no import goes round in a circle."""

import doctest
import graphlib
import inspect
import re
from pathlib import Path

import pytest

import itrplatform as itr
import itrplatform_metrics

ROOT = Path(__file__).parents[1]
MODULES = (itr, itr.connectors, itr.datasets, itr.presentation, itr.testing, itrplatform_metrics)
PUBLIC = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
OURS = {
    name: each
    for name, each in PUBLIC.items()
    if (inspect.isclass(each) or inspect.isfunction(each)) and each.__module__.startswith("itrplatform")
}


def documented_functions(public):
    """Each function, with the docstring that should list its parameters."""
    if not inspect.isclass(public):
        yield public, public.__doc__
        return
    for name in vars(public):
        if name == "__init__" or not name.startswith("_"):
            member = getattr(public, name)
            if hasattr(member, "__code__") and "itrplatform" in Path(member.__code__.co_filename).parts:
                yield member, public.__doc__ if name == "__init__" else inspect.getdoc(member)


@pytest.mark.parametrize("name", OURS)
def test_the_docstring_lists_every_parameter(name):
    assert OURS[name].__doc__
    for function, docstring in documented_functions(OURS[name]):
        assert docstring, function
        listed = " ".join(re.findall(r"^ *([\w*, ]+?)(?: :.*)?$", docstring, re.M))
        missing = set(inspect.signature(function).parameters) - {"self", *re.findall(r"\w+", listed)}
        assert not missing, function


@pytest.mark.parametrize("name", [name for name, each in OURS.items() if ">>>" in (each.__doc__ or "")])
def test_the_example_runs(name):
    public = OURS[name]
    example = doctest.DocTestParser().get_doctest(public.__doc__, {public.__name__: public}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_reference_has_every_public_name_once():
    pages = "\n".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("api*.md"))
    names = [name for name, each in PUBLIC.items() if not inspect.ismodule(each)]
    assert sorted(re.findall(r"^::: (\S+)$", pages, re.M)) == sorted(names)


def test_no_import_goes_round_in_a_circle():
    grimp = pytest.importorskip("grimp", reason="It comes with import-linter.")
    graph = grimp.build_graph("itrplatform", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100
