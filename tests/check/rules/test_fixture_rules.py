import pytest

CASES = {
    "unused_fixture: every kind of request": """
        import pytest
        pytestmark = pytest.mark.usefixtures("marked")
        def test_a(outer, request):
            request.getfixturevalue("looked_up")
            request.getfixturevalue(f"{f()}_engine")
            unused = 1  # A local variable is not a request.
        --- pytest.ini
        [pytest]
        usefixtures = configured
        --- conftest.py
        import pytest
        @pytest.fixture
        def marked(): ...
        @pytest.fixture
        def configured(): ...
        @pytest.fixture
        def inner(): ...
        @pytest.fixture(name="outer")
        def make_outer(inner): ...
        @pytest.fixture
        def looked_up(): ...
        @pytest.fixture
        def sqlite_engine(): ...
        @pytest.fixture(autouse=True)
        def automatic(): ...
        @pytest.fixture
        def unused(): ...  # !
        @pytest.fixture(name="renamed")
        def make_renamed(): ...  # !
    """,
    "unused_fixture: autouse that depends on the machine": """
        --- conftest.py
        import os, pytest
        @pytest.fixture(autouse="NO_SUCH_VARIABLE" in os.environ)
        def sometimes(): ...
        @pytest.fixture(autouse=False)
        def never(): ...  # !
        @pytest.fixture
        def unused(): ...  # !
    """,
    "unused_fixture: tests that are run with other name patterns": """
        def test_a(): ...
        --- speed/conftest.py
        import pytest
        @pytest.fixture
        def rows(): ...
        @pytest.fixture
        def columns(): ...  # !
        --- speed/bench_sort.py
        def bench_lists(rows): ...
        def helper(columns): ...
    """,
    "unused_fixture: same name in another directory or class": """
        import pytest
        class TestA:
            @pytest.fixture
            def cart(self): ...  # !
            def test_a(self): ...
        class TestB:
            @pytest.fixture
            def cart(self): ...
            def test_a(self, cart): ...
        --- a/conftest.py
        import pytest
        @pytest.fixture
        def ledger(): ...  # !
        --- b/conftest.py
        import pytest
        @pytest.fixture
        def ledger(): ...
        --- b/test_b.py
        def test_b(ledger): ...
    """,
    "unused_fixture: inherited tests, imports and overrides": """
        import pytest
        from contract import Contract
        @pytest.fixture
        def store(): ...
        @pytest.fixture
        def shared(): ...
        @pytest.fixture
        def tmp_path(): ...
        @pytest.fixture
        def url(): ...
        class TestStore(Contract): ...
        --- contract.py
        class Contract:
            def test_a(self, store, client): ...
        --- conftest.py
        import pytest
        @pytest.fixture
        def client(url): ...
        --- test_other.py
        from test_it import shared
        def test_b(shared): ...
    """,
    "unused_fixture: local plugin": """
        def test_a(used): ...
        --- conftest.py
        pytest_plugins = ["shop_fixtures"]
        --- shop_fixtures.py
        import pytest
        @pytest.fixture
        def used(): ...
        @pytest.fixture
        def unused(): ...  # !
    """,
    "unused_fixture: uncollected class does not disable the rule": """
        class CartTests:
            def test_a(self): assert f()
        --- conftest.py
        import pytest
        @pytest.fixture
        def cart(): ...  # !
    """,
    "unused_fixture: the application's dependencies need not be installed": """
        from not_installed import Model, run
        def test_a(app): run(app, Model)
        --- conftest.py
        import pytest
        from not_installed import create_app
        @pytest.fixture
        def app(): return create_app()
        @pytest.fixture
        def cart(): ...  # !
    """,
    "unused_fixture: an unresolved imported fixture may request it": """
        --- conftest.py
        import pytest
        from not_installed import client
        @pytest.fixture
        def app(): ...
    """,
    "unused_fixture: a doctest requests it": """
        --- conftest.py
        import pytest
        @pytest.fixture
        def cart(): ...
        --- guide.rst
        >>> cart = getfixture("cart")
    """,
    "unused_fixture: names come from a data file": """
        def test_a(request):
            request.getfixturevalue(open("name.txt").read())
        --- conftest.py
        import pytest
        @pytest.fixture
        def cart(): ...
    """,
    "unused_fixture: an unparsable file may request it": """
        def test_a(cart:
        --- conftest.py
        import pytest
        @pytest.fixture
        def cart(): ...
    """,
    "unused_fixture: an unresolved base class may request it": """
        from not_installed import StandardTests
        class TestStore(StandardTests): ...
        --- conftest.py
        import pytest
        @pytest.fixture
        def store(): ...
    """,
    "unused_fixture: a missing known plugin requests only its fixtures": """
        --- conftest.py
        import pytest
        @pytest.fixture
        def vcr_config(): ...
        @pytest.fixture
        def cart(): ...  # !
        --- pyproject.toml
        [dependency-groups]
        test = ["pytest-recording"]
    """,
    "unknown_fixture: direct, marked, looked up, and through a fixture": """
        import pytest
        @pytest.fixture
        def cart(no_such): ...  # !
        def test_a(cart): ...
        def test_b(typo): ...  # !
        @pytest.mark.usefixtures("typo")
        def test_c(): ...  # !
        def test_d(request):  # !
            request.getfixturevalue("typo")
        def test_e(sibling): ...  # !
        --- other/conftest.py
        import pytest
        @pytest.fixture
        def sibling(): ...
    """,
    "unknown_fixture: parameters that are not provided by fixtures": """
        from unittest import mock
        import pytest
        from not_installed import inject
        @pytest.fixture
        def cart(size): ...
        @pytest.mark.parametrize("size", [1])
        def test_a(cart, default=1): ...
        @mock.patch("os.getcwd")
        def test_b(getcwd): ...
        @inject
        def test_c(service): ...
        def test_d(benchmark, request, tmp_path): ...
    """,
    "unknown_fixture: a conftest fixture requests its own name and overrides nothing": """
        def test_a(cart): ...  # !
        --- conftest.py
        import pytest
        @pytest.fixture
        def cart(cart): ...
    """,
    "unknown_fixture: a hook parametrizes it": """
        def test_a(size): ...
        --- conftest.py
        def pytest_generate_tests(metafunc):
            metafunc.parametrize("size", load())
    """,
    "unknown_fixture: a parametrized fixture explains the generated cases": """
        import pytest
        @pytest.fixture(params=[1, 2])
        def size(): ...
        def test_a(size, typo): ...  # !
    """,
    "unknown_fixture: tox.ini requires a plugin that is not installed": """
        def test_a(cart): ...
        --- tox.ini
        [testenv]
        deps = pytest-shop
    """,
    "unknown_fixture: Poetry requires a plugin that is not installed": """
        def test_a(cart): ...
        --- pyproject.toml
        [tool.poetry.group.test.dependencies]
        pytest-shop = "*"
    """,
    "fixture_named_like_test: only one without a result if a plugin may request it": """
        import pytest
        @pytest.fixture
        def test_lost(): assert f()  # !
        @pytest.fixture
        def test_user(): yield 1
        --- requirements.txt
        pytest-shop
    """,
    "unknown_fixture: unresolved plugin": """
        def test_a(cart): ...
        --- conftest.py
        pytest_plugins = ["not_installed"]
    """,
    "unknown_fixture: unresolved star import in a conftest": """
        def test_a(cart): ...
        --- conftest.py
        from not_installed import *
    """,
    "unknown_fixture: the project's dependencies are not installed": """
        def test_a(cart): ...
        --- pyproject.toml
        [project]
        name = "shop"
        dependencies = ["shop-framework>=2"]
    """,
    "unknown_fixture: the project's published plugin is not installed": """
        def test_a(cart): ...
        --- src/shop/plugin.py
        import pytest
        @pytest.fixture
        def cart(): ...
    """,
    "fixture_scope_mismatch: in a conftest, and by an override": """
        import pytest
        @pytest.fixture
        def url(): ...  # !
        def test_a(server): ...
        --- conftest.py
        import pytest
        @pytest.fixture(scope="session")
        def url(): ...
        @pytest.fixture(scope="session")
        def server(url, request): ...
        @pytest.fixture(scope="module")
        def patched(monkeypatch): ...  # !
        @pytest.fixture(scope=lambda fixture_name, config: "session")
        def dynamic(monkeypatch): ...
    """,
    "fixture_scope_mismatch: fixed by an override": """
        import pytest
        @pytest.fixture
        def url(): ...
        @pytest.fixture(scope="class")
        def server(url): ...
        class TestA:
            @pytest.fixture(scope="class")
            def url(self): ...
            def test_a(self, server): ...
    """,
    "unused_fixture: a plugin that is imported but not installed may request it": """
        import pytest
        from pytest_lazy_fixtures import lfc
        @pytest.fixture
        def word(): ...
        @pytest.mark.parametrize("text", [lfc(lambda word: word)])
        def test_a(text): ...
        --- pets/conftest.py
        from pytest_factoryboy import register
        register(PetFactory)
        --- pets/test_pet.py
        import pytest
        @pytest.fixture
        def pet__legs(): ...
    """,
    "unused_fixture: a registered fixture may request it": """
        import pytest
        @pytest.fixture
        def host(): ...
        --- conftest.py
        import pytest
        def pytest_collectstart(collector):
            pytest.register_fixture(name="url", func=lambda host: host, node=collector)
    """,
    "unknown_fixture: registered under a literal name": """
        def test_a(port): ...
        def test_b(prot): ...  # !
        --- conftest.py
        import pytest
        def pytest_collectstart(collector):
            pytest.register_fixture(name="port", func=lambda: 80, node=collector)
    """,
    "unknown_fixture: registered under a computed name": """
        def test_a(http_port): ...
        --- conftest.py
        import pytest
        def pytest_collectstart(collector):
            pytest.register_fixture(name=SCHEME + "_port", func=lambda: 80, node=collector)
    """,
    "unknown_fixture: an imported fixture requests one that is not imported": """
        from helpers import filled
        def test_a(filled): ...  # !
        --- test_autouse.py
        from helpers import cleanup
        def test_b(): ...  # !
        --- helpers.py
        import pytest
        @pytest.fixture
        def directory(): ...
        @pytest.fixture
        def filled(directory): ...
        @pytest.fixture(autouse=True)
        def cleanup(directory): ...
    """,
    "fixture_dependency_cycle: in one file, and across files": """
        import pytest
        @pytest.fixture
        def a(b): ...  # !
        @pytest.fixture
        def b(c): ...
        @pytest.fixture
        def c(a): ...
        @pytest.fixture
        def outside(a): ...
        @pytest.fixture
        def url(client): ...  # !
        --- conftest.py
        import pytest
        @pytest.fixture
        def client(url): ...
    """,
    "fixture_dependency_cycle: an overridden definition or a parameter ends it": """
        import pytest
        @pytest.fixture
        def url(client): ...
        @pytest.fixture
        def a(b): ...
        @pytest.fixture
        def b(a): ...
        @pytest.mark.parametrize("b", [1])
        def test_a(a, url): ...
        --- conftest.py
        import pytest
        @pytest.fixture
        def url(): ...
        @pytest.fixture
        def client(url): ...
    """,
}


@pytest.mark.parametrize("case_name", CASES)
def test_rule_reports_marked_lines(rule_runner, case_name):
    selector = case_name.partition(":")[0]
    rule_runner.assert_reports_marked_lines(selector, CASES[case_name])


@pytest.mark.parametrize(
    ("plugin_source", "silenced_rule"),
    [
        ("def pytest_runtest_call(item): ...", None),
        ("def pytest_runtest_call(item): item._request.getfixturevalue(item.name)", "unused_fixture"),
        ("def pytest_runtest_call(item): item._request.getfixturevalue('cart')", "unused_fixture"),
        ("def pytest_runtest_setup(item): item.funcargs[item.name] = 1", "unknown_fixture"),
        ("def pytest_pycollect_makeitem(collector, name, obj): ...", "nested_test"),
    ],
)
def test_plugin_silences_only_the_rules_that_its_source_may_affect(
    rule_runner, tmp_path, monkeypatch, plugin_source, silenced_rule
):
    (library_directory := tmp_path / "site-packages").mkdir()
    (library_directory / "pytest_shop.py").write_text(plugin_source)
    monkeypatch.syspath_prepend(library_directory)
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_shop")
    rule_runner.write_files("""
        import pytest
        @pytest.fixture
        def cart(): ...
        def test_a(card): ...
        def when_empty():
            def test_b(): assert f()
    """)
    names = {finding.name for finding in rule_runner.get_findings("ALL")}
    assert names == {"unused_fixture", "unknown_fixture", "nested_test"} - {silenced_rule}
