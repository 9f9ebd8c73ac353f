import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suitelens import sizes
from suitelens.check.findings import Finding, Span, serialize_finding
from suitelens.errors import UsageError
from suitelens.results.document import OUTCOMES, Observation, RecordedError, RecordedTest, Results, Shard, write_results
from suitelens.results.reader import read_results

MINIMAL_DOCUMENT = """{"version": 1,
 "tests": [{"nodeid": "test_api.py::test_fetch", "outcome": "passed", "duration": 0.5,
            "resources": ["network"], "current_size": "small", "suggested_size": "medium", "reason": "...",
            "observations": [{"resource_type": "network", "details": "connect to 127.0.0.1:8000",
                              "location": "app/client.py:31", "fixture": null}]}]}"""
FINDING = Finding("R", "rule", "a.py", Span(1, 1, 2, 5), "message", "help", ("a.py::test",), {"cases": 3}, "f", (), ())

texts = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\udce9"), max_size=8)
resource_types = st.sampled_from(sizes.ResourceType)
recorded_tests = st.builds(
    RecordedTest,
    nodeid=texts,
    outcome=st.sampled_from(OUTCOMES),
    duration=st.floats(0, 1e6),
    resources=st.tuples(resource_types),
    suggested_size=st.none() | st.sampled_from(sizes.TestSize),
    observations=st.tuples(
        st.builds(Observation, resource_types, texts, st.none() | texts, st.none() | texts, st.just("read"), texts)
    ),
    complete=st.booleans(),
)


@settings(max_examples=40)
@given(st.lists(recorded_tests, max_size=3), texts)
def test_results_round_trip(tmp_path_factory, tests, text):
    finding = FINDING._replace(path=text, message=text, source=((1, text),))
    results = Results(tests, False, Shard(1, 2, "ab"), {"small": 80}, [RecordedError(text, text)], findings=[finding])
    path = str(tmp_path_factory.mktemp("results") / "new" / "results.json")
    write_results(results, path)
    assert read_results(path) == results


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_document_without_optional_keys_loads(tmp_path, encoding):
    path = tmp_path / "results.json"
    path.write_text(MINIMAL_DOCUMENT, encoding=encoding, newline="\r\n")
    results = read_results(str(path))
    (test,) = results.tests
    assert (results.complete, results.shard, results.findings) == (True, None, None)
    assert (test.path, test.size, test.complete, test.total_duration) == ("test_api.py", "medium", True, 0.5)


def test_unknown_keys_are_ignored(tmp_path):
    path = tmp_path / "results.json"
    path.write_text('{"version": 1, "unknown_key": 1, "tests": [{"nodeid": "a.py::test", "unknown_key": 2}]}')
    assert read_results(str(path)) == Results([RecordedTest("a.py::test")])


@pytest.mark.parametrize("outcome", ["failed", "error", "skipped", "xfailed", "interrupted", "not_run"])
def test_unfinished_test_is_incomplete(outcome):
    assert not RecordedTest("a.py::test", outcome).complete


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid JSON"),
        (MINIMAL_DOCUMENT[:100], "not valid JSON"),
        ("[" * 200_000, "not valid JSON"),
        ("[]", "not a results file"),
        ('{"version": true, "tests": []}', "not a results file"),
        ('{"version": 2, "suites": []}', "format 2, but this suitelens reads only up to 1"),
        ('{"version": 1, "items": []}', "tests: Field required"),
        (MINIMAL_DOCUMENT.replace('"medium"', '"huge"'), "tests.0.suggested_size"),
        (MINIMAL_DOCUMENT.replace("0.5", "NaN"), "a duration must be"),
        (MINIMAL_DOCUMENT.replace("0.5", "-1"), "a duration must be"),
        ('{"version": 1, "tests": [], "shard": {"index": 3, "count": 2}}', "no shard 3 of 2"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, cause):
    path = tmp_path / "bad.json"
    path.write_text(content)
    with pytest.raises(UsageError, match=f"bad.json: .*{cause}"):
        read_results(str(path))


@pytest.mark.parametrize(
    ("finding", "cause"),
    [
        (1, "findings.0: not a valid finding"),
        ({}, "findings.0: the key .* is missing"),
        (serialize_finding(FINDING) | {"source": [1]}, "findings.0: not a valid finding"),
        (serialize_finding(FINDING) | {"line": "first"}, "findings.0.*valid integer"),
        (serialize_finding(FINDING) | {"message": None}, "findings.0.*valid string"),
    ],
)
def test_invalid_finding_error_names_index(tmp_path, finding, cause):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps({"version": 1, "tests": [], "findings": [finding]}))
    with pytest.raises(UsageError, match=f"bad.json: damaged results file: {cause}"):
        read_results(str(path))


def test_finding_without_optional_keys_loads(tmp_path):
    finding = {"rule": "R", "path": "a.py", "line": 1, "end_line": 2, "message": "message"}
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"version": 1, "tests": [], "findings": [finding]}))
    assert read_results(str(path)).findings == [
        Finding("R", "", "a.py", Span(1, 1, 2, 1), "message", "", (), {}, "", (), ())
    ]


@pytest.mark.parametrize(
    ("action", "target"),
    [
        ("read", "my data/a b.csv"),
        ("read", "today.csv"),
        ("sleep for", "0.05 s"),
        ("listen on", "127.0.0.1"),
        ("send a request to", "127.0.0.1:80"),
        ("call a gRPC method at", "127.0.0.1:50051"),
        ("connect to PostgreSQL at", "127.0.0.1:5432"),
        ("query PostgreSQL at", "127.0.0.1:5432"),
        ("open the SQLite database", "app.db"),
        ("fork", ""),
    ],
)
def test_missing_action_and_target_are_derived_from_details(tmp_path, action, target):
    path = tmp_path / "results.json"
    path.write_text(MINIMAL_DOCUMENT.replace("connect to 127.0.0.1:8000", f"{action} {target}".strip()))
    (observation,) = read_results(str(path)).tests[0].observations
    assert (observation.action, observation.target) == (action, target)


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(UsageError, match=r"missing\.json: cannot be read"):
        read_results(str(tmp_path / "missing.json"))


def test_failed_write_keeps_old_file_and_removes_temporary_file(project):
    pytest.importorskip("resource")
    project.write_file("results.json", MINIMAL_DOCUMENT)
    script = """
import resource
from suitelens.results.document import RecordedTest, Results
from suitelens.results.document import write_results
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_results(Results([RecordedTest("a.py::test")] * 100), "results.json")
"""
    assert "File too large: 'results.json'" in project.run_python("-c", script).stderr
    assert os.listdir(project.root) == ["results.json"]
    assert project.read_file("results.json") == MINIMAL_DOCUMENT


def test_write_preserves_symlink(tmp_path):
    (tmp_path / "link.json").symlink_to("real.json")
    write_results(Results([]), str(tmp_path / "link.json"))
    assert (tmp_path / "link.json").is_symlink()
    assert json.loads((tmp_path / "real.json").read_text())["version"] == 1


def test_writer_does_not_import_pydantic(project):
    script = "import sys, suitelens.results.document; print('pydantic' in sys.modules)"
    assert project.run_python("-c", script).stdout_lines == ["False"]
