"""Run the workflows of docs/ci.md. Each job gets a new directory, and the actions behave as their READMEs describe."""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sysconfig

import pytest
import yaml
from documentation import read_code_blocks
from support import COMMAND_TIMEOUT_SECONDS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the workflows are for a POSIX shell")

SHARD_WORKFLOW, AFFECTED_WORKFLOW = (code for _, code in read_code_blocks("ci.md"))
MAIN_BRANCH = "refs/heads/main"
PULL_REQUEST = "refs/pull/1/merge"


class WorkflowRunner:
    """Runs jobs in the order of their definition. Caches persist between runs, and artifacts do not."""

    def __init__(self, project):
        self.project = project
        self.run_id = 0
        self.caches = {}
        self.artifacts = {}
        self.summary_path = project.root.parent / "summary.md"

    def run_workflow(self, workflow, ref, lost_shards=()):
        """Return the process of each `run` step. The jobs of `lost_shards` end before their first step."""
        self.run_id += 1
        self.artifacts.clear()
        self.summary_path.write_text("")
        processes = []
        for name, job in yaml.safe_load(workflow)["jobs"].items():
            for shard in job.get("strategy", {}).get("matrix", {}).get("shard", [0]):
                context = {"matrix.shard": shard, "github.run_id": self.run_id, "github.run_attempt": 1}
                if shard not in lost_shards:
                    workspace = self.project.root.parent / f"{self.run_id}-{name}-{shard}" / "project"
                    workspace.mkdir(parents=True)
                    processes += self.run_job(expand_expressions(job, context), workspace, ref)
        return processes

    def run_job(self, job, workspace, ref):
        env = self.project.env | job.get("env", {})
        env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + env["PATH"]
        env["GITHUB_STEP_SUMMARY"] = str(self.summary_path)
        processes = []
        for step in job["steps"]:
            if not should_run(step, ref, has_failed=any(process.returncode for process in processes)):
                continue
            if "uses" in step:
                self.run_action(step["uses"].partition("@")[0], step.get("with", {}), workspace)
            elif not step["run"].startswith("pip "):
                command = ["bash", "-e", "-c", step["run"]]
                options = {"capture_output": True, "encoding": "utf-8", "timeout": COMMAND_TIMEOUT_SECONDS}
                processes.append(subprocess.run(command, cwd=workspace, env=env, **options))
        return processes

    def run_action(self, action, inputs, workspace):
        match action:
            case "actions/checkout":
                shutil.copytree(self.project.root, workspace, dirs_exist_ok=True)
            case "actions/cache/save":
                self.caches.setdefault(inputs["key"], read_files(workspace, inputs["path"]))
            case "actions/cache/restore":
                if keys := [key for key in self.caches if key.startswith(inputs["restore-keys"])]:
                    write_files(workspace, self.caches[keys[-1]])
            case "actions/upload-artifact":
                files = read_files(workspace, inputs["path"])
                self.artifacts[inputs["name"]] = {os.path.basename(path): data for path, data in files.items()}
            case "actions/download-artifact":
                names = fnmatch.filter(self.artifacts, inputs.get("name") or inputs["pattern"])
                is_flat = inputs.get("merge-multiple") or len(names) == 1
                for name in names:
                    write_files(workspace if is_flat else workspace / name, self.artifacts[name])
            case "github/codeql-action/upload-sarif":
                assert json.loads((workspace / inputs["sarif_file"]).read_bytes())["version"] == "2.1.0"
            case _:
                assert action == "actions/setup-python"


def expand_expressions(job, context):
    text = re.sub(r"\$\{\{ ([\w.]+) \}\}", lambda match: str(context[match[1]]), json.dumps(job))
    return json.loads(text)


def should_run(step, ref, has_failed):
    condition = step.get("if", "")
    if comparison := re.fullmatch(r"github\.ref ([=!])= '(.+)'", condition):
        return not has_failed and (ref == comparison[2]) == (comparison[1] == "=")
    return not has_failed or "!cancelled()" in condition


def read_files(directory, pattern):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob(pattern)}


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)


def get_failures(processes):
    return [process.stdout + process.stderr for process in processes if process.returncode]


@pytest.fixture
def runner(project):
    project.write_file("pytest.ini")
    project.write_file("test_a.py", "def test_a(): ...")
    project.write_file("test_b.py", "def test_b(): ...")
    return WorkflowRunner(project)


def test_pull_request_is_compared_with_main_branch(project, runner):
    assert get_failures(runner.run_workflow(SHARD_WORKFLOW, MAIN_BRANCH)) == []
    project.write_file("test_b.py", "import time\ndef test_b(): time.sleep(0.01)")
    assert get_failures(runner.run_workflow(SHARD_WORKFLOW, PULL_REQUEST)) == []
    assert "| `test_b.py::test_b` | `small to medium: uses sleep` |" in runner.summary_path.read_text(encoding="utf-8")
    [saved_files] = runner.caches.values()
    assert [len(json.loads(data)["tests"]) for data in saved_files.values()] == [2]


def test_single_uploaded_shard_is_reported_and_not_saved(runner):
    [failure] = get_failures(runner.run_workflow(SHARD_WORKFLOW, MAIN_BRANCH, lost_shards=(2, 3, 4)))
    assert "missing" in failure
    assert list(runner.artifacts["report"]) == ["report.html"]
    assert runner.caches == {}


def test_pull_request_runs_only_affected_tests(project, runner):
    assert get_failures(runner.run_workflow(AFFECTED_WORKFLOW, MAIN_BRANCH)) == []
    project.write_file("test_b.py", "def test_b(): assert 1 + 1 == 2")
    [process] = runner.run_workflow(AFFECTED_WORKFLOW, PULL_REQUEST)
    assert process.returncode == 0
    assert "1 of 2 tests affected" in process.stdout
