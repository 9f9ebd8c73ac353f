"""The catalog of rules, and which of them the settings and options select for each file."""

import ast
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
lazy import difflib

from suitelens.check import rules
from suitelens.check.module import CheckedModule, Rule
from suitelens.config.settings import Settings
from suitelens.errors import UsageError
from suitelens.paths import get_relative_path

MAX_COMPARED_ALIAS_LENGTH = 100

type Selectors = Sequence[str]


def _discover_rules() -> Iterator[Rule]:
    """Import every module in `check/rules/`, so that adding a file adds a rule."""
    for file_name in os.listdir(rules.__path__[0]):
        if file_name.endswith(".py") and file_name[0].isalpha():
            module = importlib.import_module(f"{rules.__name__}.{file_name.removesuffix('.py')}")
            yield from (value for value in vars(module).values() if type(value) is Rule)


def index_rules(rules: Iterable[Rule]) -> frozendict[str, Rule]:
    """Return `rules` by alias, which is a code or a name, in the order of their codes."""
    rules_by_alias: dict[str, Rule] = {}
    for rule in sorted(rules, key=lambda rule: rule.code):
        if any(rules_by_alias.setdefault(alias, rule) is not rule for alias in (rule.code, rule.name)):
            raise ValueError(f"rule {rule.code} ({rule.name}): another rule has the same code or name")
    return frozendict(rules_by_alias)


RULES_BY_ALIAS = index_rules(_discover_rules())
RULES = frozendict({rule.code: rule for rule in RULES_BY_ALIAS.values()})


class RuleSelection:
    """`select` replaces the selection of `settings`. `extend_select` and `ignore` then modify the result."""

    def __init__(
        self, settings: Settings, select: Selectors | None = None, extend_select: Selectors = (), ignore: Selectors = ()
    ) -> None:
        check_settings, origin = settings.check, f"{settings.path}: [tool.suitelens]: "
        codes = {code for code, rule in RULES.items() if rule.default}
        if check_settings.select is not None:
            codes = _resolve_selectors(check_settings.select, f"{origin}select")
        codes |= _resolve_selectors(check_settings.extend_select, f"{origin}extend_select")
        codes -= _resolve_selectors(check_settings.ignore, f"{origin}ignore")
        if select is not None:
            codes = _resolve_selectors(select, "--select")
        codes |= _resolve_selectors(extend_select, "--extend-select")
        self.codes = sorted(codes - _resolve_selectors(ignore, "--ignore"))
        self._settings_directory = os.path.dirname(settings.path or "") or os.curdir
        self._ignored_codes_by_pattern = {
            pattern.removeprefix("./").rstrip("/"): _resolve_selectors(selectors, f"{origin}per_file_ignores")
            for pattern, selectors in check_settings.per_file_ignores.items()
        }

    def get_rules(self, path: str) -> list[Rule]:
        """Return the selected rules that `per_file_ignores` does not disable for the absolute `path`."""
        path, entries = get_relative_path(path, self._settings_directory), self._ignored_codes_by_pattern.items()
        ignored_codes = {*codes for pattern, codes in entries if _matches_pattern(path, pattern)}
        return [RULES[code] for code in self.codes if code not in ignored_codes]

    def is_suppressed(self, module: CheckedModule, code: str, nodes: Iterable[ast.stmt]) -> bool:
        """Return whether the selection or a comment disables the rule `code` for any of `nodes`."""
        is_selected = any(rule.code == code for rule in self.get_rules(module.source.path))
        return not is_selected or bool(module.suppressions.find_covering(code, RULES[code].name, nodes))


def find_rule(alias: str) -> Rule | None:
    """Return the rule with the name `alias`, or with that code in any letter case."""
    return RULES_BY_ALIAS.get(alias) or RULES.get(alias.upper())


def describe_unknown_rule(alias: str) -> str:
    matches = difflib.get_close_matches(alias[:MAX_COMPARED_ALIAS_LENGTH], RULES_BY_ALIAS, n=1)
    hint = f"did you mean {matches[0]}?" if matches else "`suitelens rule` lists them"
    return f"unknown rule {alias!r}; {hint}"


def _resolve_selectors(selectors: Selectors, origin: str) -> set[str]:
    """Return the codes that match `selectors`: codes, code prefixes, names or `ALL`. `origin` prefixes an error."""
    codes = set()
    for selector in selectors:
        prefix = "" if selector == "ALL" else selector.upper()
        matches = {code for code, rule in RULES.items() if code.startswith(prefix) or rule.name == selector}
        if not matches or not selector:
            raise UsageError(f"{origin}: {describe_unknown_rule(selector)}")
        codes |= matches
    return codes


def _matches_pattern(path: str, pattern: str) -> bool:
    """Return whether `pattern` matches `path` or a parent directory. Without a slash, it matches at any depth."""
    components = path.split("/")
    prefixes = ["/".join(components[:end]) for end in range(1, len(components) + 1)]
    names = prefixes if "/" in pattern else components
    return any(fnmatchcase(name, variant) for name in names for variant in (pattern, pattern.replace("**/", "")))
