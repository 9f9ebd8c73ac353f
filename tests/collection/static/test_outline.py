"""The traversal of fixture requests over outlines."""

from suitelens.collection.static.outline import FixtureOutline, iter_fixture_lookups


def create_fixture(name, line, *requests):
    return FixtureOutline(name, "conftest.py", line, "function", False, False, requests, True)


FIXTURES = {
    "client": (create_fixture("client", 1, "database"), create_fixture("client", 2, "client", "request")),
    "database": (create_fixture("database", 3, "server"), create_fixture("database", 4)),
    "recursive": (create_fixture("recursive", 5, "recursive"),),
}


def list_lookups(*arguments, **options):
    """Return each lookup with the line numbers of its fixtures."""
    return [
        (requesting and requesting.line, name, requested and requested.line)
        for requesting, name, requested in iter_fixture_lookups(FIXTURES, *arguments, **options)
    ]


def test_fixture_that_requests_its_name_gets_overridden_definition():
    assert list_lookups(["client"]) == [(None, "client", 2), (2, "client", 1), (1, "database", 4)]


def test_self_request_without_overridden_definition_is_unresolved():
    assert list_lookups(["recursive"]) == [(None, "recursive", 5), (5, "recursive", None)]


def test_parametrized_name_is_not_looked_up():
    assert list_lookups(["client"], {"database"}) == [(None, "client", 2), (2, "client", 1)]


def test_include_overridden_follows_every_definition():
    expected = [(None, "database", 3), (None, "database", 4), (3, "server", None)]
    assert list_lookups(["database"], include_overridden=True) == expected


def test_shared_visited_set_follows_each_fixture_once():
    visited = set()
    list_lookups(["client"], visited=visited)
    assert list_lookups(["client"], visited=visited) == [(None, "client", 2)]
