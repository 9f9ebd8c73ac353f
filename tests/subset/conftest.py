"""A project that records which of its test modules pytest imports."""

import json
import os
import re
from dataclasses import dataclass

import pytest
from support import Project

SITECUSTOMIZE = """
import atexit, os, sys

def log_imported_modules():
    if "_pytest.config" in sys.modules and "suitelens.collection.runtime.main" not in sys.modules:
        with open(os.environ["IMPORT_LOG"], "a") as log:
            log.writelines(name.rpartition(".")[2] + "\\n" for name in list(sys.modules))

atexit.register(log_imported_modules)
"""


@dataclass
class TracedRun:
    exit_code: int
    output: str
    passed_ids: list[str]
    """In execution order."""
    imported_modules: set[str]

    @property
    def count_lines(self):
        """pytest's `collected` line, and its last line without the duration."""
        return re.findall(r"^collected .*|(?<== )[^=\n]*(?= in [\d.]+s)", self.output, re.MULTILINE)


class ImportTracingProject(Project):
    def __init__(self, root):
        super().__init__(root)
        self._log_path = root.parent / "imports.log"
        (site_directory := root.parent / "site").mkdir()
        (site_directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
        python_path = os.pathsep.join(filter(None, [str(site_directory), self.env.get("PYTHONPATH")]))
        self.env |= {"IMPORT_LOG": str(self._log_path), "PYTHONPATH": python_path}
        self.write_file("pytest.ini", "[pytest]\n")

    def run_tests(self, *arguments, **options):
        self._log_path.write_text("")
        result = self.run_pytest("-rp", *arguments, **options)
        passed_ids = re.findall(r"^PASSED (.*)", result.stdout, re.MULTILINE)
        imported_modules = {name for name in self._log_path.read_text().split() if name.startswith("test_")}
        return TracedRun(result.exit_code, result.stdout + result.stderr, passed_ids, imported_modules)

    def run_twice(self, *arguments, **options):
        """Return a run that may have to record the index, and one that can use it."""
        return [self.run_tests(*arguments, **options) for _ in range(2)]

    def run_shards(self, shard_count, *arguments, **options):
        """Return a run of each shard with an index, after checking that the first has the same tests without one."""
        shard_options = [f"--suitelens-shard={index + 1}/{shard_count}" for index in range(shard_count)]
        first_run, *runs = [self.run_tests(each, *arguments, **options) for each in (shard_options[0], *shard_options)]
        assert (sorted(first_run.passed_ids), first_run.exit_code) == (sorted(runs[0].passed_ids), runs[0].exit_code)
        return runs

    def write_module(self, path, *test_names):
        self.write_file(path, "".join(f"def test_{name}(): pass\n" for name in test_names))

    def write_subclass_registry(self):
        """Write a suite in which `test_b.py` has a case for each subclass that `test_a.py` defines."""
        self.write_file("base.py", "class Base: pass\n")
        self.write_file("test_a.py", "from base import Base\nclass Fig(Base): pass\ndef test_a(): pass\n")
        decorator = "@pytest.mark.parametrize('kind', base.Base.__subclasses__())"
        self.write_file("test_b.py", f"import base, pytest\n{decorator}\ndef test_b(kind): pass\n")
        self.write_module("test_c.py", "c")

    def write_sizes_file(self, durations, **nodeids_by_size):
        """Write a results file, and return the option that passes it to pytest."""
        size_by_nodeid = {nodeid: size for size, nodeids in nodeids_by_size.items() for nodeid in nodeids}
        tests = [
            {"nodeid": nodeid, "duration": seconds, "suggested_size": size_by_nodeid.get(nodeid)}
            for nodeid, seconds in durations.items()
        ]
        self.write_file("sizes.json", json.dumps({"version": 1, "tests": tests}))
        return "--suitelens-sizes=sizes.json"


@pytest.fixture
def suite(project):
    return ImportTracingProject(project.root)
