"""After a failed write or a signal, a rewrite leaves a consistent project, and its output names what changed."""

import errno
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "2")))
SIBLINGS = "".join(f"def test_it_{number}():\n    assert abs({number})\n" for number in "123")


def generate_project(rng):
    """Return the files, grouped by whether their marker edits depend on each other, and the results."""
    groups, tests = [], []
    for index in range(3):
        group = {f"test_{index}.py": SIBLINGS}
        tests += ({"nodeid": f"test_{index}.py::test_it_{n}", "suggested_size": "small"} for n in "123")
        bases = [f"Mixin{index}{number}" for number in range(rng.randint(index > 0, 2))]
        for base in bases:
            group[f"{base}.py"] = f"class {base}:\n    def test_a{base}(self): pass\n    def test_b{base}(self): pass\n"
            for name, size in (("a", "small"), ("b", "large")):
                tests.append({"nodeid": f"test_{index}.py::TestK::test_{name}{base}", "suggested_size": size})
        if bases:
            imports = "import pytest\n" + "".join(f"from {base} import {base}\n" for base in bases)
            group[f"test_{index}.py"] = (
                f"{imports}{SIBLINGS}@pytest.mark.small\nclass TestK({', '.join(bases)}): pass\n"
            )
        groups.append(group)
    return groups, json.dumps({"version": 1, "tests": tests})


@pytest.mark.parametrize("fault", ["error", "lasting error", signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["mark results.json", "parametrize --no-verify"])
@pytest.mark.parametrize("seed", SEEDS)
def test_fault_at_each_write_leaves_project_consistent(project, run_suitelens, seed, command, fault):
    groups, results = generate_project(random.Random(seed))
    old_files = {**group for group in groups}
    project.write_file("results.json", results)

    def run_with_fault(fault_index):
        """Return the result, the new files, and the number of write operations."""
        for name, text in old_files.items():
            project.write_file(name, text)
        counter = itertools.count()

        def inject_fault(function):
            def call_function(*arguments):
                index = next(counter)
                if (index == fault_index and fault == "error") or (index >= fault_index and fault == "lasting error"):
                    raise OSError(errno.EIO, "injected")
                if index == fault_index:
                    signal.raise_signal(fault)
                return function(*arguments)

            return call_function

        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", inject_fault(lambda descriptor: None))
            patch.setattr(os, "replace", inject_fault(os.replace))
            result = run_suitelens(*command.split(), "--write")
        signal.signal(signal.SIGINT, previous_handler)
        return result, {name: project.read_file(name) for name in old_files}, next(counter)

    result, new_files, operation_count = run_with_fault(sys.maxsize)
    assert (result.exit_code, operation_count >= 6) == (0, True)
    for fault_index in range(operation_count):
        result, files, _ = run_with_fault(fault_index)
        changed_names = {name for name in files if files[name] != old_files[name]}
        assert (result.exit_code, list(project.root.glob("*.tmp"))) == (2, [])
        assert all(files[name] == new_files[name] for name in changed_names)
        assert set(re.findall(r"^changed: (.*)", result.stderr, re.MULTILINE)) == changed_names
        if command.startswith("parametrize"):
            assert {line.partition(":")[0] for line in result.stdout_lines} == changed_names
        elif fault != "lasting error":  # If no file can be renamed any more, none can be restored either.
            assert all(changed_names.isdisjoint(group) or changed_names.issuperset(group) for group in groups)


@pytest.mark.skipif(not shutil.which("sleep"), reason="needs the sleep program")
def test_sigterm_ends_verification_processes_and_removes_temporary_files(project):
    slow_test = """
def test_slow():
    import subprocess
    subprocess.run(["sh", "-c", "echo started; exec sleep 60"], stdout=open("../pipe", "w"))
"""
    project.write_file("test_a.py", SIBLINGS + slow_test)
    os.mkfifo(pipe_path := project.root.parent / "pipe")
    (temporary_directory := project.root.parent / "temporary").mkdir()
    command = [sys.executable, "-m", "suitelens", "parametrize", "--write"]
    environment = project.env | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, cwd=project.root, env=environment) as process, pipe_path.open() as pipe:
        assert pipe.readline() == "started\n"
        start_time = time.monotonic()
        process.terminate()
        assert (pipe.read(), process.wait()) == ("", 2)  # The pipe ends when every process that has it has exited.
    assert (time.monotonic() - start_time < 50, os.listdir(temporary_directory)) == (True, [])


@pytest.mark.parametrize("command", ["mark results.json", "parametrize --no-verify"])
def test_file_behind_symlink_out_of_project_is_not_changed(project, run_suitelens, command):
    outside = project.write_file("../shared/test_a.py", SIBLINGS)
    (project.root / "test_a.py").symlink_to(outside)
    tests = [{"nodeid": f"test_a.py::test_it_{number}", "suggested_size": "small"} for number in "123"]
    project.write_file("results.json", json.dumps({"version": 1, "tests": tests}))
    assert "outside the project" in run_suitelens(*command.split(), "--write").stderr
    assert outside.read_text() == SIBLINGS


def test_control_characters_in_path_are_escaped(project, run_suitelens):
    project.write_file("red\x1b[31m\x9b\n##warning/test_a.py", SIBLINGS)
    for result in (run_suitelens("parametrize"), run_suitelens("parametrize", "--write", "--no-verify")):
        assert not re.search("[\x1b\x9b]|\n##", result.stdout + result.stderr)
    assert result.stdout.startswith(r"red\x1b[31m\x9b\n##warning/test_a.py::test_it_1 -> ")
