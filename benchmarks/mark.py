"""CPU time of `suitelens mark` as the number of modules grows, in the layout of a Django project.

    python benchmarks/mark.py

Every module is named tests.py and imports from a package named tests, so each one is a possible importer of all others.
"""

import json
import sys
import tempfile
from pathlib import Path

from timing import Command, describe_machine, format_table

MODULE_COUNTS = (100, 1000)
TEST_NAMES = [f"test_{index}" for index in range(10)]
MODULE = "from tests import support\n" + "".join(f"\n\ndef {name}():\n    assert support\n" for name in TEST_NAMES)


def measure_mark(module_count: int) -> float:
    paths = [f"tests/app_{index}/tests.py" for index in range(module_count)]
    tests = [{"nodeid": f"{path}::{name}", "suggested_size": "small"} for path in paths for name in TEST_NAMES]
    files = {
        "pytest.ini": "[pytest]\npython_files = tests.py\n",
        "results.json": json.dumps({"version": 1, "tests": tests}),
        "tests/__init__.py": "support = True\n",
        **{path.replace("tests.py", "__init__.py"): "" for path in paths},
        **dict.fromkeys(paths, MODULE),
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, name).write_text(text)
        command = Command([sys.executable, "-m", "suitelens", "mark", "results.json"], Path(directory), exit_codes=(1,))
        return command.run().cpu_seconds


if __name__ == "__main__":
    print(describe_machine())
    print(format_table(["Modules", "CPU seconds"], [(count, f"{measure_mark(count):.2f}") for count in MODULE_COUNTS]))
