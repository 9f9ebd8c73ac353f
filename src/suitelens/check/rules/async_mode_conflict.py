import re

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule


@rule(
    "PY-TEST0006",
    "async_runner_auto_mode_conflict",
    help="keep one of the two in auto mode, and mark the tests that need the other",
    role="config",
)
def find_async_mode_conflict(module: CheckedModule) -> Violations:
    """anyio and pytest-asyncio are both in auto mode.

    Both plugins then claim every async test and fixture, so a fixture can run in another event loop than its test, and
    a test that is meant for Trio runs on asyncio. The modes are read from pytest's settings and from `addopts`.

    The finding is in pytest's configuration file. That file is checked with any directory, and by the pre-commit hook.

    Flagged in pytest.ini:
        [pytest]
        asyncio_mode = auto
        anyio_mode = auto

    Accepted in pytest.ini:
        [pytest]
        asyncio_mode = strict
        anyio_mode = auto
    """
    project = module.project
    plugin_options = {name.strip() for name in project.config.parse_arguments().values["plugins"]}
    is_auto = all(project.plugins.get_mode(key) == "auto" for key in ("anyio_mode", "asyncio_mode"))
    if not is_auto or plugin_options & {"no:anyio", "no:asyncio"}:
        return
    for number, text in enumerate(module.source.lines, 1):
        if match := re.match(r"[^#;]*?(anyio|asyncio)[-_]mode[^#;\r\n]*[^#;\s]", text):
            node = module.create_text_node(number, *match.span())
            yield RuleViolation([node], "anyio and pytest-asyncio are both in auto mode, so both run each async test")
            return
