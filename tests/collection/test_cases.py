"""Every project under cases/collect, compared with the installed release of pytest."""

import pytest
from oracle import collect_with_pytest
from support import CASES

COMPARED_FIELDS = ("nodeid", "line", "marks", "fixtures", "is_async")


def select_fields(items):
    return [{name: item[name] for name in COMPARED_FIELDS} for item in items]


@pytest.mark.parametrize("case", sorted(CASES.glob("collect/*/case.json")), ids=lambda path: path.parent.name)
def test_static_uncached_and_cached_collection_match_pytest(project, case):
    project.copy_directory(case.parent)
    static = project.run_suitelens("collect", "--static", "--output-format=json").json
    uncached = project.run_suitelens("collect", "--output-format=json")
    cached = project.run_suitelens("collect")
    exit_code, expected, _ = collect_with_pytest(project)

    assert (select_fields(uncached.json["items"]), uncached.exit_code) == (select_fields(expected), exit_code)
    assert (cached.stdout_lines, cached.exit_code) == ([item["nodeid"] for item in expected], exit_code)
    undecided = {entry["path"] for entry in static["undecided"]}
    decided = [item for item in expected if not undecided & {".", item["nodeid"].partition("::")[0]}]
    assert select_fields(item for item in static["items"] if item["certain"]) == select_fields(decided)
