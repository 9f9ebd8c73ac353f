"""Models of modules: source modules, standard library modules, and compiled or namespace modules."""

import ast
import builtins
import contextlib
import importlib
import os
import re
import types
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Protocol, override

from suitelens.errors import SourceError
from suitelens.evaluate import natives
from suitelens.evaluate.evaluator import CONTAINER_TYPES, DeferredValue, EvaluationTrace, Evaluator, ProgramError
from suitelens.evaluate.finder import ModuleFinder, ModuleLocation
from suitelens.evaluate.natives import Arguments, Keywords, ObjectModel, create_attribute_error, get_native_attribute
from suitelens.evaluate.parsing import PartialTree
from suitelens.evaluate.values import MISSING, IdentityModel, StatefulModel, UndecidableError, UnknownValue, Value
from suitelens.source.file import Source
from suitelens.source.syntax import DefinitionNode
from suitelens.state_keys import SharedStateKey

UNSAFE_IMPORT_PATTERN = re.compile(r"(antigravity|this|idlelib|turtledemo|test|__\w+o__)\b|.*\.__main__")
"""Matches the standard library modules that have import-time side effects."""
PORTABLE_SYS_ATTRIBUTES = frozenset(
    "__name__ abiflags base_prefix builtin_module_names byteorder executable float_info getdefaultencoding "
    "getfilesystemencoding hash_info hexversion implementation int_info intern maxsize maxunicode platform prefix "
    "stdlib_module_names version version_info".split()
)
"""The attributes of `sys` that are equal in this process and in the evaluated program."""
CHEAP_PACKAGES = frozenset(
    "abc builtins collections contextlib copy dataclasses enum functools itertools math operator os pathlib "
    "platform re string sys types typing warnings".split()
)
"""The standard library packages that are fast enough to import that references to them are never deferred."""

STUB_DEFINITION_REGEX = r"(?m)^(class|def) (\w+)([^\n]*\n(?:[ \t)][^\n]*\n|\n)*)"
STUB_VARIABLE_REGEX = r"(?m)^(\w+): (\w+)$"
STUB_NOT_PLAIN_DATA_REGEX = r"\A[^\n]*\b(str|bytes|int|float|\w*Enum|type)\b|__getattr__|__name__|__call__"


class ModuleLoader(Protocol):
    evaluator: Evaluator
    finder: ModuleFinder
    models: dict[str, Value]

    def find_submodule(self, package: ModuleModel, name: str) -> ModuleModel | None: ...

    def get_stdlib_module(self, name: str) -> ModuleModel: ...

    def execute_module(self, module: SourceModule) -> EvaluationTrace: ...

    def share_globals(self, module: SourceModule) -> None: ...

    def may_mutate_global(self, module: SourceModule, name: str) -> bool: ...


class ImportReference(DeferredValue):
    """The value that an import binds, or an attribute of that value."""

    def __init__(
        self, evaluator: Evaluator, origin: str, get_target: Callable[[], Value], module_name: str = ""
    ) -> None:
        super().__init__(evaluator, get_target)
        self.origin = origin
        self.get_target = get_target
        """Follows the reference by one step. The result may be lazy too."""
        self.module_name = module_name
        """Set for the value that `from module_name import name` binds."""


class LazyImport(ImportReference):
    """The value that `lazy import` binds in an eagerly evaluated module. Loading its name runs the import."""


class GuardedVariable(DeferredValue):
    """A variable of an indexed module. When forced, it is unknown if unevaluated code may have mutated it."""


class ConditionalBinding(DeferredValue):
    """A name that a compound statement of an indexed module may bind. `bindings` evaluates that statement."""

    def __init__(self, module: SourceModule, bindings: DeferredValue, name: str, previous_value: Value) -> None:
        super().__init__(module.evaluator, self.get_target)
        self._module = module
        self._bindings = bindings
        self._name = name
        self._previous_value = previous_value
        self._cached_target: tuple[Value] | None = None

    def get_target(self) -> Value:
        """Return the value of the name after the statement. The result may be lazy."""
        bindings = self._bindings.force_value()
        value = bindings if isinstance(bindings, UnknownValue) else bindings.get(self._name, self._previous_value)
        if isinstance(value, ConditionalBinding):
            return value.get_target()
        if self._cached_target is None:
            self._cached_target = (self._module.guard_variable(self._name, value),)
        return self._cached_target[0]


class CompiledModel(ObjectModel):
    """A class or function of an extension module, of which only the name is known."""

    is_mutable = False

    def __init__(self, name: str, makes_plain_instances: bool) -> None:
        super().__init__(f"{name}, which is compiled code", __name__=name)
        self.makes_plain_instances = makes_plain_instances

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        if self.makes_plain_instances:
            return UnknownValue(f"an instance of {self.description}", native_type=object)
        return super().call(arguments, keywords)


def _parse_stub(text: str) -> dict[str, Value]:
    members: dict[str, Value] = {
        name: CompiledModel(name, keyword == "class" and not re.search(STUB_NOT_PLAIN_DATA_REGEX, body))
        for keyword, name, body in re.findall(STUB_DEFINITION_REGEX, text)
    }
    for name, class_name in re.findall(STUB_VARIABLE_REGEX, text):
        if isinstance(cls := members.get(class_name), CompiledModel) and cls.makes_plain_instances:
            members[name] = UnknownValue(f"{name}, which is compiled code", native_type=object)
    return members


class ModuleModel(IdentityModel):
    """A module without source: an extension module or a namespace package. Subclasses model the other kinds."""

    native_type = types.ModuleType
    is_mutable = False

    def __init__(self, loader: ModuleLoader, name: str, location: ModuleLocation) -> None:
        self.loader = loader
        self.evaluator = loader.evaluator
        self.name = name
        self.path = location.path or ""
        self.search_locations = location.search_locations
        self.description = f"the module {name}"
        self.in_project = False
        self.namespace: dict[str, Value] = {}
        self._assigned_names: set[str] = set()

    @property
    def is_cheap(self) -> bool:
        """Whether attribute access is fast enough that it is not deferred."""
        if isinstance(self, SourceModule):
            return self.trace is not None
        return isinstance(self, StdlibModule) and self.name.partition(".")[0] in CHEAP_PACKAGES

    def ensure_loaded(self) -> object:
        """Load the module, and raise `ProgramError` if importing it is known to fail."""

    @override
    def get_attribute(self, name: str) -> Value:
        value = self.find_member(name)
        if value is MISSING:
            raise create_attribute_error(name)
        return value

    def find_member(self, name: str) -> Value:
        """Return the attribute `name` or the library model that replaces it, or `MISSING`."""
        model = None if self.in_project else self.loader.models.get(f"{self.name}.{name}")
        if model is not None and name not in self._assigned_names:
            return model
        return self.name if name == "__name__" else self._find_declared_member(name)

    def _find_declared_member(self, name: str) -> Value:
        if not self.path:
            return self.loader.find_submodule(self, name) or MISSING
        members = self.evaluator.run_cached(("stub", self), self._read_stub) | self.namespace
        return members.get(name, UnknownValue(f"{self.name}.{name}, which is compiled code"))

    def _read_stub(self) -> dict[str, Value]:
        base_path = os.path.join(os.path.dirname(self.path), self.name.rpartition(".")[2])
        for path in (f"{base_path}.pyi", os.path.join(base_path, "__init__.pyi")):
            if not self.loader.finder.is_library(self.path):
                self.evaluator.record_input("file", path)
            with contextlib.suppress(SourceError):
                return _parse_stub(Source.read(path).text)
        return {}

    def get_public_names(self) -> list[str]:
        raise UndecidableError(f"the names in {self.description}")

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if self.in_project or self.name == "sys":  # Patching a library is assumed to affect no other module.
            self.evaluator.record_write(self.get_state_key(name))
        self._assigned_names.add(name)
        if (condition := self.evaluator.get_global_store_condition()) is not None:
            value = condition.with_candidates(value, self.namespace.get(name))
        self.namespace[name] = value

    def get_state_key(self, name: str, *, is_contents: bool = False) -> SharedStateKey:
        """Return the key of the global `name` or, if `is_contents`, of the contents of its value."""
        return SharedStateKey(self.path if self.in_project else self.name, name, is_contents)


class StdlibModule(ModuleModel):
    """A standard library module, which is imported natively on first use."""

    @override
    def ensure_loaded(self) -> types.ModuleType:
        if UNSAFE_IMPORT_PATTERN.match(self.name):
            self.raise_undecidable()
        try:
            with warnings.catch_warnings(action="ignore"):
                return importlib.import_module(self.name)
        except ImportError as error:
            raise ProgramError(error) from None

    @override
    def _find_declared_member(self, name: str) -> Value:
        if self.name == "sys":
            self.evaluator.record_fact("read", self.get_state_key(name))
        if name in self.namespace:
            return self.namespace[name]
        module = self.ensure_loaded()
        value = getattr(module, name, MISSING)
        if value is MISSING:
            return (hasattr(module, "__path__") and self.loader.find_submodule(self, name)) or MISSING
        if isinstance(value, types.ModuleType):
            return self.loader.get_stdlib_module("os.path" if name == "path" else value.__name__)
        if self.name == "sys" and name not in PORTABLE_SYS_ATTRIBUTES:
            return UnknownValue(f"sys.{name}")
        return get_native_attribute(self.evaluator, module, name)

    @override
    def get_public_names(self) -> list[str]:
        module = self.ensure_loaded()
        return list(getattr(module, "__all__", None) or (name for name in vars(module) if name[0] != "_"))


class SourceModule(ModuleModel):
    """A module with Python source.

    If `is_eagerly_evaluated`, its statements are evaluated in order. Otherwise it is *indexed*: each name is bound
    to a deferred value, which evaluates the defining statement on demand.
    """

    def __init__(self, loader: ModuleLoader, name: str, location: ModuleLocation) -> None:
        super().__init__(loader, name, location)
        self.in_project = not loader.finder.is_library(self.path)
        self.package = name if location.search_locations else name.rpartition(".")[0]
        self.text = ""
        self.syntax = PartialTree(ast.Module(), self.path, "")
        self.is_eagerly_evaluated = False
        self.is_loaded = False
        self.trace: EvaluationTrace | None = None
        """None until loading starts."""
        self.failure: ProgramError | None = None
        self.trace_at_failure = EvaluationTrace()
        self.unknown_names_cause: UnknownValue | None = None
        """Set if the module may define names that are not in `namespace`."""
        self.frame_write_cause: UnknownValue | None = None
        """Set if a function that the module called wrote to its namespace through a stack frame."""
        self.required_modules: list[str] = []
        self.raise_conditions: list[DeferredValue] = []
        """For each top-level statement of an indexed module that contains `raise`: whether that is reached."""
        self.previous_bindings: dict[str, list[tuple[int, Value]]] = {}
        """For each rebound name: the lines that rebind it, each with the value before that line."""

    @override
    def ensure_loaded(self) -> None:
        if self.trace is None:
            self.loader.execute_module(self)
            self.loader.share_globals(self)
        assert self.trace is not None
        if self.is_loaded:
            self.evaluator.trace.merge_once(self.trace)
        else:  # In an import cycle, the trace is still growing.
            self.evaluator.trace.update_from(self.trace)
        if self.failure is not None:
            raise self.failure

    @override
    def _find_declared_member(self, name: str) -> Value:
        self.ensure_loaded()
        self.evaluator.validate_read(self.namespace)
        value = self.find_global(name)
        if isinstance(value, ConditionalBinding):
            value = value.get_target()
        if value is not MISSING:
            return value
        if name == "__dict__":
            return self.namespace
        if self.search_locations and (submodule := self.loader.find_submodule(self, name)):
            return submodule
        if "__getattr__" in self.namespace and not name.startswith("__"):
            hook = self.namespace["__getattr__"]
            return natives.catch_attribute_error(
                self.evaluator, lambda: natives.call_value(self.evaluator, hook, [name], {})
            )
        if not self.is_loaded:
            return UnknownValue(f"{self.name}.{name}, in an import cycle")
        return MISSING if self.unknown_names_cause is None else self.unknown_names_cause

    def find_global(self, name: str) -> Value:
        value = self.namespace.get(name, MISSING)
        if self.is_loaded and self.in_project and not isinstance(value, IdentityModel):
            self.evaluator.record_fact("read", self.get_state_key(name))
        return value.get_target() if type(value) is LazyImport else value

    def resolve_lazy_imports(self) -> None:
        """Run the pending lazy imports, as reading every attribute of the module does."""
        for name, value in list(self.namespace.items()):
            if type(value) is LazyImport:
                self.namespace[name] = value.get_target()

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        self.ensure_loaded()
        super().set_attribute(name, value)

    def bind_global(self, name: str, value: Value, line: int) -> None:
        """Bind `name` at `line` of an indexed module, and keep its previous value for earlier statements."""
        if name in self.namespace or hasattr(builtins, name):
            self.previous_bindings.setdefault(name, []).append((line, self.namespace.get(name, MISSING)))
        self.namespace[name] = value

    @override
    def get_public_names(self) -> list[str]:
        self.ensure_loaded()
        if "__all__" in self.namespace:
            names = list(self.evaluator.iterate_value(self.namespace["__all__"]))
            return list(self.evaluator.resolve_recursively(names))
        if self.unknown_names_cause is not None:
            raise UndecidableError(self.unknown_names_cause)
        return [name for name in self.namespace if name[0] != "_"]

    @cached_property
    def may_name_instances(self) -> bool:
        """Whether its code may set `__name__` on an instance."""
        return re.search(r"self\.__name__\s*=[^=]|wrap(?:s|per)\((?:self\b|.*\)\(self\))", self.text) is not None

    def get_docstring(self, node: DefinitionNode) -> str | None:
        """Return the `__doc__` of `node`, with the indentation that the compiler strips removed."""
        self.syntax.parse_body(node)
        text = ast.get_docstring(node, clean=False)
        return text and compile(repr(text), self.path, "exec").co_consts[0]

    def guard_variable(self, name: str, value: Value) -> Value:
        """Wrap `value` in a `GuardedVariable` if the module is indexed and `value` may be mutable."""
        may_be_mutable = type(value) in CONTAINER_TYPES or type(value) is DeferredValue
        if self.is_eagerly_evaluated or name == "__all__" or not may_be_mutable:
            return value
        variable = GuardedVariable(self.evaluator, lambda: self._force_if_unmutated(name, value))
        if isinstance(value, DeferredValue):
            variable.candidates, variable.origin = value.candidates, value.origin
        return variable

    def _force_if_unmutated(self, name: str, value: Value) -> Value:
        value = self.evaluator.force_value(value)
        if type(value) in CONTAINER_TYPES and (not value or self.loader.may_mutate_global(self, name)):
            return UnknownValue(f"{name}, which {self.name} or its importers fill at run time")
        if isinstance(value, StatefulModel) and not value.is_frozen:
            self.evaluator.invalidate_value(value, UnknownValue(f"the state of {self.name}.{name}"))
        return value
