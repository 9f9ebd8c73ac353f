"""The projects in `tests/cases/affected`. After each step, selection is compared with a full run of plain pytest."""

import tomllib

import pytest
from forked_pytest import run_pytest
from support import CASES

PLUGIN_MODULES = {
    "pytest-cov": "pytest_cov.plugin",
    "pytest-dependency": "pytest_dependency",
    "pytest-django": "pytest_django.plugin",
    "pytest-xdist": "xdist.plugin",
}
IMPRECISE_CASES = {"child-process"}
"""A test that starts a child process always runs."""


def apply_step(project, step):
    for old_name, new_name in step.get("rename", {}).items():
        (project.root / old_name).replace(project.write_file(new_name))
    for name in step.get("delete", []):
        (project.root / name).unlink()
    for name, text in step.get("create", {}).items():
        project.write_file(name, text.encode())
    for name, old_text, new_text in step.get("replace", []):
        assert project.read_file(name).count(old_text) == 1
        project.write_file(name, project.read_file(name).replace(old_text, new_text).encode())
    project.env |= step.get("env", {})


@pytest.mark.parametrize("path", sorted((CASES / "affected").glob("*.toml")), ids=lambda path: path.stem)
def test_selection_is_safe_and_precise(project, path):
    case = tomllib.loads(path.read_text(encoding="utf-8"))
    for package in case.get("requires", []):
        pytest.importorskip(PLUGIN_MODULES.get(package, package))
        project.env["PYTEST_PLUGINS"] += f",{PLUGIN_MODULES[package]}" if package in PLUGIN_MODULES else ""
    initial_step = {"create": {"pytest.ini": "[pytest]\npythonpath = .\n"} | case["files"]}
    last_outcomes = {}
    for step in (initial_step, *case["steps"]):
        apply_step(project, step)
        arguments = [*case.get("args", []), *step.get("args", [])]
        expected = run_pytest(project.root, *arguments, env=project.env)
        actual = run_pytest(project.root, "--suitelens-affected", *arguments, env=project.env)
        required_ids = {
            nodeid
            for nodeid, outcome in expected.outcomes.items()
            if outcome in ("FAILED", "ERROR") or outcome != last_outcomes.get(nodeid)
        }
        assert required_ids <= actual.outcomes.keys(), actual.output
        assert actual.outcomes.items() <= expected.outcomes.items(), actual.output
        assert actual.exit_code == expected.exit_code, actual.output
        if path.stem not in IMPRECISE_CASES:
            assert actual.outcomes.keys().isdisjoint(step.get("unaffected", [])), actual.output
        last_outcomes |= actual.outcomes
