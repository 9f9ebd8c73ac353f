"""Digests of files and of their functions, by which `mark` detects code that was edited after it was measured.

Functions are found lexically, because parsing every test module would add a tenth to the time of a fast suite.
"""

import ast
import re
from collections.abc import Iterator
from zlib import crc32

from suitelens.redact import mask_secret_literals
from suitelens.sizes import SIZES_BY_NAME
from suitelens.source.file import Source
from suitelens.source.syntax import DefinitionNode, FunctionNode, walk_statements

FILE_KEY = ""
"""The key of the whole file's digest, among the qualified names of its functions."""
TOP_LEVEL_KEY = "<module>"
"""The key of the digest of the statements outside functions."""
SIZE_MARKER = re.compile(rf"@[\w.]*\.(?:{'|'.join(SIZES_BY_NAME)})\b.*")
"""`mark` itself edits these."""
IGNORED_STATEMENT = re.compile(r"""\s*(?:["']|pytestmark\b|(?:import|from) pytest\b)""")
"""A docstring, or a statement that `mark` edits."""

_STRING = "|".join(
    rf"{quote * 3}(?:[^{quote}\\]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}|{quote}(?:[^{quote}\\\n]++|\\.)*+{quote}?"
    for quote in "\"'"
)
_CODE_BEFORE_COMMENT = re.compile(rf"((?:[^\"'#]++|{_STRING})*+)[^\n]*+", re.DOTALL)
_BLOCK = rf"(?:[^\"'#\\\n]++|{_STRING}|#[^\n]*+|\\.|\n(?=(?P=indent)[ \t]|[ \t]*+[\n#)\]}}]))*+"
"""The rest of a statement, with the lines that are indented further, blank, comments or closing brackets."""
_HEADER = r"class[ \t]++(?P<class>\w++)|(?:if|elif|else|try|except|finally|with|for|while|match|case)\b"
_STATEMENT = re.compile(
    rf"^(?P<indent>[ \t]*+)(?=[^\s#])(?:(?:{_HEADER})(?:[^\"'\n]++|{_STRING})*+"
    rf"|(?:(?:async[ \t]++)?def[ \t]++(?P<function>\w++)|(?P<decorator>@))?{_BLOCK})",
    re.MULTILINE | re.DOTALL,
)
"""The first line of a statement that may contain functions, or the whole of any other statement."""


def compute_file_digest(data: bytes) -> str:
    return f"{crc32(data):08x}"


def compute_module_digest(source: Source) -> str:
    """Return a digest of all the code in `source`, which ignores comments and whitespace other than indentation.

    In a module of settings, it also ignores secrets. The rest of such a file is predictable, so its digest would let a
    reader of the results confirm a guess.
    """
    code = _remove_comments(_normalize_newlines(source.text))
    lines = (code if "def " in code else mask_secret_literals(code)).split("\n")
    return compute_file_digest("\n".join(filter(None, map(str.rstrip, lines))).encode(errors="replace"))


def compute_digests(source: Source) -> dict[str, str]:
    """Return the digest of the file, of its top level and of each function.

    All but the first ignore size markers, comments and whitespace.
    """
    digests = {FILE_KEY: compute_file_digest(source.data)}
    classes, decorators, statements = [(-1, "")], "", []
    for match in _STATEMENT.finditer(_normalize_newlines(source.text)):
        indent, class_name, function_name, is_decorator = match.groups()
        if is_decorator:
            decorators += SIZE_MARKER.sub("", match[0])
            continue
        while classes[-1][0] >= len(indent):
            classes.pop()
        if class_name:
            classes.append((len(indent), f"{classes[-1][1]}{class_name}."))
            statements.append(decorators)
        elif function_name:
            name = classes[-1][1] + function_name
            # A name may have several definitions, as in the branches of an `if`.
            digests[name] = _compute_token_digest(digests.get(name, "") + decorators + match[0])
        elif not IGNORED_STATEMENT.match(match[0]):
            statements.append(match[0])
        decorators = ""
    digests[TOP_LEVEL_KEY] = _compute_token_digest("\n".join(statements))
    return digests


def _compute_token_digest(code: str) -> str:
    return compute_file_digest("".join(_remove_comments(code).split()).encode(errors="replace"))


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _remove_comments(code: str) -> str:
    return "".join(_CODE_BEFORE_COMMENT.findall(code)) if "#" in code else code


def iter_functions(tree: ast.Module) -> Iterator[tuple[str, FunctionNode]]:
    """Yield each function that is not nested in another one, with its qualified name."""
    prefixes: dict[ast.AST, str] = {tree: ""}
    for node, parent in walk_statements(tree):
        if (prefix := prefixes.get(parent)) is None:
            continue
        if isinstance(node, FunctionNode):
            yield prefix + node.name, node
        else:
            prefixes[node] = f"{prefix}{node.name}." if isinstance(node, DefinitionNode) else prefix
