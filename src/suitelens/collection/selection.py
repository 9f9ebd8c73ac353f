"""Selection of collected items by node ID arguments, `--deselect`, `-k` and `-m`."""

import keyword
import re
from collections.abc import Callable
from functools import cache
from typing import NoReturn

from suitelens.collection.results import CollectedDefinition, CollectedItem, FullCollectionRequired, UndecidedReason
from suitelens.config.pytest_ini import BUILTIN_MARKS, parse_mark_name
from suitelens.errors import UsageError
from suitelens.nodeids import split_names, split_parameters
lazy from suitelens.config.pytest_config import PytestConfig

type IdentifierMatcher = Callable[[str, bool], bool]
"""Takes an identifier, and whether it is called with arguments."""
type CompiledExpression = Callable[[IdentifierMatcher], bool]

TOKEN_PATTERN = re.compile(r"""(?P<identifier>[\w:+\-.\[\]\\/]+)|(?P<string>"[^"\\]*"|'[^'\\]*')|(?P<symbol>[^ \t])""")
OPERATORS = ("and", "or", "not")


def select_by_nodeid(selection: str, items: list[CollectedItem]) -> list[CollectedItem]:
    """Return those of one file's `items` that match `selection`, the part of a node ID after `path::`."""
    *parent_names, last_name = split_names(selection)
    unparametrized_id, parameter_id = split_parameters(selection)
    last_name += selection.removeprefix(unparametrized_id)
    depth = len(parent_names)

    def is_selected(item: CollectedItem) -> bool:
        names = [*item.definition.classes, item.name]
        if len(names) <= depth or names[:depth] != parent_names:
            return False
        return (split_parameters(names[depth])[0] if parameter_id is None else names[depth]) == last_name

    return list(filter(is_selected, items))


class ItemSelector:
    """Applies `--deselect`, `-k` and `-m`. The constructor raises UsageError for an invalid expression."""

    def __init__(self, config: PytestConfig) -> None:
        values = config.parse_arguments().values
        self._config = config
        self._deselected_prefixes = tuple(values["deselect"] or ())
        self._keyword_expression = SelectionExpression(text, "-k") if (text := values["keyword"].lstrip()) else None
        self._mark_expression = SelectionExpression(values["markexpr"], "-m") if values["markexpr"] else None

    def select_items(self, items: list[CollectedItem]) -> list[CollectedItem]:
        """Return the selected `items`. Raise FullCollectionRequired if only pytest can evaluate the selection."""
        if self._mark_expression:
            self._check_marks_registered(self._mark_expression.identifiers, items)
        if self._deselected_prefixes:
            items = [item for item in items if not item.nodeid.startswith(self._deselected_prefixes)]
        if self._keyword_expression:
            items = list(filter(build_keyword_filter(self._keyword_expression), items))
        if self._mark_expression:
            is_selected = self._build_mark_filter(self._mark_expression)
            items = [item for item in items if is_selected(item.definition.marks, item.case.marks)]
        return items

    def _build_mark_filter(self, expression: SelectionExpression) -> Callable[[tuple[str, ...], tuple[str, ...]], bool]:
        @cache
        def is_selected(definition_marks: tuple[str, ...], case_marks: tuple[str, ...]) -> bool:
            def has_mark(name: str, is_called: bool) -> bool:
                if (is_present := name in definition_marks or name in case_marks) and is_called:
                    self._require_full_collection(f"-m matches the arguments of the mark {name}")
                return is_present

            return expression.matches(has_mark)

        return is_selected

    def _check_marks_registered(self, names: set[str], items: list[CollectedItem]) -> None:
        """Under strict markers, raise FullCollectionRequired unless all `names` are known to be registered.

        A mark that an item has is registered, since otherwise its module would have failed to import.
        """
        if not (self._config.features.checks_mark_expressions and self._config.is_strict("markers")):
            return
        ini_marks = set(map(parse_mark_name, self._config.get_ini("markers")))
        unknown_marks = names - ini_marks - BUILTIN_MARKS
        for item in items:
            if not unknown_marks:
                return
            unknown_marks.difference_update(item.definition.marks, item.case.marks)
        if unknown_marks:
            self._require_full_collection(
                f"only pytest can determine whether a plugin registers the mark {min(unknown_marks)}"
            )

    def _require_full_collection(self, message: str) -> NoReturn:
        raise FullCollectionRequired(UndecidedReason(message, *self._config.location))


def build_keyword_filter(expression: SelectionExpression) -> Callable[[CollectedItem], bool]:
    lowercase = {identifier: identifier.lower() for identifier in expression.identifiers}
    definition: CollectedDefinition | None = None
    definition_keywords = case_keywords = ""  # Joined by line breaks, which an identifier cannot contain.

    def has_keyword(identifier: str, is_called: bool) -> bool:
        if is_called:
            raise UsageError("Keyword expressions do not support call parameters.")
        return lowercase[identifier] in case_keywords or lowercase[identifier] in definition_keywords

    def is_selected(item: CollectedItem) -> bool:
        nonlocal definition, definition_keywords, case_keywords
        if item.definition is not definition:
            definition = item.definition
            # pytest omits the name of the top directory, which would match every test.
            path_names = [directory.name for directory in item.file.directories[1:]] + [item.path.rpartition("/")[2]]
            keywords = (*path_names, *definition.classes, *definition.marks, *definition.keywords)
            definition_keywords = "\n".join(keywords).lower()
        case_keywords = "\n".join((item.name, *item.case.marks)).lower()
        return expression.matches(has_keyword)

    return is_selected


class SelectionExpression:
    """The parsed value `text` of the `option` `-k` or `-m`. The constructor raises UsageError for invalid syntax.

    expression:  disjunction?
    disjunction: conjunction ("or" conjunction)*
    conjunction: term ("and" term)*
    term:        "not" term | "(" disjunction ")" | IDENTIFIER ("(" argument ("," argument)* ")")?
    argument:    IDENTIFIER "=" (STRING | integer | "True" | "False" | "None")
    """

    def __init__(self, text: str, option: str) -> None:
        self._text, self._option = text, option
        self._tokens = list(TOKEN_PATTERN.finditer(text))[::-1]  # The next token is the last element.
        self.identifiers: set[str] = set()
        try:
            self.matches: CompiledExpression = self._parse_disjunction() if self._tokens else lambda _: False
        except RecursionError:
            raise UsageError(f"the expression passed to '{option}' is nested too deeply") from None
        if self._tokens:
            self._raise_syntax_error("the end")

    def _parse_disjunction(self) -> CompiledExpression:
        operands = self._parse_operands(self._parse_conjunction, "or")
        return operands[0] if len(operands) == 1 else lambda matcher: any(operand(matcher) for operand in operands)

    def _parse_conjunction(self) -> CompiledExpression:
        operands = self._parse_operands(self._parse_term, "and")
        return operands[0] if len(operands) == 1 else lambda matcher: all(operand(matcher) for operand in operands)

    def _parse_operands(
        self, parse_operand: Callable[[], CompiledExpression], operator: str
    ) -> list[CompiledExpression]:
        operands = [parse_operand()]
        while self._accept_token(operator):
            operands.append(parse_operand())
        return operands

    def _parse_term(self) -> CompiledExpression:
        if self._accept_token("not"):
            operand = self._parse_term()
            return lambda matcher: not operand(matcher)
        if self._accept_token("("):
            inner = self._parse_disjunction()
            self._expect_token(")")
            return inner
        identifier = self._consume_token("identifier", "a name, 'not' or '('", lambda text: text not in OPERATORS)
        self.identifiers.add(identifier)
        if is_called := self._accept_token("("):
            self._parse_arguments()
        return lambda matcher: matcher(identifier, is_called)

    def _parse_arguments(self) -> None:
        """Validate the arguments and discard them: matching the arguments of a mark is left to pytest."""
        names: set[str] = set()
        while not names or self._accept_token(","):
            name = self._consume_token(
                "identifier", "an argument's name", lambda text: _is_argument_name(text) and text not in names
            )
            names.add(name)
            self._expect_token("=")
            token_type = "string" if self._tokens and self._tokens[-1].lastgroup == "string" else "identifier"
            self._consume_token(token_type, "a string, an integer, True, False or None", _is_argument_value)
        self._expect_token(")")

    def _consume_token(self, token_type: str, expected: str, is_valid: Callable[[str], bool]) -> str:
        if not self._tokens or self._tokens[-1].lastgroup != token_type or not is_valid(self._tokens[-1][0]):
            self._raise_syntax_error(expected)
        return self._tokens.pop()[0]

    def _accept_token(self, text: str) -> bool:
        return bool(self._tokens and self._tokens[-1][0] == text and self._tokens.pop())

    def _expect_token(self, text: str) -> None:
        if not self._accept_token(text):
            self._raise_syntax_error(f"'{text}'")

    def _raise_syntax_error(self, expected: str) -> NoReturn:
        column = self._tokens[-1].start() + 1 if self._tokens else len(self._text) + 1
        raise UsageError(
            f"Wrong expression passed to '{self._option}': {self._text}: at column {column}: expected {expected}"
        )


def _is_argument_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _is_argument_value(text: str) -> bool:
    return text[0] in "'\"" or text in ("True", "False", "None") or text.removeprefix("-").isdecimal()
