"""Tests of report.html in Chromium and Firefox."""

import shlex

import pytest
from browser import DESKTOP_SIZE, ERROR_RECORDER, PHONE_SIZE, PROGRAMS, Page, start_browser

from suitelens import sizes
from suitelens.check.findings import Finding, Span
from suitelens.check.selection import RULES
from suitelens.report.comparison import compare_results
from suitelens.report.html import render_html
from suitelens.report.summary import summarize_results
from suitelens.report.text import render_size_summary
from suitelens.results.document import RecordedError, RecordedFixture, Results, RunTiming

FILE_ACCESS = ("filesystem", "read", "config.toml", "conftest.py:14", "app")
NETWORK_ACCESS = ("network", "connect to", "127.0.0.1:80", "app/client.py:31")
FINDING = Finding(
    rule="PY-TEST0003",
    name="group",
    path="tests/unit/test_a.py",
    span=Span(3, 1, 40, 9),
    message="3 tests share one body",
    help="",
    tests=(),
    metrics={},
    fingerprint="f",
    highlights=(),
    source=((3, "def test_one():"), (4, '    assert f("#") == 1'), (40, "    pass")),
)
ALL_NAMES = ["TestK::test_fetch[a::b]", "test_config", "test_broken", "test_quick"]


@pytest.fixture(scope="module", params=PROGRAMS)
def page(request):
    with start_browser(request.param) as driver:
        yield Page(driver)


@pytest.fixture
def open_report(page, tmp_path):
    """A function that opens a report. A script error, or a request for another URL, fails the test."""

    def open_report(results, comparison=None, size=DESKTOP_SIZE):
        html = render_html(summarize_results(results), comparison).replace("<body>", f"<body>{ERROR_RECORDER}", 1)
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.open_url((tmp_path / "report.html").as_uri(), size)
        return page

    yield open_report
    assert page.evaluate("[...errors, ...performance.getEntriesByType('resource').map((entry) => entry.name)]") == []


@pytest.fixture
def results(build_test):
    marker = sizes.TestSize.SMALL
    tests = [
        build_test("tests/unit/test_a.py::test_quick", duration=0.1),
        build_test("tests/unit/test_a.py::test_broken", outcome="failed", duration=0.2, message="assert 1 == 2"),
        build_test("tests/unit/test_b.py::test_config", FILE_ACCESS, duration=0.7, current_size=marker, line=5),
        build_test("tests/api/test_c.py::TestK::test_fetch[a::b]", FILE_ACCESS, NETWORK_ACCESS, duration=0.9),
    ]
    tests[2].fixtures, tests[3].fixtures, tests[3].shared_duration = {0: 0.1}, {0: 0.1, 1: 2.1}, 2.1
    return Results(
        tests,
        size_targets={"small": 80, "large": 5},
        findings=[FINDING, FINDING._replace(rule="PY-TEST0102", name="shadowed", fingerprint="g")],
        merges={"f": "def test_merged(expected): ..."},
        fixtures=[
            RecordedFixture("app", "function", "conftest.py:12", 2, 0.2, 2),
            RecordedFixture("server", "module", "conftest.py:3", 1, 2.1, 1),
        ],
        runs=[RunTiming(5, 0.5, 1.7, 0.7)],
    )


@pytest.fixture
def long_results(build_test):
    return Results(
        [build_test(f"tests/{'long_' * 12}test_{index % 3}.py::test[{index}]", FILE_ACCESS) for index in range(120)]
    )


def test_pyramids_show_count_and_time_against_targets(open_report, results):
    page = open_report(results)
    assert [" ".join(text.split()) for text in page.get_texts(".tier")] == [
        "large 33.3% · 1 missed: at most 5%",
        "medium 33.3% · 1",
        "small 33.3% · 1 missed: at least 80%",
        "large 78.9% · 3.0 s 3.0 s a test",
        "medium 18.4% · 700 ms 700 ms a test",
        "small 2.6% · 100 ms 100 ms a test",
    ]
    bar_width, target_width = (page.get_box(f".tier[data-size=small] {name}")["width"] for name in (".bar", ".target"))
    assert bar_width / target_width == pytest.approx(100 / 3 / 80, rel=0.01)
    page.click_element(".tier[data-size=small]")
    assert page.get_test_names() == ["test_quick"]


def test_treemap_area_is_proportional_to_duration_and_tiles_navigate(open_report, results):
    page = open_report(results)

    def get_tile_area(path):
        box = page.get_box(f"#treemap [title^='{path}:']")
        return box["width"] * box["height"]

    assert get_tile_area("tests/api") / get_tile_area("tests/unit") == pytest.approx(3, rel=0.01)
    page.activate_element("#treemap [title^='tests/unit:']")
    assert page.get_text("#breadcrumbs") == "tests / unit"
    assert get_tile_area("tests/unit/test_b.py") / get_tile_area("tests/unit/test_a.py") == pytest.approx(
        7 / 3, rel=0.01
    )
    page.click_element("#treemap [title^='tests/unit/test_a.py:']")
    assert page.get_test_names() == ["test_broken", "test_quick"]
    page.click_element("#breadcrumbs button")
    assert get_tile_area("tests/api")


def test_small_modules_are_grouped_into_expandable_tile(open_report, build_test):
    tests = [build_test(f"test_{index}.py::test", duration=0.0001) for index in range(30)]
    page = open_report(Results([build_test("test_slow.py::test", duration=0.9), *tests]))
    assert len(page.get_texts("#treemap button")) == 2
    page.activate_element("#treemap [title^='30 more']")
    page.driver.refresh()
    assert len(page.get_texts("#treemap button")) == 30


def test_view_survives_reload_link_and_back(open_report, results):
    page = open_report(results)

    def get_view():
        size = page.evaluate("document.querySelector('[name=size]').value")
        return page.get_text("#breadcrumbs"), size, page.get_test_names(), len(page.get_texts("tr.test-details"))

    page.activate_element("#treemap [title^='tests/unit:']")
    page.find_element("[name=size] option", "medium").click()
    page.click_element(".test-toggle")
    expected_view, url = ("tests / unit", "medium", ["test_config"], 1), page.driver.current_url
    page.driver.refresh()
    assert get_view() == expected_view
    page.driver.get("about:blank")
    page.driver.back()
    assert get_view() == expected_view
    page.driver.back()
    page.driver.back()
    assert get_view() == ("tests / unit", "", ALL_NAMES, 0)
    page.open_url(url)
    assert get_view() == expected_view
    assert page.is_in_view("tr.test-details")
    page.open_url(url.partition("#")[0] + "#cause=99&testPage=-3&sort=x&directory=5+more&rule=x&section=x")
    assert page.get_text("#match-count").startswith("0 of 4 tests")


def test_time_parts_and_causes_are_listed_by_seconds(open_report, results):
    page = open_report(results)
    assert page.get_texts("#time-parts b") == ["500 ms", "2.1 s", "200 ms", "700 ms", "1.0 s", "500 ms"]
    assert page.get_texts("#causes td b") == ["2.1 s", "200 ms", "\N{EN DASH}"]
    page.click_element("#causes button", "fixture app")
    assert page.get_test_names() == ["TestK::test_fetch[a::b]", "test_config"]
    page.click_element("#clear-filters")
    assert page.get_test_names() == ALL_NAMES


def test_module_rows_add_up_to_tile_and_its_filter_can_be_removed(open_report, results):
    page = open_report(results)
    page.click_element(".tile", "3.0 s")
    assert page.get_texts("#tests td.numeric") == ["2.1 s", "900 ms"]
    assert "fixture server at conftest.py:3, module scope" in page.get_text("#fixture-rows")
    page.search_tests("quick")
    assert (page.get_test_names(), page.is_in_view(".chip")) == ([], True)
    page.click_element(".chip", "tests/api/test_c.py")
    assert page.get_test_names() == ["test_quick"]


def test_failure_count_lists_failures_and_errors_with_messages(open_report, results, build_test):
    results.tests.append(build_test("a.py::test_setup", outcome="error", message="OSError: no server"))
    page = open_report(results)
    page.click_element("#metrics button", "1 failed")
    assert page.get_texts("#tests .message") == ["assert 1 == 2", "OSError: no server"]
    page.click_element("#clear-filters")
    page.search_tests("failed")
    assert page.get_test_names() == ["test_broken", "test_setup"]


def test_changed_test_opens_with_evidence_and_old_run(open_report, results, build_test):
    old = Results([build_test("tests/unit/test_b.py::test_config")], commit="a" * 40)
    page = open_report(results, compare_results(old, results, "main.json"))
    page.click_element("#changes li button", "test_config")
    assert page.get_test_names() == ["test_config"]
    details = page.get_text("tr.test-details")
    assert "Compared with main.json · commit aaaaaaa: grown (small to medium" in details
    assert "read config.toml" in details


def test_finding_shows_source_merge_and_rule(open_report, results):
    page = open_report(results)
    source, merge = page.evaluate("[...document.querySelectorAll('details[open] pre')].map((node) => node.textContent)")
    assert source.splitlines() == ["3def test_one():", '4    assert f("#") == 1', "⋮", "40    pass"]
    assert merge == "def test_merged(expected): ..."
    page.click_element("#rule-filters button", "shadowed")
    assert page.get_texts("#finding-list summary .tag") == ["PY-TEST0102"]
    assert RULES["PY-TEST0102"].summary.replace("`", "") in page.get_text("#rule-documentation")
    assert page.get_texts("#finding-list mark") == ["3def test_one():"]


def test_table_supports_search_filters_and_sorting(open_report, results):
    page = open_report(results)
    page.click_element("#tests th button", "Time")
    assert page.get_test_names() == ALL_NAMES[::-1]
    for query, expected in [
        ("UNIT quick", ["test_quick"]),
        ("client.py", ALL_NAMES[:1]),
        ("network", ALL_NAMES[:1]),
        (".*", []),
    ]:
        page.search_tests(query)
        assert page.get_test_names() == expected
    for name, value, expected in [
        ("outcome", "failed", "test_broken"),
        ("resource", "network", ALL_NAMES[0]),
        ("marker", "marked too small", "test_config"),
    ]:
        page.click_element("#clear-filters")
        page.find_element(f"[name={name}] option", value).click()
        assert page.get_test_names() == [expected]


def test_details_show_exact_node_id_and_quoted_command(open_report, build_test):
    nodeid = "a.py::test[it's  $HOME]"
    page = open_report(Results([build_test(nodeid)]))
    page.click_element(".test-toggle")
    assert page.get_text(".test-toggle") == nodeid
    assert shlex.split(page.get_text(".command code")) == ["pytest", nodeid]


def test_keyboard_reaches_details_and_sections(open_report, results):
    page = open_report(results)
    page.press_keys("/test_config")
    for _ in range(15):
        if not page.get_texts("button.test-toggle:focus"):
            page.press_keys("TAB")
    page.press_keys("ENTER")
    details = page.get_text("tr.test-details")
    assert "tests/unit/test_b.py:5 (medium): uses filesystem" in details
    assert "read config.toml at conftest.py:14 through fixture app" in details
    page.press_keys("SPACE", "1")
    assert (page.get_texts("tr.test-details"), page.is_in_view("#treemap")) == ([], True)
    page.press_keys("TAB", "ENTER")
    assert page.evaluate("document.activeElement.id") == "causes"


def test_next_page_starts_in_view(open_report, long_results):
    page = open_report(long_results)
    page.click_element("#tests .paginator button", "Next")
    assert (page.get_test_names()[0], page.is_in_view("tr.test")) == ("test[50]", True)


def test_narrow_window_shows_every_column_and_the_header(open_report, long_results):
    long_results.findings = [FINDING]
    page = open_report(long_results, size=PHONE_SIZE)
    for section, selectors in [
        ("Causes", ["#causes td.numeric", "#causes td:last-child"]),
        ("Tests", ["tr.test .numeric", "tr.test td:nth-child(5)"]),
    ]:
        page.click_element("header a", section)
        assert all(map(page.is_in_view, [*selectors, "header nav"]))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_SIZE[0]


def test_theme_follows_system_until_toggled(open_report, results):
    page = open_report(results)

    def is_dark_mode():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]) < 128

    is_system_dark = page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
    assert is_dark_mode() == is_system_dark
    page.click_element("#theme-toggle")
    page.driver.refresh()
    assert is_dark_mode() != is_system_dark


def test_title_and_percentages_agree_with_terminal(open_report, build_test):
    tests = [build_test("a.py::test")] * 13 + [build_test("a.py::test", FILE_ACCESS)] * 3
    results = Results(tests, project="src", title="shop", commit="ab12" * 10, started_at="2027-01-08T05:00:00Z")
    page = open_report(results)
    assert page.driver.title == "shop · 2027-01-08 05:00 UTC · commit ab12ab1"
    assert "81.3%" in page.get_text("#metrics")
    assert "81.3%" in render_size_summary(summarize_results(results))[0]


@pytest.mark.parametrize(
    "text", ["</script><img src=x onerror=alert(1)>", "<!--<script>", "\"'><u>&amp; $data ${x} é", "__proto__"]
)
def test_user_supplied_text_is_never_parsed_as_markup(open_report, build_test, text):
    nodeid = f"{text}/{text}.py::test[{text}]"
    test = build_test(nodeid, ("filesystem", "read", text, text, text), message=text)
    texts = dict.fromkeys(["rule", "name", "path", "message", "help"], text)
    finding = FINDING._replace(**texts, source=((1, text),))
    tests = [test, build_test("a.py::test_unknown_outcome", outcome=text)]
    results = Results(tests, errors=[RecordedError(text, text)], findings=[finding], merges={"f": text}, project=text)
    page = open_report(results, compare_results(Results([]), results))
    page.click_element(".test-toggle")
    assert page.get_texts(".test-toggle")[0] == nodeid
    assert page.driver.title.startswith(text)
    for selector in ["h1", "#notices", "#metrics", "#changes", "#causes", "#findings pre", "tr.test-details"]:
        assert text in page.get_text(selector)
    assert page.find_element("#treemap [data-size=medium]").get_attribute("title").startswith(f"{text}/{text}.py")
    assert page.get_texts("img, u") == []


def test_static_results_claim_no_measurement(open_report, build_test):
    tests = [
        build_test("a.py::test", outcome="not_run", duration=0, current_size=size)
        for size in (sizes.TestSize.SMALL, None)
    ]
    page = open_report(
        Results(tests, complete=False, undecided=["a.py"], undecided_reasons=["a.py:3: cases come from glob()"])
    )
    assert "Nothing was measured" in page.get_text("#notices")
    assert "a.py:3: cases come from glob()" in page.get_text("#notices")
    assert "Small tests" not in page.get_text("#metrics")
    assert page.get_texts("[name=marker] option") == ["Any marker", "marked, not measured", "unmarked"]


def test_missing_sections_are_explained(open_report, build_test):
    for results, notice in [
        (Results([], findings=[]), "no tests were collected"),
        (Results([], deselected_count=3, skipped_modules=["test_b.py"]), "not counted: test_b.py"),
        (
            Results([build_test("a.py::test", outcome="failed")]),
            "1 test with no size: unmarked, and not run to completion",
        ),
    ]:
        text = open_report(results).get_text("main")
        assert notice in text
        assert not {"NaN", "undefined", "null", "false"} & set(text.split())


def test_200000_tests_are_searchable_with_bounded_dom_size(open_report, build_test):
    page = open_report(
        Results([build_test(f"area_{index % 9}/test_{index % 900}.py::test[{index}]") for index in range(200_000)])
    )
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    page.search_tests("[199999]")
    assert page.get_test_names() == ["test[199999]"]
    assert page.get_text("#match-count") == "1 of 200,000 tests, 10 ms"
