import pytest

CASES = {
    "PY-TEST0013: inline, assigned and dict literals": """
        def test_a():
            for number in (1, -2, 3):  # !
                assert f(number)
        def test_b():
            cases = [("a", 1), ("b", 2), ("c", None)]
            for text, expected in cases:  # !
                result = f(text)
                assert result == expected
        def test_c():
            for text, expected in {"a": 1, "b": 2, "c": 3}.items():  # !
                assert_equal(f(text), expected)
    """,
    "PY-TEST0013: too few, computed, no assertion, not a test, subtests and shared state": """
        def test_a(subtests):
            for number in (1, 2):
                assert f(number)
            for number in (1, 2, g()):
                assert f(number)
            for number in (1, 2, 3):
                f(number)
            for number in (1, 2, 3):
                with subtests.test():
                    assert f(number)
            stack = Stack()
            for number in (1, 2, 3):
                stack.push(number)
                assert stack.top() == number
        def helper():
            for number in (1, 2, 3):
                assert f(number)
    """,
    "PY-TEST0013: minimum_loop_cases setting": """
        def test_a():
            for number in (1, 2):  # !
                assert f(number)
        --- pyproject.toml
        [tool.suitelens]
        minimum_loop_cases = 2
    """,
    "duplicate_test: docstrings and literal notation are ignored": """
        import pytest
        def test_a():  # !
            "Rejects one."
            with pytest.raises(ValueError): f(1)
        def test_b():
            with pytest.raises(ValueError): f(0x1)
        def test_c():
            with pytest.raises(ValueError): f(True)
    """,
    "duplicate_test: placeholders, other marks and name-dependent tests": """
        import pytest
        def test_a(): pass
        def test_b(): pass
        def test_c(): assert f()
        @pytest.mark.slow
        def test_d(): assert f()
        def test_e(request): assert f(request.node.name)
        def test_f(request): assert f(request.node.name)
        def test_k(): assert f(inspect.currentframe())
        def test_l(): assert f(inspect.currentframe())
        def test_g(snapshot): assert f() == snapshot
        def test_h(snapshot): assert f() == snapshot
        def test_i(betamax_session): assert f(betamax_session)
        def test_j(betamax_session): assert f(betamax_session)
    """,
    "always_true_assertion: truthy expressions": """
        def test_a(self):
            assert True  # !
            assert 1, f()  # !
            assert "message"  # !
            assert f"{f()} is wrong"  # !
            assert (f(x) for x in g())  # !
            assert (f(),)  # !
            assert t""  # !
            assert lambda: f()  # !
            assert (*x for x in f())  # !
            self.assertTrue("a", f())  # !
    """,
    "always_true_assertion: expressions that may be false": """
        def test_a():
            assert (f())
            assert (*f(),)
            assert f"{f()}"
            assert [x for x in f()]
            assert [*x for x in f()]
            assert {**x for x in f()}
            assert f() and True
            try:
                f()
                assert True
            except* ValueError:
                pass
            try:
                f()
            except ValueError:
                assert True
            else:
                assert False
    """,
    "uncalled_mock_assertion: expression statement or assert": """
        def test_a(mock):
            mock.assert_not_called  # !
            assert mock.send.assert_awaited_once  # !
            check = mock.assert_called_with
            assert mock.called
    """,
    "PY-TEST0013: iterations that may depend on each other": """
        SEEN = set()
        def remember(code):
            SEEN.add(code)
        def test_same_input():
            for code, is_new in [("a", True), ("a", False), ("b", True)]:
                assert redeem(code) == is_new
        def test_no_input():
            for expected in (1, 2, 3):
                assert create_id() == expected
        def test_helper():
            for code in ("a", "b", "c"):
                assert remember(code)
        def test_receiver(account):
            for amount, balance in [(1, 1), (2, 3), (3, 6)]:
                assert account.deposit(amount) == balance
        def test_argument():
            ledger = Ledger()
            for amount in (1, 2, 3):
                assert book(ledger, amount)
        def test_counter():
            count = 0
            for amount in (1, 2, 3):
                count += amount
                assert f(amount) == count
        def test_early_exit():
            for amount in (1, 2, 3):
                assert f(amount)
                break
        def test_query(client):
            for path, status in [("/a", 200), ("/b", 200), ("/c", 404)]:  # !
                url = path + "/"
                assert client.get(url).status == status
    """,
    "ALL: a rule code in a comment may have any letter case": """
        def test_a():
            assert 1  # suitelens: ignore py-test0112
            assert f()  # suitelens: ignore py-test0112 -- stale # !
    """,
    "async_runner_auto_mode_conflict: an option overrides the setting": """
        --- pytest.ini
        [pytest]
        addopts = --asyncio-mode=strict
        asyncio_mode = auto
        anyio_mode = auto
    """,
}


@pytest.mark.parametrize("case_name", CASES)
def test_rule_reports_marked_lines(rule_runner, case_name):
    selector = case_name.partition(":")[0]
    rule_runner.assert_reports_marked_lines(selector, CASES[case_name])


@pytest.mark.parametrize(("comment", "lines"), [("", [3]), ("# suitelens: ignore PY-TEST0006 -- it's tested", [])])
def test_async_mode_conflict_is_reported_in_configuration_file(rule_runner, comment, lines):
    rule_runner.write_files(f"--- pytest.ini\n[pytest]\n{comment}\naddopts = --asyncio-mode auto\nanyio_mode = auto")
    findings = rule_runner.get_findings("ALL")
    assert [(finding.path, finding.span.line) for finding in findings] == [("pytest.ini", line) for line in lines]
