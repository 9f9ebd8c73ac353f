"""The node ID under which a test is recorded: without secrets, and the same in every run, shard and xdist worker."""

import sys
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import pytest

from suitelens.nodeids import SEPARATOR, strip_parameters
from suitelens.redact import find_secret_arguments, number_duplicates, redact_nodeid, redact_text

PLUGIN_NAME = "suitelens-recorded-ids"
REPORT_ATTRIBUTE = "suitelens_recorded_ids"


class RecordedIdPlugin:
    """Redacts the IDs of all cases together, including deselected ones, so that no ID depends on the selection.

    xdist's controller has no items, so each worker attaches what it computed to its first report.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._cases: list[pytest.Item] = []
        self._redacted_nodeids: dict[str, str] | None = None
        """By original node ID, for the IDs that redaction changes. None until the items are known."""
        self._secrets: dict[str, list[str]] = {}
        self._must_send = hasattr(config, "workerinput")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        """As the innermost wrapper, it sees the cases that `--lf` removes too."""
        report = yield
        self._cases += [item for item in report.result if isinstance(item, pytest.Item) and "[" in item.name]
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.redact_items(session.items)
        self._cases = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        if self._must_send:
            self._must_send = False
            vars(report)[REPORT_ATTRIBUTE] = self._redacted_nodeids, self._secrets
        elif data := vars(report).pop(REPORT_ATTRIBUTE, None):
            self._redacted_nodeids, self._secrets = data
        return (yield)

    def redact_items(self, items: Iterable[pytest.Item]) -> None:
        """Compute the recorded IDs of `items` and of their deselected siblings. A hook may have changed their IDs."""
        redacted_nodeids = {}
        for item in (*self._cases, *items):
            if (nodeid := self._strip_xdist_group(item.nodeid)).endswith("]") and nodeid not in redacted_nodeids:
                callspec = getattr(item, "callspec", None)
                if secrets := find_secret_arguments(callspec.params) if callspec else []:
                    self._secrets[nodeid] = secrets
                redacted_nodeids[nodeid] = redact_nodeid(nodeid, secrets)
        self._redacted_nodeids = number_duplicates(redacted_nodeids)

    def get_recorded_nodeid(self, nodeid: str) -> str:
        nodeid = self._strip_xdist_group(nodeid)
        if self._redacted_nodeids is not None:
            return self._redacted_nodeids.get(nodeid) or redact_nodeid(nodeid)  # A plugin may report other IDs.
        # No worker has sent a report, so any parameter ID may be a secret.
        function_nodeid = strip_parameters(nodeid)
        return nodeid if nodeid == function_nodeid else f"{function_nodeid}[***]"

    def redact_message(self, nodeid: str, message: str) -> str:
        """Redact the error `message` of a test. xdist's message about a crash has the `repr` of the node ID."""
        if (recorded_nodeid := self.get_recorded_nodeid(nodeid)) != nodeid:
            message = message.replace(repr(nodeid), repr(recorded_nodeid))
        return redact_text(message, self.get_secrets(nodeid))

    def get_secrets(self, nodeid: str) -> Sequence[str]:
        """Return the secrets among the parameter values of the test."""
        return self._secrets.get(self._strip_xdist_group(nodeid), ())

    def _strip_xdist_group(self, nodeid: str) -> str:
        """Remove the `@group` suffix that pytest-xdist before 3.9 appends in loadgroup mode."""
        if "@" in nodeid and nodeid.rfind("@") > max(nodeid.rfind("]"), nodeid.find(SEPARATOR)):
            options = self._config.option
            is_grouped = getattr(options, "loadgroup", False) or getattr(options, "dist", None) == "loadgroup"
            if is_grouped and tuple(map(int, sys.modules["xdist"].__version__.split(".")[:2])) < (3, 9):
                return nodeid.rpartition("@")[0]
        return nodeid


def get_recorded_id_plugin(config: pytest.Config) -> RecordedIdPlugin:
    """Return the plugin, which the first call for `config` registers."""
    if not isinstance(plugin := config.pluginmanager.get_plugin(PLUGIN_NAME), RecordedIdPlugin):
        config.pluginmanager.register(plugin := RecordedIdPlugin(config), PLUGIN_NAME)
    return plugin
