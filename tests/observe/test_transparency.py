"""Observed code must not be able to tell an intercepted function or class from the original."""

import json
import sys

import pytest

from suitelens.observe.adapters import ADAPTERS

COMPARISON_SCRIPT = """
    import inspect, json, os, pickle, pkgutil, sys
    from suitelens.observe.observer import Observer
    from suitelens.observe.path_kinds import PathClassifier

    def attempt(function, value):
        try:
            return str(function(value))
        except Exception as error:
            return type(error).__name__

    def call_with_invalid_arguments(value):
        try:
            value(*[None] * 40, no_such_argument=None).close()
        except Exception as error:
            frames = inspect.getinnerframes(error.__traceback__, 0)
            return type(error).__name__, [frame.function for frame in frames]

    QUERIES = [
        inspect.isclass, inspect.isroutine, inspect.iscoroutinefunction, inspect.getdoc, inspect.signature,
        lambda value: value.__name__,
        lambda value: type(value) if inspect.isclass(value) else None,
        lambda value: pickle.loads(pickle.dumps(value)) == value if "." not in value.__qualname__ else None,
        call_with_invalid_arguments,
    ]

    def describe_targets():
        descriptions = {}
        for target in json.load(open("targets.json")):
            try:
                value = pkgutil.resolve_name(target)
            except (AttributeError, ImportError, ValueError):
                continue
            descriptions[target] = [attempt(query, value) for query in QUERIES], value
        return descriptions

    expected = describe_targets()
    observer = Observer(PathClassifier(os.getcwd()), {})
    observer.install_hooks()
    actual = describe_targets()
    observer.uninstall_hooks()
    for label, descriptions in ("patched", actual), ("restored", describe_targets()):
        for target, (results, value) in descriptions.items():
            expected_results, original = expected[target]
            # A query that fails on the original, such as pickling a native function, may succeed.
            differences = [(old, new) for old, new in zip(expected_results, results) if old not in (new, "TypeError")]
            if differences or (inspect.isclass(original) and value is not original):
                print(label, target, differences)
    print(len(actual) > 200, flush=True)
    os._exit(0)  # Some libraries fail to finalize an object whose constructor raised.
"""


@pytest.mark.skipif(sys.platform == "win32", reason="many of the libraries are for POSIX only")
def test_every_intercepted_name_behaves_like_its_original(libraries, project):
    project.write_file("targets.json", json.dumps(list(ADAPTERS)))
    project.write_file("compare_targets.py", COMPARISON_SCRIPT)
    result = project.run_python("compare_targets.py")
    assert result.stdout_lines == ["True"], result.stderr


def test_wrapper_is_invisible_to_warnings_frames_profilers_and_mocks(project):
    project.write_file(
        "test_a.py",
        """
        import contextlib, os, re, sqlite3, sys, threading, time, unittest.mock, pytest

        def test_warning_origin():
            class Timeout:
                def __index__(self): return True
            with pytest.warns(DeprecationWarning) as warnings:
                os.access(".", Timeout())
            assert [warning.filename for warning in warnings] == [__file__]

        def test_calling_frame():
            with contextlib.closing(sqlite3.connect(":memory:")) as connection:
                connection.create_function("caller", 0, lambda: sys._getframe(1).f_code.co_name)
                assert connection.execute("select caller()").fetchone() == ("test_calling_frame",)

        def test_profiler_sees_balanced_events():
            events = []
            sys.setprofile(lambda frame, event, _: events.append(event))
            with contextlib.suppress(OSError):
                os.stat("absent")
            sys.setprofile(None)
            assert events.count("call") == events.count("return")

        @pytest.mark.parametrize("target", "re.sub re.search re.split os.fspath os.getcwd os.path.join".split())
        def test_mock_is_not_called(target):
            with unittest.mock.patch(target) as mock:
                open("test_a.py").close()
                sqlite3.connect("a.db").close()
                os.system("true")
            mock.assert_not_called()
    """,
    )
    result = project.run_pytest("--suitelens-observe")
    assert result.exit_code == 0, result.stdout
