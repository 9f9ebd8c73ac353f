from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule


@rule("PY-TEST0109", "unused_fixture", help="delete it, or request it", applies=lambda module: module.has_all_requests)
def find_unused_fixtures(module: CheckedModule) -> Violations:
    """A fixture is never requested.

    Requests count from the whole project, whichever files are being checked: parameters, `usefixtures`, other fixtures,
    inherited tests, `getfixturevalue`, and any string that equals the name. A fixture that is autouse, imported
    elsewhere, or overrides a plugin's is in use.

    Nothing is reported where a plugin, a base class, an unparsable file or a computed name might request the fixture.
    That includes every project that uses pytest-cases, pytest-factoryboy, lazy fixtures or `pytest.register_fixture`.

    Flagged:
        import pytest

        @pytest.fixture
        def cart():
            return Cart()

        def test_total():
            assert Cart().total == 0

    Accepted:
        import pytest

        @pytest.fixture
        def cart():
            return Cart()

        @pytest.mark.parametrize("name", ["cart"])
        def test_total(request, name):
            assert request.getfixturevalue(name).total == 0
    """
    for fixture, node, condition in module.unrequested_fixtures:
        if not (module.is_collected and module.project.is_test_function_name(node.name)):  # PY-TEST0106 reports those.
            yield RuleViolation([node], f"nothing requests fixture `{fixture.name}`", unless=condition)
