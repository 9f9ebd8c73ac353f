"""Convert outlines to and from JSON, so that editing the body of a test does not evaluate its module again."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from suitelens.cache.fingerprints import compute_digest
from suitelens.collection.static.outline import FixtureOutline, FixtureOutlinesByName, ScopeOutline, TestOutline
from suitelens.source.file import Source
from suitelens.source.syntax import DEFINITION_TYPES, FunctionNode, get_first_line, get_last_line, walk_statements


class OutlineCodec:
    """Converts the outline of any version of `source` that has the same `digest`.

    The digest omits comment lines, and the bodies of those `tests` that cannot affect the outline. A position in
    `source` is therefore stored as the index of a definition, and not as a line.
    """

    def __init__(self, source: Source, tests: Iterable[FunctionNode] = ()) -> None:
        self._source, lines = source, list(source.lines)
        definitions = [node for node, _ in walk_statements(source.tree) if isinstance(node, DEFINITION_TYPES)]
        reference_counts = Counter(re.findall(r"\w+", source.text))
        reference_counts.subtract(node.name for node in definitions)
        for test in tests:
            start, end = get_first_line(test.body[0]) - 1, get_last_line(test)
            is_own_line = not lines[start][: test.body[0].col_offset].strip()
            if is_own_line and not reference_counts[test.name] and "yield" not in "".join(lines[start:end]):
                lines[start:end] = [""] * (end - start)
        self.digest = compute_digest([line for line in lines if line.lstrip()[:1] not in ("", "#")])
        self._nodes: list[Any] = [
            source.tree,
            *sorted((node for node in definitions if lines[node.lineno - 1]), key=lambda node: node.lineno),
        ]
        self._indexes_by_line = {getattr(node, "lineno", 0): index for index, node in enumerate(self._nodes)}

    def serialize_outline(self, outline: ScopeOutline) -> Any:
        """Raise KeyError if `outline` refers to a line of the source that has no definition, such as a lambda."""
        tables: dict[int, Any] = {}

        def serialize_scope(scope: ScopeOutline) -> dict[str, Any]:
            if id(scope.fixtures) not in tables:
                chains = scope.fixtures.values()
                tables[id(scope.fixtures)] = [
                    [fixture._replace(line=self._encode_line(fixture.path, fixture.line)) for fixture in chain]
                    for chain in chains
                ]
            return vars(scope) | {
                "node": scope.node and self._indexes_by_line[getattr(scope.node, "lineno", 0)],
                "ancestors": [(path, self._encode_line(path, line)) for path, line in scope.ancestors],
                "tests": [
                    test._asdict() | {"node": bool(test.node), "line": self._encode_line(test.path, test.line)}
                    for test in scope.tests
                ],
                "classes": list(map(serialize_scope, scope.classes)),
                "fixtures": list(tables).index(id(scope.fixtures)),
            }

        return serialize_scope(outline), list(tables.values())

    def deserialize_outline(self, document: Any) -> ScopeOutline:
        tables = list(map(self._deserialize_fixtures, document[1]))

        def deserialize_scope(fields: dict[str, Any]) -> ScopeOutline:
            node = None if fields["node"] is None else self._nodes[fields["node"]]
            scope = ScopeOutline(fields["name"], fields["nodeid"], node, fields["uncollected_reason"])
            scope.is_testcase, scope.has_all_fixtures = fields["is_testcase"], fields["has_all_fixtures"]
            scope.ancestors = tuple((path, self._decode_line(path, line)) for path, line in fields["ancestors"])
            scope.tests = list(map(self._deserialize_test, fields["tests"]))
            scope.classes, scope.fixtures = list(map(deserialize_scope, fields["classes"])), tables[fields["fixtures"]]
            return scope

        return deserialize_scope(document[0])

    def _deserialize_test(self, fields: dict[str, Any]) -> TestOutline:
        test = TestOutline(**_convert_lists(fields))
        node = self._nodes[test.line] if fields["node"] else None
        return test._replace(node=node, line=self._decode_line(test.path, test.line))

    def _deserialize_fixtures(self, chains: list[list[Any]]) -> FixtureOutlinesByName:
        table = {}
        for chain in chains:
            fixtures = [FixtureOutline(*fields) for fields in chain]
            table[fixtures[0].name] = tuple(
                fixture._replace(line=self._decode_line(fixture.path, fixture.line), requests=tuple(fixture.requests))
                for fixture in fixtures
            )
        return table

    def _encode_line(self, path: str | None, line: int) -> int:
        return self._indexes_by_line[line] if path == self._source.path else line

    def _decode_line(self, path: str | None, line: int) -> int:
        return int(self._nodes[line].lineno) if path == self._source.path else line


def _convert_lists(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
