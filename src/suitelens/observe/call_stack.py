"""Call stack analysis: which line of project code made an access, and through which libraries."""

import dis
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from suitelens.observe.path_kinds import PathClassifier, PathKind
from suitelens.originals import OriginalFunctions
from suitelens.pytest_internals import RUNNER_MODULES, is_pytest_module
from suitelens.sizes import ResourceType

type LibraryPolicy = Mapping[ResourceType, ResourceType | None]
"""Maps a resource type to the type that a library's internal access counts as, or to None to ignore it."""

NETWORK, FILESYSTEM, SUBPROCESS, DATABASE, SLEEP = ResourceType

NO_OVERRIDES: LibraryPolicy = frozendict()
IGNORE_ALL: LibraryPolicy = frozendict.fromkeys(ResourceType)
IGNORE_SLEEP: LibraryPolicy = frozendict({SLEEP: None})
IGNORE_FILES: LibraryPolicy = frozendict({FILESYSTEM: None})
IGNORE_NETWORK: LibraryPolicy = frozendict({NETWORK: None})
CHILD_PROCESS: LibraryPolicy = frozendict({FILESYSTEM: None, NETWORK: None, SLEEP: None})
DATABASE_DRIVER: LibraryPolicy = frozendict({**IGNORE_ALL, NETWORK: DATABASE, DATABASE: DATABASE})
_POLICY_ROWS: tuple[tuple[LibraryPolicy, str], ...] = (
    # Source for tracebacks, package data, and system information.
    (IGNORE_ALL, "linecache traceback inspect warnings _py_warnings importlib importlib_metadata importlib_resources"),
    (IGNORE_ALL, "pkgutil pkg_resources zipimport site sysconfig pydoc platform distro ctypes.util uuid mimetypes"),
    (IGNORE_ALL, "gettext netrc zoneinfo tempfile:_get_default_tempdir tempfile:_candidate_tempdir_list pytz"),
    (IGNORE_ALL, "dateutil.tz tzlocal certifi truststore requests.utils urllib.request:getproxies"),
    (IGNORE_ALL, "django.utils.translation matplotlib.font_manager cpuinfo joblib.externals.loky.backend.context"),
    (IGNORE_ALL, "threadpoolctl tqdm._monitor stack_data executing rich.traceback loguru._better_exceptions"),
    (IGNORE_ALL, "sentry_sdk.utils jinja2.debug werkzeug.debug.tbtools"),
    # Templates and translations load like imports.
    (
        IGNORE_FILES,
        "django.template.loaders django.template.utils django.template.backends.django:get_installed_libraries",
    ),
    (IGNORE_FILES, "jinja2.loaders jinja2.bccache mako.lookup mako.template:__init__ chameleon.loader"),
    (
        IGNORE_FILES,
        "chameleon.template:cook_check tornado.template:load genshi.template.loader flask.templating:get_source",
    ),
    (IGNORE_FILES, "babel.support babel.localedata flask_babel tornado.locale"),
    # The lookup of this machine's name.
    (IGNORE_NETWORK, "django.core.mail.utils email.utils:make_msgid"),
    # A helper process that the first semaphore starts, even for a pool of threads.
    (IGNORE_ALL, "multiprocessing.resource_tracker"),
    # Test tools.
    (IGNORE_ALL, "_pytest xdist execnet coverage pytest_cov hypothesis _hypothesis_pytestplugin pyfakefs freezegun"),
    (IGNORE_ALL, "time_machine pytest_timeout pytest_rerunfailures pytest_benchmark.session pytest_benchmark.utils"),
    (IGNORE_ALL, "typeguard._importhook pdb bdb debugpy _pydevd_bundle"),
    # The parts of pytest that run on behalf of the test.
    (NO_OVERRIDES, "_pytest._py _pytest.pytester _pytest.legacypath _pytest.monkeypatch:chdir"),
    (NO_OVERRIDES, "_pytest.raises _pytest.python_api _pytest.recwarn"),
    (CHILD_PROCESS, "subprocess asyncio.subprocess asyncio.base_subprocess gevent.subprocess trio._subprocess pty"),
    (CHILD_PROCESS, "concurrent.futures.process multiprocessing.process:start multiprocessing.process:join"),
    (CHILD_PROCESS, "multiprocessing.forkserver multiprocessing.managers multiprocessing.resource_sharer"),
    (CHILD_PROCESS, "multiprocessing.util joblib.externals.loky"),
    (CHILD_PROCESS, "joblib.parallel:_retrieve psutil:wait psutil:wait_procs pexpect ptyprocess"),
    (DATABASE_DRIVER, "psycopg psycopg_pool psycopg2 asyncpg aiopg pg8000 MySQLdb pymysql aiomysql asyncmy"),
    (DATABASE_DRIVER, "mysql.connector mariadb pymssql pytds oracledb pymongo motor redis valkey aioredis coredis"),
    (DATABASE_DRIVER, "pymemcache memcache cassandra neo4j clickhouse_driver clickhouse_connect elasticsearch"),
    (DATABASE_DRIVER, "elastic_transport opensearchpy influxdb_client snowflake.connector trino aiosqlite dbm"),
    (DATABASE_DRIVER, "sqlalchemy.pool sqlalchemy.dialects sqlalchemy.engine.default django.db.backends"),
    (DATABASE_DRIVER, "adbc_driver_manager lmdb"),
    # Polling, backoff and timeouts in servers and clients.
    (IGNORE_SLEEP, "socket socketserver aiohttp aiohappyeyeballs httpcore urllib3.util.wait uvicorn websockets grpc"),
    (IGNORE_SLEEP, "zmq curl_cffi asyncio.staggered trio._highlevel_open_tcp_stream anyio._core._sockets"),
    (IGNORE_SLEEP, "trio._core._thread_cache eventlet.hubs eventlet.greenio gevent._socketcommon gevent._threading"),
    (IGNORE_SLEEP, "gevent.threadpool"),
    ({FILESYSTEM: None, SLEEP: None}, "dns.resolver eventlet.support.greendns"),
    # Socket pairs that only wake a thread, and the continuation of a send that was counted when it started.
    (IGNORE_NETWORK, "socket:socketpair socket:_fallback_socketpair asyncio.selector_events:_write_to_self"),
    (IGNORE_NETWORK, "asyncio.selector_events:_write_ready asyncio.selector_events:_write_send"),
    (IGNORE_NETWORK, "asyncio.selector_events:_write_sendmsg asyncio.selector_events:_sock_sendall"),
    (IGNORE_NETWORK, "asyncio.sslproto:_do_handshake asyncio.sslproto:_do_shutdown"),
    (IGNORE_NETWORK, "asyncio.selector_events:_read_ready eventlet.tpool"),
)
LIBRARY_POLICIES = frozendict((name, policy) for policy, names in _POLICY_ROWS for name in names.split())
"""A key is a package, a module or `module:function`. Its policy applies when that code is on the stack between project
code and the access."""
TEST_RUNNING_HOOKS = frozenset({"pytest_pyfunc_call", "pytest_runtest_call", "pytest_fixture_setup"})
IMPORT_SYSTEM_MODULES = frozenset({"importlib._bootstrap", "importlib._bootstrap_external", "_frozen_importlib"})


class AccessOrigin(NamedTuple):
    location: str | None
    """`path:line` of the innermost frame of project code."""
    policies: tuple[LibraryPolicy, ...]
    """The policies of the library frames between that frame and the access, innermost first."""
    function_name: str = ""
    """The qualified name of the function at `location`."""
    library_frame: FrameType | None = None
    """The outermost frame below `location` that belongs to a third-party library."""
    importers: frozenset[str] = frozenset()
    """The paths of the modules whose import led to the access, and the library that started the import, if any."""

    def apply_policies(self, resource_type: ResourceType) -> ResourceType | None:
        """Return the type that an access of `resource_type` counts as, or None if it is ignored."""
        effective_type: ResourceType | None = resource_type
        for policy in self.policies:
            effective_type = effective_type and policy.get(effective_type, effective_type)
        return effective_type


IGNORED_ORIGIN = AccessOrigin(None, (IGNORE_ALL,))


class ModuleTraits(NamedTuple):
    """The properties that all frames of one module share."""

    role: Literal["project", "third party", "runner", "import system", "hook caller", "other"]
    policy: LibraryPolicy = NO_OVERRIDES
    function_policies: Mapping[str, LibraryPolicy] = frozendict()


def find_calling_frame() -> FrameType:
    """Return the innermost frame outside suitelens. In a detector, that is the caller of the intercepted function."""
    frame = OriginalFunctions.get_frame()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("suitelens."):
        frame = frame.f_back
    return frame


def iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers, up to the frame where pytest called a test, a fixture or a collector."""
    while frame and frame.f_globals.get("__name__") not in RUNNER_MODULES:
        yield frame
        frame = frame.f_back


def is_inside_loop(frame: FrameType) -> bool:
    """Return whether `frame` or one of its callers is in a loop, other than those of `threading` itself."""
    frames = (caller for caller in iter_frames(frame) if caller.f_globals.get("__name__") != "threading")
    return any(caller.f_lasti in offsets for caller in frames for offsets in _find_loops(caller.f_code))


@lru_cache(maxsize=256)
def _find_loops(code: CodeType) -> list[range]:
    jumps = (instruction for instruction in dis.get_instructions(code) if instruction.opname == "JUMP_BACKWARD")
    return [range(jump.argval, jump.offset) for jump in jumps]


def get_arguments(frame: FrameType) -> list[Any]:
    """Return the current values of the parameters of `frame`, with `*args` and `**kwargs` flattened."""
    code, values = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount
    arguments = [*map(values.get, code.co_varnames[:count])]
    variadic_count = (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()
    for value in map(values.get, code.co_varnames[count : count + variadic_count]):
        arguments += value.values() if type(value) is dict else value if type(value) is tuple else [value]
    return arguments


def _is_inside_import_or_hook(callee: FrameType) -> bool:
    """Return whether an import, or a pytest hook that does not run a test or a fixture, led to the call in `callee`."""
    while (frame := callee.f_back) and (module_name := frame.f_globals.get("__name__")) not in RUNNER_MODULES:
        if module_name in IMPORT_SYSTEM_MODULES:
            return True
        if frame.f_globals.get("__package__") == "pluggy":
            hook_name = callee.f_code.co_name
            if hook_name.startswith("pytest_") and hook_name not in TEST_RUNNING_HOOKS:
                return True
        callee = frame
    return False


class CallStackAnalyzer:
    def __init__(self, classifier: PathClassifier) -> None:
        self._classifier = classifier
        self._module_traits: dict[tuple[object, object], ModuleTraits] = {}
        self._display_paths: dict[str, str] = {}

    def find_origin(self, inherited_origin: AccessOrigin | None, *, include_imports: bool = False) -> AccessOrigin:
        """Return the origin of the current call, searching up to the frame where pytest called a test or fixture.

        If the stack has no project code, as in a worker thread, continue with `inherited_origin`. With
        `include_imports`, project code that runs during an import has an origin too, which lists the `importers`.
        """
        policies: list[LibraryPolicy] = []
        library_frame = None
        callee = frame = OriginalFunctions.get_frame()
        while frame := frame.f_back:  # type: ignore[assignment]
            traits = self.get_module_traits(frame.f_globals)  # Reading `f_code` would raise an audit event.
            if traits.role == "import system":
                return IGNORED_ORIGIN
            if traits.role == "runner":
                break
            if traits.role == "project":
                if location := self._format_location(frame):
                    importers = frozenset[str]()
                    if _is_inside_import_or_hook(frame) and not (
                        include_imports and (importers := self._find_importers(frame))
                    ):
                        return IGNORED_ORIGIN
                    return AccessOrigin(location, tuple(policies), frame.f_code.co_qualname, library_frame, importers)
            elif traits.role == "hook caller":
                if (hook_name := callee.f_code.co_name) == "pytest_pyfunc_call":
                    break
                if hook_name.startswith("pytest_"):
                    return IGNORED_ORIGIN  # An installed plugin's own set-up, or its reporter of subtests.
            else:
                overrides = traits.function_policies
                if policy := overrides.get(frame.f_code.co_name, traits.policy) if overrides else traits.policy:
                    policies.append(policy)
                if traits.role == "third party":
                    library_frame = frame
            callee = frame
        location, inherited_policies, function_name, *_ = inherited_origin or AccessOrigin(None, ())
        return AccessOrigin(location, (*policies, *inherited_policies), function_name, library_frame)

    def get_library_name(self, frame: FrameType) -> str | None:
        """Return the top-level package of `frame`, if that is a third-party library."""
        is_library = self.get_module_traits(frame.f_globals).role == "third party"
        return frame.f_globals["__name__"].partition(".")[0] if is_library else None

    def _find_importers(self, innermost_frame: FrameType) -> frozenset[str]:
        frames = list(iter_frames(innermost_frame))
        indexes = [index for index, frame in enumerate(frames) if frame.f_code.co_name == "<module>"]
        paths = [frames[index].f_globals.get("__file__") for index in indexes]
        # A framework, as Django with its URL configuration, repeats the import in any test that calls it.
        libraries = filter(None, map(self.get_library_name, frames[indexes[-1] :])) if indexes else iter(())
        return frozenset(name for name in (*paths, next(libraries, None)) if type(name) is str)

    def _format_location(self, frame: FrameType) -> str | None:
        if frame.f_code.co_filename.startswith("<"):  # A doctest or generated code, run in the module's namespace.
            return None
        # Not `co_filename`: bytecode that pytest cached may name the directory that the project was copied from.
        path = frame.f_globals["__file__"]
        if path not in self._display_paths:
            self._display_paths[path] = self._classifier.format_code_path(path)
        return f"{self._display_paths[path]}:{frame.f_lineno}"

    def get_module_traits(self, namespace: Mapping[str, object]) -> ModuleTraits:
        key = namespace.get("__name__"), namespace.get("__file__")
        if (traits := self._module_traits.get(key)) is None:
            traits = self._module_traits[key] = self._compute_module_traits(*key)
        return traits

    def _compute_module_traits(self, module_name: object, path: object) -> ModuleTraits:
        name = module_name if isinstance(module_name, str) else ""
        if name in IMPORT_SYSTEM_MODULES:
            return ModuleTraits("import system")
        if name in RUNNER_MODULES:
            return ModuleTraits("runner")
        package = name.partition(".")[0]
        if package == "pluggy":
            return ModuleTraits("hook caller")
        if not isinstance(path, str) or package == "suitelens":
            return ModuleTraits("other")
        path_kind = self._classifier.classify_path(self._classifier.make_absolute(path))
        if path_kind is not PathKind.LIBRARY and not is_pytest_module(package):
            return ModuleTraits("project")
        prefix = f"{name}:"
        function_policies = {
            key.removeprefix(prefix): policy for key, policy in LIBRARY_POLICIES.items() if key.startswith(prefix)
        }
        while name and name not in LIBRARY_POLICIES:
            name = name.rpartition(".")[0]
        is_standard = package in sys.stdlib_module_names or is_pytest_module(package)
        policy = LIBRARY_POLICIES.get(name, NO_OVERRIDES)
        return ModuleTraits("other" if is_standard else "third party", policy, function_policies)
