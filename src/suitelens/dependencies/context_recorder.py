"""A `DependencyRecorder` that keeps the dependencies of each context apart, for test selection."""

import _interpreters
import os
import stat
import sys
from collections.abc import Callable, Iterable
from itertools import islice, takewhile
from types import CodeType, FrameType
from typing import Any, override

from suitelens.cache import fingerprints
from suitelens.dependencies.contexts import ContextTracker
from suitelens.dependencies.current_state import CurrentState, build_import_state
from suitelens.dependencies.origins import (
    ASSERTION_REWRITER,
    INSTALLATION_DIRECTORIES,
    RUNNER_PACKAGES,
    CodeOrigin,
    classify_caller,
    classify_path,
    get_module_file,
    get_module_name,
    is_library_initialization,
    iter_frames,
)
from suitelens.dependencies.portable import NAMED_INPUTS, PortableInputs, is_tracked_variable
from suitelens.dependencies.recorder import CONSTANT_DEVICES, DependencyRecorder, is_scratch_path
from suitelens.dependencies.recording import (
    REFERENCE_INPUT,
    UNVERIFIABLE_INPUT,
    Importer,
    IndexedSource,
    RecordedModule,
    Recording,
    SourceStore,
)
from suitelens.dependencies.references import hash_name
from suitelens.dependencies.templates import TEMPLATE_LOADER, track_templates
from suitelens.inputs import InputKind
from suitelens.observe.call_stack import find_calling_frame
from suitelens.observe.execution import iter_nested_code
from suitelens.observe.observer import Observer
from suitelens.paths import is_inside
from suitelens.source import syntax

__tracebackhide__ = True

REPORTING_PACKAGES = frozenset(
    "coverage pytest_cov xdist execnet pytest_metadata pytest_html pytest_sugar pytest_rerunfailures pytest_timeout "
    "pytest_benchmark hypothesis _hypothesis_pytestplugin".split()
)
"""What these packages read for themselves changes no outcome, or only the choice of random examples."""
BOOKKEEPING_MODULES = frozenset(
    {"_pytest.tmpdir", "_pytest.pathlib", "_pytest.cacheprovider", "_pytest.monkeypatch", "_pytest.capture"}
)
ENVIRONMENT_RESTORERS = frozenset({"_patch_dict", "_unpatch_dict", "_clear_dict"})
"""`mock.patch.dict` reads every variable, only to restore it."""
METHOD_GENERATORS = frozenset({"dataclasses", "collections", "attr._make"})
CACHING_MODULES = frozenset({"gettext", "linecache", "mimetypes", "zoneinfo"})
"""These modules of the standard library read each file once."""
MESSAGE_MODULES = frozenset({"warnings", "_py_warnings", "logging"})
"""These modules read a source file only to quote a line in a message."""
SETTINGS_MODULES = frozenset({"settings", "urls"})
"""A framework reads these modules, whoever imports them first."""
UNSTABLE = "unstable"
"""The fingerprint of an input that changed after it was used. It matches no measurement."""


class _SystemCalls:
    """The originals, which raise no event, and which a test's mocks do not replace."""

    get_status = sys.modules[os.name].stat
    list_directory = sys.modules[os.name].listdir


class ContextRecorder(DependencyRecorder):
    """`excluded_directories` hold what the run itself produces, such as caches and temporary files."""

    ignored_runner_actions = frozenset({"check", "resolve", "list"})

    def __init__(
        self, observer: Observer, rootdir: str, store: SourceStore, excluded_directories: Iterable[str]
    ) -> None:
        self.modules: list[RecordedModule] = []
        """With absolute paths."""
        self.cached_inputs: list[int] = []
        self._store = store
        self._excluded_directories = list(excluded_directories)
        self._module_indexes: dict[str, int] = {}
        self._project_directories: dict[str, str] = {}
        """By the path of a finder: its directory with a trailing separator, or "" if that is not in the project."""
        self._unit_count = 0
        self._input_ids: dict[tuple[str, str], int] = {}
        self._states_at_use: dict[tuple[str, str], object] = {}
        self._set_ids: dict[frozenset[int], int] = {}
        self._initial_ids: list[int] = []
        self.tracker: ContextTracker
        super().__init__(observer)
        self.inputs = PortableInputs(rootdir, self.initial_environment)
        self.tracker = ContextTracker(self.monitor, self._is_suspended)
        self.tracker.session.dependency_ids.update(self._initial_ids)
        observer.add_audit_handler("os.putenv", self._guard_handler(self._record_variable_write))
        observer.add_audit_handler("os.rename", self._guard_handler(lambda _, path, *__: self._record_file_write(path)))
        for name in ("call", "exec", "run_func", "run_string"):  # No event shows which code these run.
            self._notify_before(
                _interpreters, name, lambda *_: self.add_unverifiable_input("a subinterpreter was used")
            )
        self._tracks_templates = "django.template.base" not in sys.modules
        track_templates(observer, self._guard_handler(self._record_template))
        if not self.tracker.is_available:
            self._add_unverifiable_session_input("other tools have taken every sys.monitoring tool ID")

    def get_input_id(self, kind: str, name: str) -> int:
        """Return the dependency ID of an input. It is measured after the run, when no mock is in place."""
        if (dependency_id := self._input_ids.get(key := (kind, name))) is None:
            self._states_at_use[key] = self._get_state(kind, name)
            dependency_id = self._input_ids.setdefault(key, ~len(self._input_ids))
        return dependency_id

    def get_set_id(self, dependency_ids: Iterable[int]) -> int:
        return self._set_ids.setdefault(frozenset(dependency_ids), len(self._set_ids))

    def find_module(self, path: str) -> tuple[RecordedModule, IndexedSource] | None:
        module = self.modules[self._module_indexes[path]] if path in self._module_indexes else None
        return module and (module, self._store.get_source(module.digest))

    def add_module(self, path: str, importer: int) -> tuple[int, IndexedSource] | None:
        """Return the index in `modules` and the current source of the file at `path`, or None if it is invalid."""
        if not (digest := self._store.add_source(path, is_compiled=True)):
            return None
        source = self._store.get_source(digest)
        if path not in self._module_indexes:
            self._module_indexes[path] = len(self.modules)
            self.modules.append(RecordedModule(path, digest, importer, self._unit_count))
            self._unit_count += max(len(source.units), 1)
        return self._module_indexes[path], source

    def build_current_state(self) -> CurrentState:
        """Describe what this process has imported so far."""
        self.tracker.flush_events()
        modules, imported_paths = self._get_portable_modules(), _find_imported_paths()
        failed_paths = [self.inputs.encode_path(path) for path in self._module_indexes.keys() - imported_paths]
        imports = build_import_state(modules, self.tracker.statements, failed_paths, self._store)
        return CurrentState(self.inputs, self._store, imports, {module.path: module.digest for module in modules})

    def build_recording(self) -> Recording:
        """Stop recording, and measure the inputs."""
        self.tracker.link_live_objects(is_final=True)
        self.stop_recording()
        session_ids = self.tracker.session.dependency_ids
        for path in (_find_imported_paths() | self._loaded_sources) - self._module_indexes.keys():
            # A project file was imported earlier, or is not Python. An installed one may be edited in place.
            is_installed = _is_installed_source(path) and self._resolve_path(path) is not None
            if (is_installed or self._is_project_path(path)) and os.path.isfile(path):
                session_ids.add(self.get_input_id("file", path))
        statements = [(*key, self.get_set_id(ids)) for key, ids in self.tracker.statements.items()]
        states = [
            (*key, self.get_set_id(frozenset().union(*(context.dependency_ids for context in contexts))))
            for key, contexts in self.tracker.states.items()
        ]
        session_set_id = self.get_set_id(session_ids)
        self.inputs.clear_cache()
        return Recording(
            self._get_portable_modules(),
            [self._measure_input(*key) for key in self._input_ids],
            list(map(sorted, self._set_ids)),
            session_set_id,
            statements,
            states,
            self.cached_inputs,
        )

    @override
    def add_input(self, kind: InputKind, name: str) -> None:
        if not hasattr(self, "tracker"):
            self._initial_ids.append(self.get_input_id(kind, name))
            return
        if kind in ("test_listing", "distributions"):  # Every run collects, and compares the distributions.
            return
        if kind in ("exists", "link", "status") and is_inside(self.inputs.rootdir, name):
            return
        frame = find_calling_frame()
        if kind in ("exists", "link") and classify_caller(frame) is CodeOrigin.RUNNER:
            return
        caller_frame = _find_caller(frame)
        if (module_name := get_module_name(caller_frame)) in BOOKKEEPING_MODULES:
            return
        if module_name.partition(".")[0] in REPORTING_PACKAGES or self._is_formatting_source(name, frame):
            return
        dependency_id = self.get_input_id("file" if kind == "installed" else kind, name)
        if module_name.partition(".")[0] in RUNNER_PACKAGES or _get_origin(caller_frame) is CodeOrigin.PROJECT:
            self.tracker.active.dependency_ids.add(dependency_id)
            if kind == "file" and not name.endswith(".py") and _is_called_through(CACHING_MODULES, frame, caller_frame):
                self.cached_inputs.append(dependency_id)
        elif is_library_initialization(frame):
            self.tracker.session.dependency_ids.add(dependency_id)
        else:
            self.tracker.active.dependency_ids.add(dependency_id)
            if module_name == TEMPLATE_LOADER and self._tracks_templates and os.path.isfile(name):
                return
            is_file = kind == "file" or (kind == "exists" and classify_path(name) is CodeOrigin.PROJECT)
            if is_file and dependency_id not in self.cached_inputs and not _is_passed_by_project(name, frame):
                self.cached_inputs.append(dependency_id)

    @override
    def add_inspected_source(self, path: str) -> None:
        caller = get_module_name(_find_caller(find_calling_frame())).partition(".")[0]
        if path in self._monitored_sources and caller not in REPORTING_PACKAGES and caller not in RUNNER_PACKAGES:
            self.tracker.active.dependency_ids.add(self.get_input_id("file", self._monitored_sources[path]))

    @override
    def add_unverifiable_input(self, description: str) -> None:
        frame, context = find_calling_frame(), self.tracker.active
        if get_module_name(_find_caller(frame)).partition(".")[0] in REPORTING_PACKAGES:
            return
        if context is not self.tracker.session or CodeOrigin.PROJECT in map(_get_origin, iter_frames(frame)):
            context.dependency_ids.add(self.get_input_id(UNVERIFIABLE_INPUT, ""))

    @override
    def _guard_handler(self, handler: Callable[..., None]) -> Callable[..., None]:
        def call_handler(*args: object) -> None:
            try:
                handler(*args)
            except FileNotFoundError:  # It forces the recompilation of stale bytecode.
                raise
            except Exception:  # The test has mocked a function that the handler calls.
                self.tracker.active.dependency_ids.add(self.get_input_id(UNVERIFIABLE_INPUT, ""))

        return super()._guard_handler(call_handler)

    @override
    def _record_execution(self, code: object) -> None:
        if not isinstance(code, CodeType):
            return
        path, active_ids = os.path.normpath(code.co_filename), self.tracker.active.dependency_ids
        origin, is_loaded = classify_path(path), path in self._loaded_sources
        if is_loaded and self._is_project_path(path) and self._monitor_module(code, path):
            active_ids.add(self.get_input_id(REFERENCE_INPUT, f"{syntax.get_module_name(path)}:"))
            return
        is_generated = origin is CodeOrigin.PROJECT or not (os.path.isabs(path) or path.startswith("<frozen "))
        if is_generated and get_module_name(find_calling_frame()) not in METHOD_GENERATORS:
            # A doctest, a condition in a string or a generated module may use any name that it contains.
            names = {name for nested_code in iter_nested_code(code) for name in nested_code.co_names}
            active_ids.update(self.get_input_id(REFERENCE_INPUT, hash_name(name)) for name in names)

    def _record_template(self, name: str) -> None:
        if os.path.isabs(name) and (path := self._resolve_path(name)):
            self.tracker.active.dependency_ids.add(self.get_input_id("file", path))

    def _monitor_module(self, code: CodeType, path: str) -> bool:
        if (added_module := self.add_module(path, _classify_importer(path))) is None:
            return False
        index, source = added_module
        module = self.modules[index]
        if module.digest != source.digest:
            self._add_unverifiable_session_input("a module was edited and imported again during the run")
            return False
        self._monitored_sources[code.co_filename] = path
        self.tracker.monitor_module(code, index, source, lambda: self.get_input_id("file", path), module.first_unit_id)
        return True

    @override
    def _record_search(self, finder: Any, module_name: str, *_: object) -> None:
        if (directory := self._project_directories.get(finder.path)) is None:
            path = os.path.join(os.path.abspath(finder.path), "")
            is_project = self._is_project_path(path + "__init__.py")
            directory = self._project_directories[finder.path] = path if is_project else ""
        if directory:
            self.tracker.active.dependency_ids.add(
                self.get_input_id("module", directory + module_name.rpartition(".")[2])
            )

    @override
    def _record_variable(self, _environ: object, key: object = fingerprints.ALL_VARIABLES) -> None:
        if not (isinstance(key, str | bytes) and is_tracked_variable(name := os.fsdecode(key))):
            return
        context, writer = self.tracker.active, self.tracker.find_writer(input_key := ("environment", name))
        is_inherited = writer and os.environ.get(name) != self.initial_environment.get(name)
        if is_inherited or self._input_ids.get(input_key) not in context.dependency_ids:
            frames = islice(iter_frames(find_calling_frame()), 6)
            if ENVIRONMENT_RESTORERS.isdisjoint(frame.f_code.co_name for frame in frames):
                super()._record_variable(_environ, key)
                context.inherited_contexts.update([writer] if writer and is_inherited else [])

    def _record_variable_write(self, key: str | bytes, _value: object) -> None:
        self.tracker.record_write(("environment", os.fsdecode(key)))

    @override
    def _record_open(self, file: object, _mode: object, flags: int) -> None:
        if isinstance(file, str | bytes | os.PathLike):
            if not flags & (os.O_TRUNC | os.O_WRONLY) and (writer := self.tracker.find_writer(_get_file_key(file))):
                self.tracker.active.inherited_contexts.add(writer)
            if flags & (os.O_WRONLY | os.O_RDWR):
                self._record_file_write(file)
        super()._record_open(file, _mode, flags)

    def _record_file_write(self, file: str | bytes | os.PathLike[Any]) -> None:
        _, path = key = _get_file_key(file)
        if not (is_scratch_path(path) or path.startswith(CONSTANT_DEVICES)):
            self.tracker.record_write(key)

    @override
    def _resolve_path(self, name: str) -> str | None:
        path = self._resolve_tracked_path(name)
        if path is None and self.observer.recorder.has_outgoing_link and "\0" not in name:
            return self._resolve_tracked_path(os.path.realpath(name))
        return path

    def _resolve_tracked_path(self, name: str) -> str | None:
        path = super()._resolve_path(name)
        is_excluded = path is None or any(is_inside(path, directory) for directory in self._excluded_directories)
        is_temporary = path and f"{os.sep}pytest-of-" in path and not is_inside(path, self._get_project_directory())
        return None if is_excluded or is_temporary else path

    def _get_portable_modules(self) -> list[RecordedModule]:
        return [module._replace(path=self.inputs.encode_path(module.path)) for module in self.modules]

    def _is_project_path(self, path: str) -> bool:
        is_script = os.path.dirname(path) == os.path.dirname(sys.executable)
        return classify_path(path) is CodeOrigin.PROJECT and not is_script and self._resolve_path(path) is not None

    def _get_project_directory(self) -> str:
        """Return the parent of the rootdir. A project may itself be in the temporary directory of another run."""
        return os.path.dirname(self.inputs.rootdir)

    def _is_formatting_source(self, name: str, frame: FrameType) -> bool:
        """Return whether the source file `name` is accessed only to show a line in a report or a warning."""
        if not name.endswith(".py"):
            return False
        caller_frame = _find_caller(frame)
        if _is_called_through(MESSAGE_MODULES, frame, caller_frame):
            return True
        return classify_caller(frame) is CodeOrigin.RUNNER or get_module_name(caller_frame).startswith("_pytest._code")

    def _add_unverifiable_session_input(self, description: str) -> None:
        self.tracker.session.dependency_ids.add(self.get_input_id(UNVERIFIABLE_INPUT, description))

    def _get_state(self, kind: str, name: str) -> object:
        """Return a value that differs after the run if the input has changed in the meantime."""
        if kind not in ("file", "status", "exists", "listing"):
            return None
        try:
            with self._is_suspended.set(True):
                if kind == "listing":
                    return set(_SystemCalls.list_directory(name)) - fingerprints.TOOL_DIRECTORIES
                status = _SystemCalls.get_status(name)
        except OSError, ValueError:
            return None
        is_type_only = kind == "exists" or stat.S_ISDIR(status.st_mode)
        return stat.S_IFMT(status.st_mode) if is_type_only else fingerprints.get_stat_signature(status)

    def _measure_input(self, kind: str, name: str) -> tuple[str, str, str]:
        if kind in (REFERENCE_INPUT, UNVERIFIABLE_INPUT):
            return kind, name, ""
        portable_name = name if kind in NAMED_INPUTS else self.inputs.encode_path(name)
        fingerprint = self.inputs.measure_input(kind, portable_name)
        is_stable = self._get_state(kind, name) == self._states_at_use[kind, name]
        return kind, portable_name, fingerprint if is_stable else UNSTABLE


def _get_file_key(file: str | bytes | os.PathLike[Any]) -> tuple[str, str]:
    return "file", os.path.abspath(os.fsdecode(file))


def _find_imported_paths() -> set[str]:
    """Return the files whose import has succeeded in this process."""
    return {os.path.normpath(path) for module in list(sys.modules.values()) if (path := get_module_file(module))}


def _is_installed_source(path: str) -> bool:
    """Return whether `path` is a module of a distribution. Installers generate top-level ones such as `_virtualenv`."""
    directory, name = os.path.split(path)
    is_generated = name.startswith("_") and (directory + os.sep).endswith(INSTALLATION_DIRECTORIES)
    return name.endswith(".py") and not is_generated and any(part in path for part in INSTALLATION_DIRECTORIES)


def _is_called_through(module_names: frozenset[str], frame: FrameType, caller_frame: FrameType) -> bool:
    """Return whether `frame`, or a frame between it and `caller_frame`, belongs to one of `module_names`."""
    frames = takewhile(lambda outer_frame: outer_frame is not caller_frame, iter_frames(frame))
    return not module_names.isdisjoint(map(get_module_name, frames))


def _get_origin(frame: FrameType) -> CodeOrigin:
    path = frame.f_globals.get("__file__")
    is_script = get_module_name(frame) == "__main__"
    return classify_path(path) if isinstance(path, str) and not is_script else CodeOrigin.PYTHON


def _find_caller(frame: FrameType) -> FrameType:
    """Return the innermost frame that is neither in the standard library nor in suitelens."""
    for outer_frame in iter_frames(frame):
        if _get_origin(outer_frame) is not CodeOrigin.PYTHON and not get_module_name(outer_frame).startswith(
            "suitelens."
        ):
            return outer_frame
    return frame


def _classify_importer(path: str) -> Importer:
    if syntax.get_module_name(path) in SETTINGS_MODULES:
        return Importer.LIBRARY
    frame = _find_caller(find_calling_frame())
    if get_module_name(frame) == ASSERTION_REWRITER and frame.f_back:  # It loads test modules for any importer.
        frame = _find_caller(frame.f_back)
    if get_module_name(frame).partition(".")[0] in RUNNER_PACKAGES:
        return Importer.RUNNER
    return Importer.LIBRARY if _get_origin(frame) is CodeOrigin.INSTALLED else Importer.PROJECT


def _is_passed_by_project(path: str, frame: FrameType) -> bool:
    """Return whether project code passed `path` to the library that accesses it in `frame`."""
    library_frame = frame
    for outer_frame in iter_frames(frame):
        if _get_origin(outer_frame) is CodeOrigin.PROJECT or get_module_name(outer_frame).startswith("pluggy"):
            break
        library_frame = outer_frame
    values = [value for value in library_frame.f_locals.values() if issubclass(type(value), str | os.PathLike)]
    return any(os.path.abspath(value) == path for value in values)
