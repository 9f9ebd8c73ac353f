import pytest

from suitelens.report import costs
from suitelens.results.document import Observation, RecordedTest, Results
from suitelens.sizes import ResourceType

NODEID = "test_a.py::test"
FILE_ACCESS = ("filesystem", "read", "config.toml", "conftest.py:14", "app")
NETWORK_ACCESS = ("network", "connect to", "127.0.0.1:80", "app/client.py:31")


def rank_causes(tests):
    return costs.rank_causes(Results(tests))


def describe_causes(tests):
    return [f"{cause.title}: {cause.description}" for cause in rank_causes(tests)]


def test_call_sites_are_grouped_by_fixture_definition_not_by_name(build_test):
    database_access = ("database", "connect to", "app.db", "conftest.py:15", "app")
    overriding_access = ("sleep", "sleep for", "0.1 s", "api/conftest.py:3", "app")
    tests = [build_test(NODEID, FILE_ACCESS, database_access)] * 3 + [build_test(NODEID, overriding_access)]
    assert describe_causes(tests) == [
        "fixture `app` at conftest.py:14: uses database, and reads config.toml; makes 3 tests large",
        "fixture `app` at api/conftest.py:3: sleeps for 0.1 s; makes 1 test medium",
    ]


def test_conditional_call_site_in_fixture_is_not_separate_cause(build_test):
    conditional_access = ("filesystem", "read", "extra.toml", "conftest.py:20", "app")
    tests = [build_test(NODEID, conditional_access, FILE_ACCESS), build_test(NODEID, FILE_ACCESS)]
    (cause,) = rank_causes(tests)
    assert (cause.description, cause.sole_cause_count) == ("reads config.toml; makes 2 tests medium", 2)


def test_sole_cause_count_excludes_tests_with_other_causes(build_test):
    tests = [
        build_test(NODEID, FILE_ACCESS),
        build_test(NODEID, FILE_ACCESS, NETWORK_ACCESS),
        build_test(NODEID, FILE_ACCESS, duration=2),
        build_test(NODEID, duration=2),
    ]
    assert [(cause.origin, len(cause.test_indexes), cause.sole_cause_count) for cause in rank_causes(tests)] == [
        ("fixture `app`", 3, 1),
        ("running for over 1 s", 1, 1),
        ("", 1, 0),
    ]


def test_access_to_fixture_database_is_not_separate_cause(build_test):
    paths = [f"/tmp/pytest-of-user/pytest-1/{name}/app.db" for name in ("test_one0", "test_two0")]
    tests = [
        build_test(
            NODEID,
            ("database", "open the database", path, "app/db.py:8", "db"),
            ("database", "query the database", path, "app/db.py:12"),
        )
        for path in paths
    ]
    (cause,) = rank_causes(tests)
    assert (cause.origin, cause.clauses[0]) == ("fixture `db`", "opens the database .../app.db")
    assert cause.sole_cause_count == 2


def test_request_to_fixture_server_is_not_separate_cause(build_test):
    test = build_test(
        NODEID,
        ("network", "listen on", "127.0.0.1", None, "server"),
        ("network", "look up", "localhost", "app/client.py:5"),
        ("network", "connect to", "127.0.0.1:41003", "app/client.py:5"),
        ("network", "look up", "example.test", "app/feed.py:9"),
    )
    assert [cause.origin or cause.location for cause in rank_causes([test])] == ["app/feed.py:9", "fixture `server`"]


@pytest.mark.parametrize(
    ("resource", "action", "fixture_target", "test_target"),
    [
        pytest.param("filesystem", "read", "old data.csv", "new data.csv", id="paths-with-equal-last-word"),
        pytest.param("sleep", "sleep for", "0.1 s", "0.1 s", id="sleep"),
        pytest.param("subprocess", "start a Python process", "", "", id="no-target"),
    ],
)
def test_access_that_fixture_does_not_provide_is_separate_cause(
    build_test, resource, action, fixture_target, test_target
):
    fixture_access = (resource, action, fixture_target, "conftest.py:3", "app")
    test = build_test(NODEID, fixture_access, (resource, action, test_target, "test_a.py:7"))
    assert [cause.origin or cause.location for cause in rank_causes([test])] == ["fixture `app`", "test_a.py:7"]


def test_description_indicates_multiple_targets(build_test):
    tests = [build_test(NODEID, ("filesystem", "copy", name, "a.py:1")) for name in "ab"]
    assert describe_causes(tests) == ["a.py:1: copies a (and more); makes 2 tests medium"]


def test_observation_without_action_is_described_by_resource_type():
    observation = Observation(ResourceType.NETWORK, "GET /health", "a.py:1")
    test = RecordedTest(NODEID, resources=(ResourceType.NETWORK,), observations=(observation,))
    assert rank_causes([test])[0].clauses[0] == "uses network (GET /health)"
