"""Fail when Python's abstract grammar changes, so that every AST visitor in suitelens is reviewed."""

import ast
import re
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent.parent / "src" / "suitelens"

# One node type per line, with its fields. "?" marks an optional field, and "*" a list.
REVIEWED_NODE_TYPES = """
Module: body* type_ignores*
Interactive: body*
Expression: body
FunctionType: argtypes* returns
FunctionDef: name args body* decorator_list* returns? type_comment? type_params*
AsyncFunctionDef: name args body* decorator_list* returns? type_comment? type_params*
ClassDef: name bases* keywords* body* decorator_list* type_params*
Return: value?
Delete: targets*
Assign: targets* value type_comment?
TypeAlias: name type_params* value
AugAssign: target op value
AnnAssign: target annotation value? simple
For: target iter body* orelse* type_comment?
AsyncFor: target iter body* orelse* type_comment?
While: test body* orelse*
If: test body* orelse*
With: items* body* type_comment?
AsyncWith: items* body* type_comment?
Match: subject cases*
Raise: exc? cause?
Try: body* handlers* orelse* finalbody*
TryStar: body* handlers* orelse* finalbody*
Assert: test msg?
Import: names* is_lazy?
ImportFrom: module? names* level? is_lazy?
Global: names*
Nonlocal: names*
Expr: value
BoolOp: op values*
NamedExpr: target value
BinOp: left op right
UnaryOp: op operand
Lambda: args body
IfExp: test body orelse
Dict: keys?* values*
Set: elts*
ListComp: elt generators*
SetComp: elt generators*
DictComp: key value? generators*
GeneratorExp: elt generators*
Await: value
Yield: value?
YieldFrom: value
Compare: left ops* comparators*
Call: func args* keywords*
FormattedValue: value conversion format_spec?
Interpolation: value str conversion format_spec?
JoinedStr: values*
TemplateStr: values*
Constant: value kind?
Attribute: value attr ctx
Subscript: value slice ctx
Starred: value ctx
Name: id ctx
List: elts* ctx
Tuple: elts* ctx
Slice: lower? upper? step?
comprehension: target iter ifs* is_async
ExceptHandler: type? name? body*
arguments: posonlyargs* args* vararg? kwonlyargs* kw_defaults?* kwarg? defaults*
arg: arg annotation? type_comment?
keyword: arg? value
alias: name asname?
withitem: context_expr optional_vars?
match_case: pattern guard? body*
MatchValue: value
MatchSingleton: value
MatchSequence: patterns*
MatchMapping: keys* patterns* rest?
MatchClass: cls patterns* kwd_attrs* kwd_patterns*
MatchStar: name?
MatchAs: pattern? name?
MatchOr: patterns*
TypeIgnore: lineno tag
TypeVar: name bound? default_value?
ParamSpec: name default_value?
TypeVarTuple: name default_value?
"""
REVIEWED_NODE_TYPES_WITHOUT_FIELDS = """
Pass Break Continue Load Store Del And Or Add Sub Mult MatMult Div Mod Pow LShift RShift BitOr BitXor BitAnd
FloorDiv Invert Not UAdd USub Eq NotEq Lt LtE Gt GtE Is IsNot In NotIn
"""


def iter_concrete_node_types(base=ast.AST):
    """Yield the node types that the parser can produce."""
    for node_type in base.__subclasses__():
        if node_type.__module__ != "ast" or node_type.__doc__.startswith("Deprecated"):
            continue
        if node_type.__doc__.startswith(f"{node_type.__name__} = "):  # A sum type, such as `stmt`.
            yield from iter_concrete_node_types(node_type)
        else:
            yield node_type


def format_node_type(node_type):
    """Format `node_type` like a line of `REVIEWED_NODE_TYPES`, from the ASDL signature in its docstring."""
    fields = [name + quantifiers for quantifiers, name in re.findall(r"\w([?*]*) (\w+)[,)]", node_type.__doc__)]
    assert len(fields) == len(node_type._fields), f"cannot parse the signature {node_type.__doc__!r}"
    return f"{node_type.__name__}: {' '.join(fields)}" if fields else node_type.__name__


def find_visitor_files():
    """Return the AST class names that each source file uses, by path, for the files that import `ast`."""
    texts = {path: path.read_text(encoding="utf-8") for path in sorted(SOURCE_DIRECTORY.rglob("*.py"))}
    return {
        path.relative_to(SOURCE_DIRECTORY.parent.parent).as_posix(): set(re.findall(r"\bast\.(\w+)", text))
        for path, text in texts.items()
        if re.search(r"^\s*(lazy )?(import|from) ast\b", text, re.MULTILINE)
    }


def format_review_request(current_signatures, reviewed_signatures):
    changed_names = {signature.partition(":")[0] for signature in current_signatures ^ reviewed_signatures}
    lines = [
        "Python's abstract grammar differs from the one that was reviewed:",
        *(f"  + {signature}" for signature in sorted(current_signatures - reviewed_signatures)),
        *(f"  - {signature}" for signature in sorted(reviewed_signatures - current_signatures)),
        "Check each AST visitor below, add tests for the new syntax, then update REVIEWED_NODE_TYPES:",
    ]
    for path, used_names in find_visitor_files().items():
        matches = ", ".join(sorted(used_names & changed_names))
        lines.append(f"  {path} (uses {matches})" if matches else f"  {path}")
    return "\n".join(lines)


def test_every_node_type_and_field_was_reviewed():
    current_signatures = set(map(format_node_type, iter_concrete_node_types()))
    reviewed_signatures = {*REVIEWED_NODE_TYPES.strip().splitlines(), *REVIEWED_NODE_TYPES_WITHOUT_FIELDS.split()}
    assert current_signatures == reviewed_signatures, format_review_request(current_signatures, reviewed_signatures)


def test_review_request_lists_changes_and_visitors():
    lines = format_review_request({"DictComp: key value?"}, {"DictComp: key value"}).splitlines()
    assert lines[1:3] == ["  + DictComp: key value?", "  - DictComp: key value"]
    assert "  src/suitelens/evaluate/expressions.py (uses DictComp)" in lines
    assert "  src/suitelens/evaluate/statements.py" in lines
