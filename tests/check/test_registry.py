import pytest
from support import REPOSITORY

from suitelens.check.module import rule
from suitelens.check.selection import RULES, index_rules

EXAMPLES = [
    pytest.param(documented_rule, example, id=f"{documented_rule.name}-{index}")
    for documented_rule in RULES.values()
    for index, example in enumerate(documented_rule.examples)
]
DOCSTRING = "Summary.\n\nExplanation.\n\nFlagged:\n    a\n\nAccepted:\n    b\n"


@pytest.mark.parametrize(("documented_rule", "example"), EXAMPLES)
def test_docstring_example_is_flagged_or_accepted(rule_runner, documented_rule, example):
    rule_runner.write_files(f"--- {example.path}\n{example.code.replace('# file: ', '--- ')}")
    codes = {finding.rule for finding in rule_runner.get_findings("ALL")}
    assert documented_rule.code in codes if example.is_flagged else not codes


def test_rules_page_matches_docstrings(project):
    """To update docs/rules.md, replace its rule sections with the output of `suitelens rule --all`."""
    page = (REPOSITORY / "docs" / "rules.md").read_text(encoding="utf-8")
    assert page[page.index("\n## PY-TEST") + 1 :] == project.run_suitelens("rule", "--all").stdout


def test_rules_page_lists_each_rule_with_its_default():
    page = (REPOSITORY / "docs" / "rules.md").read_text(encoding="utf-8")
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| PY-TEST")]
    assert [row[:3] for row in rows] == [
        [f"| {entry.code}", f"`{entry.name}`", "on" if entry.default else "off"] for entry in RULES.values()
    ]


def define_rule(code="PY-TEST0999", name="some_name", docstring=DOCSTRING, function=None):
    function = function or (lambda module: [])
    function.__doc__ = docstring
    return rule(code, name, help="fix it")(function)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"code": "X1"}, "the code must be PY-TEST and four digits"),
        ({"name": "Some-Name"}, "snake_case"),
        ({"docstring": None}, "the docstring must have"),
        ({"docstring": DOCSTRING.partition("Accepted")[0]}, "the docstring must have"),
        ({"function": lambda module, *, no_such: []}, "no_such is not a setting"),
    ],
)
def test_invalid_rule_definition_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=f"rule .*{message}"):
        define_rule(**arguments)


@pytest.mark.parametrize("arguments", [{"name": "other"}, {"code": "PY-TEST0998"}])
def test_duplicate_code_or_name_raises_value_error(arguments):
    with pytest.raises(ValueError, match="another rule has the same code or name"):
        index_rules([define_rule(), define_rule(**arguments)])
