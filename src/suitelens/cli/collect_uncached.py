"""`suitelens collect` on a cache miss: its options, its output formats and `--verify`."""

import gc
from collections import Counter
from collections.abc import Iterable, Iterator
lazy import argparse
lazy import json
lazy import tempfile
lazy from json.encoder import encode_basestring_ascii
lazy from pathlib import Path

from suitelens.cache.replay import CommandOutput, store_output
from suitelens.cli.arguments import CommandParser
from suitelens.collection.engine import CollectionEngine
from suitelens.parallel import raise_gc_threshold
lazy from suitelens.collection.api import Collector, Function, build_tree
lazy from suitelens.collection.results import (
    NO_TESTS,
    OK,
    TESTS_FAILED,
    WHOLE_SUITE,
    CollectedItem,
    CollectionError,
    CollectionResult,
    Undecided,
)
lazy from suitelens.collection.static.engine import StaticEngine
lazy from suitelens.dependencies.index import DependencyIndex
lazy from suitelens.pytest_process import build_plugin_arguments
lazy from suitelens.report.formatting import escape_unprintable, format_count

JSON_VERSION = 1
JSON_ITEM_FIELDS = ("path", "line", "marks", "fixtures", "is_async", "certain")
MAX_DISPLAYED_UNDECIDED, MAX_DISPLAYED_DIFFERENCES = 10, 50


def collect_uncached(arguments: list[str]) -> tuple[CommandOutput, DependencyIndex | None, bool]:
    """Run the command. Also return the index with which its output can be replayed, and whether that includes lines."""
    raise_gc_threshold()
    parser = _build_parser()
    options, pytest_arguments = parser.parse_known_args(arguments)
    if options.static and options.verify:
        parser.error("--verify cannot be combined with --static: it imports the tests")
    if options.affected:
        if options.static or options.verify or options.no_cache:
            parser.error("--affected cannot be combined with --static, --verify or --no-cache")
        return _collect_affected(options, pytest_arguments), None, False
    engine, needs_details = CollectionEngine(pytest_arguments), options.output_format == "json"
    if options.static:
        parser.reject_misspelled_options(pytest_arguments)
        static_engine = StaticEngine(pytest_arguments, use_cache=not options.no_cache)
        collection = static_engine.collect()
    else:
        collection = engine.collect(use_cache=not options.no_cache, needs_details=needs_details)
    results = FORMATTERS[options.output_format](collection).encode(errors="surrogateescape")
    messages = list(_iter_messages(collection, options.explain))
    if options.explain and not (options.static or options.no_cache):
        messages[-1:-1] = [f"cache: {text}" for text in engine.explanations or ["reused: no dependency has changed"]]
    exit_code = collection.exit_code
    if options.verify:
        exit_code = _verify_collection(
            collection, CollectionEngine(pytest_arguments).collect(use_cache=False), messages
        )
    output = CommandOutput(exit_code, results, "".join(f"{message}\n" for message in messages), options.output_file)
    if options.static:  # The arguments are already part of the cache key.
        store_output(static_engine.cache, "collect", arguments, output, collection.inputs - {("arguments", "")})
    gc.freeze()
    return output, None if options.explain or options.verify else engine.index, needs_details


def _collect_affected(options: argparse.Namespace, pytest_arguments: list[str]) -> CommandOutput:
    """List the tests that `pytest --suitelens-affected` would run."""
    with tempfile.TemporaryDirectory(prefix="suitelens-") as directory:
        path = Path(directory, "reasons.json")
        arguments = [*build_plugin_arguments(), "--suitelens-affected", f"--suitelens-affected-reasons={path}"]
        collection = CollectionEngine([*arguments, *pytest_arguments]).collect(use_cache=False)
        reasons = json.loads(path.read_bytes()) if options.explain and path.exists() else {}
    messages = list(_iter_messages(collection, explain=False))
    explanations = [f"{nodeid}: {escape_unprintable(reason)}" for nodeid, reason in reasons.items()]
    if explanations and options.output_format == "text":
        results = "".join(f"{line}\n" for line in explanations)
    else:
        results, messages = FORMATTERS[options.output_format](collection), explanations + messages
    summary = "".join(f"{message}\n" for message in messages)
    return CommandOutput(collection.exit_code, results.encode(errors="surrogateescape"), summary, options.output_file)


def _build_parser() -> CommandParser:
    parser = CommandParser(
        "collect",
        usage="%(prog)s [options] [pytest options] [paths or node IDs]",
        examples=[
            "suitelens collect tests -k 'login and not slow'",
            "suitelens collect --static --output-format=json",
            "suitelens collect --explain --verify",
        ],
    )
    parser.add_argument("--static", action="store_true", help="never run project code; report what is undecided")
    parser.add_argument("--affected", action="store_true", help="list what pytest --suitelens-affected would run")
    parser.add_argument(
        "--explain", action="store_true", help="report why the cached result was not reused, or why a test is affected"
    )
    parser.add_argument("--verify", action="store_true", help="compare the cached result with a new run of pytest")
    parser.add_output_options(*FORMATTERS)
    parser.add_cache_option()
    return parser


def _format_text(collection: CollectionResult) -> str:
    return "".join([f"{item.nodeid}\n" for item in collection.items])


def _format_tree(collection: CollectionResult) -> str:
    return "".join(_iter_tree_lines(build_tree(collection), ""))


def _iter_tree_lines(parent: Collector, indent: str) -> Iterator[str]:
    for child in parent.children:
        if isinstance(child, Function):
            suffix = " (async)" * child.is_async + " (undecided)" * (not child.certain)
            yield f"{indent}<{child.kind} {child.name}>{suffix}\n"
        elif isinstance(child, Collector):
            yield f"{indent}{child!r}\n"
            yield from _iter_tree_lines(child, indent + "  ")


def _format_json(collection: CollectionResult) -> str:
    """Return a JSON document with one item on each line."""
    items = ",\n  ".join(_iter_json_items(collection.items))
    undecided = ",\n  ".join(json.dumps(entry._asdict()) for entry in collection.undecided)
    errors = ",\n  ".join(json.dumps(error._asdict()) for error in collection.errors)
    return (
        f'{{"version": {JSON_VERSION},\n "items": [{items}],\n "undecided": [{undecided}],\n "errors": [{errors}]}}\n'
    )


def _iter_json_items(items: list[CollectedItem]) -> Iterator[str]:
    """Yield each item as JSON. Fields that consecutive cases of a definition share are serialized once."""
    definition, case_marks, shared_fields = None, None, ""
    for item in items:
        if item.definition is not definition or item.case.marks != case_marks:
            definition, case_marks = item.definition, item.case.marks
            shared_fields = json.dumps({name: getattr(item, name) for name in JSON_ITEM_FIELDS})[1:]
        yield f'{{"nodeid": {encode_basestring_ascii(item.nodeid)}, {shared_fields}'


FORMATTERS = frozendict({"text": _format_text, "tree": _format_tree, "json": _format_json})


def _iter_messages(collection: CollectionResult, explain: bool) -> Iterator[str]:
    """Yield the messages for stderr: errors, undecided files and the summary."""
    yield from _format_errors(collection.errors)
    failed_paths = {error.path for error in collection.errors}
    undecided = [entry for entry in collection.undecided if entry.path not in failed_paths]
    displayed = undecided if explain else undecided[:MAX_DISPLAYED_UNDECIDED]
    yield from (f"undecided: {_format_undecided(entry)}" for entry in displayed)
    if len(displayed) < len(undecided):
        yield f"undecided: {len(undecided) - len(displayed):,} more (--explain lists all)"
    yield _format_summary(collection)


def _format_errors(errors: Iterable[CollectionError]) -> list[str]:
    return [f"ERROR collecting {'the suite' if path == WHOLE_SUITE else path}\n{message}\n" for path, message in errors]


def _format_undecided(entry: Undecided) -> str:
    target = "the whole suite" if entry.path == WHOLE_SUITE else entry.path
    if entry.origin == WHOLE_SUITE:
        return f"{target}: {entry.reason}"
    cause = f"{entry.origin}:{entry.line}: {entry.reason}"
    return cause if entry.origin == entry.path else f"{target}: {cause}"


def _format_summary(collection: CollectionResult) -> str:
    parts = ["no tests collected"]
    if file_count := len({item.file.relative_path for item in collection.items}):
        parts = [f"{format_count(len(collection.items), 'test')} in {format_count(file_count, 'file')}"]
    if collection.deselected_count:
        parts.append(f"{collection.deselected_count:,} deselected")
    if entries := collection.undecided:
        target = "the whole suite" if entries[0].path == WHOLE_SUITE else format_count(len(entries), "file")
        parts.append(f"{target} undecided")
    if collection.errors:
        parts.append(format_count(len(collection.errors), "error"))
    return ", ".join(parts)


def _verify_collection(actual: CollectionResult, expected: CollectionResult, messages: list[str]) -> int:
    """Compare `actual` with pytest's result `expected`, append the outcome to `messages`, and return the exit code."""
    reported_paths = {error.path for error in actual.errors}
    messages += _format_errors(error for error in expected.errors if error.path not in reported_paths)
    differences = _find_differences([item.nodeid for item in actual.items], [item.nodeid for item in expected.items])
    messages += differences[:MAX_DISPLAYED_DIFFERENCES]
    if differences or expected.errors:
        error_count = format_count(len(expected.errors), "error")
        messages.append(f"not verified: {format_count(len(differences), 'difference')} from pytest, {error_count}")
    else:
        messages.append("verified: pytest lists the same tests in the same order")
    return TESTS_FAILED if differences and expected.exit_code in (OK, NO_TESTS) else expected.exit_code


def _find_differences(actual_ids: list[str], expected_ids: list[str]) -> list[str]:
    actual_counts, expected_counts = Counter(actual_ids), Counter(expected_ids)
    lines = [f"only pytest lists {nodeid}" for nodeid in (expected_counts - actual_counts).elements()]
    lines += [f"only suitelens lists {nodeid}" for nodeid in (actual_counts - expected_counts).elements()]
    if not lines and actual_ids != expected_ids:
        actual, expected = next(pair for pair in zip(actual_ids, expected_ids, strict=True) if pair[0] != pair[1])
        lines.append(f"the order differs: pytest lists {expected} where suitelens lists {actual}")
    return lines
