import pytest

CASES = {
    "shadowed_test: functions, methods, classes and imports": """
        def test_a(): ...  # !
        def test_a(): ...  # !
        def test_a(): ...
        class TestA:  # !
            def test_b(self): ...
        class TestA:
            def test_b(self): ...  # !
            def test_b(self): ...
        def test_c(): ...  # !
        from test_other import test_c
        def test_d(): ...  # !
        lazy from test_other import test_c as test_d
        --- test_other.py
        def test_c(): ...
    """,
    "shadowed_test: used first, declared, or not a test": """
        from typing import overload
        def test_a(): ...
        test_old = test_a
        def test_a(): ...
        @overload
        def test_b(): ...
        def test_b(): ...
        def helper(): ...
        def helper(): ...
    """,
    "test_class_with_constructor: declared, inherited and __new__": """
        class Base:
            def __init__(self): ...
        class TestA(Base):  # !
            def test_a(self): assert f()
        class TestB:  # !
            def __new__(cls): ...
            def test_a(self): assert f()
        class TestHelper:
            def __init__(self): ...
    """,
    "test_class_with_constructor: TestCase, and mixin of a TestCase in another file": """
        import unittest
        class TestA(unittest.TestCase):
            def __init__(self, *arguments): super().__init__(*arguments)
            def test_a(self): assert f()
        class TestMixin:
            def __init__(self, *arguments): super().__init__(*arguments)
            def test_a(self): assert f()
        --- test_other.py
        import unittest
        import test_it
        class TestB(test_it.TestMixin, unittest.TestCase): ...
    """,
    "uncollected_test_class: comment or same name in another file is not a reference": """
        # CartTests covers the cart.
        class CartTests:  # !
            def test_a(self): assert f()
        --- test_other.py
        class CartTests:
            def test_a(self): assert f()
        class TestCart(CartTests): ...
    """,
    "uncollected_test_class: inherited in another file": """
        class CartTests:
            def test_a(self): assert f()
        --- deep/test_other.py
        from test_it import CartTests
        class TestCart(CartTests): ...
    """,
    "uncollected_test_class: fakes, opt-outs and unresolved bases": """
        from not_installed import Case
        class FakeDriver:
            def test_connection(self): return True
        class Parked:
            __test__ = False
            def test_a(self): assert f()
        class Cart(Case):
            def test_a(self): assert f()
    """,
    "uncollected_test_class: custom python_classes": """
        class CartSpec:
            def test_a(self): assert f()
        class TestCart:  # !
            def test_a(self): assert f()
        --- pytest.ini
        [pytest]
        python_classes = *Spec
    """,
    "uncollected_test_class: a hook may collect it": """
        class CartTests:
            def test_a(self): assert f()
        --- conftest.py
        def pytest_pycollect_makeitem(collector, name, obj): ...
    """,
    "uncollected_test_file: functions and TestCases": """
        --- tests/cart_tests.py
        def test_a(): assert f()  # !
        --- shop/tests.py
        import unittest
        class Cart(unittest.TestCase):
            def test_a(self): self.assertEqual(f(), 1)  # !
    """,
    "uncollected_test_file: imported, ignored, a script, or listed in testpaths": """
        from tests.contract import *
        --- pytest.ini
        [pytest]
        testpaths = test_it.py tests more/checks_test_this.py
        --- tests/conftest.py
        collect_ignore = ["ignored.py"]
        --- tests/contract.py
        def test_a(): assert f()
        --- tests/ignored.py
        def test_a(): assert f()
        --- tests/script.py
        def test_a(): assert f()
        if __name__ == "__main__": test_a()
        --- more/checks_test_this.py
        def test_a(): assert f()
    """,
    "uncollected_test_file: a CI job names it, or it is for a type checker": """
        --- tests/slow_checks.py
        def test_a(): assert f()
        --- .github/workflows/ci.yml
        run: pytest tests/slow_checks.py
        --- tests/typing_cart.py
        def test_a(): assert_type(f(), int)
    """,
    "fixture_named_like_test: requested and autouse fixtures are accepted": """
        import pytest
        @pytest.fixture
        def test_lost(): assert f()  # !
        @pytest.fixture
        def test_user(): return 1
        @pytest.fixture(autouse=True)
        def test_setup(test_user): ...
        class TestA:
            @pytest.fixture
            def test_method(self): assert f()  # !
    """,
    "nested_test: functions, methods and classes": """
        import pytest
        def test_a():
            @pytest.mark.skip
            def test_b(): assert f()  # !
            def test_called(): assert f()
            test_called()
            try:
                def test_invalid(value=fail()): ...
            except* TypeError:
                pass
            class TestInner:  # !
                def test_c(self): assert f()
        class TestA:
            def test_d(self):
                async def test_e(self): assert f()  # !
    """,
    "async_test_without_runner: markers at every level, and the anyio fixture": """
        import unittest
        import pytest
        async def test_a(): ...  # !
        @pytest.mark.asyncio
        async def test_b(): ...
        @pytest.mark.trio
        class TestA:
            async def test_c(self): ...
        async def test_d(anyio_backend): ...
        class Plain(unittest.TestCase):
            async def test_e(self): ...  # !
        class Isolated(unittest.IsolatedAsyncioTestCase):
            async def test_e(self): ...
    """,
    "async_test_without_runner: TestCase as fallback for a missing library": """
        try:
            from no_such_library import AsyncCase
        except ImportError:
            from unittest import TestCase as AsyncCase
        from unittest import TestCase
        import pytest
        class Server(AsyncCase):
            async def test_a(self): ...
        class Plain(TestCase):
            @pytest.mark.anyio
            async def test_a(self): ...  # !
    """,
    "async_test_without_runner: automatic mode": """
        async def test_a(): ...
        --- pytest.ini
        [pytest]
        asyncio_mode = auto
    """,
    "async_test_without_runner: a hook runs it": """
        async def test_a(): ...
        --- conftest.py
        def pytest_pyfunc_call(pyfuncitem): ...
    """,
    "async_test_without_runner: a missing plugin may run it": """
        async def test_a(): ...
        --- requirements-dev.txt
        pytest-some-loop>=1
    """,
    "nested_test: a describe block": """
        def describe_cart():
            def test_a(): assert f()
    """,
    "uncollected_test_file: sample data and benchmarks": """
        --- tests/fixtures/sample/checks.py
        def test_a(): assert f()
        --- tests/perf.py
        def test_a(): assert f()
    """,
    "uncollected_test_file: another runner collects it": """
        --- tests/cart_tests.py
        def test_a(): assert f()
        --- Makefile
        test: ; nose2 -v
    """,
    "hidden_test_file: a package is missing from testpaths": """
        --- pytest.ini
        [pytest]
        testpaths = packages/a/tests
        addopts = --ignore=packages/ignored
        --- packages/a/pyproject.toml
        --- packages/a/tests/test_a.py
        def test_a(): assert f()
        --- packages/b/pyproject.toml
        --- packages/b/tests/test_b.py
        def test_b(): assert f()  # !
        --- packages/separate/tox.ini
        [pytest]
        --- packages/ignored/test_c.py
        def test_c(): assert f()
        --- packages/nightly/test_d.py
        def test_d(): assert f()
        --- examples/test_e.py
        def test_e(): assert f()
        --- .github/workflows/ci.yml
        run: pytest packages/nightly
    """,
    "hidden_test_file: a job runs a parent directory": """
        --- pytest.ini
        [pytest]
        testpaths = tests/unit
        --- tests/unit/test_a.py
        --- tests/slow/test_b.py
        def test_b(): assert f()
        --- CONTRIBUTING.md
        Run `pytest -q tests` before a release.
    """,
    "hidden_test_file: norecursedirs matches tests, but not build output": """
        --- pytest.ini
        [pytest]
        norecursedirs = build lib
        --- build/lib/test_a.py
        def test_a(): assert f()
        --- tests/build/test_b.py
        def test_b(): assert f()  # !
        --- tests/lib/test_c.py
        def test_c(): assert f()  # !
        --- tests/lib/test_d.py
        def test_d(): assert f()  # suitelens: ignore hidden_test_file
    """,
    "conftest_import: another conftest has the same name": """
        --- conftest.py
        --- tests/a/conftest.py
        --- tests/a/test_a.py
        from typing import TYPE_CHECKING
        from conftest import BOOKS  # !
        if TYPE_CHECKING:
            from conftest import Cart
        --- tests/b/conftest.py
    """,
    "conftest_import: the other conftest is in a parent directory or a package": """
        --- conftest.py
        --- tests/conftest.py
        --- tests/test_a.py
        import conftest
        --- tests/b/__init__.py
        --- tests/b/conftest.py
        --- tests/b/test_b.py
        from .conftest import BOOKS
        from b.conftest import BOOKS
        from tests.b import conftest  # !
    """,
    "conftest_import: importlib mode": """
        from tests.conftest import BOOKS
        --- tests/conftest.py
        --- pytest.ini
        [pytest]
        addopts = --import-mode=importlib
    """,
}


@pytest.mark.parametrize("case_name", CASES)
def test_rule_reports_marked_lines(rule_runner, case_name):
    selector = case_name.partition(":")[0]
    rule_runner.assert_reports_marked_lines(selector, CASES[case_name])
