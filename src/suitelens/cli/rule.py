"""`suitelens rule`: list the rules, or print the documentation of one or all of them."""

import json
from collections.abc import Sequence

from suitelens.check.module import EXAMPLE_FILE, Rule, RuleExample
from suitelens.check.selection import RULES, describe_unknown_rule, find_rule
from suitelens.cli.arguments import CommandParser
from suitelens.cli.output import write_output
from suitelens.config.settings import CheckSettings
from suitelens.errors import UsageError
from suitelens.report.layout import align_columns


def run(arguments: list[str]) -> int:
    examples = ["suitelens rule", "suitelens rule PY-TEST0003", "suitelens rule unused_fixture"]
    parser = CommandParser("rule", examples=examples)
    parser.add_argument("rule", nargs="?", metavar="CODE", help="a rule's code or name")
    parser.add_argument("--all", action="store_true", help="explain every rule")
    parser.add_output_options("text", "json")
    options = parser.parse_args(arguments)

    rule = find_rule(options.rule) if options.rule else None
    if options.rule and rule is None:
        raise UsageError(describe_unknown_rule(options.rule))
    rules = [rule] if rule else list(RULES.values())
    if options.output_format == "json":
        text = json.dumps({"version": 1, "rules": list(map(_serialize_rule, rules))}, indent=2) + "\n"
    else:
        text = "\n".join(map(_render_rule_page, rules)) if options.rule or options.all else _render_rule_list(rules)
    write_output(text, options.output_file)
    return 0


def _render_rule_list(rules: Sequence[Rule]) -> str:
    rows = [(rule.code, rule.name, "" if rule.default else "(off)", rule.summary) for rule in rules]
    return "".join(f"{line}\n" for line in align_columns(rows, "<<<<"))


def _render_rule_page(rule: Rule) -> str:
    """Render the documentation of `rule` as Markdown, which is also readable in a terminal."""
    defaults = CheckSettings()
    options = ", ".join(f"`{option}` (default {getattr(defaults, option)})" for option in rule.options)
    status = ("On by default." if rule.default else "Off by default.") + (f" Settings: {options}." if options else "")
    parts = [f"## {rule.code} `{rule.name}`", rule.summary, rule.explanation, f"What to do: {rule.help}.", status]
    return "\n\n".join([*parts, *map(_render_example, rule.examples)]) + "\n"


def _serialize_rule(rule: Rule) -> dict[str, object]:
    keys = ("code", "name", "summary", "explanation", "help", "default", "options")
    return {key: getattr(rule, key) for key in keys} | {"examples": [example._asdict() for example in rule.examples]}


def _render_example(example: RuleExample) -> str:
    location = "" if example.path == EXAMPLE_FILE else f", in `{example.path}`"
    language = "python" if example.path.endswith(".py") else "ini"
    return f"{'Flagged' if example.is_flagged else 'Accepted'}{location}:\n\n```{language}\n{example.code}```"
