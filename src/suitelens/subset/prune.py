"""`--suitelens-prune`: which of the recorded modules have a test that `-k`, `-m` and `--deselect` select."""

from argparse import Namespace
from functools import cache

from suitelens.collection.results import CollectedItem, build_items
from suitelens.collection.selection import SelectionExpression, build_keyword_filter
from suitelens.errors import UsageError
from suitelens.sizes import TestSize
from suitelens.subset.index import CollectionIndex


def get_selection_options(options: Namespace) -> tuple[str, str, list[str]]:
    """Return the normalized values of `-k`, `-m` and `--deselect`."""
    return options.keyword.lstrip(), options.markexpr, sorted(set(options.deselect or ()))


def selects_by_size(options: Namespace) -> bool:
    """Return whether `-m` names a size, or `-k` has a substring of one."""
    keyword, markexpr, _ = get_selection_options(options)
    try:
        keywords, marks = (
            SelectionExpression(keyword, "-k").identifiers,
            SelectionExpression(markexpr, "-m").identifiers,
        )
    except UsageError:
        return True
    return any(size in marks or any(keyword.lower() in size for keyword in keywords) for size in TestSize)


def find_selected_paths(index: CollectionIndex, rootdir: str, options: Namespace) -> set[str]:
    """Return the paths of the modules that may have a selected test. Raise UsageError for an invalid expression."""
    keyword, markexpr, deselect = get_selection_options(options)
    keyword_expression, mark_expression = SelectionExpression(keyword, "-k"), SelectionExpression(markexpr, "-m")
    matches_keyword, deselected_prefixes = build_keyword_filter(keyword_expression), tuple(deselect)
    # Decoding every module is slow. If an expression needs one of its words to match, only modules with one matter.
    expression = keyword_expression if keyword else mark_expression
    needs_word = (keyword or markexpr) and not expression.matches(lambda *_: False)
    files = index.iter_files(rootdir, list(expression.identifiers) if needs_word else None)

    @cache
    def may_match_marks(marks: tuple[str, ...]) -> bool:
        """The arguments of marks are not recorded, so a test may be selected if the result depends on them."""
        called_marks = []

        def has_mark(name: str, is_called: bool) -> bool:
            called_marks.extend([name] if is_called and name in marks else [])
            return name in marks

        return mark_expression.matches(has_mark) or bool(called_marks)

    def may_be_selected(item: CollectedItem) -> bool:
        return (
            (not keyword or matches_keyword(item))
            and (not markexpr or may_match_marks(item.marks))
            and not (deselected_prefixes and item.nodeid.startswith(deselected_prefixes))
        )

    return {file.path for file in files if any(map(may_be_selected, build_items(file)))}
