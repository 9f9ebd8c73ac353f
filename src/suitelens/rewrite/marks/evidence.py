"""Relate results to the source tree: which project they describe, and which tests never run."""

import ast
import glob
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from suitelens.errors import UsageError
from suitelens.filesystem import resolves_inside
from suitelens.paths import make_absolute
from suitelens.results.identity import expand_rootdir
from suitelens.results.merge import ResultsFile
from suitelens.source.syntax import FunctionNode, get_called_name

SETUP_NAMES = frozenset(
    "setUp tearDown asyncSetUp asyncTearDown setUpClass setUpTestData setUpModule "
    "setup_method teardown_method setup_function teardown_function setup_class setup_module".split()
)
SKIP_FUNCTION_NAMES = frozenset({"skip", "skipTest", "SkipTest"})


def find_measured_rootdir(files: Sequence[ResultsFile], default_rootdir: str) -> str:
    """Return the rootdir of the project that `files` describe: `default_rootdir`, or a subproject of it."""
    paths_by_rootdir = {_find_rootdir(file, default_rootdir): file.path for file in files if file.results.tests}
    if len(paths_by_rootdir) > 1:
        raise UsageError(f"{' and '.join(paths_by_rootdir.values())} describe different projects: mark one at a time")
    return next(iter(paths_by_rootdir), default_rootdir)


def _find_rootdir(file: ResultsFile, default_rootdir: str) -> str:
    results, test_paths = file.results, {test.path for test in file.results.tests}
    if os.path.isdir(recorded := expand_rootdir(results)):
        if os.path.samefile(recorded, default_rootdir):
            return default_rootdir
        if resolves_inside(recorded, default_rootdir):
            return recorded
        # Another checkout of the project has the same name, or its results were copied into this one.
        if results.project != os.path.basename(default_rootdir) and not resolves_inside(file.path, default_rootdir):
            raise UsageError(f"{file.path} was measured in {recorded}: pass --rootdir to choose the project to mark")
    if not results.project or results.project == os.path.basename(default_rootdir):
        return default_rootdir
    # The run was on another machine, where the checkout may have had any name. Look for a subproject of that name.
    components = PureWindowsPath(recorded).parts[1:]
    suffixes = [os.path.join(*components[index:]) for index in range(len(components))]
    for depth in range(3):
        suffixes += sorted(glob.glob("*/" * depth + glob.escape(results.project), root_dir=default_rootdir))
    for directory in (make_absolute(suffix, default_rootdir) for suffix in suffixes):
        is_inside = resolves_inside(directory, default_rootdir)
        if is_inside and any(os.path.isfile(Path(directory, path)) for path in test_paths):
            return directory
    return default_rootdir


def is_skipped_base_class(node: ast.AST | None) -> bool:
    """Return whether `node` is a class whose set-up skips all its tests, always or unless a subclass runs them."""
    if not isinstance(node, ast.ClassDef):
        return False
    setups = (method for method in node.body if isinstance(method, FunctionNode) and method.name in SETUP_NAMES)
    return any(_is_skip(statement, node.name) for statement in (*method.body for method in setups))


def _is_skip(statement: ast.stmt, class_name: str) -> bool:
    match statement:
        case ast.Expr(ast.Call() as call) | ast.Raise(ast.Call() as call):
            return get_called_name(call) in SKIP_FUNCTION_NAMES
        case ast.If(ast.Compare(_, [ast.Is() | ast.Eq()], [ast.Name(name) | ast.Constant(name)]), [first, *_]):
            return name == class_name and _is_skip(first, class_name)
    return False
