"""The differences between pytest releases that affect collection."""

MIN_SUPPORTED_VERSION, MAX_SUPPORTED_VERSION = (8, 4), (9, 2)


class PytestFeatures:
    def __init__(self, version: tuple[int, int]) -> None:
        self.native_toml = version >= (9, 0)
        """pytest.toml and `[tool.pytest]` are read, and an empty .pytest.ini is a config file."""
        self.strict_settings = version >= (9, 0)
        """The `--strict*` options set ini settings, and the `strict` setting enables all of them."""
        self.overrides_in_addopts = version >= (9, 1)
        """`-o` in `addopts` takes effect."""
        self.checked_config_file = version >= (9, 2)
        """`-c` rejects a path that is not a config file, and any TOML file may contain a `[pytest]` table."""
        self.regroups_by_value = version >= (9, 2)
        """Higher-scoped parameters are compared by value instead of by index."""
        self.checks_mark_expressions = version >= (9, 2)
        """Under strict markers, `-m` may name only registered marks."""
        self.plain_keywords_only = version >= (9, 2)
        """`-k` does not match `pytestmark`, `cache_parameters` or a function's private attributes."""
        self.merges_overlapping_arguments = version >= (9, 0)
        """An argument is dropped if another argument contains it."""
        self.follows_overridden_fixtures = version >= (9, 0)
        """A fixture's requests are resolved depth first, including those of the fixtures that it overrides."""
        self.depth_first_closure = version >= (9, 1)
        """The test function's requests are resolved in the same depth-first order."""
        self.trailing_comma_unpacks = version >= (9, 1)
        """`parametrize("a,", ...)` takes rows of one value."""
        self.partly_indirect_overrides = version >= (9, 1)
        """The direct names of a partly indirect `parametrize` override the fixtures with those names."""
        self.conftests_follow_plugins = version >= (9, 1)
        """The rootdir's autouse fixtures come after every plugin's, whichever was loaded first."""
        self.skipped_case_fixture = version >= (9, 1)
        """A skipped TestCase gets a fixture that skips it."""
        self.warns_of_iterators = version >= (9, 1)
        """An iterator as the values of `parametrize` causes a warning."""
        self.shortens_long_ids = version >= (9, 2)
        """A string of over 100 characters gets its ID from `parametrize_long_str_id_strategy`."""

    def is_keyword_attribute(self, name: str) -> bool:
        """Return whether `-k` matches the attribute `name` of a test function."""
        return not (self.plain_keywords_only and (name.startswith("_") or name in ("pytestmark", "cache_parameters")))


def is_supported_version(version: tuple[int, int]) -> bool:
    return MIN_SUPPORTED_VERSION <= version <= MAX_SUPPORTED_VERSION
