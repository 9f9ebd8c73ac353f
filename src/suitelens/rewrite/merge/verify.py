"""Run the affected modules with and without their merges, and reject each merge that changes a test outcome."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from suitelens.errors import SuitelensError
from suitelens.nodeids import get_local_id, has_local_id, split_last_name, split_names
from suitelens.paths import get_relative_path, is_inside, iter_ancestors
from suitelens.project.project import Project
from suitelens.pytest_process import build_pytest_command
from suitelens.rewrite.merge.planner import FileMergePlan, Merge
from suitelens.source.text import LINE_ENDING

PLUGIN_MODULE = "suitelens.rewrite.merge.verify_plugin"
EXECUTED_OUTCOMES = frozenset({"passed", "failed", "xfailed", "xpassed"})
COMPLETED_EXIT_CODES = (0, 1, 5)
"""pytest's exit codes for: all tests passed, some failed, and none were collected."""
TIMEOUT_FACTOR, TIMEOUT_MARGIN_SECONDS = 10, 60
"""A run with merges times out after the baseline's duration times the factor, plus the margin."""
TEARDOWN_TIMEOUT_SECONDS = 2
MAX_LISTED_OUTCOMES = 5

type _MergesByPlan = Mapping[FileMergePlan, list[Merge]]


class _VerificationRun(NamedTuple):
    outcomes: dict[str, dict[str, list[str]]]
    """The outcome of each case, by real path and then by node ID without the parameter ID."""
    collection_errors: dict[str, str]
    """By the real path of the file or directory."""
    opened_paths: dict[str, list[str]]
    """The project's data files that each test opened, by node ID without the parameter ID."""
    seconds: float = 0.0
    failure: str | None = None


class MergeVerifier:
    def __init__(self, project: Project) -> None:
        self._project = project

    def verify_plans(self, plans: list[FileMergePlan]) -> list[str]:
        """Reject the merges in `plans` that fail verification. Return an error for each module that cannot be run."""
        baseline = self._run_baseline(plans)
        errors = [error for plan in plans if (error := self._reject_unverifiable_merges(plan, baseline))]
        active_plans = [plan for plan in plans if plan.merges]
        if not active_plans:
            return errors
        merged_run = self._run_pytest({plan: plan.merges for plan in plans}, baseline)
        differences = {plan: self._find_difference({plan: plan.merges}, baseline, merged_run) for plan in active_plans}
        if len(plans) == 1:
            self._bisect_merges(plans, baseline, differences[plans[0]])
        elif any(differences.values()):
            for plan in filter(differences.get, active_plans):  # One module runs faster than all of them.
                self._verify_together([plan])
            # Merges that pass separately can still change state that another module reads.
            self._verify_together([plan for plan in active_plans if plan.merges])
        return errors

    def _verify_together(self, plans: list[FileMergePlan]) -> None:
        if plans:
            baseline, merges_by_plan = self._run_baseline(plans), {plan: plan.merges for plan in plans}
            merged_run = self._run_pytest(merges_by_plan, baseline)
            self._bisect_merges(plans, baseline, self._find_difference(merges_by_plan, baseline, merged_run))

    def _bisect_merges(self, plans: list[FileMergePlan], baseline: _VerificationRun, difference: str | None) -> None:
        """Reject the merges that cause `difference`, in a number of runs that is logarithmic for each of them."""
        plans_by_merge = {merge: plan for plan in plans for merge in plan.merges}
        accepted: set[Merge] = set()

        def find_difference(candidates: list[Merge]) -> str | None:
            applied = accepted.union(candidates)
            merges_by_plan = {plan: [merge for merge in plan.merges if merge in applied] for plan in plans}
            return self._find_difference(merges_by_plan, baseline, self._run_pytest(merges_by_plan, baseline))

        def decide_merges(candidates: list[Merge], difference: str | None) -> None:
            """`difference` is the effect of adding `candidates` to the accepted merges."""
            if not difference:
                accepted.update(candidates)
            elif len(candidates) == 1:
                plans_by_merge[candidates[0]].reject_merges(candidates, f"with the merge, {difference}")
            else:
                first_half, second_half = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
                decide_merges(first_half, find_difference(first_half))
                is_unchanged = accepted.issuperset(first_half)
                decide_merges(second_half, difference if is_unchanged else find_difference(second_half))

        decide_merges(list(plans_by_merge), difference)

    def _reject_unverifiable_merges(self, plan: FileMergePlan, baseline: _VerificationRun) -> str | None:
        """Reject the merges whose tests do not run in `baseline`. Return the module's collection error, if any."""
        path = self._project.get_real_path(plan.source.path)
        errors = (error for error_path, error in baseline.collection_errors.items() if is_inside(path, error_path))
        error, outcomes = next(errors, None), baseline.outcomes.get(path, {})
        for merge in plan.merges:
            all_executed = EXECUTED_OUTCOMES.issuperset(*outcomes.get(nodeid, [""]) for nodeid in merge.nodeids)
            if error:
                plan.reject_merges([merge], "the module cannot be run, so the merge cannot be verified")
            elif merge.verification_reason and not all_executed:
                reason = f"{merge.verification_reason}, and the merge cannot be verified because some tests did not run"
                plan.reject_merges([merge], reason)
        return f"{plan.relative_path}: pytest cannot collect it: {error}" if error else None

    def _find_difference(
        self, merges_by_plan: _MergesByPlan, baseline: _VerificationRun, merged_run: _VerificationRun
    ) -> str | None:
        """Describe the first difference between the two runs in the modules that the plans affect, or return None."""
        if merged_run.failure:
            return merged_run.failure
        for merge in (*merges for merges in merges_by_plan.values()):
            old_paths, new_paths = (
                {*run.opened_paths.get(nodeid, ()) for nodeid in merge.renames} for run in (baseline, merged_run)
            )
            if path := min(old_paths ^ new_paths, default=None):
                verb = "no longer open" if path in old_paths else "open"
                return f"the tests {verb} {path}, which may depend on their names"
        for path in map(self._project.get_real_path, self._list_affected_modules(merges_by_plan)):
            if path in merged_run.collection_errors and path not in baseline.collection_errors:
                return f"pytest cannot collect {os.path.basename(path)}: {merged_run.collection_errors[path]}"
            old_outcomes, new_outcomes = baseline.outcomes.get(path, {}), merged_run.outcomes.get(path, {})
            for nodeid in old_outcomes | new_outcomes:
                if (old := old_outcomes.get(nodeid)) != (new := new_outcomes.get(nodeid)):
                    return f"{nodeid} changes from {_format_outcomes(old)} to {_format_outcomes(new)}"
        return None

    def _list_affected_modules(self, plans: Collection[FileMergePlan]) -> list[str]:
        importers = filter(self._project.is_test_module, {*plan.collecting_paths for plan in plans})
        return sorted({*importers, *(plan.source.path for plan in plans)})

    def _run_baseline(self, plans: list[FileMergePlan]) -> _VerificationRun:
        run = self._run_pytest({plan: [] for plan in plans}, None)
        if run.failure:
            raise SuitelensError(f"nothing was written, as the tests cannot be run (see --no-verify): {run.failure}")
        return run

    def _run_pytest(self, merges_by_plan: _MergesByPlan, baseline: _VerificationRun | None) -> _VerificationRun:
        config = self._project.config
        timeout = baseline.seconds * TIMEOUT_FACTOR + TIMEOUT_MARGIN_SECONDS if baseline else None
        with tempfile.TemporaryDirectory(prefix="suitelens-") as directory:
            request_path, output_path = os.path.join(directory, "request.json"), os.path.join(directory, "output.json")
            request = self._build_request(merges_by_plan, baseline) | {"output_path": output_path}
            Path(request_path).write_text(json.dumps(request))
            options = ["-p", PLUGIN_MODULE, "--continue-on-collection-errors", "--maxfail=0"]
            options += [f"--rootdir={config.rootdir}", *(["-c", config.inifile] if config.inifile else [])]
            if "no:cacheprovider" not in "".join(config.arguments):
                options += "-o", f"cache_dir={os.path.join(directory, 'cache')}"
            arguments = _build_path_arguments(self._list_affected_modules(merges_by_plan))
            environment = {"PYTHONHASHSEED": "0", **os.environ, "SUITELENS_VERIFY_REQUEST": request_path}
            start_time = time.monotonic()
            try:
                exit_code, output = _run_process(build_pytest_command([*options, *arguments]), environment, timeout)
            except subprocess.TimeoutExpired:
                return _VerificationRun({}, {}, {}, failure=f"the tests timed out after {timeout:.0f} s")
            if exit_code not in COMPLETED_EXIT_CODES or not os.path.exists(output_path):
                failure = f"pytest exited with code {exit_code}: {' '.join(output.splitlines()[-3:])}"
                return _VerificationRun({}, {}, {}, failure=failure)
            return _VerificationRun(**json.loads(Path(output_path).read_bytes()), seconds=time.monotonic() - start_time)

    def _build_request(self, merges_by_plan: _MergesByPlan, baseline: _VerificationRun | None) -> dict[str, object]:
        """Build the plugin's input. The baseline also loads sources from it, so that only the merges differ."""
        sources, original_names = {}, defaultdict[str, dict[str, object]](dict)
        for plan, merges in merges_by_plan.items():
            path = self._project.get_real_path(plan.source.path)
            sources[path] = LINE_ENDING.sub("\n", plan.build_change(merges).text)
            for merge in merges:
                *classes, _ = split_names(get_local_id(merge.nodeids[0]))
                names = (split_last_name(nodeid)[1] for nodeid in merge.nodeids)
                names_by_id = dict(zip(merge.parameter_ids, names, strict=True))
                original_names[path][".".join([*classes, merge.name])] = names_by_id
        return {
            "sources": sources,
            "original_names": original_names,
            "modules": self._list_affected_modules(merges_by_plan),
            "baseline_paths": [*paths for paths in baseline.opened_paths.values()] if baseline else [],
        }


def _build_path_arguments(paths: list[str]) -> list[str]:
    """pytest rejects a path with `[` or `::`, so such a file is collected through a parent directory."""
    arguments: dict[str, None] = {}
    for path in paths:
        components = get_relative_path(path, os.getcwd()).split("/")
        valid_components = takewhile(lambda name: "[" not in name and not has_local_id(name), components)
        arguments[os.path.join(".", "/".join(valid_components)).removesuffix("/")] = None
    return [
        argument for argument in arguments if arguments.keys().isdisjoint(islice(iter_ancestors(argument), 1, None))
    ]


def _run_process(command: list[str], environment: dict[str, str], timeout: float | None) -> tuple[int, str]:
    """Return the exit code, and stderr or else stdout. After a timeout or an interrupt, no descendant remains."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
        try:
            process.wait(timeout)
        except BaseException:
            if os.name == "posix":
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.send_signal(signal.SIGINT)  # pytest tears down its fixtures.
                    process.wait(TEARDOWN_TIMEOUT_SECONDS)
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
            raise
        stdout.seek(0)
        stderr.seek(0)
        return process.returncode, (stderr.read().strip() or stdout.read().strip()).decode(errors="replace")


def _format_outcomes(outcomes: list[str] | None) -> str:
    return "/".join(outcome or "not run" for outcome in outcomes[:MAX_LISTED_OUTCOMES]) if outcomes else "absent"
