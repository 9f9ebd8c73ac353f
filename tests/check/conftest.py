import re
import textwrap

import pytest

from suitelens.cache.snapshot import InputSnapshot
from suitelens.cache.store import Cache
from suitelens.check.baseline import Baseline
from suitelens.check.runner import check_project
from suitelens.check.selection import RuleSelection
from suitelens.project.project import Project


class RuleRunner:
    """Run rules in this process, on a temporary project."""

    def __init__(self, project):
        self.project = project

    def write_files(self, text):
        """Write the files in `text` and return their lines. `--- path` starts a file; the default is test_it.py."""
        first, *sections = re.split(r"^--- (\S+)\n", textwrap.dedent(text).lstrip("\n") + "\n", flags=re.MULTILINE)
        files = {"pytest.ini": "[pytest]\n", "test_it.py": first}
        files |= zip(sections[::2], sections[1::2], strict=True)
        for path, content in files.items():
            self.project.write_file(path, content.encode())
        return {path: content.splitlines() for path, content in files.items()}

    def get_findings(self, selector, *paths):
        project = Project.from_paths(paths, force_exclude=bool(paths))
        cache = Cache(project.rootdir, InputSnapshot(), enabled=False)
        return check_project(project, RuleSelection(project.settings, [selector]), Baseline(), cache).findings

    def assert_reports_marked_lines(self, selector, text):
        """Assert that exactly the lines ending in `# !` are reported, for the whole project and file by file."""
        lines_by_path = dict(sorted(self.write_files(text).items()))
        expected = [
            (path, line_number)
            for path, lines in lines_by_path.items()
            for line_number, line in enumerate(lines, 1)
            if line.endswith("# !")
        ]
        findings = self.get_findings(selector)
        assert [(finding.path, finding.highlights[0].line) for finding in findings] == expected
        assert [finding for path in lines_by_path for finding in self.get_findings(selector, path)] == findings


@pytest.fixture
def rule_runner(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return RuleRunner(project)


@pytest.fixture
def shop_project(project):
    """A project with a sibling group at lines 1 to 6, and an assertion that cannot fail at line 9."""
    project.write_file("pyproject.toml", "[tool.pytest.ini_options]\n")
    project.write_file(
        "tests/test_cart.py",
        """
        def test_one():
            assert total(1) == 10
        def test_two():
            assert total(2) == 20
        def test_five():
            assert total(5) == 50

        def test_empty():
            assert (total(0) == 0, "é")
        """,
    )
    return project
