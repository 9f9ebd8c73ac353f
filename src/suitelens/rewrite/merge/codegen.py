"""Generate the source of a merged test: its comments, its `def`, and its decorator or `subTest` loop."""

import ast
import keyword
import re
import tokenize
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from suitelens.check.siblings import LiteralSlot, SiblingGroup, SiblingTest
from suitelens.rewrite import layouts, reflow
from suitelens.rewrite.layouts import SPACE_OR_LINE, FormatStyle, Layout, LayoutGroup, LineComment
from suitelens.rewrite.merge.naming import MergedParameter
from suitelens.rewrite.merge.safety import TemplateFunction, UnsafeMergeError
from suitelens.source.file import parse_source
from suitelens.source.syntax import FunctionNode, get_identifiers, get_last_line
from suitelens.source.text import LINE_ENDING, MAX_CODING_LINE, Edit, SourceText, Token, apply_edits, parse_fragment

DIRECTIVE = re.compile(r"#\s*(noqa|type:|pragma|fmt:|nosec|(pyright|pylint|ruff|mypy|ty|suitelens):)", re.IGNORECASE)
LINE_LENGTH_NOQA = re.compile(r"#\s*noqa(:\s*E501)?\s*", re.IGNORECASE)
OPENING_PARENTHESIS = re.compile(r"(?:(\w+)|([)\]}\"']))?\s*(\(\s*)\Z")
CLOSING_PARENTHESIS = re.compile(r"\s*\)")
MAX_LOOKBEHIND_CHARACTERS = 200
STRING_TOKEN_TYPES = (tokenize.STRING, tokenize.FSTRING_MIDDLE, tokenize.TSTRING_MIDDLE)
ARGNAMES_AS_STRING = re.compile(r"""parametrize\(\s*["']\w+(, ?)\w""")
ARGNAMES_AS_SEQUENCE = re.compile(r"""parametrize\(\s*[(\[]""")
SIMPLE_STRING = re.compile(r"""(b?)(["'])(?!\2\2)(.*)\2""")

type Parameters = Sequence[MergedParameter]
type Cases = Sequence[tuple[MemberBlock, str]]
"""Each original test, with its parameter ID."""


@dataclass(slots=True)
class MemberBlock:
    """The lines of one original test, including the comments that belong to it."""

    member: SiblingTest
    first_line: int
    last_line: int
    comments: list[Token]
    case_comments: list[Token] = field(default_factory=list)
    """The comments that not every test has. They move to this test's `pytest.param`."""
    noqa_comments: dict[int, Token] = field(default_factory=dict)
    """The `noqa: E501` comments that move with a long literal, by slot index."""


def find_member_blocks(
    group: SiblingGroup, text: SourceText, previous_statements: Mapping[ast.stmt, ast.stmt]
) -> list[MemberBlock]:
    """Return the block of each test in `group`. Raise UnsafeMergeError if a directive comment would have to move."""
    blocks: list[MemberBlock] = []
    for member in group.members:
        previous = previous_statements.get(member.node)
        after_line = _find_block_end(text, previous) if previous else getattr(group.scope.node, "lineno", 0)
        first_line, last_line = text.find_comments_start(member.node, after_line), _find_block_end(text, member.node)
        if blocks and blocks[-1].member.node is previous:
            # Include a detached comment between two members, which would otherwise be left above unrelated code.
            first_line = text.skip_blanks_below(after_line) + 1
        if first_line <= MAX_CODING_LINE:
            first_line = text.find_first_line(member.node)  # These comments may apply to the whole file.
        tokens = text.iter_tokens(first_line, last_line) if "#" in text.get_lines(first_line, last_line) else ()
        block = MemberBlock(
            member, first_line, last_line, [token for token in tokens if token.type == tokenize.COMMENT]
        )
        _extract_noqa_comments(block, group)
        blocks.append(block)
    _assign_case_comments(blocks, text)
    for comment in (*block.case_comments for block in blocks):
        if DIRECTIVE.search(comment.string) and not LINE_LENGTH_NOQA.fullmatch(comment.string):
            raise UnsafeMergeError(f"line {comment.line} has a directive comment that the other tests lack")
    return blocks


def _find_block_end(text: SourceText, statement: ast.stmt) -> int:
    """Return the last line of `statement`, including following comments that are indented more than its header."""
    last_line, depth = get_last_line(statement), len(text.get_indentation(statement.lineno))
    while text.is_comment(line := text.skip_blanks_below(last_line) + 1) and len(text.get_indentation(line)) > depth:
        last_line = line
    return last_line


def _extract_noqa_comments(block: MemberBlock, group: SiblingGroup) -> None:
    """Attach each `noqa: E501` comment to the longest varying string on its line."""
    slots = block.member.slots
    string_indexes = [index for index in group.varying_indexes if isinstance(slots[index].value, str | bytes)]
    for comment in [comment for comment in block.comments if LINE_LENGTH_NOQA.fullmatch(comment.string)]:
        indexes = [index for index in string_indexes if slots[index].node.end_lineno == comment.line]
        if indexes and ":" in comment.string:
            block.noqa_comments[max(indexes, key=lambda index: len(str(slots[index].value)))] = comment
            block.comments.remove(comment)


def _assign_case_comments(blocks: list[MemberBlock], text: SourceText) -> None:
    """Fill `case_comments`. Tests share a comment if it has the same text at the same statement in each of them."""

    def get_key(block: MemberBlock, comment: Token) -> tuple[str, int]:
        statement_index = sum(get_last_line(statement) < comment.line for statement in block.member.node.body)
        return comment.string.rstrip(), statement_index

    shared_counts, *other_counts = (Counter(get_key(block, comment) for comment in block.comments) for block in blocks)
    for counts in other_counts:
        shared_counts &= counts
    for block in blocks:
        remaining_counts = shared_counts.copy()
        for comment in block.comments:
            remaining_counts[key := get_key(block, comment)] -= 1
            if remaining_counts[key] < 0:
                block.case_comments.append(comment)
    # If only the first test has comments above it, they describe the whole group and do not move.
    first_block, *other_blocks = blocks
    if all(block.first_line == text.find_first_line(block.member.node) for block in other_blocks):
        first_line = text.find_first_line(first_block.member.node)
        first_block.case_comments = [comment for comment in first_block.case_comments if comment.line >= first_line]


def generate_function(
    text: SourceText, style: FormatStyle, block: MemberBlock, name: str, parameters: Parameters, *, is_loop: bool
) -> str:
    """Return the test in `block`, renamed to `name` and with `parameters` replacing its literals. Lines end in LF.

    With `is_loop`, the signature gets no parameters, and the body is indented to go under `format_subtest_loop`.
    """
    function = block.member.node
    assignments = [parameter.replaced_assignment for parameter in parameters if parameter.replaced_assignment]
    edits = [*_edit_signature(text, block.member, name, () if is_loop else parameters)]
    edits += _remove_statements(text, function, assignments)
    for parameter in parameters:
        literals = (block.member.slots[index].node for index in parameter.slot_indexes)
        edits += (_replace_literal(text, literal, parameter.name) for literal in literals)
    edits += (_remove_comment(text, comment) for comment in (*block.case_comments, *block.noqa_comments.values()))
    start, end = text.get_line_offset(block.first_line), text.get_line_offset(block.last_line + 1)
    code = apply_edits(text.string, _drop_nested_edits(edits), start, end)
    new_text, new_function = parse_fragment(LINE_ENDING.sub("\n", code).rstrip() + "\n", "the merged test")
    if is_loop:
        code = _indent_body(new_text, new_function, style.indent * 2)
        new_text, new_function = parse_fragment(code, "the merged test")
    old_statements = [node for node in ast.walk(function) if isinstance(node, ast.stmt) and node not in assignments]
    new_statements = [node for node in ast.walk(new_function) if isinstance(node, ast.stmt)]
    reflow_edits = (
        _reflow_if_needed(text, old_statement, new_text, new_statement, style)
        for old_statement, new_statement in zip(old_statements, new_statements, strict=True)
    )
    return apply_edits(new_text.string, filter(None, reflow_edits), new_text.get_line_offset(2))


def _edit_signature(text: SourceText, member: SiblingTest, name: str, parameters: Parameters) -> Iterator[Edit]:
    function, signature = member.node, member.node.args
    tokens = reflow.tokenize_logical_line(text, function)
    name_token = tokens[2 if isinstance(function, ast.AsyncFunctionDef) else 1]
    yield Edit(name_token.start, name_token.end, name)
    if not parameters:
        return
    is_annotated = function.returns or any(parameter.annotation for parameter in signature.args)
    types = {parameter.name: type(member.slots[parameter.slot_indexes[0]].value).__name__ for parameter in parameters}
    declarations = ", ".join(map(": ".join, types.items()) if is_annotated else types)
    opening, existing_parameters, _ = reflow.split_parameter_list(tokens)
    # The new parameters go before any with a default, as Python requires. The `/` separator counts as an entry.
    index = len(signature.posonlyargs) + bool(signature.posonlyargs) + len(signature.args) - len(signature.defaults)
    if index > 0:
        yield Edit.insert_at(existing_parameters[index - 1][-1].end, f", {declarations}")
    elif existing_parameters:
        yield Edit.insert_at(existing_parameters[0][0].start, f"{declarations}, ")
    else:
        yield Edit.insert_at(opening.end, declarations)


def _indent_body(text: SourceText, function: ast.stmt, indentation: str) -> str:
    """Return the fragment `text` with each line of the function's body indented, except inside a multi-line string."""
    first_line, last_line = reflow.tokenize_logical_line(text, function)[-1].line + 1, text.string.count("\n")
    strings = (token for token in text.iter_tokens(function.lineno, last_line) if token.type in STRING_TOKEN_TYPES)
    string_lines = {*range(token.line + 1, token.line + token.string.count("\n") + 1) for token in strings}
    lines = (line for line in range(first_line, last_line + 1) if line not in string_lines and not text.is_blank(line))
    return apply_edits(text.string, (text.insert_lines(line, indentation) for line in lines), text.get_line_offset(2))


def _remove_statements(text: SourceText, function: FunctionNode, statements: list[ast.stmt]) -> Iterator[Edit]:
    """Remove `statements`, and the blank lines below any that starts the body or follows a blank line."""
    last_removed_line = function.body[0].lineno - 1
    for statement in sorted(statements, key=lambda statement: statement.lineno):
        last_line = get_last_line(statement)
        if statement.lineno - 1 == last_removed_line or text.is_blank(statement.lineno - 1):
            last_line = last_removed_line = text.skip_blanks_below(last_line)
        yield text.replace_lines(statement.lineno, last_line)


def _replace_literal(text: SourceText, literal: ast.AST, name: str) -> Edit:
    """Replace `literal`, and any redundant parentheses around it, with `name`."""
    string, start, end = text.string, text.get_start(literal), text.get_end(literal)
    while (closing := CLOSING_PARENTHESIS.match(string, end)) and (
        opening := OPENING_PARENTHESIS.search(string, max(start - MAX_LOOKBEHIND_CHARACTERS, 0), start)
    ):
        preceding_word, preceding_bracket = opening.group(1, 2)
        if preceding_bracket or (preceding_word and not keyword.iskeyword(preceding_word)):
            break  # The parentheses belong to a call.
        start, end = opening.start(3), closing.end()
    # `in"abc"` and `1if x` are valid without a space, but a name needs one.
    prefix, suffix = (" " if character.isalnum() else "" for character in (string[start - 1], string[end : end + 1]))
    return Edit(start, end, prefix + name + suffix)


def _remove_comment(text: SourceText, comment: Token) -> Edit:
    line, line_offset = comment.line, text.get_line_offset(comment.line)
    if code := text.string[line_offset : comment.start].rstrip():
        return Edit(line_offset + len(code), comment.end)
    is_after_blank_or_header = text.is_blank(line - 1) or text.get_line(line - 1).endswith(":")
    return text.replace_lines(line, text.skip_blanks_below(line) if is_after_blank_or_header else line)


def _drop_nested_edits(edits: list[Edit]) -> Iterator[Edit]:
    """Skip edits inside a range that another edit replaces, and trim those that overlap one."""
    previous_end = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.start != edit.end, -edit.end)):
        if edit.end > previous_end or edit.start >= previous_end:
            yield edit._replace(start=max(edit.start, previous_end))
            previous_end = edit.end


def _reflow_if_needed(
    old_text: SourceText, old_statement: ast.stmt, new_text: SourceText, new_statement: ast.stmt, style: FormatStyle
) -> Edit | None:
    """Reflow a changed statement. Keep manual formatting unless a line is too long or the line count changes."""
    old_lines, new_lines = _get_header_lines(old_text, old_statement), _get_header_lines(new_text, new_statement)
    if old_lines == new_lines or not (edit := reflow.reflow_statement(new_text, new_statement, style)):
        return None
    is_too_long = any(style.measure_width(line) > style.line_length for line in set(new_lines) - set(old_lines))
    changes_line_count = len(old_lines) != len(new_lines) or edit.text.count("\n") + 1 < len(new_lines)
    return edit if is_too_long or changes_line_count or reflow.is_formatted(old_text, old_statement, style) else None


def _get_header_lines(text: SourceText, statement: ast.stmt) -> list[str]:
    """Return the non-blank lines of `statement`, excluding the body of a compound statement."""
    children = [node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.stmt)]
    last_line = max(text.find_first_line(children[0]) - 1, statement.lineno) if children else get_last_line(statement)
    return list(filter(str.strip, map(text.get_line, range(statement.lineno, last_line + 1))))


class CaseFormatter:
    """Lays out the cases of a merged test in the style of the `parametrize` decorators that the file already has."""

    def __init__(self, text: SourceText, style: FormatStyle) -> None:
        self._text = text
        self._style = style
        separators = ARGNAMES_AS_STRING.findall(text.string)
        prefers_string = len(separators) > len(ARGNAMES_AS_SEQUENCE.findall(text.string))
        self._names_type = style.settings.get("parametrize-names-type")  # Ruff's PT006.
        prefers_string = self._names_type == "csv" if self._names_type else prefers_string
        self._argnames_separator = max((", ", ","), key=separators.count) if prefers_string else ""

    def format_decorator(self, mark: str, param: str, parameters: Parameters, cases: Cases) -> str:
        """`mark` and `param` are the expressions by which the file refers to `pytest.mark` and `pytest.param`."""
        style, indentation = self._style, self._text.get_indentation(cases[0][0].member.node.lineno)
        available_width = style.line_length - style.measure_width(indentation + style.indent * 3)
        rows: list[Layout] = []
        for block, parameter_id in cases:
            values: Layout = [self._format_value(block, parameter, available_width) for parameter in parameters]
            content = LayoutGroup(values, f"id={style.format_string(parameter_id)}", layouts.COMMA_IF_BROKEN)
            rows.append([_format_comments(block), param, layouts.build_bracketed("(", content, ")")])
        names = [parameter.name for parameter in parameters]
        argnames: Layout = style.format_string(self._argnames_separator.join(names))
        if len(names) > 1 and not self._argnames_separator:
            opening, closing = ("[", "]") if self._names_type == "list" else ("(", ")")
            argnames = layouts.build_collection(opening, list(map(style.format_string, names)), closing)
        argvalues = layouts.build_collection("[", rows, "]", is_broken=style.magic_trailing_comma)
        layout = [f"@{mark}.parametrize", layouts.build_argument_list([argnames, argvalues])]
        return layouts.render_layout(layout, indentation, style) + "\n"

    def format_subtest_loop(self, template: TemplateFunction, parameters: Parameters, cases: Cases) -> str:
        """Return the list of cases, the `for` statement over it, and the `with self.subTest(...)` statement."""
        style, function, names = self._style, template.node, [parameter.name for parameter in parameters]
        used_names = {*names, *(*get_identifiers(node) for node in template.parents)}
        id_name, list_name = (
            next(name for count in range(len(used_names) + 1) if (name := "sub_" * count + stem) not in used_names)
            for stem in ("case", "cases")
        )
        indentation = self._text.get_indentation(function.body[0].lineno)
        available_width = style.line_length - style.measure_width(indentation + style.indent * 2)
        rows: list[Layout] = []
        for block, parameter_id in cases:
            *values, last = (self._format_value(block, parameter, available_width) for parameter in parameters)
            literal, _, comment, _ = last
            content: list[Layout] = [
                style.format_string(parameter_id),
                ",",
                SPACE_OR_LINE,
                *values,
                literal,
                layouts.COMMA_IF_BROKEN,
            ]
            rows.append([_format_comments(block), layouts.build_bracketed("(", [*content, comment], ")")])
        targets = layouts.join_layouts([",", SPACE_OR_LINE], [id_name, *names])
        opening, closing = layouts.Conditional("", "("), layouts.Conditional("", ")")
        statements: list[Layout] = [
            [f"{list_name} = ", layouts.build_collection("[", rows, "]", is_broken=style.magic_trailing_comma)],
            [
                "for ",
                layouts.build_bracketed(opening, [targets, layouts.COMMA_IF_BROKEN], closing),
                f" in {list_name}:",
            ],
            f"{style.indent}with {function.args.args[0].arg}.subTest({id_name}):",
        ]
        return "".join(layouts.render_layout(statement, indentation, style) + "\n" for statement in statements)

    def _format_value(self, block: MemberBlock, parameter: MergedParameter, available_width: int) -> list[Layout]:
        noqas = [comment for index, comment in block.noqa_comments.items() if index in parameter.slot_indexes]
        literal = self._format_literal(block.member.slots[parameter.slot_indexes[0]], available_width)
        return [literal, ",", LineComment(f"  {noqas[0].string.rstrip()}") if noqas else "", SPACE_OR_LINE]

    def _format_literal(self, slot: LiteralSlot, available_width: int) -> Layout:
        """Keep the literal's notation and line breaks, but join implicitly concatenated strings if the result fits."""
        parts = self._text.split_literal(slot.node)
        if not isinstance(slot.value, str | bytes):
            return "".join(parts)
        parts = list(map(self._normalize_quotes, parts))
        matches = [match for part in parts if (match := SIMPLE_STRING.fullmatch(part))]
        if len(matches) == len(parts) > 1 and len({match.group(1, 2) for match in matches}) == 1:
            prefix, quote = matches[0].group(1, 2)
            joined = f"{prefix}{quote}{''.join(match.group(3) for match in matches)}{quote}"
            # Joining strings can change an escape: "\1" "2" is not "\12".
            statement: Any = parse_source(joined, "").body[0]
            if self._style.measure_width(joined) < available_width and statement.value.value == slot.value:
                return joined
        return LayoutGroup(layouts.join_layouts(SPACE_OR_LINE, parts))

    def _normalize_quotes(self, literal: str) -> str:
        """Apply the preferred quotes. A string that was inside an f-string usually has the opposite ones."""
        match = SIMPLE_STRING.fullmatch(literal)
        if match and not set(match.group(3)) & set("'\""):
            return match.group(1) + self._style.format_string(match.group(3))
        return literal


def _format_comments(block: MemberBlock) -> Layout:
    return [[LineComment(token.string.rstrip()), SPACE_OR_LINE] for token in block.case_comments]
