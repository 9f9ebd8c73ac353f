"""Break the lines of a simple statement, or of a compound one's header, as `ruff format` does, without Ruff."""

import ast
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from suitelens.rewrite import layouts
from suitelens.rewrite.layouts import FormatStyle, Layout, LayoutGroup, build_bracketed, join_layouts, render_layout
from suitelens.source.syntax import FunctionNode, get_last_line
from suitelens.source.text import Edit, SourceText, Token

COLLECTION_BRACKETS = frozendict({ast.List: "[]", ast.Set: "{}", ast.Dict: "{}", ast.Tuple: "()"})
COMPREHENSION_BRACKETS = frozendict({ast.ListComp: "[]", ast.SetComp: "{}", ast.DictComp: "{}", ast.GeneratorExp: "()"})
PREFIX_OPERATORS = frozendict(
    {ast.Not: "not ", ast.USub: "-", ast.UAdd: "+", ast.Invert: "~", ast.Await: "await ", ast.Starred: "*"}
)
OPERATORS_BY_PRECEDENCE: tuple[dict[type, str], ...] = (
    {ast.Or: "or"},
    {ast.And: "and"},
    {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
    | {ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"},
    {ast.BitOr: "|"},
    {ast.BitXor: "^"},
    {ast.BitAnd: "&"},
    {ast.LShift: "<<", ast.RShift: ">>"},
    {ast.Add: "+", ast.Sub: "-"},
    {ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.MatMult: "@"},
)
"""The infix operators before which a line can break, lowest precedence first."""
OPERATOR_SYMBOLS = frozendict({**symbols for symbols in OPERATORS_BY_PRECEDENCE})
PRECEDENCES = frozendict({**dict.fromkeys(symbols, index) for index, symbols in enumerate(OPERATORS_BY_PRECEDENCE)})
FLUENT_ATTRIBUTE_PRECEDENCE = len(OPERATORS_BY_PRECEDENCE)
"""The dot in a chain of method calls counts as the operator with the highest precedence."""
NEXT_CHARACTER = re.compile(r"[\s\\]*(.?)")
TRAILING_COMMA = re.compile(r"[\s)]*,")
PRAGMA = re.compile(r"#\s*(noqa|type:|pyright:|pylint:|flake8:|ruff:|isort:|nosec|ty:)", re.IGNORECASE)


def reflow_statement(text: SourceText, statement: ast.stmt, style: FormatStyle) -> Edit | None:
    """Format the first logical line of `statement`, unless it has unsupported syntax or a comment before its end."""
    if not text.is_alone_on_lines(statement):
        return None
    tokens = tokenize_logical_line(text, statement)
    comments = [token for token in tokens if token.type == tokenize.COMMENT]
    body = getattr(statement, "body", None)
    if comments not in ([], tokens[-1:]) or (body and text.get_start(body[0]) < tokens[-1].end):
        return None
    comment = text.string[tokens[-2].end : tokens[-1].end] if comments else ""
    measured_comment = "" if PRAGMA.search(comment) else comment  # A pragma may exceed the line length.
    indentation = text.get_indentation(statement.lineno)
    try:
        layout = _StatementFormatter(text, style, indentation).format_statement(statement, tokens)
        code = render_layout([layout, measured_comment], indentation, style)
    except _UnsupportedSyntaxError, RecursionError:
        return None
    code = code.removeprefix(indentation).removesuffix(measured_comment) + comment
    return Edit(tokens[0].start, tokens[-1].end, text.convert_newlines(code))


def is_formatted(text: SourceText, statement: ast.stmt, style: FormatStyle) -> bool:
    edit = reflow_statement(text, statement, style)
    return edit is not None and edit.text == text.string[edit.start : edit.end]


def tokenize_logical_line(text: SourceText, statement: ast.stmt) -> list[Token]:
    """Return the tokens of the first logical line of `statement`, without decorators and whitespace."""
    tokens = text.iter_tokens(statement.lineno, get_last_line(statement))
    return [token for token in takewhile(lambda token: token.type != tokenize.NEWLINE, tokens) if token.string.strip()]


def split_parameter_list(tokens: list[Token]) -> tuple[Token, list[list[Token]], Token]:
    """Return the opening parenthesis, the tokens of each parameter, and the closing parenthesis of a `def`."""
    depth, opening = 0, None
    parameters: list[list[Token]] = [[]]
    for token in tokens:
        symbol = token.string if token.type == tokenize.OP else ""
        depth += (symbol in ("(", "[", "{")) - (symbol in (")", "]", "}"))
        if opening is None:
            opening = token if symbol == "(" and depth == 1 else None
        elif depth == 0:
            return opening, [parameter for parameter in parameters if parameter], token
        elif symbol == "," and depth == 1:
            parameters.append([])
        elif token.type != tokenize.COMMENT:
            parameters[-1].append(token)
    raise ValueError("tokens contains no parameter list")


class _UnsupportedSyntaxError(Exception):
    """The formatter has no layout for this syntax, so the statement keeps its line breaks."""


@dataclass(frozen=True, slots=True)
class _StatementFormatter:
    """Builds layouts. A line can break at an operator only if `in_brackets` is true."""

    text: SourceText
    style: FormatStyle
    indentation: str

    def format_operand(self, node: ast.expr, in_brackets: bool = True) -> Layout:
        """Format `node` with the parentheses that it has in the source."""
        if self.is_parenthesized(node):
            return build_bracketed("(", self.format_expression(node), ")")
        return self.format_expression(node, in_brackets)

    def format_expression(self, node: ast.expr, in_brackets: bool = True) -> Layout:
        """Format `node` without enclosing parentheses."""
        separator = layouts.SPACE_OR_LINE if in_brackets else " "
        match node:
            case ast.Call() | ast.Attribute() | ast.Subscript():
                return self._format_chain(node, in_brackets)
            case ast.List(items) | ast.Set(items) | ast.Tuple(items):
                return self._format_sequence(node, items)
            case ast.Dict(keys, values):
                entries = [self._format_dict_entry(key, value) for key, value in zip(keys, values, strict=True)]
                return layouts.build_collection("{", entries, "}", is_broken=self.has_magic_comma(node, values))
            case ast.DictComp(key, value, generators):
                # In `{**mapping for ...}`, `key` is the mapping and `value` is None.
                entry = self._format_dict_entry(key, value) if value else self._format_dict_entry(None, key)
                return self._format_comprehension(node, entry, generators)
            case ast.ListComp(item, generators) | ast.SetComp(item, generators) | ast.GeneratorExp(item, generators):
                return self._format_comprehension(node, self.format_operand(item), generators)
            case ast.UnaryOp(_, operand) | ast.Await(operand) | ast.Starred(operand):
                return [PREFIX_OPERATORS[type(getattr(node, "op", node))], self.format_operand(operand, in_brackets)]
            case ast.IfExp(condition, first, second):
                test, body, orelse = (self.format_operand(child, in_brackets) for child in (condition, first, second))
                return LayoutGroup(body, separator, "if ", test, separator, "else ", orelse)
            case ast.Constant(str() | bytes()) if in_brackets and node.lineno != node.end_lineno:
                return LayoutGroup(join_layouts(layouts.SPACE_OR_LINE, self.text.split_literal(node)))
            case ast.Lambda():
                return self._format_lambda(node)
            case _ if _get_precedence(node) is not None:
                parts: list[Layout] = []
                for symbol, operand in self.split_operands(node):
                    parts += [separator, symbol, " "] if symbol else "", self.format_operand(operand, in_brackets)
                return LayoutGroup(parts)
        return self.copy_node(node)

    def format_with_optional_parentheses(self, node: ast.expr) -> LayoutGroup:
        return build_bracketed(layouts.Conditional("", "("), self.format_expression(node), layouts.Conditional("", ")"))

    def copy_node(self, node: ast.AST) -> str:
        return self.copy_range(self.text.get_start(node), self.text.get_end(node))

    def copy_range(self, start: int, end: int) -> str:
        """Return the source between two offsets verbatim. It must be on one line."""
        segment = self.text.string[start:end]
        if "\n" in segment or "\r" in segment:
            raise _UnsupportedSyntaxError
        return segment

    def split_operands(self, node: ast.expr) -> list[tuple[str, ast.expr]]:
        """Return the operands of a run of operators of equal precedence, each with the symbol that precedes it."""
        if isinstance(node, ast.Compare):
            comparisons = zip(node.ops, node.comparators, strict=True)
            return [("", node.left), *((OPERATOR_SYMBOLS[type(operator)], value) for operator, value in comparisons)]
        if isinstance(node, ast.BoolOp):
            return [("", node.values[0]), *((OPERATOR_SYMBOLS[type(node.op)], value) for value in node.values[1:])]
        assert isinstance(node, ast.BinOp)
        is_same_run = _get_precedence(node.left) == _get_precedence(node) and not self.is_parenthesized(node.left)
        left_operands = self.split_operands(node.left) if is_same_run else [("", node.left)]
        return [*left_operands, (OPERATOR_SYMBOLS[type(node.op)], node.right)]

    def iter_chain(self, node: ast.expr) -> Iterator[ast.expr]:
        """Yield each call, attribute and subscript of the chain that ends at `node`, then the root of the chain."""
        yield node
        while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            yield (node := node.func if isinstance(node, ast.Call) else node.value)
            if self.is_parenthesized(node):
                return

    def find_fluent_attributes(self, node: ast.expr) -> Sequence[ast.expr]:
        """Return the attributes before which a chain of method calls breaks. A short chain has none."""
        attributes = [
            element
            for element in list(self.iter_chain(node))[:-1]
            if isinstance(element, ast.Attribute)
            and (isinstance(element.value, ast.Call | ast.Subscript) or self.is_parenthesized(element.value))
        ]
        return attributes if len(attributes) > 1 else []

    def is_parenthesized(self, node: ast.expr) -> bool:
        """Return whether parentheses directly enclose `node`. They do for the only argument of a call, too."""
        string, start = self.text.string, self.text.get_start(node)
        while start and string[start - 1].isspace():
            start -= 1
        following = NEXT_CHARACTER.match(string, self.text.get_end(node))
        return string[start - 1 : start] == "(" and following is not None and following.group(1) == ")"

    def has_magic_comma(self, node: ast.AST, items: Sequence[ast.AST]) -> bool:
        if not (items and self.style.magic_trailing_comma):
            return False
        return bool(TRAILING_COMMA.match(self.text.string, self.text.get_end(items[-1]), self.text.get_end(node)))

    def _format_chain(self, node: ast.expr, in_brackets: bool) -> Layout:
        *elements, root = self.iter_chain(node)
        fluent_attributes = self.find_fluent_attributes(node) if in_brackets else []
        parts = [self.format_operand(root, in_brackets)]
        for element in reversed(elements):
            match element:
                case ast.Attribute(attr=name):
                    parts += layouts.NOTHING_OR_LINE if element in fluent_attributes else "", f".{name}"
                case ast.Call():
                    parts.append(self._format_arguments(element))
                case ast.Subscript(slice=ast.Tuple() | ast.Slice() as index):
                    parts.append(build_bracketed("[", self.copy_node(index), "]"))
                case ast.Subscript(slice=index):
                    parts.append(build_bracketed("[", self.format_operand(index), "]"))
        return LayoutGroup(parts) if fluent_attributes else parts

    def _format_arguments(self, call: ast.Call) -> Layout:
        arguments: list[ast.expr | ast.keyword] = sorted([*call.args, *call.keywords], key=self.text.get_start)
        is_broken = self.has_magic_comma(call, arguments)
        match arguments:
            case [ast.GeneratorExp() as argument] if self.text.get_end(argument) == self.text.get_end(call):
                return self.format_expression(argument)
            case [ast.NamedExpr() | ast.Yield() | ast.YieldFrom()]:
                raise _UnsupportedSyntaxError
            case [ast.Constant() as argument] if call.func.end_lineno == argument.lineno != argument.end_lineno:
                raise _UnsupportedSyntaxError  # Ruff may keep a multi-line string adjacent to the parentheses.
            case [ast.expr() as argument] if not is_broken:
                return build_bracketed("(", self.format_expression(argument), ")")
        return layouts.build_argument_list(list(map(self._format_argument, arguments)), is_broken=is_broken)

    def _format_argument(self, node: ast.expr | ast.keyword) -> Layout:
        if isinstance(node, ast.keyword):
            return [f"{node.arg}=" if node.arg else "**", self.format_operand(node.value)]
        return self.format_operand(node)

    def _format_sequence(self, node: ast.expr, items: list[ast.expr]) -> Layout:
        prefix = self.text.string[self.text.get_start(node) : self.text.get_start(items[0])] if items else ""
        if isinstance(node, ast.Tuple) and items and prefix.count("(") <= self.is_parenthesized(items[0]):
            return self.copy_node(node)  # It has no parentheses of its own, as in `a, b` and `(a), (b)`.
        parts = [self.format_operand(item) for item in items]
        if isinstance(node, ast.Tuple) and len(items) == 1:
            return build_bracketed("(", [parts, ","], ")")
        brackets = COLLECTION_BRACKETS[type(node)]
        return layouts.build_collection(brackets[0], parts, brackets[1], is_broken=self.has_magic_comma(node, items))

    def _format_lambda(self, node: ast.Lambda) -> Layout:
        """Keep the parameters on one line, and parenthesize a long body unless it has brackets to break at."""
        start, body = self.text.get_start(node), node.body
        header = self.copy_range(start, self.text.string.rindex(":", start, self.text.get_start(body)) + 1)
        if isinstance(body, ast.NamedExpr | ast.Yield | ast.YieldFrom):
            raise _UnsupportedSyntaxError
        if isinstance(body, (ast.Call, ast.Subscript, *COLLECTION_BRACKETS, *COMPREHENSION_BRACKETS)):
            return [header, " ", self.format_expression(body, in_brackets=False)]
        return [header, " ", self.format_with_optional_parentheses(body)]

    def _format_dict_entry(self, key: ast.expr | None, value: ast.expr) -> Layout:
        return [[self.format_operand(key), ": "] if key else "**", self.format_operand(value)]

    def _format_comprehension(self, node: ast.expr, item: Layout, generators: list[ast.comprehension]) -> Layout:
        clauses = [item]
        for generator in generators:
            keyword = "async for " if generator.is_async else "for "
            clauses.append([keyword, self.copy_node(generator.target), " in ", self.format_operand(generator.iter)])
            clauses += (["if ", self.format_operand(condition)] for condition in generator.ifs)
        brackets = COMPREHENSION_BRACKETS[type(node)]
        return build_bracketed(brackets[0], LayoutGroup(join_layouts(layouts.SPACE_OR_LINE, clauses)), brackets[1])

    def format_statement(self, node: ast.stmt, tokens: list[Token]) -> Layout:
        match node:
            case ast.Expr(value):
                return self.format_operand(value, in_brackets=False)
            case ast.Assign(targets, value):
                return self._format_value("".join(f"{self.copy_node(target)} = " for target in targets), value)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                return self._format_value(f"{self.copy_node(target)}: {self.copy_node(annotation)} = ", value)
            case ast.Return(ast.expr() as value):
                return self._format_value("return ", value)
            case ast.Assert(test, None):
                return self._format_value("assert ", test)
            case ast.Assert(test, ast.expr() as message):
                # The condition breaks only if it does not fit together with the message's opening parenthesis.
                prefix = render_layout([self._format_value("assert ", test), ", ("], self.indentation, self.style)
                prefix = prefix.removeprefix(self.indentation).removesuffix("(")
                if isinstance(message, ast.Constant | ast.JoinedStr | ast.TemplateStr | ast.Name):
                    return [prefix, self.format_with_optional_parentheses(message)]
                return self._format_value(prefix, message)
            case ast.If(test) | ast.While(test):
                return [self._format_value(f"{tokens[0].string} ", test), ":"]
            case ast.For(target, iterable) | ast.AsyncFor(target, iterable):
                keyword = "for" if isinstance(node, ast.For) else "async for"
                return [self._format_value(f"{keyword} {self.copy_node(target)} in ", iterable), ":"]
            case ast.With([item]) | ast.AsyncWith([item]):
                keyword = "with" if isinstance(node, ast.With) else "async with"
                as_clause = f" as {self.copy_node(item.optional_vars)}" if item.optional_vars else ""
                return [self._format_value(f"{keyword} ", item.context_expr), f"{as_clause}:"]
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return self._format_signature(node, tokens)
        raise _UnsupportedSyntaxError

    def _format_value(self, prefix: str, node: ast.expr) -> Layout:
        """Format `node` after `prefix`, a keyword or assignment target. Add parentheses only if they make it fit."""
        if isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Lambda):
            raise _UnsupportedSyntaxError
        bare: Layout = [prefix, self.format_expression(node, in_brackets=False)]
        parenthesized: Layout = [prefix, self.format_with_optional_parentheses(node)]
        operand = node
        while isinstance(operand, ast.UnaryOp | ast.Await):
            operand = operand.operand if isinstance(operand, ast.UnaryOp) else operand.value
        if operand is not node and self.is_parenthesized(operand):
            return bare
        has_operator = _get_precedence(operand) is not None or isinstance(operand, ast.IfExp)
        if not has_operator and not self.find_fluent_attributes(operand):
            is_bare_better = self._fits_line_length(bare, outermost_only=True)
            return bare if is_bare_better or not self._fits_line_length(parenthesized) else parenthesized
        if self._can_omit_parentheses(operand) and self._fits_line_length(bare, outermost_only=True):
            return bare
        return parenthesized

    def _fits_line_length(self, layout: Layout, *, outermost_only: bool = False) -> bool:
        lines = render_layout(layout, self.indentation, self.style).split("\n")
        if outermost_only:
            lines = [line for line in lines if not line.startswith(self.indentation + self.style.indent)]
        return all(self.style.measure_width(line) <= self.style.line_length for line in lines)

    def _can_omit_parentheses(self, node: ast.expr) -> bool:
        """Return whether `node` has one operator of lowest precedence, and starts or ends with brackets to break at."""
        if isinstance(node, ast.IfExp):
            return False
        precedences = list(self._iter_precedences(node))
        if precedences.count(min(precedences)) > 1:
            return False
        first = last = node
        while _get_precedence(first) is not None and (first is node or not self.is_parenthesized(first)):
            first = self.split_operands(first)[0][1]
        while _get_precedence(last) is not None and (last is node or not self.is_parenthesized(last)):
            last = self.split_operands(last)[-1][1]
        *_, root = self.iter_chain(first)
        return any(self.is_parenthesized(operand) or self._ends_with_brackets(operand) for operand in (root, last))

    def _iter_precedences(self, node: ast.expr) -> Iterator[int]:
        """Yield the precedence of each operator of `node` that is outside parentheses."""
        if (precedence := _get_precedence(node)) is None:
            yield from (FLUENT_ATTRIBUTE_PRECEDENCE for _ in self.find_fluent_attributes(node))
            return
        for symbol, operand in self.split_operands(node):
            if symbol:
                yield precedence
            if not self.is_parenthesized(operand):
                yield from self._iter_precedences(operand)

    def _ends_with_brackets(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return bool(node.args or node.keywords)
        is_nonempty_collection = type(node) in COLLECTION_BRACKETS and len(self.text.get_segment(node)) > 2
        return is_nonempty_collection or type(node) in COMPREHENSION_BRACKETS

    def _format_signature(self, node: FunctionNode, tokens: list[Token]) -> Layout:
        opening, parameters, closing = split_parameter_list(tokens)
        name_token = tokens[2 if isinstance(node, ast.AsyncFunctionDef) else 1]
        header: list[Layout] = [self.copy_range(tokens[0].start, name_token.end if node.type_params else opening.start)]
        if node.type_params:
            items = join_layouts([",", layouts.SPACE_OR_LINE], list(map(self.copy_node, node.type_params)))
            is_broken = self.has_magic_comma(node, node.type_params)
            header.append(build_bracketed("[", [items, layouts.COMMA_IF_BROKEN], "]", is_broken=is_broken))
        defaults = [default for default in (*node.args.defaults, *node.args.kw_defaults) if default]
        items = [self._format_parameter(parameter[0].start, parameter[-1].end, defaults) for parameter in parameters]
        is_broken = self.style.magic_trailing_comma and tokens[tokens.index(closing) - 1].string == ","
        suffix = f" -> {self.copy_node(node.returns)}:" if node.returns else ":"
        if len(items) == 1:
            return [header, build_bracketed("(", [items[0], layouts.COMMA_IF_BROKEN], ")", is_broken=is_broken), suffix]
        return [header, layouts.build_argument_list(items, is_broken=is_broken), suffix]

    def _format_parameter(self, start: int, end: int, defaults: list[ast.expr]) -> Layout:
        for default in defaults:
            if start < self.text.get_start(default) < end:
                equals_offset = self.text.string.rindex("=", start, self.text.get_start(default))
                space = " " if self.text.string[equals_offset - 1] == " " else ""
                return [self.copy_range(start, equals_offset + 1), space, self.format_operand(default)]
        return self.copy_range(start, end)


def _get_precedence(node: ast.expr) -> int | None:
    """Return the precedence of the operator of `node`, or None if it has no operator at which a line can break."""
    if isinstance(node, ast.Compare):
        return PRECEDENCES[ast.Eq]
    return PRECEDENCES.get(type(node.op)) if isinstance(node, ast.BinOp | ast.BoolOp) else None
