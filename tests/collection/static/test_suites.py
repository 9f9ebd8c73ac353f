"""Conftests, hooks, plugins, and state that modules share."""

import pytest
from oracle import SUITE_PATH, StaticComparison

TWO_TESTS = """
    import pytest
    @pytest.mark.slow
    @pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.xfail)])
    def test_slow(n): pass
    def test_quick(tmp_path): pass
"""

SUPPORTED_HOOKS = {
    "marks_by_keyword": """
        def pytest_collection_modifyitems(config, items):
            for item in items:
                if "slow" in item.keywords and item.name != "test_slow[2]":
                    item.add_marker("skip")
    """,
    "marks_by_fixture": """
        def pytest_itemcollected(item):
            if "tmp_path" in item.fixturenames and item.path.parent.name == "tests":
                item.add_marker("files")
    """,
    "unpacks_in_comprehensions": """
        MARKS = {**row for row in [{"slow": "skip"}, {"xfail": "flaky"}]}
        def pytest_collection_modifyitems(items):
            for item in items:
                for keyword, mark in {**row for row in [MARKS]}.items():
                    if keyword in item.keywords:
                        item.add_marker(mark)
    """,
    "reorders_only_on_request": """
        def pytest_addoption(parser):
            parser.getgroup("order").addoption("--backwards", action="store_true")
        def pytest_collection_modifyitems(config, items):
            if config.option.backwards:
                items.reverse()
    """,
    "reorders_only_in_ci": """
        import os
        def pytest_collection_modifyitems(items):
            if os.getenv("SHOP_CI") == "1":
                items.sort(key=lambda item: item.name)
    """,
    "registers_a_reporter": """
        class Reporter:
            def pytest_runtest_logreport(self, report): pass
        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                config.pluginmanager.register(Reporter(), "reporter")
    """,
    "ignores_by_name": """
        def pytest_ignore_collect(collection_path):
            return collection_path.stem.endswith("_b") or None
    """,
}

UNSUPPORTED_HOOKS = {
    "sorts": "def pytest_collection_modifyitems(items):\n    items.sort(key=lambda item: item.name)",
    "removes_items": """
        def pytest_collection_modifyitems(items):
            for item in list(items):
                if item.get_closest_marker("slow"):
                    items.remove(item)
    """,
    "shuffles": "import random\ndef pytest_collection_modifyitems(session):\n    random.shuffle(session.items)",
    "renames": "def pytest_collection_modifyitems(items):\n    for item in items:\n        item._nodeid += '!'",
    "renames_each": "def pytest_itemcollected(item):\n    item._nodeid += '!'",
    "counts_across_files": """
        def pytest_collection_modifyitems(items):
            for number, item in enumerate(items):
                if number == 4:
                    item.add_marker("skip")
    """,
    "marks_the_first": """
        def pytest_collection_modifyitems(items):
            for item in items:
                item.add_marker("skip")
                break
    """,
    "marks_all_but_the_first": """
        def pytest_collection_modifyitems(items):
            seen = set()
            for item in items:
                if item.name in seen:
                    item.add_marker("skip")
                seen.add(item.name)
    """,
    "marks_the_last": "def pytest_collection_modifyitems(items):\n    items[-1].add_marker('skip')",
    "changes_the_selection": "def pytest_configure(config):\n    config.option.keyword = 'quick'",
    "changes_a_setting": "def pytest_configure(config):\n    config.addinivalue_line('python_functions', 'check')",
    "registers_a_sorter": """
        class Sorter:
            def pytest_collection_modifyitems(self, items):
                items.reverse()
        def pytest_configure(config):
            config.pluginmanager.register(Sorter())
    """,
    "removes_item_in_collection_finish": "def pytest_collection_finish(session):\n    del session.items[0]",
}


def compare_with_conftest(project, conftest, *arguments):
    project.write_file("pytest.ini", "[pytest]")
    project.write_file("tests/conftest.py", conftest)
    project.write_file("tests/test_a.py", TWO_TESTS)
    project.write_file("tests/test_b.py", TWO_TESTS)
    return StaticComparison(project, *arguments)


@pytest.mark.parametrize("name", SUPPORTED_HOOKS)
def test_hook_that_at_most_adds_marks_is_evaluated(project, name):
    compare_with_conftest(project, SUPPORTED_HOOKS[name]).assert_exact()


@pytest.mark.parametrize("name", UNSUPPORTED_HOOKS)
def test_unsupported_hook_makes_all_files_undecided(project, name):
    comparison = compare_with_conftest(project, UNSUPPORTED_HOOKS[name])
    undecided_paths = comparison.undecided_reasons.keys()
    assert SUITE_PATH in undecided_paths or undecided_paths == {"tests/test_a.py", "tests/test_b.py"}


def test_hook_condition_is_evaluated_with_command_line_options(project):
    comparison = compare_with_conftest(project, SUPPORTED_HOOKS["reorders_only_on_request"], "--backwards")
    assert SUITE_PATH in comparison.undecided_reasons


def test_mark_expression_selects_marks_added_by_hook(project):
    comparison = compare_with_conftest(project, SUPPORTED_HOOKS["marks_by_keyword"], "-m", "skip")
    comparison.assert_exact()
    assert len(comparison.get_static_items()) == 2


def test_generate_tests_parametrizes_from_option_value(project):
    conftest = """
        def pytest_addoption(parser):
            parser.addoption("--workers", type=int, default=1)
        def pytest_generate_tests(metafunc):
            if "tmp_path" in metafunc.fixturenames:
                metafunc.parametrize("tmp_path", range(metafunc.config.getoption("workers")))
    """
    compare_with_conftest(project, conftest, "--workers=2").assert_exact()


def test_skip_in_conftest_skips_its_directory(project):
    project.write_file("suite/gpu/conftest.py", "import pytest\npytest.importorskip('no_such_driver')")
    project.write_file("suite/gpu/test_kernel.py", "def test_it(): pass")
    project.write_file("suite/test_cpu.py", "def test_it(): pass")
    StaticComparison(project).assert_exact()


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("import registry\nregistry.ROWS.append(2)", "from registry import ROWS"),
        ("from registry import add\nadd(2)", "from registry import ROWS"),
        ("import registry\nregistry.LIMIT = 3", "from registry import LIMIT\nROWS = range(LIMIT)"),
        ("import os\nos.environ['SHOP'] = 'ab'", "import os\nROWS = os.environ.get('SHOP', 'a')"),
        ("import sys\nsys.flavours = 'ab'", "import sys\nROWS = getattr(sys, 'flavours', 'a')"),
        ("import sys\nsys.path.append('lib')", "try:\n from extra import ROWS\nexcept ImportError:\n ROWS = [0]"),
        ("import shop.toys", "from shop.kinds import ROWS"),
    ],
    ids=["list", "function", "constant", "variable", "sys", "path", "application"],
)
def test_module_that_reads_state_written_by_another_matches_pytest(project, writer, reader):
    project.write_file("registry.py", "ROWS = [1]\nLIMIT = 1\ndef add(row):\n    ROWS.append(row)")
    project.write_file("lib/extra.py", "ROWS = [5, 6]")
    project.write_file("shop/__init__.py")
    project.write_file("shop/kinds.py", "ROWS = []\ndef register(name):\n    ROWS.append(name)")
    project.write_file("shop/toys.py", "from shop.kinds import register\nregister('toy')")
    project.write_file("test_a.py", writer)
    project.write_file(
        "test_m.py", f"import pytest\n{reader}\n@pytest.mark.parametrize('n', ROWS)\ndef test_it(n): pass"
    )
    StaticComparison(project).assert_decided_files_match()
    for arguments in ([], ["test_m.py"], ["test_m.py", "test_a.py"]):
        assert project.run_suitelens("collect", *arguments).stdout_lines == project.collect_pytest_node_ids(*arguments)


@pytest.mark.parametrize("setting", ["addopts = --strict-markers", "filterwarnings = error"])
def test_unregistered_mark_is_undecided_under_strict_settings(project, setting):
    project.write_file("pytest.ini", f"[pytest]\n{setting}\nmarkers = slow: takes long")
    project.write_file("test_known.py", TWO_TESTS)
    project.write_file("test_unknown.py", TWO_TESTS.replace("mark.slow", "mark.slwo"))
    comparison = StaticComparison(project)
    comparison.assert_exact("test_known.py")
    assert comparison.expected.failed_paths == list(comparison.undecided_reasons) == ["test_unknown.py"]


ASYNC_TESTS = """
    import pytest
    from hypothesis import given, settings, strategies
    @pytest.fixture(params="ab")
    def letter(request): pass
    async def test_plain(letter): pass
    @pytest.mark.anyio
    class TestMarked:
        async def test_async(self): pass
        def test_sync(self): pass
    @settings(max_examples=1)
    @given(strategies.integers(), strategies.text())
    def test_property(letter, number, text): pass
"""


@pytest.mark.parametrize(
    ("library", "arguments"),
    [
        ("anyio", ["-p", "anyio"]),
        ("anyio", ["-p", "anyio", "-o", "anyio_mode=auto"]),
        ("pytest_asyncio", ["-p", "asyncio", "--asyncio-mode=auto"]),
        ("hypothesis", ["-p", "hypothesispytest"]),
        ("pytest_cov", ["-p", "pytest_cov", "--cov-report", "term", "--cov-branch"]),
        ("pytest_django", ["-p", "django"]),
        ("pytest_mock", ["-p", "pytest_mock"]),
        ("pytest_timeout", ["-p", "timeout", "--timeout", "5"]),
        ("xdist", ["-p", "xdist", "-n", "2"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_common_plugins_are_modelled(project, library, arguments):
    pytest.importorskip(library)
    project.write_file("test_async.py", ASYNC_TESTS)
    StaticComparison(project, *arguments).assert_exact()


def test_collect_file_hook_makes_only_its_files_undecided(project):
    conftest = """
        import pytest
        class Lines(pytest.File):
            def collect(self):
                return [Line.from_parent(self, name=line) for line in self.path.read_text().split()]
        class Line(pytest.Item):
            def runtest(self): pass
        def pytest_collect_file(parent, file_path):
            if file_path.suffix == ".list":
                return Lines.from_parent(parent, path=file_path)
    """
    project.write_file("conftest.py", conftest)
    project.write_file("shopping.list", "eggs milk")
    project.write_file("test_a.py", "def test_it(): pass")
    undecided = project.run_suitelens("collect", "--static", "--output-format=json").json["undecided"]
    assert [entry["path"] for entry in undecided] == ["shopping.list"]
    assert project.run_suitelens("collect").stdout_lines == project.collect_pytest_node_ids()


def test_pytest_django_order_matches_pytest(project):
    pytest.importorskip("pytest_django")
    project.write_file("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .")
    project.write_file("settings.py", "SECRET_KEY = 'x'")
    for name in ("test_a.py", "test_b.py"):
        project.write_file(
            name,
            """
            import pytest
            from django import test
            def test_plain(): pass
            def test_server(live_server): pass
            @pytest.mark.django_db(transaction=True)
            def test_transaction(): pass
            class Flushed(test.TransactionTestCase):
                def test_it(self): pass
            class RolledBack(test.TestCase):
                def test_it(self): pass
            class Simple(test.SimpleTestCase):
                def test_it(self): pass
            def test_fixture(db): pass
            """,
        )
    StaticComparison(project, "-p", "django").assert_exact()
    project.write_file("test_c.py", "exec('def test_made(db): pass')")
    assert project.run_suitelens("collect", "-p", "django").stdout_lines == project.collect_pytest_node_ids(
        "-p", "django"
    )


def test_base_class_and_fixture_from_library_are_evaluated(project):
    project.write_file(
        "../site-packages/kit/testing.py",
        """
        import pytest
        @pytest.fixture(params=["a", "b"], autouse=True)
        def everywhere(request): pass
        class Contract:
            @pytest.fixture(params=[1, 2])
            def size(self, request): pass
            def test_it(self, size): pass
        """,
    )
    project.write_file("../site-packages/kit/__init__.py")
    project.env["PYTHONPATH"] = str(project.root.parent / "site-packages")
    project.write_file("test_a.py", "from kit.testing import Contract, everywhere\nclass TestMine(Contract): pass")
    StaticComparison(project).assert_exact()


def test_variable_read_by_hook_invalidates_cached_file_results(project):
    conftest = """
        import os
        def pytest_collection_modifyitems(items):
            if os.getenv("SHOP_CI"):
                for item in items:
                    item.add_marker("skip")
    """
    project.write_file("conftest.py", conftest)
    project.write_file("test_a.py", "def test_it(): pass")
    for _ in range(2):
        assert project.run_suitelens("collect", "-m", "skip").stdout_lines == []
    assert project.run_suitelens("collect", "-m", "skip", SHOP_CI="1").stdout_lines == ["test_a.py::test_it"]


def test_hooks_run_in_pluggy_order(project):
    for name, options in {"a": "trylast=True", "b": "", "c": "tryfirst=True", "d": "", "e": "trylast=True"}.items():
        source = f"""
            import pytest
            @pytest.hookimpl({options})
            def pytest_generate_tests(metafunc):
                metafunc.parametrize("{name}", ["{name}"])
        """
        project.write_file(f"plugin_{name}.py", source)
    project.write_file("conftest.py", "pytest_plugins = [f'plugin_{name}' for name in 'abcde']")
    project.write_file("test_order.py", "def test_it(a, b, c, d, e): pass")
    StaticComparison(project).assert_exact()


def test_check_accepts_conftest_with_dict_comprehension_unpacking(project):
    conftest = """
        import pytest
        PRICES = {**dict.fromkeys(names, price) for names, price in [(("tea", "milk"), 2), (("cake",), 4)]}
        @pytest.fixture
        def prices():
            return dict(PRICES)
    """
    project.write_file("conftest.py", conftest)
    project.write_file("test_prices.py", "def test_cake_price(prices):\n    assert prices['cake'] == 4")
    result = project.run_suitelens("check", "--output-format=concise")
    assert result.exit_code == 0, result.stdout + result.stderr
