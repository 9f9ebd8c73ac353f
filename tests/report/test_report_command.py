import json
from html.parser import HTMLParser
from typing import override

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from suitelens.check.findings import Finding, Span
from suitelens.report.formatting import escape_unprintable
from suitelens.report.markdown import render_markdown
from suitelens.report.summary import summarize_results
from suitelens.results.document import RecordedTest, Results, Shard, write_results
from suitelens.sizes import TestSize

FILE_ACCESS = ("filesystem", "read", "config.toml", "conftest.py:14", "app")
NETWORK_ACCESS = ("network", "connect to", "127.0.0.1:80", "app/client.py:31")


@pytest.fixture
def save_results(project):
    def save_results(name, tests, **fields):
        write_results(Results(tests, **fields), str(project.root / name))
        return name

    return save_results


@pytest.fixture
def save_shard(save_results, build_test):
    def save_shard(index, count, plan="same", name=None):
        tests = [build_test(f"test_{index}.py::test")]
        return save_results(name or f"{index}-of-{count}.json", tests, shard=Shard(index, count, plan))

    return save_shard


def test_shards_merge_in_index_order(project, save_shard):
    result = project.run_suitelens(
        "report", save_shard(2, 2), save_shard(1, 2), "--output-file=all.json", "--html", "out/all.html"
    )
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
    merged = json.loads(project.read_file("all.json"))
    assert [test["nodeid"] for test in merged["tests"]] == ["test_1.py::test", "test_2.py::test"]
    assert merged["complete"]
    assert "shard" not in merged
    assert "test_2.py" in project.read_file("out/all.html")


@pytest.mark.parametrize(
    ("shards", "problems"),
    [
        ([(1, 3), (3, 3)], ["shard 2 of 3 is missing"]),
        ([(2, 10**12)], [f"shard 1 of {10**12} is missing", f"shards 3 to {10**12} of {10**12} are missing"]),
        ([(1, 2), (2, 3)], ["2-of-3.json is one of 3 shards, but 1-of-2.json is one of 2", "shard 2 of 2 is missing"]),
        ([(1, 2), (2, 2, "other")], ["2-of-2.json and 1-of-2.json come from different splits of the suite"]),
    ],
)
def test_missing_or_mismatched_shards_are_reported(project, save_shard, shards, problems):
    result = project.run_suitelens("report", *(save_shard(*arguments) for arguments in shards), "--output-format=json")
    assert result.exit_code == 1
    assert not result.json["complete"]
    for line, error, problem in zip(result.stderr.splitlines(), result.json["errors"], problems, strict=True):
        assert problem in line
        assert problem in error["message"]


def test_duplicate_shard_is_reported_and_counted_once(project, save_shard):
    result = project.run_suitelens("report", save_shard(1, 2), save_shard(2, 2), save_shard(2, 2, name="again.json"))
    assert (result.exit_code, result.stderr) == (1, "suitelens: shard 2 of 2 is repeated: 2-of-2.json, again.json\n")
    assert result.stdout_lines[0] == "Tests     2 tests in 20 ms: 2 passed"


def test_duplicate_test_keeps_failure_or_larger_size(project, save_results, build_test):
    linux = save_results(
        "linux.json", [build_test("a.py::grows", FILE_ACCESS), build_test("a.py::fails", outcome="failed")]
    )
    macos = save_results("macos.json", [build_test("a.py::grows"), build_test("a.py::fails")])
    for files in [(linux, macos), (macos, linux)]:
        tests = project.run_suitelens("report", *files, "--output-format=json").json["tests"]
        assert [(test["outcome"], test["suggested_size"]) for test in tests] == [("passed", "medium"), ("failed", None)]


def test_findings_are_deduplicated_across_shards(project, save_results):
    finding = Finding("PY-TEST0003", "group", "a.py", Span(1, 1, 9, 1), "same", "", (), {}, "f", (), ())
    audit_fields = {"findings": [finding], "counts": {"PY-TEST0003": 1}, "merges": {"f": "def test(): ..."}}
    files = [save_results(f"{index}.json", [], shard=Shard(index, 2), **audit_fields) for index in (1, 2)]
    merged = project.run_suitelens("report", *files, "--output-format=json").json
    assert (len(merged["findings"]), merged["counts"], merged["merges"]) == (
        1,
        audit_fields["counts"],
        audit_fields["merges"],
    )


@pytest.mark.parametrize(("content", "cause"), [('{"version": 1, "tests": [', "damaged"), ('{"version": 99}', "99")])
def test_invalid_file_is_rejected_before_writing_output(project, save_shard, content, cause):
    project.write_file("bad.json", content)
    result = project.run_suitelens("report", save_shard(1, 2), "bad.json", "--html=report.html")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("suitelens: error: bad.json: ")
    assert cause in result.stderr
    assert not (project.root / "report.html").exists()


def test_html_option_does_not_overwrite_results_file(project, save_shard):
    first, second = save_shard(1, 2), save_shard(2, 2)
    original_content = project.read_file(first)
    assert project.run_suitelens("report", "--html", first, second).exit_code == 2
    assert project.read_file(first) == original_content


def test_fail_on_targets_applies_to_merged_results(project, save_results, build_test):
    files = [
        save_results(f"{index}.json", [build_test(f"a.py::test_{index}", FILE_ACCESS)], shard=Shard(index, 2))
        for index in (1, 2)
    ]
    assert project.run_suitelens("report", *files).exit_code == 0
    project.write_file("pyproject.toml", "[tool.suitelens]\nfail_on_targets = true\n")
    result = project.run_suitelens("report", *files)
    assert result.exit_code == 1
    assert "0.0% of the tests are small, and the target is at least 80%" in result.stderr


@pytest.fixture
def compare_arguments(save_results, build_test):
    old_tests = [
        build_test("a.py::removed"),
        build_test("a.py::grows"),
        build_test("a.py::switches", FILE_ACCESS),
        build_test("a.py::shrinks", FILE_ACCESS),
    ]
    new_tests = [
        build_test("a.py::new"),
        build_test("a.py::grows", FILE_ACCESS),
        build_test("a.py::switches", NETWORK_ACCESS),
        build_test("a.py::shrinks"),
    ]
    old_tests += [build_test("a.py::was_skipped", outcome="skipped"), build_test("a.py::now_skipped", FILE_ACCESS)]
    new_tests += [build_test("a.py::was_skipped", FILE_ACCESS), build_test("a.py::now_skipped", outcome="skipped")]
    return save_results("new.json", new_tests), "--compare", save_results("old.json", old_tests)


def test_comparison_ignores_incomplete_tests(project, compare_arguments):
    result = project.run_suitelens("report", *compare_arguments)
    assert result.exit_code == 0
    assert result.stdout[result.stdout.index("Changes") :].splitlines() == [
        "Changes   1 test grown, 2 tests using a new resource, 1 test removed, 1 test added, 1 test shrunk. "
        "The tests in both runs went from 30 ms to 30 ms.",
        "          grown:",
        "            a.py::grows  small to medium: uses filesystem",
        "          using a new resource:",
        "            a.py::grows  filesystem: read config.toml at conftest.py:14",
        "            a.py::switches  network: connect to 127.0.0.1:80 at app/client.py:31",
        "          removed:",
        "            a.py::removed",
        "          added:",
        "            a.py::new",
        "          shrunk:",
        "            a.py::shrinks  medium to small: uses no resources and takes at most 1 s",
    ]


def test_comparison_renders_as_json_and_markdown(project, compare_arguments):
    comparison = project.run_suitelens("report", *compare_arguments, "--output-format=json").json["comparison"]
    assert (comparison["added"], comparison["removed"]) == (["a.py::new"], ["a.py::removed"])
    assert [(change["old_size"], change["new_size"]) for change in comparison["grown"]] == [("small", "medium")]
    markdown = project.run_suitelens("report", *compare_arguments, "--output-format=markdown").stdout
    assert "| `a.py::grows` | `small to medium: uses filesystem` |" in markdown
    assert "| 2 | fixture `app` at conftest.py:14 | reads config.toml; makes 2 tests medium |" in markdown
    assert markdown.splitlines()[2] == "### Changes"


def test_growth_fails_only_with_fail_on_growth(project, compare_arguments):
    assert project.run_suitelens("report", *compare_arguments, "--fail-on-growth").exit_code == 1
    assert project.run_suitelens("report", "old.json", "--compare=old.json", "--fail-on-growth").exit_code == 0


def test_growth_of_one_of_two_tests_with_equal_ids_is_reported(project):
    small, medium = (
        RecordedTest("a.py::t", duration=seconds, suggested_size=size)
        for seconds, size in ((0, TestSize.SMALL), (9, TestSize.MEDIUM))
    )
    write_results(Results([small, small]), str(project.root / "old.json"))
    write_results(Results([medium, small]), str(project.root / "new.json"))
    assert project.run_suitelens("report", "new.json", "--compare=old.json", "--fail-on-growth").exit_code == 1


def test_comparison_warns_about_incomplete_run(project, save_results, build_test):
    files = (
        save_results("new.json", [], complete=False),
        "--compare",
        save_results("old.json", [build_test("a.py::test")]),
    )
    assert "only because it was not reached" in project.run_suitelens("report", *files).stdout


class RenderedMarkdown(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))

    @override
    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    @override
    def handle_data(self, text):
        self.texts.append(text)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"`|\\*_[]()<>&~#! \né", "<img src=x>", "&lt;", "</code>", "](x)", "a"]), min_size=1))
def test_markdown_renders_any_node_id_literally(fragments):
    nodeid = "a.py::" + "".join(fragments[:20])
    page = RenderedMarkdown(render_markdown(summarize_results(Results([RecordedTest(nodeid, "failed", path="a.py")]))))
    assert escape_unprintable(nodeid) in page.texts
    assert page.tags <= {"h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td", "code"}


def test_markdown_length_is_bounded():
    tests = [RecordedTest(f"a.py::test[{index}{'<' * 5000}]", "failed") for index in range(2000)]
    markdown = render_markdown(summarize_results(Results(tests)))
    assert "And 1,990 more." in markdown
    assert len(markdown) < 50_000
