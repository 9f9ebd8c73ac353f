"""examples/bookshop must demonstrate every rule, resource type and size."""

import shutil

from support import REPOSITORY

from suitelens.check.selection import RULES
from suitelens.sizes import ResourceType


def test_example_passes_and_covers_every_rule_resource_and_size(project, load_results):
    (project.root / "pytest.ini").unlink()
    ignore_generated_files = shutil.ignore_patterns(".*", "__pycache__", "suitelens-report")
    shutil.copytree(
        REPOSITORY / "examples" / "bookshop", project.root, ignore=ignore_generated_files, dirs_exist_ok=True
    )
    result = project.run_suitelens("audit")
    assert result.exit_code == 0
    assert len(result.stdout_lines) <= 32
    document = load_results()
    assert set(document["counts"]) == set(RULES) - {"PY-TEST0006"}  # Auto mode would disable PY-TEST0108.
    assert document["merges"]
    assert {resource for test in document["tests"] for resource in test["resources"]} == set(ResourceType)
    assert {test["suggested_size"] for test in document["tests"]} >= {"small", "medium", "large"}
