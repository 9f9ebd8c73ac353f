"""Facts about well-known pytest plugins, one row per distribution. They apply even if it is not installed."""

from collections.abc import Iterable
from typing import NamedTuple
lazy from fnmatch import fnmatchcase


class KnownPlugin(NamedTuple):
    """Facts about one plugin. Fields that hold several names or glob patterns separate them with spaces."""

    fixtures: str | None = ""
    """Glob patterns of the fixtures that it provides or looks up. None if they are not catalogued."""
    module: str | None = None
    """Its top-level module, set only if static collection models the effect of its hooks.

    Those hooks are then not evaluated. Its options, marks and fixtures still come from its source.
    """
    min_version: tuple[int, ...] = ()
    """The first release that static collection models."""
    unsupported_options: str = ""
    """Options (by `dest`), settings and `$VARIABLES` that make it change collection in a way that is not modelled."""
    is_transparent: bool = False
    """Whether its hooks leave synchronous, undecorated tests as they are, and do not depend on the selection."""
    skippable_module: str | None = None
    """Its top-level module, set if it is not transparent, but treats each test alike whichever others are collected."""
    async_mark: str | None = None
    async_fixtures: str = ""
    """Fixtures that make it run an async test that requests them."""
    async_mode: tuple[str, str] | None = None
    """The setting and the value that make it run unmarked async tests."""
    async_runners: str = ""
    """Plugin or distribution names under which it runs every async test."""
    name_keyed_fixtures: str = ""
    """Glob patterns of the fixtures that store or look up data under the test's name."""
    name_keyed_marks: str = ""
    """Glob patterns of the marks that store or look up data under the test's name."""


KNOWN_PLUGINS = frozendict(
    {
        "aiohttp": KnownPlugin(
            "aiohttp_client aiohttp_client_cls aiohttp_raw_server aiohttp_server aiohttp_unused_port loop",
            async_runners="aiohttp.pytest_plugin",
        ),
        "alt-pytest-asyncio": KnownPlugin(None, async_runners="alt-pytest-asyncio"),
        "anyio": KnownPlugin(
            "anyio_backend anyio_backend_name anyio_backend_options free_tcp_port* free_udp_port*",
            module="anyio",
            is_transparent=True,
            min_version=(3,),
            async_mark="anyio",
            async_fixtures="anyio_backend anyio_backend_name anyio_backend_options",
            async_mode=("anyio_mode", "auto"),
        ),
        "betamax": KnownPlugin(None, name_keyed_fixtures="betamax_session"),
        "celery": KnownPlugin("celery_* depends_on_current_app use_celery_app_trap"),
        "faker": KnownPlugin("faker faker_locale faker_seed", module="faker", is_transparent=True),
        "hypothesis": KnownPlugin(module="_hypothesis_pytestplugin", is_transparent=True),
        "inline-snapshot": KnownPlugin(module="inline_snapshot"),
        "logfire": KnownPlugin("capfire"),
        "platformdirs": KnownPlugin("platformdirs_isolated"),
        "pyfakefs": KnownPlugin("fs fs_class fs_module fs_session", module="pyfakefs", is_transparent=True),
        "pytest-aiohttp": KnownPlugin("aiohttp_*", async_runners="pytest-aiohttp"),
        "pytest-arraydiff": KnownPlugin(None, name_keyed_marks="array_compare"),
        "pytest-asyncio": KnownPlugin(
            "event_loop event_loop_policy unused_tcp_port* unused_udp_port*",
            module="pytest_asyncio",
            is_transparent=True,
            min_version=(1,),
            async_mark="asyncio",
            async_mode=("asyncio_mode", "auto"),
        ),
        "pytest-asyncio-cooperative": KnownPlugin(None, async_mark="asyncio_cooperative"),
        "pytest-base-url": KnownPlugin("base_url"),
        "pytest-benchmark": KnownPlugin(
            "benchmark benchmark_weave",
            module="pytest_benchmark",
            skippable_module="pytest_benchmark",
            unsupported_options="benchmark_skip benchmark_only",
            name_keyed_fixtures="benchmark",
        ),
        "pytest-celery": KnownPlugin("celery_* default_* depends_on_current_app"),
        "pytest-check": KnownPlugin("check"),
        "pytest-clarity": KnownPlugin(),
        "pytest-click": KnownPlugin("cli_runner isolated_cli_runner"),
        "pytest-codspeed": KnownPlugin(
            "benchmark codspeed_benchmark",
            module="pytest_codspeed",
            unsupported_options="codspeed $CODSPEED_ENV",
            name_keyed_fixtures="benchmark",
        ),
        "pytest-cov": KnownPlugin("cov no_cover", module="pytest_cov", is_transparent=True),
        "pytest-curio": KnownPlugin(None, async_mark="curio"),
        "pytest-datadir": KnownPlugin("datadir lazy_datadir original_datadir shared_datadir"),
        "pytest-datadir-ng": KnownPlugin(None, name_keyed_fixtures="datadir datadir_copy"),
        "pytest-dependency": KnownPlugin(skippable_module="pytest_dependency", name_keyed_marks="dependency"),
        "pytest-django": KnownPlugin(
            "admin_client admin_user async_client async_rf client db django_* live_server mailoutbox rf "
            "settings transactional_db",
            module="pytest_django",
            skippable_module="pytest_django",
            min_version=(4, 5),
            unsupported_options="dc DJANGO_CONFIGURATION $DJANGO_CONFIGURATION",
        ),
        "pytest-docker": KnownPlugin("docker_*"),
        "pytest-doctestplus": KnownPlugin(),
        "pytest-dotenv": KnownPlugin(),
        "pytest-env": KnownPlugin(),
        "pytest-examples": KnownPlugin("eval_example"),
        "pytest-flask": KnownPlugin("accept_* app client client_class config live_server"),
        "pytest-forked": KnownPlugin(module="pytest_forked", is_transparent=True),
        "pytest-freezegun": KnownPlugin("freezer"),
        "pytest-freezer": KnownPlugin("freezer"),
        "pytest-github-actions-annotate-failures": KnownPlugin(),
        "pytest-golden": KnownPlugin(None, name_keyed_fixtures="*golden*", name_keyed_marks="*golden*"),
        "pytest-html": KnownPlugin("extra extras", module="pytest_html", is_transparent=True),
        "pytest-httpbin": KnownPlugin("httpbin*"),
        "pytest-httpserver": KnownPlugin("httpserver* make_httpserver"),
        "pytest-httpx": KnownPlugin("httpx_mock"),
        "pytest-icdiff": KnownPlugin(),
        "pytest-instafail": KnownPlugin(module="pytest_instafail", is_transparent=True),
        "pytest-localserver": KnownPlugin("httpserver httpsserver smtpserver"),
        "pytest-memray": KnownPlugin(),
        "pytest-metadata": KnownPlugin(
            "include_metadata_in_junit_xml metadata", module="pytest_metadata", is_transparent=True
        ),
        "pytest-mock": KnownPlugin("mocker *_mocker", module="pytest_mock", is_transparent=True),
        "pytest-mpl": KnownPlugin(name_keyed_marks="mpl_image_compare"),
        "pytest-mypy": KnownPlugin(),
        "pytest-mypy-plugins": KnownPlugin(),
        "pytest-order": KnownPlugin(skippable_module="pytest_order"),
        "pytest-playwright": KnownPlugin(
            "browser browser_* connect_options context is_chromium is_firefox is_webkit new_context page playwright"
        ),
        "pytest-pretty": KnownPlugin(),
        "pytest-qt": KnownPlugin("qapp qapp_args qapp_cls qtbot qtlog qtmodeltester"),
        "pytest-random-order": KnownPlugin(),
        "pytest-randomly": KnownPlugin("faker_seed", skippable_module="pytest_randomly"),
        "pytest-recording": KnownPlugin(
            "block_network default_cassette_name record_mode vcr vcr_*",
            name_keyed_fixtures="vcr vcr_* *cassette*",
            name_keyed_marks="vcr *cassette*",
        ),
        "pytest-regressions": KnownPlugin("*_regression", name_keyed_fixtures="*_regression"),
        "pytest-regtest": KnownPlugin(None, name_keyed_fixtures="regtest"),
        "pytest-remotedata": KnownPlugin(),
        "pytest-repeat": KnownPlugin(skippable_module="pytest_repeat"),
        "pytest-rerunfailures": KnownPlugin(module="pytest_rerunfailures", is_transparent=True),
        "pytest-run-parallel": KnownPlugin(
            "iteration_index num_iterations num_parallel_threads thread_comp thread_index",
            module="pytest_run_parallel",
            unsupported_options="parallel_threads iterations forever skip_thread_unsafe",
        ),
        "pytest-runner": KnownPlugin(),
        "pytest-snapshot": KnownPlugin("snapshot", name_keyed_fixtures="snapshot"),
        "pytest-socket": KnownPlugin("socket_disabled socket_enabled"),
        "pytest-split": KnownPlugin(module="pytest_split", unsupported_options="splits group"),
        "pytest-subprocess": KnownPlugin("fake_process fp"),
        "pytest-subtests": KnownPlugin("subtests", module="pytest_subtests", is_transparent=True),
        "pytest-sugar": KnownPlugin(module="pytest_sugar", is_transparent=True),
        "pytest-testmon": KnownPlugin(),
        "pytest-timeout": KnownPlugin(module="pytest_timeout", is_transparent=True),
        "pytest-tornado": KnownPlugin(None, async_mark="gen_test"),
        "pytest-trio": KnownPlugin(
            "autojump_clock mock_clock nursery",
            module="pytest_trio",
            skippable_module="pytest_trio",
            unsupported_options="trio_mode",
            async_mark="trio",
            async_mode=("trio_mode", "true"),
        ),
        "pytest-vcr": KnownPlugin("vcr vcr_*", name_keyed_fixtures="vcr vcr_*", name_keyed_marks="vcr"),
        "pytest-watch": KnownPlugin(),
        "pytest-xdist": KnownPlugin(
            "testrun_uid worker_id", module="xdist", is_transparent=True, unsupported_options="looponfail"
        ),
        "pytest-xprocess": KnownPlugin("xprocess"),
        "requests-mock": KnownPlugin("requests_mock"),
        "respx": KnownPlugin("respx_mock"),
        "suitelens": KnownPlugin(
            module="suitelens", is_transparent=True, unsupported_options="suitelens_sizes suitelens_shard"
        ),
        "syrupy": KnownPlugin("snapshot", name_keyed_fixtures="*snapshot*"),
        "time-machine": KnownPlugin("time_machine", skippable_module="time_machine"),
        "typeguard": KnownPlugin(module="typeguard", is_transparent=True),
    }
)
"""By normalized distribution name."""

MODELLED_PLUGINS = frozendict({plugin.module: plugin for plugin in KNOWN_PLUGINS.values() if plugin.module})
TRANSPARENT_PLUGINS = frozenset(module for module, plugin in MODELLED_PLUGINS.items() if plugin.is_transparent)
SKIPPABLE_PLUGINS = TRANSPARENT_PLUGINS.union(filter(None, (row.skippable_module for row in KNOWN_PLUGINS.values())))
"""The plugins with collection hooks under which test modules may be skipped, by top-level module."""
FIXTURE_PATTERNS = frozendict(
    {name: tuple(plugin.fixtures.split()) for name, plugin in KNOWN_PLUGINS.items() if plugin.fixtures is not None}
)
"""By distribution name, for the plugins whose fixtures are catalogued."""
ASYNC_MARKS = frozenset(plugin.async_mark for plugin in KNOWN_PLUGINS.values() if plugin.async_mark)
ASYNC_FIXTURES = frozenset(name for plugin in KNOWN_PLUGINS.values() for name in plugin.async_fixtures.split())
ASYNC_MODES = frozendict(plugin.async_mode for plugin in KNOWN_PLUGINS.values() if plugin.async_mode)
ASYNC_RUNNERS = frozenset(name for plugin in KNOWN_PLUGINS.values() for name in plugin.async_runners.split())
_NAME_KEYED_FIXTURES = {pattern for plugin in KNOWN_PLUGINS.values() for pattern in plugin.name_keyed_fixtures.split()}
_NAME_KEYED_MARKS = {pattern for plugin in KNOWN_PLUGINS.values() for pattern in plugin.name_keyed_marks.split()}


def provides_fixture(distribution: str, fixture_name: str) -> bool:
    """Return whether `distribution` is known to provide or look up `fixture_name`."""
    return _matches_any(fixture_name, FIXTURE_PATTERNS.get(distribution, ()))


def is_name_keyed_fixture(fixture_name: str) -> bool:
    """Return whether the fixture keys data by the test's name, so that renaming a test changes its behaviour."""
    return _matches_any(fixture_name, _NAME_KEYED_FIXTURES)


def is_name_keyed_mark(mark_name: str) -> bool:
    """Return whether the mark keys data by the test's name, so that renaming a test changes its behaviour."""
    return _matches_any(mark_name, _NAME_KEYED_MARKS)


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    # The substring test avoids compiling a regular expression for most patterns.
    return any(pattern.strip("*") in name and fnmatchcase(name, pattern) for pattern in patterns)
