"""YAML without its surprises: `No` and `007` stay text, and repeated keys and alias bombs are refused."""

import re
from typing import Any, ClassVar

import yaml

from itrplatform.errors import ItrError, check_limit


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_document(self, node: yaml.Node) -> Any:
        check_limit("bytes in a study file", _expanded_size(node, {}), "An alias counts at its full size.")
        return super().construct_document(node)


for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][\d_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"({_pattern})$"), None)


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    """About how long the text would be with its aliases written out. Checks the keys on the way."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    if node not in sizes:
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            children = [child for pair in node.value for child in pair]
        sizes[node] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[node]


def _refuse_repeats(keys: list[yaml.ScalarNode]) -> None:
    seen: dict[str, yaml.Node] = {}
    for key in keys:
        if (first := seen.setdefault(key.value, key)) is not key:
            lines = f"lines {first.start_mark.line + 1} and {key.start_mark.line + 1}"
            raise ItrError(f"The key {key.value!r} is given twice, on {lines}. Keep one.")


def parse_yaml(text: bytes | str, what: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The line itself is not shown, as it may hold a password.
        marks = dict.fromkeys(mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark)
        raise ItrError(
            f"{what} is not valid YAML at line {' to '.join(map(str, marks))}: {error.problem}. "
            "Indent with spaces, and put quotes round text that holds a colon, a bracket or a backslash."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ItrError(f"{what} is not YAML text: {reason}. Save it as UTF-8.") from None
    except RecursionError:
        raise ItrError(f"{what} is nested too deeply, or an alias holds itself. Simplify it.") from None
