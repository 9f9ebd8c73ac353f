"""The table of facts about plugins."""

import re

import pytest

from suitelens.known_plugins import KNOWN_PLUGINS, is_name_keyed_fixture, is_name_keyed_mark, provides_fixture


def test_keys_are_normalized_distribution_names():
    assert [name for name in KNOWN_PLUGINS if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name)] == []


def test_fixture_patterns_apply_only_to_their_distribution():
    assert provides_fixture("pytest-mock", "session_mocker")
    assert not provides_fixture("pytest-cov", "session_mocker")
    assert not provides_fixture("pytest-unlisted", "mocker")


@pytest.mark.parametrize(
    "name", ["benchmark", "snapshot_json", "regtest", "data_regression", "default_cassette_name", "datadir"]
)
def test_name_keyed_fixture_is_recognized(name):
    assert is_name_keyed_fixture(name)


def test_name_keyed_fixtures_and_marks_are_distinct():
    assert is_name_keyed_mark("dependency") and not is_name_keyed_fixture("dependency")
    assert is_name_keyed_fixture("file_regression") and not is_name_keyed_mark("regression")
