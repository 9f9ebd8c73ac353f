"""Models of process state: environment variables, the filesystem, imports and installed distributions."""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
lazy from importlib.metadata import PackageNotFoundError
lazy from pathlib import Path

from suitelens.config import distributions
from suitelens.evaluate.classes import InstanceModel
from suitelens.evaluate.evaluator import Evaluator, ProgramError
from suitelens.evaluate.expressions import get_calling_frame
from suitelens.evaluate.finder import ModuleFinder
from suitelens.evaluate.importer import EvaluationPolicy, Importer
from suitelens.evaluate.natives import BuiltinModel, ObjectModel
from suitelens.evaluate.stdlib import StdlibModels
from suitelens.evaluate.toplevel import evaluate_top_level
from suitelens.evaluate.values import MISSING, UndecidableError, UnknownValue, Value
from suitelens.state_keys import CWD_KEY, SYS_PATH_KEY, SharedStateKey

PATH_PREDICATES = frozendict(exists=os.path.exists, is_file=os.path.isfile, is_dir=os.path.isdir)
ENVIRON_NAMESPACE = "os.environ"


class EnvironModel(ObjectModel):
    """`os.environ`: the environment of this process, overlaid with the program's `changes`."""

    def __init__(self, importer: Importer) -> None:
        super().__init__("the environment")
        self._importer = importer
        self._evaluator = evaluator = importer.evaluator
        self.checks_project_writes = False
        """Set from the time when project code may have been imported."""
        self.changes: dict[str, Value] = {}
        evaluator.mark_shared(self, SharedStateKey(ENVIRON_NAMESPACE))
        self.add_methods(get=self.get, setdefault=self._set_default, pop=self._pop_variable, update=self._set_variables)

    def get(self, key: Value, default: Value = None) -> Value:
        name = self._evaluator.resolve_value(key)
        if self.checks_project_writes and name not in self.changes and self._importer.may_write_variable(name):
            return UnknownValue(f"the variable {name}, which importing the application may change")
        return self.get_evaluated_value(name, default)

    def get_evaluated_value(self, name: str, default: Value = None) -> Value:
        """Return the variable `name`, ignoring the code that is not evaluated."""
        evaluator = self._evaluator
        evaluator.validate_read(self)
        evaluator.record_input("environment", name)
        evaluator.record_fact("read", SharedStateKey(ENVIRON_NAMESPACE, name))
        value = self.changes.get(name, os.environ.get(name, MISSING))
        return default if value is MISSING else value

    def __getitem__(self, name: str) -> Value:
        value = self.get(name, MISSING)
        if value is MISSING:
            raise KeyError(name)
        return value

    def __contains__(self, name: str) -> bool:
        return self._evaluator.resolve_value(self.get(name)) is not None

    def __setitem__(self, name: str, value: Value) -> None:
        self._evaluator.record_write(SharedStateKey(ENVIRON_NAMESPACE, f"{name}"))
        condition = self._evaluator.get_global_store_condition()
        self.changes[name] = value if condition is None else condition

    def __delitem__(self, name: str) -> None:
        self[name] = MISSING

    def _set_default(self, key: Value, default: Value) -> Value:
        value = self[self._evaluator.resolve_value(key)] = self.get(key, default)
        return value

    def _pop_variable(self, key: Value, default: Value = None) -> Value:
        value = self.get(key, default)
        del self[self._evaluator.resolve_value(key)]
        return value

    def _set_variables(self, *mappings: Value, **values: Value) -> None:
        for name, value in dict(*map(self._evaluator.resolve_value, mappings), **values).items():
            self[name] = value


class SysPathModel(ObjectModel):
    """`sys.path`. Only additions are modeled."""

    def __init__(self, importer: Importer) -> None:
        super().__init__("sys.path")
        self._importer = importer
        self.add_methods(append=self._add_directory, insert=lambda _index, directory: self._add_directory(directory))

    def _add_directory(self, directory: Value) -> None:
        evaluator, finder = self._importer.evaluator, self._importer.finder
        evaluator.record_write(SYS_PATH_KEY)
        path = evaluator.try_evaluate(lambda: finder.get_absolute_path(evaluator.resolve_value(directory)))
        if isinstance(path, UnknownValue):
            finder.unknown_path_cause = path
            return
        evaluator.record_write(SYS_PATH_KEY._replace(name=path))
        if path not in finder.added_directories:
            finder.added_directories.append(path)

    def __contains__(self, _directory: object) -> bool:
        return False  # Programs test this only before adding a directory, and adding one is idempotent.


class SysModulesModel(ObjectModel):
    """`sys.modules`. A membership test is decidable only for `preloaded_names`, which the caller fills."""

    def __init__(self, importer: Importer) -> None:
        super().__init__("the modules that are loaded")
        self._importer = importer
        self.preloaded_names: set[str] = set()

    def __getitem__(self, name: str) -> Value:
        return self._importer.loading_modules.get(name) or self._importer.find_module(name)

    def __contains__(self, name: str) -> bool:
        return name in self.preloaded_names or self.raise_undecidable()

    def __setitem__(self, name: str, _module: Value) -> None:
        self._importer.evaluator.record_write(SYS_PATH_KEY)
        self._importer.finder.unknown_path_cause = UnknownValue(f"the module that is stored in sys.modules as {name}")


class SysArgvModel(ObjectModel):
    """`sys.argv`. Only a membership test for a long option that is not in `undecidable_options` is decidable."""

    def __init__(self) -> None:
        super().__init__("sys.argv")
        self.options: Sequence[str] = ()
        self.undecidable_options: Sequence[str] = ()

    def __contains__(self, argument: str) -> bool:
        if not argument.startswith("--") or argument in self.undecidable_options:
            self.raise_undecidable()
        return argument in self.options


class SystemModels:
    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self._evaluator = importer.evaluator
        self._environ = EnvironModel(importer)

    def get_functions(self) -> dict[str, Callable[..., Value]]:
        functions: dict[str, Callable[..., Value]] = {
            "importlib.import_module": self._import_module,
            "importlib.util.find_spec": self._find_spec,
            "builtins.__import__": self._call_builtin_import,
            "pathlib.Path.cwd": lambda: Path(self._get_absolute_path(".")),
            "pathlib.Path.absolute": lambda path: Path(self._importer.finder.join_cwd(path)),
            "pathlib.Path.resolve": lambda path: Path(self._get_real_path(path)),
            f"{os.getcwd.__module__}.getcwd": lambda: self._get_absolute_path("."),
            f"{os.chdir.__module__}.chdir": self._change_directory,
            "contextlib.chdir": self._change_directory,
            f"{os.path.__name__}.abspath": self._get_absolute_path,
            f"{os.path.__name__}.realpath": self._get_real_path,
            f"{os.path.__name__}.relpath": self._get_relative_path,
        }
        for method_name, predicate in PATH_PREDICATES.items():
            model = functools.partial(self._test_path, predicate)
            functions[f"genericpath.{predicate.__name__}"] = functions[f"pathlib.Path.{method_name}"] = model
        return functions

    def create_attributes(self) -> dict[str, Value]:
        return {
            "os.environ": self._environ,
            "os.getenv": self._environ.attributes["get"],
            "sys.path": SysPathModel(self._importer),
            "sys.argv": SysArgvModel(),
            "sys.modules": SysModulesModel(self._importer),
            "sys._getframe": self._evaluator.native_models["sys._getframe"],
            "importlib.metadata.version": BuiltinModel("version", self._get_installed_version),
            **dict.fromkeys(
                ("dotenv.load_dotenv", "dotenv.main.load_dotenv"), BuiltinModel("load_dotenv", self._load_dotenv)
            ),
            "typing.TYPE_CHECKING": False,
            "typing_extensions.TYPE_CHECKING": False,
        }

    def _load_dotenv(self, *_arguments: Value, **_keywords: Value) -> None:
        cause = get_calling_frame(self._evaluator).record_unknown(UnknownValue("the variables that dotenv loads"))
        self._evaluator.invalidate_value(self._environ, cause)

    def _get_installed_version(self, name: Value) -> str:
        name = self._evaluator.resolve_value(name)
        version = distributions.get_installed_versions().get(distributions.normalize_distribution_name(name))
        if version is None:
            raise ProgramError(PackageNotFoundError(name))
        return version

    def _get_absolute_path(self, path: Value) -> str:
        return self._importer.finder.get_absolute_path(self._evaluator.resolve_value(path))

    def _get_real_path(self, path: Value) -> str:
        absolute_path = self._importer.finder.join_cwd(self._evaluator.resolve_value(path))
        self._evaluator.record_input("real_path", absolute_path)
        return os.path.realpath(absolute_path)

    def _change_directory(self, path: Value) -> None:
        self._evaluator.record_write(CWD_KEY)
        cause = UnknownValue("what os.chdir() changes")
        self._importer.finder.cwd = get_calling_frame(self._evaluator).record_unknown(cause)

    def _get_relative_path(self, path: Value, start: Value = ".") -> str:
        return os.path.relpath(self._get_absolute_path(path), self._get_absolute_path(start))

    def _test_path(self, predicate: Callable[[str], bool], path: Value) -> bool:
        absolute_path = self._get_absolute_path(path)
        self._evaluator.record_input("exists", absolute_path)
        return predicate(absolute_path)

    def _import_module(self, name: Value, package: Value = None) -> Value:
        name, package = self._evaluator.resolve_recursively((name, package))
        return self._importer.import_module(importlib.util.resolve_name(name, package))

    def _call_builtin_import(self, name: Value, *namespaces: Value, fromlist: Value = ()) -> Value:
        if len(namespaces) > 2:
            raise UndecidableError("a call of __import__() with more than three positional arguments")
        module = self._import_module(name)
        if self._evaluator.resolve_value(fromlist):
            return module
        return self._importer.find_module(module.name.partition(".")[0])

    def _find_spec(self, name: Value) -> Value:
        importer = self._importer
        package_name, _, module_name = self._evaluator.resolve_value(name).rpartition(".")
        if package_name:
            exists = importer.find_submodule(importer.find_module(package_name), module_name) is not None
        else:
            exists = importer.finder.find_top_level(module_name) is not None
        return InstanceModel(self._evaluator, object) if exists else None


def create_importer(evaluator: Evaluator, finder: ModuleFinder, policy: EvaluationPolicy) -> Importer:
    """Return an importer that uses the interpreter, with the models of the standard library installed."""
    importer = Importer(evaluator, finder, policy, evaluate_top_level)
    system_models = SystemModels(importer)
    functions = StdlibModels(evaluator).get_functions() | system_models.get_functions()
    evaluator.native_models |= {name: BuiltinModel(name, function) for name, function in functions.items()}
    importer.add_models(system_models.create_attributes())
    return importer
