"""Compare the findings on generated suites with the behaviour of pytest itself."""

import random
import re

import pytest

NAMES = "abcde"
SCOPES = ["function", "function", "class", "module", "session"]


def generate_fixtures(rng, indent="", leading_parameters=()):
    lines = []
    for name in rng.sample(NAMES, rng.randint(1, 4)):
        # Request only later names, to avoid dependency cycles.
        requests = [other for other in NAMES if other > name and rng.random() < 0.25]
        lines += [
            f"@pytest.fixture(scope={rng.choice(SCOPES)!r})",
            f"def {name}({', '.join([*leading_parameters, *requests])}): ...",
        ]
    return "".join(f"{indent}{line}\n" for line in lines)


@pytest.fixture
def generated_suite(rule_runner):
    rng = random.Random(5)
    text = ""
    for index in range(120):
        text += f"--- d{index}/conftest.py\nimport pytest\n{generate_fixtures(rng)}"
        text += f"--- d{index}/test_{index}.py\nimport pytest\n{generate_fixtures(rng) if index % 2 else ''}"
        text += f"class TestIt:\n{generate_fixtures(rng, '    ', ['self']) if index % 3 else ''}"
        text += f"    def test_it(self, {rng.choice(NAMES)}): ...\n"
    rule_runner.write_files(text)
    return rule_runner


def get_directories(findings):
    return {finding.path.partition("/")[0] for finding in findings}


def get_setup_errors(project):
    """Return the setup error of each directory. pytest reports only the first error of a test."""
    output = project.run_pytest("-q", "--tb=short", "-rN").stdout
    reports = output.split("ERROR at setup of")[1:]
    failed_directories = re.findall(r"^ERROR (d\d+)/", project.run_pytest("-q", "--tb=no", "-rE").stdout, re.MULTILINE)
    return dict(zip(failed_directories, reports, strict=True))


def test_fixture_findings_match_pytest_setup_errors(generated_suite):
    errors = get_setup_errors(generated_suite.project)
    mismatched = {directory for directory, report in errors.items() if "ScopeMismatch" in report}
    unknown = get_directories(generated_suite.get_findings("unknown_fixture"))
    assert len(mismatched) > 5
    assert len(errors.keys() - mismatched) > 5
    assert mismatched <= get_directories(generated_suite.get_findings("fixture_scope_mismatch"))
    assert errors.keys() - mismatched <= unknown <= errors.keys()


def test_deleting_unused_fixtures_preserves_outcomes(generated_suite):
    project = generated_suite.project
    original_errors = get_setup_errors(project).keys()
    findings = generated_suite.get_findings("unused_fixture")
    for finding in reversed(findings):
        lines = project.read_file(finding.path).splitlines(keepends=True)
        del lines[finding.span.line - 2 : finding.span.line]
        project.write_file(finding.path, "".join(lines).encode())
    assert len(findings) > 100
    assert get_setup_errors(project).keys() == original_errors


def test_cycle_findings_match_pytest_setup_errors(rule_runner):
    rng, text = random.Random(7), ""
    for index in range(60):
        inherited_names = rng.sample(NAMES, 3)
        text += f"--- d{index}/conftest.py\nimport pytest\n"
        text += "".join(f"@pytest.fixture\ndef {name}(): ...\n" for name in inherited_names)
        text += f"--- d{index}/test_{index}.py\nimport pytest\n"
        for name in NAMES:
            requests = ", ".join(other for other in NAMES if other != name and rng.random() < 0.25)
            text += f"@pytest.fixture\ndef {name}({requests}): ...\ndef test_{name}({name}): ...\n"
    rule_runner.write_files(text)
    output = rule_runner.project.run_pytest("-q", "--tb=no", "-rE").stdout
    failed_directories = set(re.findall(r"^ERROR (d\d+)/", output, re.MULTILINE))
    assert 10 < len(failed_directories) < 50
    assert get_directories(rule_runner.get_findings("fixture_dependency_cycle")) == failed_directories


def test_conftest_import_findings_match_pytest_behaviour(rule_runner):
    rule_runner.write_files("""
        --- pytest.ini
        [pytest]
        pythonpath = .
        testpaths = a b c
        --- a/conftest.py
        NAME = "a"
        --- a/test_other.py
        import conftest
        def test_it(): assert conftest.NAME == "a"
        --- b/conftest.py
        NAME = "b"
        --- b/test_twice.py
        import b.conftest
        def test_it(pytestconfig): assert b.conftest in pytestconfig.pluginmanager.get_plugins()
        --- c/__init__.py
        --- c/conftest.py
        --- c/test_same.py
        import c.conftest
        def test_it(pytestconfig): assert c.conftest in pytestconfig.pluginmanager.get_plugins()
    """)
    failed_paths = re.findall(r"^FAILED (\S+)::", rule_runner.project.run_pytest("-q", "--tb=no").stdout, re.MULTILINE)
    reported_paths = [finding.path for finding in rule_runner.get_findings("conftest_import")]
    assert reported_paths == failed_paths == ["a/test_other.py", "b/test_twice.py"]


def test_pytest_does_not_collect_tests_reported_as_never_run(rule_runner):
    rule_runner.write_files("""
        class TestA:
            def __init__(self): ...
            def test_a(self): assert f()
        class CartTests:
            def test_b(self): assert f()
        def test_runs(): assert f()
        --- more_tests.py
        def test_c(): assert f()
        --- tests/dist/test_d.py
        def test_d(): assert f()
    """)
    reported_nodeids = [test for finding in rule_runner.get_findings("ALL") for test in finding.tests]
    assert reported_nodeids == [
        "more_tests.py::test_c",
        "test_it.py::TestA::test_a",
        "test_it.py::CartTests::test_b",
        "tests/dist/test_d.py::test_d",
    ]
    assert rule_runner.project.collect_pytest_node_ids() == ["test_it.py::test_runs"]
