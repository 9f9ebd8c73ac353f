"""An adapter whose target does not exist is silently ignored, so these tests resolve each one in the real library."""

import importlib.util
import json
import sys

import pytest

from suitelens.observe.adapters import ADAPTERS

PLATFORM_SPECIFIC_TARGETS = {
    "selectors:KqueueSelector.select" if sys.platform == "linux" else "selectors:EpollSelector.select",
    "select:kqueue.control" if sys.platform == "linux" else "select:epoll.poll",
    "select:poll().poll",  # The type has no name.
    "dbm.gnu:open",  # These two modules are optional parts of a Python build.
    "dbm.ndbm:open",
}
OPTIONAL_MODULES = ("MySQLdb", "pyodbc", "plyvel", "rocksdict", "mysql.connector.connection_cext")
"""These may be missing or fail to load. Each has a separate test."""


@pytest.mark.skipif(sys.platform == "win32", reason="many of the libraries are for POSIX only")
def test_every_adapter_target_exists_in_its_library(libraries, project):
    targets = [
        target
        for target in ADAPTERS
        if target not in PLATFORM_SPECIFIC_TARGETS and not target.startswith(OPTIONAL_MODULES)
    ]
    project.write_file(
        "resolve_targets.py",
        f"""
        import pkgutil

        for target in {targets}:
            try:
                pkgutil.resolve_name(target)
            except (AttributeError, ImportError):
                print(target)
    """,
    )
    result = project.run_python("resolve_targets.py")
    assert (result.exit_code, result.stdout_lines) == (0, [])


def test_mysql_connector_c_extension_is_detected(libraries, project):
    """This needs a separate process: the extension fails to load after the system's OpenSSL is loaded."""
    if not importlib.util.find_spec("_mysql_connector"):
        pytest.skip("mysql-connector's C extension cannot be installed on Python 3.15: PyPI has no binary wheel")
    project.write_file(
        "test_a.py",
        """
        import pytest
        from mysql.connector import CMySQLConnection, Error

        def test_connect(tmp_path): pytest.raises(Error, CMySQLConnection, unix_socket=str(tmp_path / "absent"))
        def test_query(): pytest.raises(Error, CMySQLConnection().cmd_query, "select 1")
    """,
    )
    result = project.run_python("-c", "import _mysql_connector, pytest; pytest.main(['--suitelens-output=sizes.json'])")
    tests = json.loads(project.read_file("sizes.json"))["tests"]
    assert [(test["outcome"], test["resources"]) for test in tests] == [("passed", ["database"])] * 2, result.stdout
