"""`itr init`, `itr plugins` and `itr schema`."""

from __future__ import annotations

import inspect
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from itrplatform.cli.terminal import DATA_HELP, data_argument, say, tell
from itrplatform.errors import ItrError
from itrplatform.extension.registry import HOOKS, default_registry
from itrplatform.files import atomic_file

if TYPE_CHECKING:
    from itrplatform.extension.options import Component


def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to create. By default, print the draft.")
    ] = None,
) -> None:
    """Draft a commented study file for a table."""
    from itrplatform.cli.draft import draft_study
    from itrplatform.table.connector import open_source

    source = open_source(data_argument(data), default_registry())
    if output is None:
        say(draft_study(source, Path.cwd()))
    elif output.exists():
        raise ItrError(f"{output} already exists. Remove it, or give another name.")
    else:
        with atomic_file(output) as draft:
            draft.write_text(draft_study(source, output.absolute().parent) + "\n", encoding="utf-8")
    tell(f"Confirm `control`, `design` and `features`, then: itr run {output or 'STUDY.yaml'}")


def plugins(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Show this component's options.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the installed learners, models, metrics and connectors."""
    registry = default_registry()
    components = [each for kind in HOOKS for _, each in sorted(registry.components(kind).items())]
    chosen = [component for component in components if name in (None, component.name)]
    if name is not None and not chosen:
        raise ItrError.unknown("component", name, sorted(component.name for component in components))
    if as_json:
        say(json.dumps({"components": list(map(_facts, chosen)), "failures": registry.failures}))
    elif name is None:
        say(_catalogue(chosen))
        for plugin, reason in registry.failures.items():
            say(f"\nFailed to load: {plugin}: {reason}")
    else:
        say("\n\n".join(map(_manual, chosen)))


def schema() -> None:
    """Print the JSON Schema of study files, for an editor."""
    from itrplatform.pipeline.schema import study_file_schema

    say(json.dumps(study_file_schema(), indent=2))


def _about(component: type[Component]) -> str:
    return inspect.cleandoc(component.__doc__ or "")


def _package(component: type[Component]) -> str:
    return component.__module__.partition(".")[0]


def _options(component: type[Component]) -> dict[str, dict[str, str]]:
    from itrplatform.extension.options import plain

    options = {}
    for name, field in component.model_fields.items():
        kind = field.annotation.__name__ if isinstance(field.annotation, type) else str(field.annotation)
        default = None if field.is_required() else plain(field.get_default(call_default_factory=True))
        options[name] = {
            "type": re.sub(r"\b([a-z_]\w*\.)+(?=[A-Za-z])", "", kind),
            "default": "required" if field.is_required() else json.dumps(default),
            "about": " ".join((field.description or "").split()),
        }
    return options


def _facts(component: type[Component]) -> dict[str, object]:
    return {
        "name": component.name,
        "kind": component.kind,
        "package": _package(component),
        "about": _about(component),
        "options": _options(component),
    }


def _catalogue(components: list[type[Component]]) -> str:
    width = max((len(component.name) for component in components), default=0)
    sections = []
    for kind in HOOKS:
        lines = [
            f"  {each.name:{width}}  {' '.join(_about(each).splitlines()[:1])}"
            for each in components
            if each.kind == kind
        ]
        packages = ", ".join(sorted({_package(each) for each in components if each.kind == kind}))
        sections.append("\n".join([f"{kind.capitalize()}s (from {packages or 'no plugin'})", *lines]))
    return "\n\n".join([*sections, "For a component's options: itr plugins NAME"])


def _manual(component: type[Component]) -> str:
    lines = [f"{component.name} ({component.kind}, from {_package(component)})", _about(component), ""]
    for name, option in _options(component).items():
        default = option["default"] if option["default"] == "required" else f"default {option['default']}"
        lines.append(f"  {name}: {option['type']} ({default})")
        if option["about"]:
            lines.append(f"      {option['about']}")
    return "\n".join(lines if component.model_fields else [*lines, "  It has no options."])
