"""Find the literal values of secret parameters in a module. A line that a finding quotes may lack their names."""

import ast
from collections.abc import Iterator

from suitelens.redact import find_secret_arguments, may_be_secret_argument
from suitelens.source.syntax import FunctionNode, get_called_name, list_nodes


def find_parameter_secrets(tree: ast.Module) -> list[str]:
    """Return the secrets among the literals that `parametrize` or a fixture's `params` pass, longest first."""
    secrets = {
        *find_secret_arguments({name: value.value})
        for name, value in _iter_arguments(tree)
        if isinstance(value, ast.Constant)
    }
    return sorted(secrets, key=lambda secret: (-len(secret), secret))


def _iter_arguments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    for node in list_nodes(tree):
        if isinstance(node, FunctionNode) and may_be_secret_argument(node.name):
            for keyword in (*getattr(decorator, "keywords", ()) for decorator in node.decorator_list):
                yield from ((node.name, value) for value in _get_elements(keyword.value) if keyword.arg == "params")
        elif isinstance(node, ast.Call) and get_called_name(node) == "parametrize":
            arguments = dict(zip(("argnames", "argvalues"), node.args, strict=False))
            arguments |= {keyword.arg or "": keyword.value for keyword in node.keywords}
            if "argnames" in arguments and "argvalues" in arguments:
                literals = (entry.value for entry in ast.walk(arguments["argnames"]) if isinstance(entry, ast.Constant))
                names = [*str(literal).replace(",", " ").split() for literal in literals]
                for row in _get_elements(arguments["argvalues"]):
                    yield from zip(names, _get_elements(row), strict=False)


def _get_elements(node: ast.expr) -> list[ast.expr]:
    """Return the items of a display or the arguments of a call such as `pytest.param`, and otherwise `node` alone."""
    match node:
        case ast.List(elements) | ast.Tuple(elements) | ast.Set(elements) | ast.Call(args=elements):
            return elements
    return [node]
